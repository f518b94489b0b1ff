"""LMDB databases: a B+ tree of pages in one file, data.mdb.

The lmdb library writes them. Reading is done here, because the library aborts the process on some damaged
pages, refuses a file that the process has open already, and keeps every page that it has read mapped.
"""

import functools
import itertools
import os
import struct
import weakref
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from demitasse import system
from demitasse.errors import FileError, import_extra
from demitasse.formats.records import Chunk, Index

DATA_FILE = "data.mdb"

_MAGIC = (0xBEEFC0DE).to_bytes(4, "little")
_META = struct.Struct("<4s I 16x I 44x 4x 2x H 24x QQ 8x Q")
_NODE = 8  # bytes ahead of a node's key
_BRANCH, _LEAF = 1, 2
_OVERFLOWS = 1  # a node's flag: its value is on pages of its own
_MAX_DEPTH = 32
_CHUNK_BYTES = 1 << 18


class _Format(NamedTuple):
    version: int
    header: int  # bytes ahead of a page's contents
    origin: int  # where the offsets within a page count from
    key_step: int  # a key is padded to a multiple of this

    @property
    def page(self) -> np.dtype:
        return np.dtype([("number", "<u8"), ("_", f"V{self.header - 14}"), ("kind", "<u2"), ("lower", "<u2")])


_FORMATS = _Format(1, 16, 0, 1), _Format(3, 24, 24, 2)  # of LMDB 0.9, which Caffe uses, and of LMDB 1.0


class _Meta(NamedTuple):
    magic: bytes
    version: int
    page_size: int
    depth: int
    records: int
    root: int
    transaction: int


def _damaged(detail: str) -> FileError:
    return FileError(f"the LMDB is damaged or cut short: {detail}")


