"""oneDNN's eltwise algorithms and their derivatives, in ops. `a` and `b` are its alpha and beta."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from demitasse import ops
from demitasse.ops.tensor import Operand, Tensor, Values
from demitasse.workloads.benchdnn.outcome import invalid

TIGHT, LOOSE = 4e-6, 4e-5
POSITIVE = ("log", "sqrt", "sqrt_dst")  # those that take no negative number

_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


class Function(NamedTuple):
    parameters: int  # how many of alpha and beta it takes
    threshold: float  # 0 if it rounds at most once
    value: Callable[[Tensor, float, float], Tensor]
    slope: Callable[[Tensor, float, float], Operand] | None


def _clip(x: Tensor, low: float, high: float) -> Tensor:
    return ops.minimum(ops.maximum(x, low), high)


def _between(x: Tensor, low: float, high: float) -> Tensor:
    return (x > low) * (x < high)


def _soft_plus(x: Tensor) -> Tensor:
    return ops.maximum(x, 0) + ops.log1p(ops.exp(-abs(x)))


def _normal_below(x: Tensor) -> Tensor:
    """The normal distribution function, within 1e-7: formula 26.2.17 of Abramowitz and Stegun."""
    t = 1 / (1 + 0.2316419 * abs(x))
    series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    beyond = _normal_density(x) * series
    return ops.where(x < 0, beyond, 1 - beyond)


def _normal_density(x: Tensor) -> Tensor:
    return ops.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _gelu_gate(x: Tensor) -> Tensor:
    return ops.sigmoid(2 * _GELU_SCALE * x * (1 + _GELU_CUBIC * x * x))  # (1 + tanh) / 2, which would cancel


def _gelu_slope(x: Tensor, a: float, b: float) -> Tensor:
    gate = _gelu_gate(x)
    return gate + 2 * _GELU_SCALE * x * gate * (1 - gate) * (1 + 3 * _GELU_CUBIC * x * x)


def _hard_swish_slope(x: Tensor, a: float, b: float) -> Tensor:
    gate = a * x + b
    return ops.where(gate >= 1, 1, ops.where(gate <= 0, 0, gate + a * x))


def _mish_slope(x: Tensor, a: float, b: float) -> Tensor:
    gate = ops.tanh(_soft_plus(x))
    return gate + x * (1 - gate * gate) * ops.sigmoid(x)


def _swish_slope(x: Tensor, a: float, b: float) -> Tensor:
    gate = ops.sigmoid(a * x)
    return gate * (1 + a * x * (1 - gate))


def nearest_whole(x: Tensor) -> Tensor:
    below = ops.floor(x)
    rest, is_odd = x - below, below - 2 * ops.floor(0.5 * below)
    return below + (rest > 0.5) + ops.equal(rest, 0.5) * is_odd


def _exp_minus_one(x: Tensor) -> Tensor:
    """Of negative numbers, and accurate near zero."""
    half = ops.tanh(0.5 * x)
    return 2 * half / (1 - half)


def _logistic_slope(x: Tensor) -> Tensor:
    y = ops.sigmoid(-abs(x))  # the side on which nothing cancels
    return y * (1 - y)


FUNCTIONS = {
    "abs": Function(0, 0, lambda x, a, b: abs(x), lambda x, a, b: ops.sign(x)),
    "clip": Function(2, 0, _clip, lambda x, a, b: (x > a) * (x <= b)),
    "clip_v2": Function(2, 0, _clip, _between),
    "elu": Function(
        1,
        LOOSE,
        lambda x, a, b: ops.where(x > 0, x, a * _exp_minus_one(x)),
        lambda x, a, b: ops.where(x > 0, 1, a * ops.exp(x)),
    ),
    "exp": Function(0, TIGHT, lambda x, a, b: ops.exp(x), lambda x, a, b: ops.exp(x)),
    "gelu_erf": Function(
        0,
        TIGHT,
        lambda x, a, b: x * _normal_below(x),
        lambda x, a, b: _normal_below(x) + x * _normal_density(x),
    ),
    "gelu_tanh": Function(0, LOOSE, lambda x, a, b: x * _gelu_gate(x), _gelu_slope),
    "hardsigmoid": Function(
        2, TIGHT, lambda x, a, b: _clip(a * x + b, 0, 1), lambda x, a, b: a * _between(a * x + b, 0, 1)
    ),
    "hardswish": Function(2, TIGHT, lambda x, a, b: x * _clip(a * x + b, 0, 1), _hard_swish_slope),
    "linear": Function(2, TIGHT, lambda x, a, b: a * x + b, lambda x, a, b: a),
    "log": Function(0, LOOSE, lambda x, a, b: ops.log(x), lambda x, a, b: 1 / x),
    "logistic": Function(0, TIGHT, lambda x, a, b: ops.sigmoid(x), lambda x, a, b: _logistic_slope(x)),
    "mish": Function(0, LOOSE, lambda x, a, b: x * ops.tanh(_soft_plus(x)), _mish_slope),
    "pow": Function(2, TIGHT, lambda x, a, b: a * x**b, lambda x, a, b: a * b * x ** (b - 1) if b else 0),
    "relu": Function(
        1,
        0,
        lambda x, a, b: ops.where(x > 0, x, a * x) if a else ops.maximum(x, 0),
        lambda x, a, b: ops.where(x > 0, 1, a),
    ),
    "round": Function(0, 0, lambda x, a, b: nearest_whole(x), None),
    "soft_relu": Function(
        1, LOOSE, lambda x, a, b: _soft_plus(a * x) / a, lambda x, a, b: ops.sigmoid(a * x)
    ),
    "sqrt": Function(0, TIGHT, lambda x, a, b: ops.sqrt(x), lambda x, a, b: 0.5 / ops.sqrt(x)),
    "square": Function(0, TIGHT, lambda x, a, b: x * x, lambda x, a, b: 2 * x),
    "swish": Function(1, LOOSE, lambda x, a, b: x * ops.sigmoid(a * x), _swish_slope),
    "tanh": Function(0, LOOSE, lambda x, a, b: ops.tanh(x), lambda x, a, b: 4 * _logistic_slope(2 * x)),
}

# NAME_dst is NAME with a slope that is computed from the function's value.
_SLOPES_FROM_VALUES: dict[str, Callable[[Tensor, float, float], Operand]] = {
    "clip_v2": _between,
    "elu": lambda y, a, b: ops.where(y > 0, 1, y + a),
    "exp": lambda y, a, b: y,
    "logistic": lambda y, a, b: y * (1 - y),
    "relu": lambda y, a, b: ops.where(y > 0, 1, a),
    "sqrt": lambda y, a, b: 0.5 / y,
    "tanh": lambda y, a, b: (1 - y) * (1 + y),
}
FUNCTIONS |= {f"{name}_dst": FUNCTIONS[name]._replace(slope=s) for name, s in _SLOPES_FROM_VALUES.items()}


# oneDNN's other names for them.
ALIASES = {"srelu": "soft_relu"} | {f"{name}_use_dst_for_bwd": f"{name}_dst" for name in _SLOPES_FROM_VALUES}


def full_name(name: str) -> str:
    return "eltwise_" + name.replace("_dst", "_use_dst_for_bwd")


def turning_points(name: str, alpha: float, beta: float) -> list[float]:
    """Between these arguments, the function only rises or only falls."""
    own = {"gelu_erf": -0.7517915, "gelu_tanh": -0.7524614, "mish": -1.1924312}
    if alpha:
        own |= {"swish": -1.2784645 / alpha, "hardswish": -beta / (2 * alpha)}
    return [0.0, own[name]] if name in own else [0.0]


def arguments(name: str, alpha: float, beta: float) -> Values:
    """Small ones, large ones, those at which exponentials overflow, and the corners of a clip.

    Left out are the surroundings of those at which the value or the slope is a difference of equal terms.
    """
    fractions = np.linspace(0.01, 0.89, 23)
    own = np.concatenate([fractions / 10, fractions, np.arange(11), np.arange(10, 101, 10)])
    overflowing = np.add.outer([22, 44, 88], fractions[::4]).ravel()
    own = np.concatenate([own, -own[own > 0], overflowing, [alpha, beta] * 4])
    cancelling = turning_points(name, alpha, beta)
    if alpha and name in ("linear", "hardsigmoid", "hardswish"):
        cancelling += [-beta / alpha, (1 - beta) / alpha]
    for point in cancelling:
        own = own[np.abs(own - point) >= abs(point) / 4]
    return own[own >= 0] if name in POSITIVE else own


def check_parameters(name: str, alpha: float, beta: float) -> None:
    if (
        (name.startswith("clip") and alpha > beta)
        or (name in ("relu_dst", "elu_dst") and alpha < 0)
        or (name == "soft_relu" and not alpha)
    ):
        raise invalid(f"{name} is not defined for alpha {alpha:g} and beta {beta:g}")
