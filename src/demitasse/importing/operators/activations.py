"""Functions of one value."""

import math

import numpy as np

from demitasse.importing.site import Site, converts
from demitasse.importing.values import Top, Value

_LAYERS = {"Abs": "AbsVal", "Relu": "ReLU", "Softplus": "BNLL", "Tanh": "TanH"}
_POWERS = {"Neg": {"scale": -1}, "Reciprocal": {"power": -1}, "Sqrt": {"power": 0.5}}


@converts(*_LAYERS, "Exp", "HardSwish", "Log", "Mish", "Sigmoid")
def plain(site: Site, x: Value) -> Top:
    return site.add(_LAYERS.get(site.kind, site.kind), x)


@converts(*_POWERS)
def power(site: Site, x: Value) -> Top:
    return site.add("Power", x, power_param=_POWERS[site.kind])


@converts("Ceil", "Cos", "Erf", "Floor", "Round", "Sign", "Sin")
def pointwise(site: Site, x: Value) -> Top:
    return site.add("Pointwise", x, pointwise_param={"operation": site.kind.upper()})


@converts("LeakyRelu")
def leaky_relu(site: Site, x: Value, alpha: float = 0.01) -> Top:
    return site.add("ReLU", x, relu_param={"negative_slope": alpha})


@converts("PRelu")
def prelu(site: Site, x: Value, slope: Value) -> Top:
    if isinstance(slope, np.ndarray) and slope.ndim <= x.ndim > 1:
        if slope.size == 1:
            return site.add("PReLU", x, weights=[slope.reshape(())], prelu_param={"channel_shared": True})
        if slope.shape[1 - x.ndim :] == (x.shape[1], *[1] * (x.ndim - 2)) and slope.size == x.shape[1]:
            return site.add("PReLU", x, weights=[slope.ravel()])
    return site.op("Where", site.op("Less", x, 0), site.op("Mul", x, slope), x)


@converts("Elu")
def elu(site: Site, x: Value, alpha: float = 1.0) -> Top:
    return site.add("ELU", x, elu_param={"alpha": alpha})


@converts("Selu")
def selu(site: Site, x: Value, alpha: float = 1.6732632, gamma: float = 1.050701) -> Top:
    return site.op("Mul", elu(site, x, alpha), gamma)


@converts("Celu")
def celu(site: Site, x: Value, alpha: float = 1.0) -> Top:
    below = site.op(
        "Mul", site.op("Sub", site.op("Exp", site.op("Div", site.op("Min", x, 0), alpha)), 1), alpha
    )
    return site.op("Add", site.op("Relu", x), below)


@converts("Softsign")
def softsign(site: Site, x: Value) -> Top:
    return site.op("Div", x, site.op("Add", site.op("Abs", x), 1))


@converts("Gelu")
def gelu(site: Site, x: Value, approximate: str = "none") -> Top:
    return site.add("GELU", x, gelu_param={"approximate": True} if approximate == "tanh" else None)


@converts("HardSigmoid")
def hard_sigmoid(site: Site, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Top:
    return site.add("HardSigmoid", x, hard_sigmoid_param={"alpha": alpha, "beta": beta})


@converts("Swish")
def swish(site: Site, x: Value, alpha: float = 1.0) -> Top:
    return site.add("Swish", x, swish_param={"beta": alpha})


@converts("Clip")
def clip(site: Site, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if isinstance(x, Top) and isinstance(low, np.ndarray) and isinstance(high, np.ndarray) and low <= high:
        return site.add("Clip", x, clip_param={"min": float(low.item()), "max": float(high.item())})
    x = x if low is None else site.op("Max", x, low)
    return x if high is None else site.op("Min", x, high)


@converts("IsNaN")
def is_nan(site: Site, x: Value) -> Top:
    return site.op("Not", site.op("Equal", x, x))


@converts("IsInf")
def is_inf(site: Site, x: Value, detect_negative: int = 1, detect_positive: int = 1) -> Top:
    ends = -math.inf if detect_negative else math.nan, math.inf if detect_positive else math.nan
    return site.op("Or", *(site.op("Equal", x, end) for end in ends))