class LmdbReader:
    count: int | None

    def __init__(self, folder: Path) -> None:
        self._file = FileIO(folder / DATA_FILE)
        weakref.finalize(self, self._file.close)
        self._size = os.fstat(self._file.fileno()).st_size
        self._format = next((one for one in _FORMATS if self._read(one.header, 4) == _MAGIC), _FORMATS[0])
        first = self._meta(0)
        self._page_size = first.page_size
        # Commits alternate between the first two pages.
        meta = max(first, self._meta(first.page_size), key=lambda meta: meta.transaction)
        if (
            meta.depth > _MAX_DEPTH
            or meta.records > self._size // _NODE
            or bool(meta.records) != bool(meta.depth)
        ):
            raise _damaged(f"it declares {meta.records:,} records in {meta.depth} levels")
        self._root, self._depth, self.count = meta.root, meta.depth, meta.records

    def _read(self, offset: int, size: int) -> bytes:
        content = system.read_at(self._file, size, offset) if offset + size <= self._size else b""
        if len(content) != size:
            raise _damaged(f"it needs {offset + size:,} bytes, but has {self._size:,}")
        return content

    def _meta(self, offset: int) -> _Meta:
        meta = _Meta(*_META.unpack(self._read(offset + self._format.header, _META.size)))
        if (meta.magic, meta.version) != (_MAGIC, self._format.version):
            raise FileError(f"{DATA_FILE} is damaged, or not in the 64-bit format of LMDB 0.9 or 1.0")
        if meta.page_size.bit_count() != 1 or not 256 <= meta.page_size <= 65536:
            raise _damaged(f"it declares pages of {meta.page_size} bytes")
        return meta

    def _nodes(self, pages: list[int], kind: int) -> tuple[bytes, np.ndarray, np.ndarray]:
        """Some pages' bytes, the offset in them of each node, and each node's four 16-bit header words."""
        size, header, origin = self._page_size, self._format.header, self._format.origin
        breaks = [0, *(np.flatnonzero(np.diff(pages) != 1) + 1).tolist(), len(pages)]
        content = b"".join(
            [
                self._read(pages[start] * size, (stop - start) * size)
                for start, stop in itertools.pairwise(breaks)
            ]
        )
        headers = np.ndarray(len(pages), self._format.page, content, strides=size)
        lower = headers["lower"].astype(np.int64) + origin
        valid = (
            (headers["number"] == pages) & (headers["kind"] & 15 == kind) & (lower > header) & (lower <= size)
        )
        if not valid.all():
            raise _damaged(f"page {pages[valid.argmin()]} is not what it should be")
        words = np.frombuffer(content, "<u2")
        counts = (lower - header) // 2
        bases = np.repeat(np.arange(len(pages)) * size, counts)
        places = np.arange(len(bases)) - np.repeat(counts.cumsum() - counts, counts)
        within = words[(bases + header) // 2 + places].astype(np.int64) + origin
        if within.max() > size - _NODE or within.min() < header or (within & 1).any():
            raise _damaged(f"a record near page {pages[0]} lies outside its page")
        offsets = bases + within
        return content, offsets, words[offsets // 2 + np.arange(4)[:, None]].astype(np.int64)

    def _leaves(self, page: int, depth: int) -> Iterator[int]:
        if depth == 1:
            yield page
            return
        low, middle, high, _ = self._nodes([page], _BRANCH)[2]
        children = (low | middle << 16 | high << 32).tolist()
        if depth == 2:
            yield from children
        else:
            for child in children:
                yield from self._leaves(child, depth - 1)

    def _records(self, pages: list[int]) -> tuple[bytes, np.ndarray, np.ndarray]:
        """Some leaves' bytes, and for each record whether its value has pages of its own, and five numbers.

        They are where its key starts and ends in those bytes, the same for what follows, and its size.
        """
        content, offsets, (low, high, flags, key_sizes) = self._nodes(pages, _LEAF)
        if flags.max() > _OVERFLOWS:
            raise FileError(
                "the LMDB is damaged, or holds named databases or duplicate keys, as Caffe's do not"
            )
        sizes = low | high << 16
        key_ends = offsets + _NODE + key_sizes
        middles = key_ends + key_sizes % self._format.key_step
        ends = middles + np.where(flags, 8, sizes)
        if ((ends - 1) // self._page_size != offsets // self._page_size).any():
            raise _damaged(f"a record near page {pages[0]} runs past its page")
        return content, flags, np.array([offsets + _NODE, key_ends, middles, ends, sizes])

    def _overflow(self, content: bytes, start: int) -> int:
        """Where in the file a value with pages of its own starts."""
        page = int.from_bytes(content[start : start + 8], "little")
        return min(page * self._page_size + self._format.header, self._size)

    def _groups(self) -> Iterator[tuple[list[int], bytes, np.ndarray, np.ndarray]]:
        """All leaves, some at a time, with their `_records`."""
        assert self.count is not None
        leaves, seen = self._leaves(self._root, self._depth) if self.count else iter(()), 0
        while pages := list(itertools.islice(leaves, _CHUNK_BYTES // self._page_size)):
            content, flags, numbers = self._records(pages)
            seen += len(flags)
            if seen > self.count:
                break
            yield pages, content, flags, numbers
        if seen != self.count:
            raise _damaged(f"it declares {self.count:,} records, but {seen:,} were found")

    def chunks(self) -> Iterator[Chunk]:
        for _, content, flags, numbers in self._groups():
            key_starts, key_ends, starts, ends, sizes = numbers.tolist()
            chunk = Chunk(
                [content[start:stop] for start, stop in zip(key_starts, key_ends)],
                [content[start:stop] for start, stop in zip(starts, ends)],
            )
            for index in np.flatnonzero(flags).tolist():
                start = self._overflow(content, starts[index])
                chunk.values[index] = functools.partial(self._read, start, sizes[index])
            yield chunk

    def index(self) -> Index:
        parts = [np.empty((0, 4), np.int64)]
        for pages, content, flags, (key_starts, key_ends, starts, _, sizes) in self._groups():
            leaves = key_starts // self._page_size
            shifts = (np.array(pages)[leaves] - leaves) * self._page_size
            values = starts + shifts
            values[flags > 0] = [self._overflow(content, start) for start in starts[flags > 0].tolist()]
            parts.append(np.stack([key_starts + shifts, key_ends - key_starts, values, sizes], 1))
        places = np.concatenate(parts)

        def record(number: int) -> tuple[bytes, bytes]:
            key, key_size, value, size = places[number].tolist()
            return self._read(key, key_size), self._read(value, size)

        return Index(len(places), record)


class LmdbWriter:
    def __init__(self, folder: Path) -> None:
        lmdb = import_extra("lmdb", "lmdb")
        self._error = lmdb.Error
        self._folder = folder
        try:
            # Caffe reads only the format of LMDB 0.9, which need not be the library's default.
            # On Windows, `create` garbles a path that is not ASCII, even if the folder is there.
            self._environment = lmdb.open(
                str(folder), create=False, sync=False, lock=False, mode=0o664, lib_version=0
            )
        except lmdb.Error as error:
            raise OSError(str(error)) from None

    def _used_bytes(self) -> int:
        return (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]

    def write(self, records: list[tuple[bytes, bytes]]) -> None:
        room = 4 * sum(len(key) + len(value) + 16 for key, value in records)  # at worst, pages are half empty
        try:
            self._environment.set_mapsize((self._used_bytes() + room >> 20) + 16 << 20)
            with self._environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(records, append=True)
        except self._error as error:
            raise OSError(f"{error}. Is the disk full?") from None

    def finish(self) -> None:
        """On Windows the file is as large as the map, so cut off what is unused."""
        used = self._used_bytes()
        self.close()
        os.truncate(self._folder / DATA_FILE, used)

    def close(self) -> None:
        self._environment.close()
