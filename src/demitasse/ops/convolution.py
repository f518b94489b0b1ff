"""Convolution in its three directions.

Images are (batch, channels, *positions) and weights (output channels, input channels / groups, *taps).
"""

import math
from dataclasses import dataclass

import numpy as np

from demitasse.errors import ModelError
from demitasse.ops.tensor import Op, Shape, Tensor, Values, describe
from demitasse.ops.window import Window


def _by_group(images: Values, groups: int) -> Values:
    return images.reshape(len(images), groups, images.shape[1] // groups, math.prod(images.shape[2:]))


def _at_tap(weights: Values, tap: Shape) -> Values:
    return np.moveaxis(weights, (0, 1), (-2, -1))[tap]


def _filters(weights: Values, tap: Shape, groups: int) -> Values:
    filters = np.ascontiguousarray(_at_tap(weights, tap))
    return filters.reshape(groups, len(weights) // groups, weights.shape[1])


@dataclass(frozen=True)
class AnyConvolution(Op):
    window: Window
    groups: int


@dataclass(frozen=True)
class Convolution(AnyConvolution):
    """(images, weights) to outputs. As in Caffe, this is cross-correlation."""

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        images, weights = inputs
        result = np.zeros(shape)
        for tap, sources, targets in self.window.overlaps(images.shape[2:], shape[2:]):
            products = _filters(weights, tap, self.groups) @ _by_group(images[sources], self.groups)
            result[targets] += products.reshape(result[targets].shape)
        return result

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return 2 * math.prod(shape) * math.prod(inputs[1][1:])


@dataclass(frozen=True)
class ConvolutionDataGradient(AnyConvolution):
    """(output gradients, weights) to image gradients. Deconvolution is this too."""

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        gradients, weights = inputs
        result = np.zeros(shape)
        for tap, sources, targets in self.window.overlaps(shape[2:], gradients.shape[2:]):
            filters = _filters(weights, tap, self.groups).swapaxes(1, 2)
            products = filters @ _by_group(gradients[targets], self.groups)
            result[sources] += products.reshape(result[sources].shape)
        return result

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return 2 * math.prod(inputs[0]) * math.prod(inputs[1][1:])


@dataclass(frozen=True)
class ConvolutionWeightGradient(AnyConvolution):
    """(images, output gradients) to weight gradients."""

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        images, gradients = inputs
        result = np.zeros(shape)
        for tap, sources, targets in self.window.overlaps(images.shape[2:], gradients.shape[2:]):
            patches = _by_group(images[sources], self.groups).swapaxes(2, 3)
            products = _by_group(gradients[targets], self.groups) @ patches
            _at_tap(result, tap)[...] = products.sum(0).reshape(shape[:2])
        return result

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return 2 * math.prod(inputs[1]) * math.prod(shape[1:])


def _check(images: Shape, weights: Shape, outputs: Shape, window: Window, groups: int) -> None:
    fits = (
        len(images) == len(outputs) == window.rank + 2
        and weights[2:] == window.size
        and (images[1], outputs[1]) == (weights[1] * groups, weights[0])
        and images[0] == outputs[0]
        and weights[0] % groups == 0
    )
    if not fits:
        raise ModelError(
            f"weights of {describe(weights)} in {groups} group(s) do not turn {describe(images)} "
            f"into {describe(outputs)}"
        )


def convolve(images: Tensor, weights: Tensor, window: Window, output: Shape, groups: int = 1) -> Tensor:
    """`output` is the number of positions on each axis of the result."""
    shape = (images.shape[0], weights.shape[0], *output)
    _check(images.shape, weights.shape, shape, window, groups)
    return Tensor(Convolution(window, groups), [images, weights], shape)


def convolve_transposed(
    gradients: Tensor, weights: Tensor, window: Window, output: Shape, groups: int = 1
) -> Tensor:
    """The data gradient. `output` is the number of positions on each axis of the images."""
    shape = (gradients.shape[0], weights.shape[1] * groups, *output)
    _check(shape, weights.shape, gradients.shape, window, groups)
    return Tensor(ConvolutionDataGradient(window, groups), [gradients, weights], shape)


def weight_gradient(images: Tensor, gradients: Tensor, window: Window, groups: int = 1) -> Tensor:
    shape = (gradients.shape[1], images.shape[1] // groups, *window.size)
    _check(images.shape, shape, gradients.shape, window, groups)
    return Tensor(ConvolutionWeightGradient(window, groups), [images, gradients], shape)
