"""Decoding a batch in pieces, which the workers put straight into the batch's array."""

import functools
import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from demitasse.data.source import Array
from demitasse.data.workers import shared_pool

Item = TypeVar("Item")
Decoded = tuple[Array | list[Array], list[Any]]  # one array if all are like the first image, and the labels

_PARALLEL_VALUES = 1 << 16  # in a batch. Fewer are not worth handing over
_MOST_PIECE_IMAGES = 32


def _each(decode: Callable[[Item], tuple[Array, Any]], items: Sequence[Item]) -> list[tuple[Array, Any]]:
    return list(map(decode, items))


class Decoder:
    def __init__(self, first: Array) -> None:
        self._first = first
        self._pool = shared_pool()
        self._spare: deque[Array] = deque(maxlen=2)

    def is_parallel(self, count: int) -> bool:
        return count * self._first.size >= _PARALLEL_VALUES

    def _room(self, count: int) -> Array:
        """Memory is used again once no view of it is left, since mapping it costs more than filling it."""
        size = count * self._first.nbytes
        memory = self._spare.pop() if self._spare else None
        if memory is None or len(memory) != size:
            memory = np.empty(size, np.uint8)
        owner = np.frombuffer(memory.data, self._first.dtype)  # the base of every view
        weakref.finalize(owner, self._spare.append, memory).atexit = False
        return owner.reshape(count, *self._first.shape)

    def begin(
        self,
        decode: Callable[[Item], tuple[Array, Any]],
        items: Sequence[Item],
        describe: Callable[[int], str],
    ) -> Callable[[], Decoded]:
        """`decode` gives an image and its label, and can be pickled. The function that is returned waits."""
        batch = self._room(len(items))
        if not self.is_parallel(len(items)):
            return functools.partial(self._gather, batch, [(batch, functools.partial(_each, decode, items))])
        # Each piece costs a round trip, so with many workers it takes two batches to occupy them all.
        size = min(
            math.ceil(len(items) / min(self._pool.size, max(self._pool.size // 2, 8))), _MOST_PIECE_IMAGES
        )
        pieces = []
        for start in range(0, len(items), size):
            task, rows = (
                functools.partial(_each, decode, items[start : start + size]),
                batch[start : start + size],
            )
            pieces.append((rows, self._pool.submit(task, describe(start), rows).result))
        return functools.partial(self._gather, batch, pieces)

    def _gather(
        self, batch: Array, pieces: Sequence[tuple[Array, Callable[[], list[tuple[Array, Any]]]]]
    ) -> Decoded:
        decoded = [wait() for _, wait in pieces]
        images, labels = map(list, zip(*(pair for piece in decoded for pair in piece)))
        if any(image.shape != self._first.shape or image.dtype != batch.dtype for image in images):
            return images, labels
        for (rows, _), piece in zip(pieces, decoded):
            if not np.may_share_memory(rows, piece[0][0]):
                np.stack([image for image, _ in piece], out=rows)
        return batch, labels
