"""Portable convolution and pooling, always over three axes: z, y and x. Gradients are gathers."""

import math
from collections.abc import Callable

import numpy as np

from demitasse.devices.base import Traits
from demitasse.kernels.portable.elements import each_element, in_shape
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView
from demitasse.ops import convolution, pooling, quantization
from demitasse.ops.custom import Array
from demitasse.ops.tensor import Shape

# The rows of `window`, which has a column for each axis.
SIZE, STRIDE, PAD, DILATION = range(4)


def _source(window: Array, axis: int, output: int, tap: int) -> int:
    """The input position that an output position and a tap meet."""
    return output * int(window[STRIDE, axis]) + tap * int(window[DILATION, axis]) - int(window[PAD, axis])


def _target(window: Array, axis: int, position: int, tap: int, outputs: int) -> int:
    """The output position that meets an input position with this tap, or -1."""
    distance, stride = position - _source(window, axis, 0, tap), int(window[STRIDE, axis])
    return (
        distance // stride
        if distance >= 0 and distance % stride == 0 and distance // stride < outputs
        else -1
    )


def _inside(images: Array, z: int, y: int, x: int) -> bool:
    return 0 <= z < images.shape[2] and 0 <= y < images.shape[3] and 0 <= x < images.shape[4]


def _convolve(
    n: int, c: int, z: int, y: int, x: int, images: Array, weights: Array, window: Array, groups: int
) -> float:
    first = c // (weights.shape[0] // groups) * weights.shape[1]
    total = 0.0
    for i in range(weights.shape[2]):
        for j in range(weights.shape[3]):
            for k in range(weights.shape[4]):
                u, v, w = _source(window, 0, z, i), _source(window, 1, y, j), _source(window, 2, x, k)
                if _inside(images, u, v, w):
                    part = 0.0
                    for other in range(weights.shape[1]):
                        part += images[n, first + other, u, v, w] * weights[c, other, i, j, k]
                    total += part
    return total


def _convolve_integers(
    n: int,
    c: int,
    z: int,
    y: int,
    x: int,
    images: Array,
    weights: Array,
    window: Array,
    groups: int,
    zero: int,
) -> float:
    first = c // (weights.shape[0] // groups) * weights.shape[1]
    total = 0
    for i in range(weights.shape[2]):
        for j in range(weights.shape[3]):
            for k in range(weights.shape[4]):
                u, v, w = _source(window, 0, z, i), _source(window, 1, y, j), _source(window, 2, x, k)
                if _inside(images, u, v, w):
                    for other in range(weights.shape[1]):
                        value = int(images[n, first + other, u, v, w]) - zero
                        total += value * int(weights[c, other, i, j, k])
    return total


def _data_gradient(
    n: int, c: int, z: int, y: int, x: int, gradients: Array, weights: Array, window: Array, groups: int
) -> float:
    count = weights.shape[0] // groups
    first, within = c // weights.shape[1] * count, c % weights.shape[1]
    total = 0.0
    for i in range(weights.shape[2]):
        u = _target(window, 0, z, i, gradients.shape[2])
        for j in range(weights.shape[3]):
            v = _target(window, 1, y, j, gradients.shape[3])
            for k in range(weights.shape[4]):
                w = _target(window, 2, x, k, gradients.shape[4])
                if _inside(gradients, u, v, w):
                    part = 0.0
                    for other in range(first, first + count):
                        part += gradients[n, other, u, v, w] * weights[other, within, i, j, k]
                    total += part
    return total


def _weight_gradient(
    c: int, within: int, i: int, j: int, k: int, images: Array, gradients: Array, window: Array, groups: int
) -> float:
    other = c // (gradients.shape[1] // groups) * (images.shape[1] // groups) + within
    total = 0.0
    for n in range(gradients.shape[0]):
        part = 0.0
        for z in range(gradients.shape[2]):
            for y in range(gradients.shape[3]):
                for x in range(gradients.shape[4]):
                    u, v, w = _source(window, 0, z, i), _source(window, 1, y, j), _source(window, 2, x, k)
                    if _inside(images, u, v, w):
                        part += images[n, other, u, v, w] * gradients[n, c, z, y, x]
        total += part
    return total


