"""Portable resampling."""

import math

from demitasse.devices.base import Traits
from demitasse.kernels.portable.elements import each_element, in_shape, reshaped
from demitasse.kernels.step import Launch, Step
from demitasse.ops.custom import Array
from demitasse.ops.resampling import Resample
from demitasse.ops.tensor import Shape


def _resample(outer: int, place: int, inner: int, x: Array, places: Array, weights: Array) -> float:
    total = 0.0
    for tap in range(weights.shape[1]):
        if weights[place, tap] != 0:
            total += weights[place, tap] * x[outer, int(places[place, tap]) % x.shape[1], inner]
    return total


def _around(shape: Shape, axis: int) -> Shape:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def resample(step: Step, op: Resample, traits: Traits) -> list[Launch]:
    x, places, weights = step.inputs
    order = sorted(range(len(x.shape)), key=lambda axis: -step.outputs[0].strides[axis])
    axis, x, step = order.index(op.axis), x.transpose(order), step.transpose(order)
    x, copies = reshaped(x, _around(x.shape, axis), traits)
    return copies + in_shape(
        step,
        _around(step.shape, axis),
        traits,
        lambda flat: each_element(flat, traits, _resample, [x, places, weights], 16 * weights.shape[1]),
    )
