import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import lmdb
import pytest

from demitasse.data import database
from demitasse.data.database import Database
from demitasse.errors import FileError, ModelError
from demitasse.formats.leveldb import journal

backends = pytest.mark.parametrize("backend", database.BACKENDS)


def write(path, backend, records):
    with database.create(path, backend) as new:
        for key, value in records:
            new.put(key, value)
            if new.count % 300 == 0:
                new.flush()


def both_ways(path, backend):
    """The records in order, which must also be what a shuffling layer finds by their numbers."""
    reader = Database(path, backend)
    records = list(reader)
    assert list(zip(*reader.pick(reversed(range(reader.index().count))))) == records[::-1]
    return records


def numbered(count):
    chance = random.Random(0)
    return [(b"%06d" % number, chance.randbytes(chance.choice([0, 9, 900, 5000]))) for number in range(count)]


def test_a_leveldb_with_snappy_tables_overwrites_and_deletions():
    # The LevelDB library wrote it, in three openings: two tables and a log.
    expected = [
        (b"%03d" % number, (b"first %d " if number % 3 else b"second %d ") % number * 40)
        for number in range(60)
        if number % 10
    ]
    assert both_ways(Path(__file__).parent / "snappy_leveldb", "leveldb") == [
        *expected,
        (b"060", b"last"),
    ]


def test_log_records_that_span_blocks(tmp_path):
    records = [bytes([size % 251]) * size for size in (32768 - 7 - 3, 100_000, 0, 32768 - 14, 5)]
    with open(tmp_path / "log", "wb") as file:
        journal.write(file, records)
    found = list(journal.records(tmp_path / "log"))
    assert [record for _, record in found] == records
    assert [next(journal.records(tmp_path / "log", offset))[1] for offset, _ in found] == records


@pytest.mark.parametrize("version", [0, 1])
def test_an_lmdb_that_the_library_edited_and_still_has_open(tmp_path, version):
    chance, expected = random.Random(1), {}
    with lmdb.open(str(tmp_path), map_size=1 << 28, sync=False, lib_version=version) as environment:
        for _ in range(5):
            with environment.begin(write=True) as transaction:
                for key in list(expected)[::7]:
                    transaction.delete(key)
                    del expected[key]
                for _ in range(1000):
                    key = chance.randbytes(chance.randint(1, 200))
                    expected[key] = chance.randbytes(chance.choice([0, 1, 333, 2000, 9000]))
                    transaction.put(key, expected[key])
        assert environment.stat()["depth"] >= 3
        assert both_ways(tmp_path, "lmdb") == sorted(expected.items())


@backends
def test_any_numbers_in_any_order(tmp_path, backend):
    records, chance = numbered(700), random.Random(2)
    write(tmp_path / "db", backend, records)
    reader = Database(tmp_path / "db", backend)
    for _ in range(30):
        start, step = chance.choice([0, 650, 10**12]) + chance.randrange(100), chance.choice([1, 3, 701])
        numbers = range(start, start + step * chance.choice([1, 20]), step)
        assert list(zip(*reader.read(numbers))) == [records[number % 700] for number in numbers]


@backends
def test_mistakes(tmp_path, backend):
    write(tmp_path / "empty", backend, [])
    with pytest.raises(FileError, match="empty: the database holds no records"):
        Database(tmp_path / "empty", backend).read(range(1))
    with pytest.raises(FileError, match=f"needs {backend.upper()}"):
        Database(tmp_path / "empty", "lmdb" if backend == "leveldb" else "leveldb")
    with pytest.raises(FileError, match="Did you mean 'empty'"):
        Database(tmp_path / "emtpy", backend)
    with pytest.raises(FileError, match="exists already"):
        write(tmp_path / "empty", backend, [])
    with pytest.raises(ModelError, match="must sort after"):
        write(tmp_path / "unsorted", backend, [(b"b", b""), (b"a", b"")])


@backends
def test_a_copy_that_was_cut_short(tmp_path, backend):
    write(tmp_path / "db", backend, numbered(100))
    largest = max((tmp_path / "db").iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:50_000])
    with pytest.raises(FileError, match=r"db: .*cut short"):
        list(Database(tmp_path / "db", backend))


def test_leveldb_checksums_are_compared(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "snappy_leveldb", tmp_path / "db")
    (log,) = folder.glob("*.log")
    log.write_bytes(log.read_bytes().replace(b"last", b"lost") + log.read_bytes())
    with pytest.raises(FileError, match=rf"{log.name}: it is damaged"):
        Database(folder, "leveldb")


@pytest.mark.parametrize("kept", [3, 7, 500, 32768, 40_000])
@pytest.mark.parametrize("reserved", [0, 70_000])
def test_a_torn_last_write_is_left_out(tmp_path, kept, reserved, warned):
    folder = shutil.copytree(Path(__file__).parent / "snappy_leveldb", tmp_path / "db")
    expected = list(Database(folder, "leveldb"))
    (log,) = folder.glob("*.log")
    size = log.stat().st_size
    with open(log, "ab") as file:
        journal.write(file, [b"x" * 50_000])
    log.write_bytes(log.read_bytes()[: size + kept] + bytes(reserved))
    assert list(Database(folder, "leveldb")) == expected
    assert log.name in warned[0]


def test_a_torn_manifest_is_read_only_if_nothing_is_lost(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "snappy_leveldb", tmp_path / "db")
    expected = list(Database(folder, "leveldb"))
    (manifest,) = folder.glob("MANIFEST-*")
    manifest.write_bytes(manifest.read_bytes() + b"torn")
    assert list(Database(folder, "leveldb")) == expected
    manifest.write_bytes(manifest.read_bytes()[:-10])
    with pytest.raises(FileError, match="cut short"):
        Database(folder, "leveldb")


def test_an_lmdb_has_caffes_format_whatever_the_librarys_default():
    script = (
        "from demitasse.data import database\nwith database.create('db', 'lmdb') as new: new.put('a', b'b')"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"LMDB_DEFAULT_LIB_VERSION": "1"}, check=True
    )
    with lmdb.open("db", readonly=True, lock=False, lib_version=0) as environment:
        assert environment.stat()["entries"] == 1
    assert list(Database("db", "lmdb")) == [(b"a", b"b")]
