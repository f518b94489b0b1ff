"""Primitive operations on lazy tensors, each with a float64 reference. Layers are written in these."""

from demitasse.ops.convolution import convolve, convolve_transposed, weight_gradient
from demitasse.ops.custom import Array, compute, noise, uniform
from demitasse.ops.elementwise import (
    cast,
    equal,
    erf,
    exp,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    sigmoid,
    sign,
    sqrt,
    tanh,
    truncate,
    where,
)
from demitasse.ops.loop import scan
from demitasse.ops.normalization import standardized_gradient
from demitasse.ops.pooling import (
    max_pool,
    max_pool_gradient,
    max_pool_index,
    sum_pool,
    sum_pool_gradient,
    window_shares,
)
from demitasse.ops.product import matmul
from demitasse.ops.reduction import (
    channel_moments,
    dot,
    largest,
    neighbour_sum,
    other_axes,
    softmax,
    sum_and_dot,
    total,
)
from demitasse.ops.resampling import Taps, resample, resample_gradient
from demitasse.ops.tensor import Shape, Tensor, concatenate, describe, full, pad, positions, table
from demitasse.ops.window import Window

__all__ = [
    "Array",
    "Shape",
    "Taps",
    "Tensor",
    "Window",
    "cast",
    "channel_moments",
    "compute",
    "concatenate",
    "convolve",
    "convolve_transposed",
    "describe",
    "dot",
    "equal",
    "erf",
    "exp",
    "floor",
    "full",
    "largest",
    "log",
    "log1p",
    "matmul",
    "max_pool",
    "max_pool_gradient",
    "max_pool_index",
    "maximum",
    "minimum",
    "neighbour_sum",
    "noise",
    "other_axes",
    "pad",
    "positions",
    "resample",
    "resample_gradient",
    "scan",
    "sigmoid",
    "sign",
    "softmax",
    "sqrt",
    "standardized_gradient",
    "sum_and_dot",
    "sum_pool",
    "sum_pool_gradient",
    "table",
    "tanh",
    "total",
    "truncate",
    "uniform",
    "weight_gradient",
    "where",
    "window_shares",
]
