"""Pooling and its gradients, on (batch, channels, *positions).

A window that lies wholly outside the input gives 0, and an index of -1.
"""

import math
from dataclasses import dataclass

import numpy as np

from demitasse.ops import free, symbols
from demitasse.ops.tensor import Op, Shape, Tensor, Values, table
from demitasse.ops.types import INT32
from demitasse.ops.window import Window


def _maxima(images: Values, shape: Shape, window: Window) -> tuple[Values, Values]:
    """Each window's largest value, and the flat position in its plane of the first such value."""
    best, where = np.zeros(shape), np.full(shape, -1)
    plane = np.arange(math.prod(images.shape[2:])).reshape(1, 1, *images.shape[2:])
    for _, sources, targets in window.overlaps(images.shape[2:], shape[2:]):
        better = (where[targets] < 0) | (images[sources] > best[targets])
        best[targets] = np.where(better, images[sources], best[targets])
        where[targets] = np.where(better, plane[sources], where[targets])
    return best, where


@dataclass(frozen=True)
class Pooling(Op):
    window: Window

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return min(math.prod(shape), math.prod(inputs[-1])) * self.window.taps


@dataclass(frozen=True)
class MaxPool(Pooling):
    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return _maxima(inputs[0], shape, self.window)[0]


@dataclass(frozen=True)
class MaxPoolIndex(Pooling):
    """Where in its plane each maximum is. The first wins a tie."""

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return _maxima(inputs[0], shape, self.window)[1].astype(np.float64)


@dataclass(frozen=True)
class MaxPoolGradient(Pooling):
    """(images, output gradients) to image gradients."""

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        images, gradients = inputs
        where = _maxima(images, gradients.shape, self.window)[1]
        result = np.zeros((*shape[:2], math.prod(shape[2:]) + 1))  # the extra place takes the index -1
        batch_and_channel = np.ix_(*map(range, gradients.shape))[:2]
        np.add.at(result, (*batch_and_channel, where.astype(np.intp)), gradients)
        return result[:, :, :-1].reshape(shape)


@dataclass(frozen=True)
class SumPool(Pooling):
    def reference(self, shape: Shape, *inputs: Values) -> Values:
        result = np.zeros(shape)
        for _, sources, targets in self.window.overlaps(inputs[0].shape[2:], shape[2:]):
            result[targets] += inputs[0][sources]
        return result


@dataclass(frozen=True)
class SumPoolGradient(Pooling):
    def reference(self, shape: Shape, *inputs: Values) -> Values:
        result = np.zeros(shape)
        for _, sources, targets in self.window.overlaps(shape[2:], inputs[0].shape[2:]):
            result[sources] += inputs[0][targets]
        return result


def max_pool(images: Tensor, window: Window, output: Shape) -> Tensor:
    return Tensor(MaxPool(window), [images], images.shape[:2] + output)


def max_pool_index(images: Tensor, window: Window, output: Shape) -> Tensor:
    return Tensor(MaxPoolIndex(window), [images], images.shape[:2] + output, INT32)


def max_pool_gradient(images: Tensor, gradients: Tensor, window: Window) -> Tensor:
    return Tensor(MaxPoolGradient(window), [images, gradients], images.shape)


def sum_pool(images: Tensor, window: Window, output: Shape) -> Tensor:
    return Tensor(SumPool(window), [images], images.shape[:2] + output)


def sum_pool_gradient(gradients: Tensor, window: Window, output: Shape) -> Tensor:
    """`output` is the number of positions on each axis of the images."""
    return Tensor(SumPoolGradient(window), [gradients], gradients.shape[:2] + output)


def window_shares(
    window: Window, inputs: Shape, outputs: Shape, trailing_pad: Shape | None
) -> Tensor | float:
    """One over the number of taps in each window: what turns `sum_pool` into an average.

    Padding is counted up to `trailing_pad` past the end of the input, or not at all if that is None.
    """
    shares = _shares(window, inputs, outputs, trailing_pad, symbols.is_free(outputs))
    return shares if isinstance(shares, float) else table(shares, outputs)


@free.computed
def _shares(
    window: Window, inputs: Shape, outputs: Shape, trailing_pad: Shape | None, are_free: bool
) -> Values | float:
    """At free sizes, one number for all windows would come and go."""
    counts = np.ones(())
    for axis, size in enumerate(inputs):
        low, high = (0, size) if trailing_pad is None else (-window.pad[axis], size + trailing_pad[axis])
        starts = np.arange(outputs[axis]) * window.stride[axis] - window.pad[axis]
        dilation = window.dilation[axis]
        first = np.clip(-((starts - low) // dilation), 0, window.size[axis])
        stop = np.clip(-((starts - high) // dilation), 0, window.size[axis])
        counts = np.multiply.outer(counts, stop - first)
    shares = 1 / np.maximum(counts, 1)
    return float(shares.flat[0]) if not are_free and shares.size and np.ptp(shares) == 0 else shares
