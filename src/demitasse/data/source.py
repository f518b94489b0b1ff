"""What the data layers read from.

A source is an endless sequence of records, numbered from 0. A batch depends only on its records' numbers and
on a seed, so resuming, dealing records to ranks and reading ahead are all just choices of numbers.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from demitasse.errors import ModelError

Array = NDArray[Any]
Layout = tuple[tuple[int, ...], DTypeLike]

CACHE_VARIABLE = "DEMITASSE_DATA_CACHE_MEGABYTES"
DEFAULT_CACHE_MB = 256
# Handing a batch from one thread to another costs more than copying this many bytes.
QUICK_BYTES = 1 << 20


class Source:
    def layouts(self) -> list[Layout]:
        """The shape and type of the first record, for each of the arrays that `batch` returns."""
        raise NotImplementedError

    def batch(self, numbers: range, seed: int) -> Sequence[Array]:
        """Arrays with a row for each record. They may be views, and must not be changed."""
        raise NotImplementedError

    def begin(self, numbers: range, seed: int) -> Callable[[], Sequence[Array]]:
        """`batch` in two halves. Another thread may call the second, while later batches are begun."""
        arrays = self.batch(numbers, seed)
        return lambda: arrays

    def is_quick(self, batch_size: int) -> bool:
        """Whether a batch now costs too little to be worth reading ahead."""
        return False


def cache_bytes() -> int:
    """How much one source may keep in memory."""
    text = os.environ.get(CACHE_VARIABLE, "").strip() or str(DEFAULT_CACHE_MB)
    if not text.isdecimal():
        raise ModelError(f"{CACHE_VARIABLE} must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


def random_for(*numbers: int) -> np.random.Generator:
    """A generator that depends on nothing but these numbers."""
    return np.random.default_rng(numbers)
