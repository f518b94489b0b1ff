"""Sums and maxima over axes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from demitasse.ops.elementwise import exp, maximum, sqrt
from demitasse.ops.tensor import Op, Shape, Tensor, Values, common_shape


@dataclass(frozen=True)
class Reduce(Op):
    """The result may have any axes of size one. "dot" sums the products of two inputs of one shape."""

    kind: Literal["sum", "dot", "max"]
    axes: tuple[int, ...]

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        if self.kind == "max":
            return np.reshape(np.fmax.reduce(inputs[0], self.axes, initial=-np.inf), shape)
        terms = inputs[0] * inputs[1] if self.kind == "dot" else inputs[0]
        return np.reshape(np.sum(terms, self.axes), shape)

    def kept_shape(self, shape: Shape) -> Shape:
        """That of the result, with the reduced axes in their places."""
        return tuple([1 if axis in self.axes else size for axis, size in enumerate(shape)])

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return math.prod(inputs[0]) * len(inputs)


@dataclass(frozen=True)
class SumAndDot(Op):
    """Two sums in one pass over (x, y), stacked on a new first axis: that of x, and that of x * y.

    If `centred`, they are those of x - y and of its square. Otherwise a third input, which is the same along
    the axes, may be given to take from y.
    """

    axes: tuple[int, ...]
    centred: bool

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        x, y = (inputs[0] - inputs[1],) * 2 if self.centred else (inputs[0], inputs[1] - sum(inputs[2:]))
        return np.stack([np.sum(terms, self.axes, keepdims=True) for terms in (x, x * y)])

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return 3 * math.prod(inputs[0])


@dataclass(frozen=True)
class Moments(Op):
    """The mean, the variance and 1 / sqrt(variance + eps) of each channel, stacked on the first axis."""

    axes: tuple[int, ...]  # all but the channels'
    eps: float

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        x = inputs[0] if inputs[0].size else np.zeros((1, *shape[1:]))
        mean, variance = x.mean(self.axes, keepdims=True), x.var(self.axes, keepdims=True)
        return np.concatenate([mean, variance, 1 / np.sqrt(variance + self.eps)])

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return 3 * math.prod(inputs[0])


@dataclass(frozen=True)
class NeighbourSum(Op):
    """For each channel (axis 1), the sum over the channels from `before` below it to `after` above it."""

    before: int
    after: int
    of_squares: bool

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        terms = inputs[0] ** 2 if self.of_squares else inputs[0]
        result = np.empty(shape)
        for channel in range(shape[1]):
            result[:, channel] = terms[:, max(channel - self.before, 0) : channel + self.after + 1].sum(1)
        return result


@dataclass(frozen=True)
class Softmax(Op):
    """What `softmax` comes to, as one op. The axes after `axis` have a size of one."""

    axis: int

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        with np.errstate(all="ignore"):
            powers = np.exp(inputs[0] - np.fmax.reduce(inputs[0], self.axis, keepdims=True))
            return powers / powers.sum(self.axis, keepdims=True)


def _reduce(kind: Literal["sum", "dot", "max"], inputs: list[Tensor], axes: Iterable[int] | None) -> Tensor:
    shape = inputs[0].shape
    chosen = tuple(axis for axis in sorted(range(len(shape)) if axes is None else axes) if shape[axis] != 1)
    if not chosen:
        return inputs[0] * inputs[1] if kind == "dot" else inputs[0]
    op = Reduce(kind, chosen)
    return Tensor(op, inputs, op.kept_shape(shape))


def total(x: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    """The sum over `axes` (by default all), which keep a size of one."""
    return _reduce("sum", [x], axes)


def largest(x: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    return _reduce("max", [x], axes)


def dot(x: Tensor, y: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    """`total(x * y, axes)` without storing the products."""
    shape = common_shape(x.shape, y.shape)
    return _reduce("dot", [x.broadcast(*shape), y.broadcast(*shape)], axes)


def sum_and_dot(x: Tensor, y: Tensor, axes: Iterable[int], *, centred: bool = False) -> tuple[Tensor, Tensor]:
    """See `SumAndDot`. y is broadcast to the shape of x."""
    chosen = tuple(axis for axis in sorted(axes) if x.shape[axis] != 1)
    if not chosen:
        x, y = (x - y,) * 2 if centred else (x, y)
        return x, x * y
    shape = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
    both = Tensor(SumAndDot(chosen, centred), [x, y.broadcast(*x.shape)], (2, *shape))
    return both.slice(0, 0, 1).reshape(*shape), both.slice(0, 1, 2).reshape(*shape)


def channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of each channel."""
    return standardizing(x, 1.0)[:2]


def standardizing(x: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The three `Moments`."""
    if x.rank < 2:
        return standardizing_by_sums(x, eps)
    stack = Tensor(Moments(tuple(other_axes(x, 1)), float(eps)), [x], (3, x.shape[1], *[1] * (x.rank - 2)))
    return stack.slice(0, 0, 1), stack.slice(0, 1, 2), stack.slice(0, 2, 3)


def standardizing_by_sums(x: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Likewise by plain sums, in little more than one pass.

    The sums are taken around the mean of the first sixteenth of the batch. That is at most four deviations
    from the true one, so little is lost when its error is subtracted.
    """
    axes = other_axes(x, 1)
    sample = x.slice(0, 0, -(-x.shape[0] // 16)) if x.rank else x
    sampled, count = (max(math.prod(part.shape[axis] for axis in axes), 1) for part in (sample, x))
    centre = total(sample, axes) / sampled
    offset, square = (part / count for part in sum_and_dot(x, centre, axes, centred=True))
    mean, variance = centre + offset, maximum(square - offset * offset, 0)
    return mean, variance, 1 / sqrt(variance + eps)


def other_axes(x: Tensor, *kept: int) -> list[int]:
    return [axis for axis in range(x.rank) if axis not in kept]


def neighbour_sum(x: Tensor, before: int, after: int, *, of_squares: bool = False) -> Tensor:
    return Tensor(NeighbourSum(before, after, of_squares), [x], x.shape)


def softmax(x: Tensor, axis: int) -> Tensor:
    powers = exp(x - largest(x, [axis]))
    return powers / total(powers, [axis])
