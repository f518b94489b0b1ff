"""Arithmetic with NumPy's rules for shapes."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe
from demitasse.ops.tensor import common_shape


def summed_to(diff: Tensor, shape: Shape) -> Tensor:
    """The gradient of broadcasting."""
    padded = (1,) * (diff.rank - len(shape)) + shape
    return ops.total(diff, [axis for axis, size in enumerate(padded) if size == 1]).reshape(*shape)


def _remainder(x: Tensor, divisor: Tensor) -> Tensor:
    """With the divisor's sign. It is exact for whole numbers, even on a device whose division is not."""
    times = ops.floor(x / divisor)
    rest = x - ops.where(times, times * divisor, 0)
    return ops.where(
        rest * divisor < 0, rest + divisor, ops.where(abs(rest) < abs(divisor), rest, rest - divisor)
    )


def _to_winner(diff: Tensor, first_wins: Tensor) -> list[Tensor]:
    return [ops.where(first_wins, diff, 0), ops.where(first_wins, 0, diff)]


class _Operation(NamedTuple):
    bottoms: int
    forward: Callable[..., Tensor]
    backward: Callable[..., Sequence[Tensor]] | None = None  # from the diff and the bottoms; None if flat


_OPERATIONS = {
    "ADD": _Operation(2, operator.add, lambda diff, a, b: [diff, diff]),
    "SUBTRACT": _Operation(2, operator.sub, lambda diff, a, b: [diff, -diff]),
    "MULTIPLY": _Operation(2, operator.mul, lambda diff, a, b: [diff * b, diff * a]),
    "DIVIDE": _Operation(2, operator.truediv, lambda diff, a, b: [diff / b, -diff * (a / b) / b]),
    "POWER": _Operation(
        2,
        operator.pow,
        lambda diff, a, b: [diff * b * a ** (b - 1), ops.where(a > 0, diff * a**b * ops.log(a), 0)],
    ),
    "REMAINDER": _Operation(2, _remainder, lambda diff, a, b: [diff, -diff * ops.floor(a / b)]),
    "MAXIMUM": _Operation(2, ops.maximum, lambda diff, a, b: _to_winner(diff, a >= b)),
    "MINIMUM": _Operation(2, ops.minimum, lambda diff, a, b: _to_winner(diff, a <= b)),
    "EQUAL": _Operation(2, ops.equal),
    "LESS": _Operation(2, operator.lt),
    "LESS_OR_EQUAL": _Operation(2, operator.le),
    "WHERE": _Operation(
        3, ops.where, lambda diff, condition, a, b: [ops.full(diff.shape, 0), *_to_winner(diff, condition)]
    ),
    "ERF": _Operation(1, ops.erf, lambda diff, x: [diff * ops.exp(-(x * x)) * (2 / math.sqrt(math.pi))]),
    "SIN": _Operation(1, ops.sin, lambda diff, x: [diff * ops.cos(x)]),
    "COS": _Operation(1, ops.cos, lambda diff, x: [-diff * ops.sin(x)]),
    "FLOOR": _Operation(1, ops.floor),
    "CEIL": _Operation(1, lambda x: -ops.floor(-x)),
    "ROUND": _Operation(1, ops.round_to_even),
    "TRUNCATE": _Operation(1, ops.truncate),
    "SIGN": _Operation(1, ops.sign),
}


@register("Pointwise")
class Pointwise(Layer):
    """An `operation` such as ADD, DIVIDE, LESS, WHERE or FLOOR, on bottoms that broadcast as in NumPy."""

    bottoms = (1, 3)
    in_place = False

    def setup(self, *bottom: Shape) -> None:
        self.name = schema.enum_name(self.spec.pointwise_param, "operation")
        self.operation = _OPERATIONS[self.name]
        if len(bottom) != self.operation.bottoms:
            raise ModelError(f"{self.name} takes {self.operation.bottoms} bottom(s), not {len(bottom)}")

    def forward(self, trace: Trace, *bottom: Tensor) -> Tensor:
        return self.operation.forward(*bottom)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        bottom = [trace.bottom(index) for index in range(self.operation.bottoms)]
        if not self.operation.backward:
            return [ops.full(x.shape, 0) for x in bottom]
        return [summed_to(whole, x.shape) for whole, x in zip(self.operation.backward(diff, *bottom), bottom)]


