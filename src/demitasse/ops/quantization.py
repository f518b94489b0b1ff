"""Values as bytes, and convolution on them with exact sums."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demitasse.errors import ModelError
from demitasse.ops.convolution import AnyConvolution, Convolution, convolve
from demitasse.ops.functions import FUNCTIONS
from demitasse.ops.tensor import Cast, Op, Shape, Tensor, Values, apply
from demitasse.ops.types import INT8, UINT8
from demitasse.ops.window import Window

LARGEST_PRODUCT = 255 * 128
SMALL_PAIR = 128  # the most that two weights may add up to, if their products are to add up in 16 bits
MOST_TERMS = (2**31 - 1) // LARGEST_PRODUCT  # in a sum that fits 32 bits, whatever the bytes are


class Grid(NamedTuple):
    """The 256 values that an activation may have. Its byte is round(value * scale) + zero_point."""

    scale: float
    zero_point: int = 0

    def bytes_of(self, values: Values) -> Values:
        return FUNCTIONS["byte"](values * self.scale + self.zero_point)

    def values_of(self, numbers: Values) -> Values:
        return (numbers - self.zero_point) / self.scale


@dataclass(frozen=True)
class Quantize(Op):
    """The nearest byte. The pass `quantize` finds it a place, and makes it elementwise."""

    grid: Grid

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return self.grid.bytes_of(inputs[0])


@dataclass(frozen=True)
class Dequantize(Op):
    grid: Grid

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return self.grid.values_of(inputs[0])


@dataclass(frozen=True)
class IntegerConvolution(AnyConvolution):
    """(uint8 images, int8 weights) to the sums of (image - zero_point) * weight, taken in 32-bit integers."""

    zero_point: int
    small_pairs: bool = False  # a hint, which changes no sum: no pair of weights is past SMALL_PAIR

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        sums = Convolution(self.window, self.groups).reference(shape, inputs[0] - self.zero_point, inputs[1])
        return sums.astype(np.float32).astype(np.float64)  # as an epilogue gets them

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return 2 * math.prod(shape) * math.prod(inputs[1][1:])


def quantize(x: Tensor, grid: Grid) -> Tensor:
    return Tensor(Quantize(grid), [x], x, UINT8)


def dequantize(numbers: Tensor, grid: Grid) -> Tensor:
    return Tensor(Dequantize(grid), [numbers], numbers)


def signed_bytes(x: Tensor) -> Tensor:
    """The nearest of -128 to 127."""
    return Tensor(Cast(), [apply("byte", x + 128) - 128], x, INT8)


def largest_pairs(weights: Values) -> Values:
    """For each filter, the largest size of two neighbours' sum, in a row that has its channels last."""
    rows = np.moveaxis(weights, 1, -1).reshape(len(weights), -1).astype(np.float32)
    return np.abs(rows[:, :-1:2] + rows[:, 1::2]).max(1, initial=0)


def convolve_integers(
    images: Tensor,
    weights: Tensor,
    zero_point: int,
    window: Window,
    output: Shape,
    groups: int = 1,
    *,
    small_pairs: bool = False,
) -> Tensor:
    if weights.count(1) > MOST_TERMS:
        raise ModelError(f"a sum in int8 has at most {MOST_TERMS:,} terms, not {weights.count(1):,}")
    like = convolve(images, weights, window, output, groups)
    return Tensor(IntegerConvolution(window, groups, zero_point, small_pairs), like.inputs, like)
