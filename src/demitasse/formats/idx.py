"""IDX files, in which MNIST comes: a type, the sizes of the axes, and big-endian values."""

import gzip
import math
import struct
import zlib
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import FileError, concerning
from demitasse.formats import blobs, files
from demitasse.formats.files import FilePath

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_PIECE = 1 << 24


def _take(file: IO[bytes] | gzip.GzipFile, size: int, what: str) -> bytearray:
    """Memory grows with what the file holds, not with what its header claims."""
    content = bytearray()
    while len(content) < size:
        piece = file.read(min(size - len(content), _PIECE))
        if not piece:
            raise FileError(f"it is cut short: {what} needs {size:,} bytes, but {len(content):,} are there")
        content += piece
    return content


def _parse(file: IO[bytes] | gzip.GzipFile, most: int | None) -> NDArray[Any]:
    zeros, code, rank = struct.unpack(">HBB", _take(file, 4, "an IDX header"))
    if zeros or code not in _TYPES:
        raise FileError("it is not an IDX file, plain or gzipped")
    shape = struct.unpack(f">{rank}I", _take(file, 4 * rank, "the header"))
    if most is not None and shape:
        shape = (min(shape[0], most), *shape[1:])
    blobs.check_shape(shape)
    dtype = np.dtype(_TYPES[code])
    content = _take(file, math.prod(shape) * dtype.itemsize, f"the shape {shape}")
    if most is None and file.read(1):  # reading to the end also makes gzip compare its checksum
        raise FileError(f"it holds more than its declared shape {shape}")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def read_idx(path: FilePath, *, most: int | None = None) -> NDArray[Any]:
    """The array in an IDX file, plain or gzipped. With `most`, nothing past so many items is read."""
    with files.accessing(path), open(path, "rb") as file, concerning(str(path)):
        try:
            return _parse(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file, most)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FileError(f"its compressed data are damaged or cut short ({error})") from None
