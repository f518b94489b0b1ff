"""Words from the command line, with each --batch=FILE replaced by the words in that file."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from demitasse.errors import FileError, concerning
from demitasse.formats.files import read_lines

MAX_DEPTH = 32
MAX_FILES = 100_000  # read in one run, repeats included


class Word(NamedTuple):
    text: str
    origin: str = ""  # its file and line


def _file_words(path: Path) -> Iterator[Word]:
    """A word that starts with # ends its line, and one that ends with a backslash takes on the next."""
    held: list[Word] = []
    for number, line in read_lines(path):
        for text in line.split():
            if text.startswith("#"):
                break
            if text == "\\" and held:  # `a, \` goes on too
                text = held.pop().text + text
            elif held and held[0].text.endswith("\\"):
                text = held.pop().text[:-1] + text
            yield from held
            held = [Word(text, f"{path}:{number}")]
    yield from (word._replace(text=word.text.removesuffix("\\")) for word in held)


class Reader:
    def __init__(self, driver: Callable[[], str]) -> None:
        self._driver = driver
        self._folders: dict[Path, None] = {}
        self._files = 0

    def _find(self, name: str) -> Path:
        """As given, or else in the folder of an earlier batch file, the latest first, or in inputs/DRIVER."""
        for path in (
            folder / name for folder in (Path(), *reversed(self._folders), Path("inputs", self._driver()))
        ):
            if os.path.exists(path):
                self._folders.pop(path.parent, None)
                self._folders[path.parent] = None
                return path
        places = "".join(f" or in {folder}" for folder in (*self._folders, Path("inputs", self._driver())))
        raise FileError(f"there is no batch file {name!r} here{places}")

    def expand(self, words: Iterable[Word], within: tuple[Path, ...] = ()) -> Iterator[Word]:
        for word in words:
            if not word.text.startswith("--batch="):
                yield word
                continue
            with concerning(word.origin or "--batch"):
                path = self._find(word.text.removeprefix("--batch="))
                self._files += 1
                if path.resolve() in within:
                    raise FileError(f"{path} includes itself")
                if len(within) == MAX_DEPTH or self._files > MAX_FILES:
                    raise FileError(f"batch files are limited to {MAX_DEPTH} levels and {MAX_FILES:,} in all")
            yield from self.expand(_file_words(path), (*within, path.resolve()))
