"""What the readers and writers of both kinds of database have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Chunk(NamedTuple):
    """Consecutive records. A large value may be a function that reads it, so that skipping it is free."""

    keys: list[bytes]
    values: list[bytes | Callable[[], bytes]]


@dataclass(frozen=True)
class Index:
    """For reading records in any order."""

    count: int
    record: Callable[[int], tuple[bytes, bytes]]  # from a number to a key and a value


class Reader(Protocol):
    """Readers take no locks and write nothing, so any number of nets and processes may share a database."""

    count: int | None  # of records, if the format stores it

    def chunks(self) -> Iterator[Chunk]:
        """All records, in the order of their keys."""

    def index(self) -> Index:
        """This goes through the whole database, and keeps a few numbers for each record."""


class Writer(Protocol):
    def write(self, records: list[tuple[bytes, bytes]]) -> None:
        """Add records, whose keys follow all earlier ones."""

    def finish(self) -> None: ...

    def close(self) -> None:
        """Let go of the files, finished or not."""
