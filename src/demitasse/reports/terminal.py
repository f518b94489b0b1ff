"""Plain text for a terminal or a pipe."""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator, Sequence


def printable(text: str) -> str:
    """Control characters become escapes, so that a name cannot break a line or move the cursor."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Lines with the cells in columns. The columns in `right` are aligned on the right. Nothing is cut."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [
        "  ".join(
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in cells
    ]


@contextlib.contextmanager
def progress_bar(title: str | None, total: int) -> Iterator[Callable[[int], None]]:
    """A bar while the block runs, if it has a title and a terminal. The function adds to what is done."""
    if not title or total < 2 or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import console, progress

    screen = console.Console(stderr=True, soft_wrap=True)
    with progress.Progress(console=screen, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)