def _product(left: Tensor, right: Tensor) -> Tensor:
    batch, (rows, depth) = common_shape(left.shape[:-2], right.shape[:-2]), left.shape[-2:]
    if right.count(0, -2) == 1:
        y = ops.matmul(left.reshape(left.count(0, -1), depth), right.reshape(*right.shape[-2:]))
    else:
        whole = [x.broadcast(*batch, *x.shape[-2:]) for x in (left, right)]
        y = ops.matmul(*(x.reshape(math.prod(batch), *x.shape[-2:]) for x in whole))
    return y.reshape(*batch, rows, right.shape[-1])


def _transposed(x: Tensor) -> Tensor:
    return x.transpose(*range(x.rank - 2), x.rank - 1, x.rank - 2)


@register("MatMul")
class MatMul(Layer):
    """The product of two bottoms as matrices on their last two axes. The other axes broadcast."""

    bottoms = (2, 2)
    in_place = False

    def forward(self, trace: Trace, left: Tensor, right: Tensor) -> Tensor:
        if min(left.rank, right.rank) < 2 or left.shape[-1] != right.shape[-2]:
            raise ModelError(f"{describe(left.shape)} cannot be multiplied by {describe(right.shape)}")
        return _product(left, right)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        left, right = trace.bottom(0), trace.bottom(1)
        return [
            summed_to(_product(diff, _transposed(right)), left.shape),
            summed_to(_product(_transposed(left), diff), right.shape),
        ]


@register("Reduce")
class Reduce(Layer):
    """The SUM, MEAN, MAX or MIN over each `axis`, or the place of the first or the last maximum along one."""

    in_place = False

    def setup(self, bottom: Shape) -> None:
        self.options = self.spec.reduce_param
        self.operation = schema.enum_name(self.options, "operation")
        if self.operation.endswith("ARG_MAX") and len(self.options.axis) != 1:
            raise ModelError(f"{self.operation} takes one axis, not {len(self.options.axis)}")

    def axes(self, x: Tensor) -> list[int]:
        """All, if none is given."""
        return sorted({x.axis(axis) for axis in self.options.axis or range(x.rank)})

    def _share(self, x: Tensor) -> float:
        count = math.prod(x.shape[axis] for axis in self.axes(x))
        return 1 / max(count, 1) if self.operation == "MEAN" else 1

    def _reduced(self, x: Tensor) -> Tensor:
        axes = self.axes(x)
        if self.operation in ("SUM", "MEAN"):
            return ops.total(x, axes) * self._share(x)
        if self.operation == "MIN":
            return -ops.largest(-x, axes)
        largest = ops.largest(x, axes)
        if self.operation == "MAX":
            return largest
        sign, places = -1 if self.operation == "ARG_MAX" else 1, ops.positions(x.shape, axes[0])
        return ops.largest(ops.where(x < largest, -math.inf, places * sign), axes) * sign

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        y = self._reduced(x)
        if self.options.keep_axes:
            return y
        return y.reshape(*(x.shape[axis] for axis in ops.other_axes(x, *self.axes(x))))

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        x = trace.bottom()
        kept = [1 if axis in self.axes(x) else size for axis, size in enumerate(x.shape)]
        diff = diff.reshape(*kept)
        if self.operation in ("SUM", "MEAN"):
            return diff.broadcast(*x.shape) * self._share(x)
        if self.operation in ("MAX", "MIN"):  # ties share the gradient
            wins = ops.equal(x, self._reduced(x))
            return wins * (diff / ops.total(wins, self.axes(x)))
        return ops.full(x.shape, 0)


@register("LayerNorm")
class LayerNorm(Layer):
    """Gives mean 0 and variance 1 over the axes from `axis` on. As after BatchNorm, a Scale may follow."""

    def _axes(self, x: Tensor) -> range:
        return range(x.axis(self.spec.layer_norm_param.axis), x.rank)

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        axes = self._axes(x)
        share = 1 / max(x.count(axes.start), 1)
        centred = x - ops.total(x, axes) * share
        scale = 1 / ops.sqrt(ops.dot(centred, centred, axes) * share + self.spec.layer_norm_param.eps)
        trace.save("scale", scale)
        return centred * scale

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        return ops.standardized_gradient(diff, trace.top(), trace.saved("scale"), self._axes(diff))
