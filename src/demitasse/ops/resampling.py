"""Weighted sums of a few known positions along one axis: resizing, mirrored padding and picking."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demitasse.ops.elementwise import cast
from demitasse.ops.tensor import Op, Shape, Table, Tensor, Values, table
from demitasse.ops.types import FLOAT32, INT32


class Taps(NamedTuple):
    """Both have a row for each position of the result. A tap whose weight is 0 is not read."""

    positions: Values
    weights: Values

    @classmethod
    def picking(cls, positions: Values) -> "Taps":
        return cls(positions.reshape(-1, 1), np.ones((positions.size, 1)))

    def transposed(self, size: int) -> "Taps":
        """The same matrix by its `size` columns."""
        rows, taps = np.nonzero(self.weights)
        order = np.argsort(self.positions[rows, taps], kind="stable")
        rows, taps = rows[order], taps[order]
        columns = self.positions[rows, taps]
        places = np.arange(len(columns)) - np.searchsorted(columns, columns)
        shape = size, places.max(initial=0) + 1
        positions, weights = np.zeros(shape, int), np.zeros(shape)
        positions[columns, places], weights[columns, places] = rows, self.weights[rows, taps]
        return Taps(positions, weights)


@dataclass(frozen=True)
class Resample(Op):
    """(x, positions, weights) to the sums that `Taps` describe, along `axis`."""

    axis: int

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        x, positions, weights = inputs
        taken = np.moveaxis(x, self.axis, -1)[..., positions.astype(np.intp) % x.shape[self.axis]]
        return np.moveaxis((np.where(weights != 0, taken, 0) * weights).sum(-1), -1, self.axis)

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return 2 * math.prod(shape) * inputs[1][1]


def resample(x: Tensor, axis: int, taps: Taps) -> Tensor:
    positions = np.ascontiguousarray(taps.positions, INT32)
    shape = (*x.shape[:axis], len(positions), *x.shape[axis + 1 :])
    x = cast(x, FLOAT32)  # the kernels take any type, but only for the positions
    inputs = [x, Tensor(Table(positions), [], positions.shape, INT32), table(taps.weights)]
    return Tensor(Resample(axis), inputs, shape)


def resample_gradient(diff: Tensor, axis: int, taps: Taps, size: int) -> Tensor:
    """`size` is that of the axis before resampling."""
    return resample(diff, axis, taps.transposed(size))
