"""The numbers that a case's inputs are given."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from demitasse.ops.tensor import Shape, Values
from demitasse.workloads.benchdnn.data_types import DataType

# Whole numbers make sums exact, so that one wrong term shows. Real ones show a loss of precision, and in a
# type of integers they stand for its whole range, which shows an overflow.
Numbers = Literal["integer", "real"]

Design = Callable[[Shape, np.random.Generator], Values]

LARGEST_FACTOR = 32
_WIDEST = 1000  # of the range of s32


class Fill(NamedTuple):
    """Whole numbers from `low` to `high`, or real ones between the two, times `gain`.

    A `kind` overrides which of the two it is. With powers, the whole numbers are the exponents of two.
    Where whole numbers at random would not keep a result's error small, a `design` takes their place.
    """

    low: int = -8
    high: int = 8
    gain: float = 1.0
    density: float = 1.0  # the other whole numbers are 0
    kind: Literal["integer", "real", "powers", "signed powers", None] = None
    design: Design | None = None


def among(*values: float) -> Design:
    return lambda shape, generator: generator.choice(values, shape)


def between(low: float, high: float) -> Design:
    return lambda shape, generator: generator.uniform(low, high, shape)


GRADIENT = Fill(-2, 2, design=among(-2, -1, 1, 2))  # a zero would hide what it multiplies


def factor_fills(terms: int, target: DataType, spread: int = 1) -> tuple[Fill, Fill]:
    """Sums of whole products stay below 2^24, so every order is exact, and mostly fit their type.

    Sums of real ones come to about 1. `spread` is how many times larger scales make some terms than others.
    """
    terms, deviation = max(terms, 1), min(target.highest / 4, 2**24)
    fitting = int(math.sqrt(3 * deviation / math.sqrt(terms)))
    bound = max(1, min(LARGEST_FACTOR, math.isqrt((2**24 - 8) // (terms * spread)), fitting))
    gain, density = math.sqrt(3) / bound, 1.0 if fitting else min(1.0, 2 * deviation**2 / terms)
    return Fill(-bound, bound, gain, density), Fill(-bound, bound, gain / math.sqrt(terms))


def _whole(size: int, low: float, high: float, generator: np.random.Generator) -> Values:
    return generator.integers(int(low), int(high), size, np.int16, endpoint=True).astype(np.float32)


def draw(size: int, fill: Fill, type: DataType, numbers: Numbers, generator: np.random.Generator) -> Values:
    """Values that the type holds."""
    kind = fill.kind or numbers
    if kind == "real" and type.is_whole:
        low = max(type.lowest, -_WIDEST) if fill.low < 0 else fill.low
        return _whole(size, low, min(type.highest, _WIDEST), generator)
    if kind == "real":
        values = generator.random(size, np.float32)
        values *= (fill.high - fill.low) * fill.gain
        values += fill.low * fill.gain
        return type.nearest(values)
    lowest = type.lowest if kind == "integer" else 0 if type.is_whole else fill.low
    values = _whole(size, max(fill.low, lowest), min(fill.high, type.highest), generator)
    if fill.density < 1:
        values *= generator.random(size, np.float32) < fill.density
    if kind != "integer":
        values = np.exp2(values)
    if kind == "signed powers" and type.lowest < 0:
        values *= 2 * _whole(size, 0, 1, generator) - 1
    return type.nearest(values)
