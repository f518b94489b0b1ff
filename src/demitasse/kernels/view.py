"""Memory as kernels see it: virtual buffers, and strided views of them.

Neither ever changes. They are not frozen, because a plan makes so many that it would take twice as long.
"""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demitasse.ops import free
from demitasse.ops.tensor import MAX_ELEMENTS, Shape, Values, check_size
from demitasse.ops.types import FLOAT32, SIXTEEN_BIT

_SHAPES_REMEMBERED = 256


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def even_part(size: int, most: int) -> int:
    """The least length that cuts a size into as few parts as `most` does."""
    return divide_up(size, divide_up(size, most))


@functools.lru_cache(_SHAPES_REMEMBERED)
def even_parts(size: int, most: int) -> list[int]:
    """All such lengths, rising."""
    return sorted({even_part(size, part) for part in range(1, min(size, most) + 1)})


@dataclass(eq=False, slots=True)
class VirtualBuffer:
    """A buffer that does not exist yet. Without `contents` it starts with arbitrary values."""

    size: int  # in elements
    dtype: np.dtype = FLOAT32
    contents: Values | None = None

    def __post_init__(self) -> None:
        if self.size > MAX_ELEMENTS:
            check_size((self.size,))

    @classmethod
    def holding(cls, contents: Values) -> VirtualBuffer:
        return cls(contents.size, contents.dtype, np.ascontiguousarray(contents))

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


@free.remembered
@functools.lru_cache(_SHAPES_REMEMBERED)
def _dense_strides(shape: Shape, channels_last: bool) -> Shape:
    """Axes of size one get 0."""
    strides, step, rank = [0] * len(shape), 1, len(shape)
    for axis in reversed([0, *range(2, rank), 1] if channels_last and rank > 2 else range(rank)):
        strides[axis] = step if shape[axis] != 1 else 0
        step *= shape[axis]
    return tuple(strides)


@free.remembered
@functools.lru_cache(_SHAPES_REMEMBERED)
def _reshaped_strides(old_shape: Shape, old_strides: Shape, shape: Shape) -> Shape | None:
    if 0 in shape:
        return (0,) * len(shape)
    spans: list[tuple[int, int]] = []  # the size and the stride of each that has one stride, outermost first
    for size, stride in zip(old_shape, old_strides):
        if size != 1:
            joins = spans and spans[-1][1] == size * stride
            spans.append((spans.pop()[0] * size if joins else size, stride))
    strides = []
    left, stride = 1, 0
    for size in reversed(shape):
        if size != 1 and left == 1:
            left, stride = spans.pop()
        if left % size:
            return None
        strides.append(stride if size != 1 else 0)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))


@dataclass(unsafe_hash=True, slots=True)
class StridedView:
    """Element (i, j, ...) is at `offset + i * strides[0] + j * strides[1] + ...` in the buffer."""

    buffer: VirtualBuffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def dense(
        cls,
        shape: Shape,
        buffer: VirtualBuffer | None = None,
        *,
        channels_last: bool = False,
        dtype: np.dtype = FLOAT32,
    ) -> StridedView:
        """In a new buffer of type `dtype`, unless one is given."""
        return cls(
            buffer or VirtualBuffer(math.prod(shape), dtype), shape, _dense_strides(shape, channels_last)
        )

    @classmethod
    def holding(cls, contents: Values) -> StridedView:
        return cls.dense(contents.shape, VirtualBuffer.holding(contents))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_16_bit(self) -> bool:
        return self.buffer.dtype in SIXTEEN_BIT

    def is_dense(self, *, channels_last: bool = False) -> bool:
        """Whether the view is packed from the start of its buffer."""
        return not self.offset and self.strides == _dense_strides(self.shape, channels_last)

    @property
    def has_channels_last(self) -> bool:
        """Whether neighbouring channels are closer than neighbouring positions."""
        return len(self.shape) > 2 and self.strides[1] == 1 and any(self.strides[2:])

    def transpose(self, order: Sequence[int]) -> StridedView:
        shape, strides = tuple([self.shape[a] for a in order]), tuple([self.strides[a] for a in order])
        return StridedView(self.buffer, shape, strides, self.offset)

    def slice(self, axis: int, start: int, size: int, step: int = 1) -> StridedView:
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], step * self.strides[axis], *self.strides[axis + 1 :])
        strides = tuple(stride if length != 1 else 0 for length, stride in zip(shape, strides))
        return StridedView(self.buffer, shape, strides, self.offset + start * self.strides[axis])

    def pick(self, first_axis: int, picks: Sequence[range | builtins.slice]) -> StridedView:
        """The elements at one or more positions of consecutive axes."""
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        for axis, pick in enumerate(picks, first_axis):
            offset += pick.start * strides[axis]
            shape[axis] = divide_up(pick.stop - pick.start, pick.step)
            strides[axis] *= pick.step if shape[axis] > 1 else 0
        return StridedView(self.buffer, tuple(shape), tuple(strides), offset)

    def broadcast(self, shape: Shape) -> StridedView:
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return StridedView(self.buffer, shape, strides, self.offset)

    def reshape(self, shape: Shape) -> StridedView | None:
        """The same elements in row-major order, or None if no strides can express that."""
        strides = _reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else StridedView(self.buffer, shape, strides, self.offset)

    def within(self, memory: Values) -> Values:
        """The view within a flat array that holds the buffer."""
        strides = [stride * memory.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(memory[self.offset :], self.shape, strides)


def merged_shape(views: Sequence[StridedView], axes: Sequence[int]) -> Shape:
    """The sizes of some axes of equally shaped views, with neighbours joined where all views allow it."""
    sizes: list[int] = []
    previous = None
    for axis in axes:
        size = views[0].shape[axis]
        if size != 1:
            joins = previous is not None and all(r.strides[previous] == r.strides[axis] * size for r in views)
            sizes.append(sizes.pop() * size if joins else size)
            previous = axis
    return tuple(sizes)


def grouped(weights: StridedView, groups: int, *, transposed: bool = False) -> StridedView:
    """Weights as (groups, outputs, *taps, inputs), or transposed as (groups, inputs, *taps, outputs)."""
    split = weights.reshape((groups, weights.shape[0] // groups, *weights.shape[1:]))
    assert split
    outer, inner = (2, 1) if transposed else (1, 2)
    return split.transpose([0, outer, *range(3, len(split.shape)), inner])
