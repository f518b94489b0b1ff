"""Layers that work value by value."""

import functools
import math
import operator

from demitasse.errors import ModelError
from demitasse.export.builder import FLOAT, Value
from demitasse.export.site import Site, converts
from demitasse.formats import schema

_SAME_OP = {"AbsVal": "Abs", "BNLL": "Softplus", "Sigmoid": "Sigmoid", "TanH": "Tanh"}


@converts(*_SAME_OP)
def same_op(site: Site, x: Value) -> Value:
    return x.op(_SAME_OP[site.spec.type])


def _rectified(x: Value, slope: float) -> Value:
    return x.op("LeakyRelu", alpha=slope) if slope else x.op("Relu")


@converts("ReLU")
def relu(site: Site, x: Value) -> Value:
    return _rectified(x, site.spec.relu_param.negative_slope)


@converts("ReLU6")
def relu6(site: Site, x: Value) -> Value:
    slope = site.spec.relu6_param.negative_slope
    return _rectified(x, slope).op("Clip", None, 6.0) if slope else x.op("Clip", 0.0, 6.0)


@converts("PReLU")
def prelu(site: Site, x: Value) -> Value:
    return x.op("PRelu", site.per_channel(0, "slope"))


@converts("ELU")
def elu(site: Site, x: Value) -> Value:
    return x.op("Elu", alpha=site.spec.elu_param.alpha)


@converts("SeLu", "SeLU", "SELU")
def selu(site: Site, x: Value) -> Value:
    return x.op("Elu", alpha=site.layer.alpha) * float(site.layer.scale)


@converts("Mish")
def mish(site: Site, x: Value) -> Value:
    return x * x.op("Softplus").op("Tanh")


@converts("Swish")
def swish(site: Site, x: Value) -> Value:
    return x * (x * site.spec.swish_param.beta).op("Sigmoid")


@converts("Clip")
def clip(site: Site, x: Value) -> Value:
    return x.op("Clip", site.spec.clip_param.min, site.spec.clip_param.max)


@converts("Threshold")
def threshold(site: Site, x: Value) -> Value:
    return x.op("Greater", site.spec.threshold_param.threshold).cast(FLOAT)


@converts("Power")
def power(site: Site, x: Value) -> Value:
    options = site.spec.power_param
    base = x * options.scale + options.shift
    return base if options.power == 1 else base.op("Pow", options.power)


def _logarithm(base: float) -> float:
    return 1.0 if base == -1 else math.log(base)


@converts("Exp")
def exp(site: Site, x: Value) -> Value:
    options = site.spec.exp_param
    return ((x * options.scale + options.shift) * _logarithm(options.base)).op("Exp")


@converts("Log")
def log(site: Site, x: Value) -> Value:
    options = site.spec.log_param
    return (x * options.scale + options.shift).op("Log") * (1 / _logarithm(options.base))


@converts("Dropout")
def dropout(site: Site, x: Value) -> Value:
    if site.layer.drops:
        raise ModelError("with phase: TRAIN or sample_weights_test it draws random numbers")
    return x * float(site.layer.scale)


@converts("SeLuDropout", "SeLUDropout")
def selu_dropout(site: Site, x: Value) -> Value:
    if site.layer.phase == schema.TRAIN:
        raise ModelError("with phase: TRAIN it draws random numbers")
    return x


@converts("Eltwise")
def eltwise(site: Site, *bottom: Value) -> Value:
    options = site.spec.eltwise_param
    operation = schema.enum_name(options, "operation")
    if operation == "MAX":
        return site.graph.op("Max", *bottom)
    terms = map(operator.mul, bottom, options.coeff) if options.coeff else bottom
    return functools.reduce(operator.mul if operation == "PROD" else operator.add, terms)


def _lined_up(site: Site, axis: int, given: Value | None, word: str) -> tuple[Value, tuple[int, ...]]:
    """The second bottom or else the first parameter, ready to broadcast, and the shape that it then has."""
    shape = site.shape(1) if given else site.layer.blobs[0].shape
    ones = (1,) * (site.rank - site.axis(axis) - len(shape)) if shape else ()
    if given:
        return given.with_axes(range(len(shape), len(shape + ones))), shape + ones
    return site.parameter(0, word, shape + ones), shape + ones


@converts("Scale")
def scale(site: Site, x: Value, given: Value | None = None) -> Value:
    factor, shape = _lined_up(site, site.spec.scale_param.axis, given, "scale")
    for name, bounded in ("min_value", "Max"), ("max_value", "Min"):
        if site.spec.scale_param.HasField(name):
            factor = factor.op(bounded, getattr(site.spec.scale_param, name))
    return x * factor + site.parameter(-1, "bias", shape) if site.spec.scale_param.bias_term else x * factor


@converts("Bias")
def bias(site: Site, x: Value, given: Value | None = None) -> Value:
    return x + _lined_up(site, site.spec.bias_param.axis, given, "bias")[0]


@converts("Axpy")
def axpy(site: Site, a: Value, x: Value, y: Value) -> Value:
    rank = len(site.shape(1))
    return (a if site.rank == rank else a.reshape(0, 0, *[1] * (rank - 2))) * x + y
