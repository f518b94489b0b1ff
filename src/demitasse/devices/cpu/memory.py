"""Host memory for kernels to work in."""

import itertools

import numpy as np
from numpy.typing import NDArray

from demitasse import system
from demitasse.errors import DeviceError

_LINE = 64
_SMALLEST_MAPPED = 1 << 16
# Arrays that all start on a page would compete for the same sets of the cache.
_staggers = itertools.cycle(5 * _LINE * number % 4096 for number in range(64))


def _mapped(size: int) -> NDArray[np.uint8]:
    """Neighbouring mappings merge, so even arrays smaller than a huge page come to lie in huge pages."""
    start = next(_staggers)
    return np.frombuffer(system.zeroed_pages(start + size), np.uint8, offset=start)


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    """`size` bytes that start on a cache line."""
    try:
        if size >= _SMALLEST_MAPPED:
            return _mapped(size)
        block = np.zeros(size + _LINE, np.uint8)
    except (MemoryError, OSError):
        raise DeviceError(f"the host is out of memory: {size:,} bytes could not be allocated") from None
    start = -block.ctypes.data % _LINE
    return block[start : start + size]
