"""--summary: the tables before a run's last lines."""

from collections import Counter
from collections.abc import Iterator, Sequence

from demitasse.workloads.benchdnn import options

SHOWN = 10  # failed cases, and wrong elements of a result
DEFAULT = frozenset(("failures", "impl"))

_NAMES = options.one_of("failures", "impl", "impl-csv")


def changed(wanted: frozenset[str], text: str) -> frozenset[str]:
    """By words such as no-impl+impl-csv."""
    for word in filter(None, text.split("+")):
        name = {_NAMES.check(word.removeprefix("no-"))}
        wanted = wanted - name if word.startswith("no-") else wanted | name
    return wanted


def lines(wanted: frozenset[str], kernels: Counter[str], failures: Sequence[str]) -> Iterator[str]:
    if kernels and "impl" in wanted:
        yield "=== Implementation statistics (--summary=no-impl to disable) ==="
        width = max(map(len, kernels))
        for name, count in kernels.most_common():
            yield f"| {name:>{width}} : {count} ({count / kernels.total():.0%})"
    if kernels and "impl-csv" in wanted:
        yield "benchdnn_summary,impl_names," + ",".join(f"{name}:{n}" for name, n in kernels.most_common())
    if failures and "failures" in wanted:
        yield "=== Failed cases summary (--summary=no-failures to disable) ==="
        yield from failures[:SHOWN]
        if len(failures) > SHOWN:
            yield f"(... {len(failures) - SHOWN} more cases ...)"
        yield "=" * 28
