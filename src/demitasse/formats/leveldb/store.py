"""A whole database: finding its live files, and merging them into one sequence."""

import heapq
import itertools
import operator
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from demitasse.errors import FileError, concerning
from demitasse.formats.leveldb import journal, table
from demitasse.formats.leveldb.coding import Entry, read_sized, sized
from demitasse.formats.records import Chunk, Index
from demitasse.formats.wire import read_varint, varint
from demitasse.log import log

CURRENT = "CURRENT"  # the file that names the manifest

_BYTEWISE = b"leveldb.BytewiseComparator"
_COMPARATOR, _LOG, _NEXT_FILE, _SEQUENCE, _POINTER, _DELETED, _ADDED, _PREVIOUS_LOG = 1, 2, 3, 4, 5, 6, 7, 9
# What follows each tag in the manifest: n is a number, s a string.
_EDITS = {
    _COMPARATOR: "s",
    _LOG: "n",
    _NEXT_FILE: "n",
    _SEQUENCE: "n",
    _POINTER: "ns",
    _DELETED: "nn",
    _ADDED: "nnnss",
    _PREVIOUS_LOG: "n",
}
_LAST_LEVEL = 6  # LevelDB never compacts tables that are here
_CHUNK_BYTES = 1 << 18

_Block = tuple[Path, bytes]  # a table, and a handle in it


class _Piece(NamedTuple):
    """Sorted entries: a table, or the record at an offset in a log."""

    first_key: bytes
    last_key: bytes
    path: Path
    offset: int | None = None

    def entries(self) -> Iterator[tuple[Entry, _Block | None]]:
        """Each with its block, if it is in a table."""
        with concerning(self.path.name):
            if self.offset is None:
                for handle, entries in table.blocks(self.path):
                    yield from zip(entries, itertools.repeat((self.path, handle)))
            else:
                for _, record in itertools.islice(journal.records(self.path, self.offset), 1):
                    yield from zip(journal.entries(record), itertools.repeat(None))


def _edits(manifest: Path) -> Iterator[tuple[int, list]]:
    for _, record in journal.records(manifest):
        position = 0
        while position < len(record):
            tag, position = read_varint(record, position)
            if tag not in _EDITS:
                raise FileError("it is not a LevelDB manifest")
            values = []
            for kind in _EDITS[tag]:
                value, position = (read_varint if kind == "n" else read_sized)(record, position)
                values.append(value)
            yield tag, values


def _logged_pieces(path: Path) -> Iterator[_Piece]:
    try:
        with concerning(path.name):
            for offset, record in journal.records(path):
                if entries := journal.entries(record):
                    yield _Piece(entries[0][0], entries[-1][0], path, offset)
    except journal.TornError as error:
        log.warning(f"{path.parent}: {error}. As in LevelDB, the last write is left out.")


def _pieces(folder: Path) -> Iterator[_Piece]:
    name = (folder / CURRENT).read_text("ascii", "replace").strip()
    if not re.fullmatch(r"MANIFEST-\d+", name):
        raise FileError(f"{CURRENT} does not name a manifest")
    tables = {}
    settings: dict[int, Any] = {_COMPARATOR: _BYTEWISE}
    with concerning(name):
        try:
            for tag, values in _edits(folder / name):
                if tag == _ADDED:
                    tables[tuple(values[:2])] = values[3:]
                elif tag == _DELETED:
                    tables.pop(tuple(values), None)
                else:
                    settings[tag] = values[0]
        except journal.TornError:
            # A writer deletes a log only after the edit that replaces it, so with the log nothing is lost.
            if not (folder / f"{settings.get(_LOG, 0):06d}.log").exists():
                raise
        if settings[_COMPARATOR] != _BYTEWISE or _LOG not in settings:
            raise FileError("it is damaged, or its keys are sorted by a rule of their own")
    for (_, number), (first, last) in tables.items():
        paths = [folder / f"{number:06d}.{suffix}" for suffix in ("ldb", "sst")]
        if not any(path.exists() for path in paths):
            raise FileError(f"the table {paths[0].name} is missing")
        yield _Piece(first[:-8], last[:-8], next(filter(Path.exists, paths)))
    for path in folder.glob("*.log"):
        number = int(path.stem) if path.stem.isdecimal() else -1
        if number >= settings[_LOG] or number == settings.get(_PREVIOUS_LOG):
            yield from _logged_pieces(path)


class LevelDbReader:
    count: int | None = None

    def __init__(self, folder: Path) -> None:
        # Pieces that do not overlap are read one after another, so that few are open at once.
        self._runs: list[list[_Piece]] = []
        ends: list[tuple[bytes, int]] = []
        for piece in sorted(_pieces(folder), key=lambda piece: piece.first_key):
            if ends and ends[0][0] < piece.first_key:
                number = heapq.heappop(ends)[1]
            else:
                number = len(self._runs)
                self._runs.append([])
            self._runs[number].append(piece)
            heapq.heappush(ends, (piece.last_key, number))

    def _records(self) -> Iterator[tuple[bytes, bytes, _Block | None]]:
        """The newest entry of each key, unless that deletes it."""
        runs = [itertools.chain.from_iterable(map(_Piece.entries, run)) for run in self._runs]
        previous = None
        for (key, tag, value), block in heapq.merge(*runs, key=operator.itemgetter(0)):
            if key != previous and tag & 1:
                yield key, value, block
            previous = key

    def chunks(self) -> Iterator[Chunk]:
        chunk, size = Chunk([], []), 0
        for key, value, _ in self._records():
            chunk.keys.append(key)
            chunk.values.append(value)
            size += len(key) + len(value)
            if size >= _CHUNK_BYTES:
                yield chunk
                chunk, size = Chunk([], []), 0
        if chunk.keys:
            yield chunk

    def index(self) -> Index:
        """What is still in a log is kept in memory, as LevelDB itself keeps it."""
        places = [(key, block or value) for key, value, block in self._records()]

        def record(number: int) -> tuple[bytes, bytes]:
            key, place = places[number]
            if isinstance(place, bytes):
                return key, place
            with concerning(place[0].name):
                for found, _, value in table.block(*place):
                    if found == key:
                        return key, value
                raise FileError("it has changed since the database was opened")

        return Index(len(places), record)


class LevelDbWriter:
    """Each write becomes a table. File number 1 is the manifest's."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tables: list[bytes] = []

    def write(self, records: list[tuple[bytes, bytes]]) -> None:
        number, tag = len(self._tables) + 2, (1 << 8 | 1).to_bytes(8, "little")
        with open(self._folder / f"{number:06d}.ldb", "wb") as file:
            table.write(file, ((key + tag, value) for key, value in records))
            numbers = b"".join(map(varint, (_ADDED, _LAST_LEVEL, number, file.tell())))
        self._tables.append(numbers + sized(records[0][0] + tag) + sized(records[-1][0] + tag))

    def finish(self) -> None:
        numbers = _LOG, 0, _NEXT_FILE, len(self._tables) + 2, _SEQUENCE, 1
        settings = varint(_COMPARATOR) + sized(_BYTEWISE) + b"".join(map(varint, numbers))
        with open(self._folder / "MANIFEST-000001", "wb") as file:
            journal.write(file, [settings, *self._tables])
        (self._folder / CURRENT).write_bytes(b"MANIFEST-000001\n")

    def close(self) -> None:
        """No file stays open."""
