"""The format of *.log files and of the manifest: records, cut into checksummed pieces at 32 KiB borders."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from demitasse.errors import FileError
from demitasse.formats.leveldb.coding import Entry, checksum, read_sized

_BLOCK, _HEADER = 32768, 7
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


class TornError(FileError):
    """The last record is incomplete, as when its writer was stopped. Those before it are sound."""


def records(path: Path, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    """Each record from an offset on, with the offset from which it can be read again."""
    with open(path, "rb") as file:
        file.seek(offset)
        start, pieces = offset, list[bytes]()
        while True:
            room = _BLOCK - offset % _BLOCK
            if room < _HEADER:
                offset += len(file.read(room))
            header = file.read(_HEADER)
            if not any(header) and not pieces and not any(file.read()):  # a writer may reserve zeros
                return
            size = int.from_bytes(header[4:6], "little")
            piece = file.read(size)
            is_whole = len(header) == _HEADER and len(piece) == size
            expected = (_MIDDLE, _LAST) if pieces else (_WHOLE, _FIRST)
            if not is_whole or header[6] not in expected or header[:4] != checksum(header[6:] + piece):
                if any(file.read()):
                    raise FileError(f"it is damaged at byte {offset:,}")
                raise TornError(f"it is cut short at byte {start:,}: its writer was stopped, or a copy was")
            offset += _HEADER + size
            pieces.append(piece)
            if header[6] in (_WHOLE, _LAST):
                yield start, b"".join(pieces)
                start, pieces = offset, []


def write(file: BinaryIO, contents: Iterable[bytes]) -> None:
    for record in contents:
        for number in itertools.count():
            if (room := _BLOCK - file.tell() % _BLOCK) < _HEADER:
                file.write(bytes(room))
                room = _BLOCK
            piece, record = record[: room - _HEADER], record[room - _HEADER :]
            kind = bytes([(_MIDDLE if number else _FIRST) if record else (_LAST if number else _WHOLE)])
            file.write(checksum(kind + piece) + len(piece).to_bytes(2, "little") + kind + piece)
            if not record:
                break


def entries(record: bytes) -> list[Entry]:
    """The writes that one record of a *.log file holds, sorted."""
    sequence, position, found = int.from_bytes(record[:8], "little"), 12, list[Entry]()
    while position < len(record):
        has_value = record[position] & 1
        key, position = read_sized(record, position + 1)
        value, position = read_sized(record, position) if has_value else (b"", position)
        found.append((key, -(sequence + len(found) << 8 | has_value), value))
    return sorted(found)
