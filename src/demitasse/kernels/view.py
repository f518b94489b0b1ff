"""Memory as kernels see it: virtual buffers, and strided views of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demitasse.ops.tensor import Shape, Values, check_size
from demitasse.ops.types import FLOAT32, SIXTEEN_BIT


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True, eq=False)
class VirtualBuffer:
    """A buffer that does not exist yet. Without `contents` it starts with arbitrary values."""

    size: int  # in elements
    dtype: np.dtype = FLOAT32
    contents: Values | None = None

    def __post_init__(self) -> None:
        check_size((self.size,))

    @classmethod
    def holding(cls, contents: Values) -> VirtualBuffer:
        return cls(contents.size, contents.dtype, np.ascontiguousarray(contents))

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


def _strides(shape: Shape, order: Sequence[int]) -> Shape:
    """Dense strides for axes that are stored in the given order. Axes of size one get 0."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step if shape[axis] != 1 else 0
        step *= shape[axis]
    return tuple(strides)


def _storage_order(rank: int, channels_last: bool) -> list[int]:
    return [0, *range(2, rank), 1] if channels_last and rank > 2 else list(range(rank))


@dataclass(frozen=True)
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
        order = _storage_order(len(shape), channels_last)
        return cls(buffer or VirtualBuffer(math.prod(shape), dtype), shape, _strides(shape, order))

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
        return self == StridedView.dense(self.shape, self.buffer, channels_last=channels_last)

    @property
    def has_channels_last(self) -> bool:
        """Whether neighbouring channels are closer than neighbouring positions."""
        return len(self.shape) > 2 and self.strides[1] == 1 and any(self.strides[2:])

    def transpose(self, order: Sequence[int]) -> StridedView:
        return replace(
            self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order)
        )

    def slice(self, axis: int, start: int, size: int) -> StridedView:
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        strides = tuple(stride if length != 1 else 0 for length, stride in zip(shape, self.strides))
        return StridedView(self.buffer, shape, strides, self.offset + start * self.strides[axis])

    def pick(self, first_axis: int, picks: Sequence[range]) -> StridedView:
        """The elements at some positions of consecutive axes."""
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        for axis, pick in enumerate(picks, first_axis):
            offset += pick.start * strides[axis]
            shape[axis], strides[axis] = len(pick), strides[axis] * pick.step if len(pick) > 1 else 0
        return StridedView(self.buffer, tuple(shape), tuple(strides), offset)

    def broadcast(self, shape: Shape) -> StridedView:
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def reshape(self, shape: Shape) -> StridedView | None:
        """The same elements in row-major order, or None if no strides can express that."""
        if self.size == 0:
            return replace(self, shape=shape, strides=(0,) * len(shape))
        runs: list[tuple[int, int]] = []  # (size, stride) of spans with one stride, outermost first
        for size, stride in zip(self.shape, self.strides):
            if size != 1:
                joins = runs and runs[-1][1] == size * stride
                runs.append((runs.pop()[0] * size if joins else size, stride))
        strides = []
        left, stride = 1, 0
        for size in reversed(shape):
            if size != 1 and left == 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride if size != 1 else 0)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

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
