"""Operators that divide by a statistic."""

from typing import Any

import numpy as np

from demitasse.errors import ModelError
from demitasse.importing.operators.arithmetic import lined_up, spanned
from demitasse.importing.operators.reductions import reduced
from demitasse.importing.operators.shapes import reshaped
from demitasse.importing.site import Site, converts
from demitasse.importing.sizes import product
from demitasse.importing.values import Top, Value, axis_of


def _affine(site: Site, x: Value, scale: Value, bias: Value | None) -> Value:
    if (fields := lined_up(scale, x)) and fields == lined_up(bias, x):
        weights = [spanned(values, x, fields) for values in (scale, bias)]
        return site.add("Scale", x, weights=weights, scale_param=fields | {"bias_term": True})
    y = site.op("Mul", x, scale)
    return y if bias is None else site.op("Add", y, bias)


def _per_channel(site: Site, x: Value, *vectors: Value) -> list[Value]:
    return [reshaped(site, vector, (*vector.shape, *[1] * (x.ndim - 2))) for vector in vectors]


def _standardized(site: Site, x: Value, axis: int, epsilon: float) -> Top:
    return site.add("LayerNorm", x, layer_norm_param={"axis": axis, "eps": epsilon})


def _moments(site: Site, x: Value, axes: list[int]) -> tuple[Value, Value]:
    mean = reduced(site, "MEAN", x, axes)
    return mean, reduced(site, "MEAN", site.op("Pow", site.op("Sub", x, mean), 2), axes)


@converts("BatchNormalization", folds=False)
def batch_normalization(
    site: Site, x: Value, *vectors: Any, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0
) -> Value:
    scale, bias, mean, variance = _per_channel(site, x, *vectors)
    if training_mode or site.count > 1:  # as in weight standardization
        if isinstance(x, np.ndarray):
            axes = (0, *range(2, x.ndim))
            mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        else:
            mean, variance = _moments(site, x, [0, *range(2, x.ndim)])
    elif isinstance(x, Top) and all(isinstance(vector, np.ndarray) for vector in vectors[2:]):
        y = site.add("BatchNorm", x, weights=[*vectors[2:], np.ones(1)], batch_norm_param={"eps": epsilon})
        return _affine(site, y, scale, bias)
    deviation = site.op("Sqrt", site.op("Add", variance, epsilon))
    return site.op("Add", site.op("Mul", site.op("Div", site.op("Sub", x, mean), deviation), scale), bias)


@converts("InstanceNormalization")
def instance_normalization(site: Site, x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Value:
    return _affine(site, _standardized(site, x, 2, epsilon), *_per_channel(site, x, scale, bias))


@converts("GroupNormalization", folds=False)
def group_normalization(
    site: Site,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    grouped = reshaped(site, x, (x.shape[0], num_groups, x.shape[1] // num_groups * product(x.shape[2:])))
    y: Value = _standardized(site, grouped, 2, epsilon)
    if site.opset < 21:  # there is a scale for each group
        return reshaped(site, _affine(site, y, *_per_channel(site, y, scale, bias)), x.shape)
    return _affine(site, reshaped(site, y, x.shape), *_per_channel(site, x, scale, bias))


@converts("LayerNormalization")
def layer_normalization(
    site: Site,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value | tuple[Value, ...]:
    axis = axis_of(axis, x.ndim)
    y = _affine(site, _standardized(site, x, axis, epsilon), scale, bias)
    if site.count == 1:
        return y
    mean, variance = _moments(site, x, list(range(axis, x.ndim)))
    return y, mean, site.op("Pow", site.op("Add", variance, epsilon), -0.5)


@converts("RMSNormalization")
def rms_normalization(
    site: Site, x: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    squares = reduced(site, "MEAN", site.op("Pow", x, 2), range(axis_of(axis, x.ndim), x.ndim))
    return site.op("Mul", site.op("Mul", x, site.op("Pow", site.op("Add", squares, epsilon), -0.5)), scale)


@converts("LRN", folds=False)
def lrn(site: Site, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Top:
    if size % 2 == 0:
        raise ModelError(f"its size must be odd, not {size}")
    return site.add("LRN", x, lrn_param={"local_size": size, "alpha": alpha, "beta": beta, "k": bias})


@converts("Softmax", "LogSoftmax", folds=False)
def softmax(site: Site, x: Value, axis: int | None = None) -> Value:
    is_old, shape = site.opset < 13, x.shape  # it then takes all the axes from `axis` on
    axis = axis_of((1 if is_old else -1) if axis is None else axis, x.ndim)
    x = reshaped(site, x, (*shape[:axis], product(shape[axis:]))) if is_old else x
    if site.kind == "Softmax":
        return reshaped(site, site.add("Softmax", x, softmax_param={"axis": axis}), shape)
    x = site.op("Sub", x, reduced(site, "MAX", x, [axis]))
    return reshaped(
        site, site.op("Sub", x, site.op("Log", reduced(site, "SUM", site.op("Exp", x), [axis]))), shape
    )
