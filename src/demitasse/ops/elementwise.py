"""Elementwise functions of tensors, beyond the operators that `Tensor` has."""

import numpy as np

from demitasse.ops.tensor import Cast, Operand, Tensor, apply
from demitasse.ops.types import INTEGERS


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    return apply("where", condition, then, otherwise)


def equal(left: Operand, right: Operand) -> Tensor:
    return apply("equal", left, right)


def maximum(x: Tensor, floor: Operand) -> Tensor:
    return apply("maximum", x, floor)


def minimum(x: Tensor, ceiling: Operand) -> Tensor:
    return apply("minimum", x, ceiling)


def floor(x: Tensor) -> Tensor:
    return apply("floor", x)


def sqrt(x: Tensor) -> Tensor:
    return apply("sqrt", x)


def exp(x: Tensor) -> Tensor:
    return apply("exp", x)


def log(x: Tensor) -> Tensor:
    return apply("log", x)


def log1p(x: Tensor) -> Tensor:
    return apply("log1p", x)


def tanh(x: Tensor) -> Tensor:
    return apply("tanh", x)


def erf(x: Tensor) -> Tensor:
    return apply("erf", x)


def sigmoid(x: Tensor) -> Tensor:
    return apply("sigmoid", x)


def sin(x: Tensor) -> Tensor:
    return apply("sin", x)


def cos(x: Tensor) -> Tensor:
    return apply("cos", x)


def sign(x: Tensor) -> Tensor:
    return (x > 0) - (x < 0)


def round_to_even(x: Tensor) -> Tensor:
    """Halves go to the even neighbour."""
    low = floor(x)
    return low + where(equal(x - low, 0.5), low - 2 * floor(low * 0.5), x - low > 0.5)


def truncate(x: Tensor) -> Tensor:
    """Round toward zero, as C's cast to int does."""
    return where(x < 0, -floor(-x), floor(x))


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    """To a type of integers, this truncates and saturates, and NaN gives the lowest."""
    if x.dtype == dtype:
        return x
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        highest = np.floor(np.nextafter(np.float32(limits.max + 1), 0))  # that a float32 holds
        x = truncate(where(x >= limits.min, minimum(x, float(highest)), limits.min))
    return Tensor(Cast(), [x], x.shape, dtype)
