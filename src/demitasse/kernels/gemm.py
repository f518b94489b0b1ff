"""A matrix product as all targets see it: for each batch, M by K times K by N."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView
from demitasse.ops.tensor import Shape


class GemmShape(NamedTuple):
    batches: int
    m: int
    n: int
    k: int

    @classmethod
    def of(cls, left: Shape, right: Shape) -> "GemmShape":
        """From the shapes of the two operands."""
        return cls(left[0], left[1], right[1], left[2])


@dataclass(frozen=True)
class Operand:
    """One side of a product, as (batches, MN, K). MN is M for the left one and N for the right one.

    In the view, MN and K may each be several axes.
    """

    view: StridedView
    mn_axes: int = 1

    @property
    def shape(self) -> Shape:
        return self.view.shape[0], self.mn, self.k

    @property
    def mn(self) -> int:
        return math.prod(self.view.shape[1 : 1 + self.mn_axes])

    @property
    def k(self) -> int:
        return math.prod(self.view.shape[1 + self.mn_axes :])


def matrices(step: Step) -> tuple[StridedView, StridedView]:
    """The inputs of a MatrixProduct, as (batches, M, K) and (batches, N, K)."""
    left, right = (view.broadcast((1, *view.shape)[-3:]) for view in step.inputs)
    return left, right.transpose([0, 2, 1])
