"""Layers that read by indices that are only known when the net runs."""

import math

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.lookup import rows_gradient, take_rows
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe

_MOST_ROWS = 2**24  # their numbers are held in floats
OUTSIDE = "the index {} is out of range"


def _from_start(indices: Tensor, size: Tensor | int) -> Tensor:
    """Negative ones count from the end. Those out of range lie before every row."""
    return ops.where((indices >= -size) * (indices < size), indices + (indices < 0) * size, -math.inf)


class _Gathering(Layer):
    """The first bottom as a matrix, of which the second chooses rows."""

    bottoms = (2, 2)
    in_place = False

    def _rows(self, x: Tensor, indices: Tensor) -> tuple[int, Tensor, Shape]:
        """How many rows there are, the number of each that is taken, and the shape of the result."""
        raise NotImplementedError

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom == 0

    def _take(self, trace: Trace, x: Tensor, indices: Tensor) -> Tensor:
        count, rows, shape = self._rows(x, indices)
        if not 0 < count <= _MOST_ROWS:
            raise ModelError(f"it chooses among 1 to {_MOST_ROWS:,} places, not {count:,}")
        trace.require((rows >= 0).along(0, indices.rank), indices, OUTSIDE)
        return take_rows(trace, x.reshape(count, x.size // count), ops.maximum(rows, 0), OUTSIDE).reshape(
            *shape
        )

    def _give(self, x: Tensor, indices: Tensor, diff: Tensor) -> Tensor:
        count, rows, _ = self._rows(x, indices)
        return rows_gradient(count, rows, diff.reshape(rows.size, x.size // count)).reshape(*x.shape)

    def forward(self, trace: Trace, x: Tensor, indices: Tensor) -> Tensor:
        return self._take(trace, x, indices)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        x, indices = trace.bottom(0), trace.bottom(1)
        return [self._give(x, indices, diff), ops.full(indices.shape, 0)]


def _swapped(x: Tensor, first: int, second: int) -> Tensor:
    """With a run of axes, and the run after it, in each other's places."""
    return x.transpose(*range(first, first + second), *range(first), *range(first + second, x.rank))


@register("Gather")
class Gather(_Gathering):
    """NumPy's `take`: the parts of the first bottom, along `axis`, that the second lists."""

    def _rows(self, x: Tensor, indices: Tensor) -> tuple[int, Tensor, Shape]:
        return x.shape[0], _from_start(indices, x.shape[0]), indices.shape + x.shape[1:]

    def forward(self, trace: Trace, x: Tensor, indices: Tensor) -> Tensor:
        axis = x.axis(self.spec.gather_param.axis)
        return _swapped(self._take(trace, _swapped(x, axis, 1), indices), indices.rank, axis)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        x, indices = trace.bottom(0), trace.bottom(1)
        axis = x.axis(self.spec.gather_param.axis)
        gradient = self._give(_swapped(x, axis, 1), indices, _swapped(diff, axis, indices.rank))
        return [_swapped(gradient, 1, axis), ops.full(indices.shape, 0)]


@register("GatherElements")
class GatherElements(_Gathering):
    """NumPy's `take_along_axis`: one value of the first bottom for each index in the second."""

    def _rows(self, x: Tensor, indices: Tensor) -> tuple[int, Tensor, Shape]:
        axis = x.axis(self.spec.gather_param.axis)
        others = ops.other_axes(x, axis)
        if indices.rank != x.rank or any(indices.shape[other] > x.shape[other] for other in others):
            raise ModelError(f"indices of {describe(indices.shape)} do not fit {describe(x.shape)}")
        rows = _from_start(indices, x.shape[axis]) * x.count(axis + 1)
        for other in others:
            rows += ops.positions(indices.shape, other) * x.count(other + 1)
        return x.size, rows, indices.shape


@register("GatherND")
class GatherND(_Gathering):
    """The second bottom's last axis holds coordinates in the first. The axes before `axis` are a batch."""

    def _rows(self, x: Tensor, indices: Tensor) -> tuple[int, Tensor, Shape]:
        start = self.spec.gather_param.axis
        stop = start + indices.shape[indices.axis(-1)]
        if not 0 <= start < indices.rank or stop > x.rank or x.shape[:start] != indices.shape[:start]:
            raise ModelError(f"indices of {describe(indices.shape)} do not fit {describe(x.shape)}")
        strides = ops.table([x.count(axis + 1, stop) for axis in range(start, stop)])
        rows = ops.total(_from_start(indices, ops.table(x.shape[start:stop])) * strides, [indices.rank - 1])
        for axis in range(start):
            rows += ops.positions(rows.shape, axis) * x.count(axis + 1, stop)
        return x.count(0, stop), rows, indices.shape[:-1] + x.shape[stop:]
