"""LMDB and LevelDB behind one door: reading records by their number, and making new databases."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from demitasse.errors import FileError, ModelError, concerning
from demitasse.formats import files, leveldb, lmdb_files, roles
from demitasse.formats.files import FilePath
from demitasse.formats.records import Chunk, Index, Reader, Writer

BACKENDS = ("lmdb", "leveldb")

_MARKERS = {"lmdb": lmdb_files.DATA_FILE, "leveldb": leveldb.CURRENT}
_WRITERS: dict[str, Callable[[Path], Writer]] = {
    "lmdb": lmdb_files.LmdbWriter,
    "leveldb": leveldb.LevelDbWriter,
}
_MAX_KEY_BYTES = 511  # LMDB's limit
_WRITE_BYTES = 16 << 20


def backend_of(path: FilePath) -> str | None:
    """None if it is no database."""
    return next((name for name, marker in _MARKERS.items() if os.path.isfile(Path(path, marker))), None)


def _open(path: FilePath, backend: str) -> Reader:
    folder = Path(path).absolute()  # the working folder may change while a net lives
    if os.path.isfile(folder):
        raise FileError(f"this is {roles.role_of(path) or 'a file'}, but a database is a folder")
    names = os.listdir(path)
    if _MARKERS[backend] in names:
        return lmdb_files.LmdbReader(folder) if backend == "lmdb" else leveldb.LevelDbReader(folder)
    for other, marker in _MARKERS.items():
        if marker in names:
            raise FileError(f"the backend is {backend.upper()}, but this database needs {other.upper()}")
    raise FileError(f"the folder is not a database: it has no {_MARKERS[backend]}")


class Database:
    """The records in the order of their keys, over and over: number `count` is the first one again."""

    def __init__(self, path: FilePath, backend: str) -> None:
        self.path = path
        with files.accessing(path), concerning(str(path)):
            self._reader = _open(path, backend)
        self.count = self._reader.count  # for LevelDB, None until the end has been seen
        self._index: Index | None = None
        self._rewind()

    def _rewind(self) -> None:
        self._chunks, self._chunk, self._start = self._reader.chunks(), Chunk([], []), 0

    def _advance(self) -> None:
        end = self._start + len(self._chunk.keys)
        chunks = self._chunks
        self._rewind()  # where a failure or the end leaves us
        if chunk := next(chunks, None):
            self._chunks, self._chunk, self._start = chunks, chunk, end
        elif end:
            self.count = end
        else:
            raise FileError("the database holds no records")

    def _take(self, numbers: range) -> Chunk:
        taken = Chunk([], [])
        while numbers:
            index = (numbers[0] % self.count if self.count else numbers[0]) - self._start
            if index < 0:
                self._rewind()
            elif index >= len(self._chunk.keys):
                self._advance()
            else:
                span = slice(index, index + len(numbers) * numbers.step, numbers.step)
                keys = self._chunk.keys[span]
                taken.keys.extend(keys)
                taken.values.extend(self._chunk.values[span])
                numbers = numbers[len(keys) :]
        return taken

    def read(self, numbers: range) -> tuple[list[bytes], list[bytes]]:
        """Keys and values. Going forward is cheap, and going back starts from the first record."""
        with files.accessing(self.path), concerning(str(self.path)):
            keys, values = self._take(numbers)
            return keys, [value if isinstance(value, bytes) else value() for value in values]

    def index(self) -> Index:
        """Find where each record is, once. From then on `count` is known."""
        if self._index is None:
            with files.accessing(self.path), concerning(str(self.path)):
                self._index = self._reader.index()
            self.count = self._index.count
        return self._index

    def pick(self, numbers: Iterable[int]) -> tuple[list[bytes], list[bytes]]:
        """Keys and values in any order. The numbers are below `count`."""
        index = self.index()
        with files.accessing(self.path), concerning(str(self.path)):
            records = list(map(index.record, numbers))
        return [key for key, _ in records], [value for _, value in records]

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        """Each record once."""
        with files.accessing(self.path), concerning(str(self.path)):
            for key, value in itertools.chain.from_iterable(itertools.starmap(zip, self._reader.chunks())):
                yield key, value if isinstance(value, bytes) else value()

    def describe(self, key: bytes) -> str:
        """How messages name a record."""
        return f"{self.path}, key {key[:200].decode(errors='backslashreplace')!r}"


class NewDatabase:
    def __init__(self, writer: Writer, folder: Path) -> None:
        self.count = 0
        self.folder = folder  # until the database is whole; other files that are put there move with it
        self._writer = writer
        self._waiting: list[tuple[bytes, bytes]] = []
        self._bytes = 0
        self._last_key = b""

    def put(self, key: str | bytes, value: bytes) -> None:
        """Add a record. Keys must ascend."""
        key = (key if isinstance(key, bytes) else key.encode(errors="surrogateescape"))[:_MAX_KEY_BYTES]
        if key <= self._last_key:
            raise ModelError(f"the key {key!r} must sort after {self._last_key!r}")
        self._waiting.append((key, value))
        self._last_key = key
        self._bytes += len(key) + len(value) + 128
        self.count += 1
        if self._bytes >= _WRITE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._writer.write(self._waiting)
        self._waiting, self._bytes = [], 0


@contextmanager
def create(path: FilePath, backend: str) -> Iterator[NewDatabase]:
    """A new database, which appears only if the block ends without an error."""
    with files.atomic_folder(path) as folder, closing(_WRITERS[backend](folder)) as writer:
        database = NewDatabase(writer, folder)
        yield database
        database.flush()
        writer.finish()
