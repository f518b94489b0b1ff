"""The format of *.ldb and *.sst files: blocks of sorted entries, an index of the blocks, and a footer."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from demitasse.errors import FileError
from demitasse.formats.leveldb.coding import Entry, checksum
from demitasse.formats.wire import read_varint, varint

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER = 48
_PLAIN, _SNAPPY = 0, 1
_SNAPPY_MAX_RATIO = 32  # its longest copy turns 3 bytes into 64
_BLOCK_BYTES = 1 << 16
_TAG = 8  # bytes at the end of each key


def _decompressed(content: bytes) -> bytes:
    import cramjam

    if read_varint(content, 0)[0] > _SNAPPY_MAX_RATIO * len(content):
        raise FileError("a compressed block declares an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(content))
    except cramjam.DecompressionError as error:
        raise FileError(f"a compressed block is damaged ({error})") from None


def _read_block(file: BinaryIO, file_size: int, handle: bytes) -> bytes:
    offset, position = read_varint(handle, 0)
    size, _ = read_varint(handle, position)
    if offset + size + 5 > file_size:
        raise FileError("it is damaged or cut short")
    file.seek(offset)
    content = file.read(size + 1)
    if file.read(4) != checksum(content):
        raise FileError(f"the block at byte {offset:,} is damaged")
    if content[-1] not in (_PLAIN, _SNAPPY):
        raise FileError(f"it uses compression number {content[-1]}, but only Snappy is supported")
    return _decompressed(content[:-1]) if content[-1] == _SNAPPY else content[:-1]


def _pairs(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key stores only what differs from the one before. A list of restart points ends the block."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    key, position = b"", 0
    while position < end:
        shared, position = read_varint(block, position)
        own, position = read_varint(block, position)
        size, position = read_varint(block, position)
        key = key[:shared] + block[position : position + own]
        position += own + size
        yield key, block[position - size : position]
    if position != end:
        raise FileError("a block is damaged")


def _entries_in(block: bytes) -> list[Entry]:
    return [(key[:-_TAG], -int.from_bytes(key[-_TAG:], "little"), value) for key, value in _pairs(block)]


def block(path: Path, handle: bytes) -> list[Entry]:
    with open(path, "rb") as file:
        return _entries_in(_read_block(file, file.seek(0, 2), handle))


def blocks(path: Path) -> Iterator[tuple[bytes, list[Entry]]]:
    """The handle of each, and what it holds."""
    with open(path, "rb") as file:
        size = file.seek(0, 2)
        file.seek(max(size - _FOOTER, 0))
        footer = file.read()
        if not footer.endswith(_MAGIC):
            raise FileError("it is damaged or cut short")
        _, position = read_varint(footer, read_varint(footer, 0)[1])  # past the handle of the filters
        for _, handle in _pairs(_read_block(file, size, footer[position:])):
            yield handle, _entries_in(_read_block(file, size, handle))


def _write_block(file: BinaryIO, pairs: list[tuple[bytes, bytes]]) -> bytes:
    """Returns the block's handle. Nothing is compressed: not every build of LevelDB has Snappy."""
    content, restarts = bytearray(), []
    for key, value in pairs:
        restarts.append(len(content))
        content += b"\0" + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    content += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = varint(file.tell()) + varint(len(content))
    content.append(_PLAIN)
    file.writelines([content, checksum(bytes(content))])
    return handle


def write(file: BinaryIO, pairs: Iterable[tuple[bytes, bytes]]) -> None:
    """A table of sorted pairs, whose keys end in their tags."""
    index, block, size = [], [], 0
    for key, value in pairs:
        block.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_BYTES:
            index.append((key, _write_block(file, block)))
            block, size = [], 0
    if block:
        index.append((block[-1][0], _write_block(file, block)))
    handles = _write_block(file, []) + _write_block(file, index)
    file.write(handles.ljust(_FOOTER - len(_MAGIC), b"\0") + _MAGIC)