def _winner(n: int, c: int, z: int, y: int, x: int, images: Array, window: Array) -> int:
    best, place = 0.0, -1
    for i in range(int(window[SIZE, 0])):
        for j in range(int(window[SIZE, 1])):
            for k in range(int(window[SIZE, 2])):
                u, v, w = _source(window, 0, z, i), _source(window, 1, y, j), _source(window, 2, x, k)
                if _inside(images, u, v, w) and (place < 0 or images[n, c, u, v, w] > best):
                    best, place = images[n, c, u, v, w], (u * images.shape[3] + v) * images.shape[4] + w
    return place


def _max_pool(n: int, c: int, z: int, y: int, x: int, images: Array, window: Array) -> float:
    place = _winner(n, c, z, y, x, images, window)
    row = place // images.shape[4]
    return (
        images[n, c, row // images.shape[3], row % images.shape[3], place % images.shape[4]]
        if place >= 0
        else 0
    )


def _max_pool_gradient(
    n: int, c: int, z: int, y: int, x: int, images: Array, gradients: Array, window: Array
) -> float:
    place = (z * images.shape[3] + y) * images.shape[4] + x
    total = 0.0
    for i in range(int(window[SIZE, 0])):
        u = _target(window, 0, z, i, gradients.shape[2])
        for j in range(int(window[SIZE, 1])):
            v = _target(window, 1, y, j, gradients.shape[3])
            for k in range(int(window[SIZE, 2])):
                w = _target(window, 2, x, k, gradients.shape[4])
                if _inside(gradients, u, v, w) and _winner(n, c, u, v, w, images, window) == place:
                    total += gradients[n, c, u, v, w]
    return total


def _sum_pool(n: int, c: int, z: int, y: int, x: int, images: Array, window: Array) -> float:
    total = 0.0
    for i in range(int(window[SIZE, 0])):
        for j in range(int(window[SIZE, 1])):
            for k in range(int(window[SIZE, 2])):
                u, v, w = _source(window, 0, z, i), _source(window, 1, y, j), _source(window, 2, x, k)
                if _inside(images, u, v, w):
                    total += images[n, c, u, v, w]
    return total


def _sum_pool_gradient(n: int, c: int, z: int, y: int, x: int, gradients: Array, window: Array) -> float:
    total = 0.0
    for i in range(int(window[SIZE, 0])):
        u = _target(window, 0, z, i, gradients.shape[2])
        for j in range(int(window[SIZE, 1])):
            v = _target(window, 1, y, j, gradients.shape[3])
            for k in range(int(window[SIZE, 2])):
                w = _target(window, 2, x, k, gradients.shape[4])
                if _inside(gradients, u, v, w):
                    total += gradients[n, c, u, v, w]
    return total


_FUNCTIONS: dict[type, Callable[..., float]] = {
    convolution.Convolution: _convolve,
    convolution.ConvolutionDataGradient: _data_gradient,
    convolution.ConvolutionWeightGradient: _weight_gradient,
    quantization.IntegerConvolution: _convolve_integers,
    pooling.MaxPool: _max_pool,
    pooling.MaxPoolIndex: _winner,
    pooling.MaxPoolGradient: _max_pool_gradient,
    pooling.SumPool: _sum_pool,
    pooling.SumPoolGradient: _sum_pool_gradient,
}


def five_axes(shape: Shape) -> Shape:
    return shape[:2] + (1,) * (5 - len(shape)) + shape[2:]


def build(step: Step, traits: Traits) -> list[Launch]:
    assert step.op
    function, fields = _FUNCTIONS[type(step.op)], vars(step.op)
    window = fields["window"].in_three_dimensions()
    geometry = np.array([window.size, window.stride, window.pad, window.dilation], np.float32)
    given = [*(view.reshape(five_axes(view.shape)) for view in step.inputs), StridedView.holding(geometry)]
    given += [fields[name] for name in ("groups", "zero_point") if name in fields]
    cost = 8 * step.op.operations(step.shape, *(view.shape for view in step.inputs)) // math.prod(step.shape)
    return in_shape(
        step, five_axes(step.shape), traits, lambda wide: each_element(wide, traits, function, given, cost)
    )
