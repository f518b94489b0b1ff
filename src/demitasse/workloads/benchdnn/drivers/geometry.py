"""A descriptor's axes as the window of an op."""

import math
from collections.abc import Sequence

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Tensor, Values
from demitasse.workloads.benchdnn.descriptors import Axis

MAX_TAPS = 2**20
MAX_SPAN = 2**30  # of all the windows along one axis, so that positions fit 32 bits


class Geometry:
    """Windows over `images`. A negative leading pad means that the first positions are never met."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self._axes = axes
        _, self.outputs, sizes, strides, pads, dilations = zip(*axes)
        self._unmet = [max(-pad, 0) for pad in pads]
        self.inputs = tuple(axis.input - unmet for axis, unmet in zip(axes, self._unmet))
        self.window = ops.Window(
            sizes, strides, tuple(max(p, 0) for p in pads), tuple(d + 1 for d in dilations)
        )
        if self.window.taps > MAX_TAPS:
            raise ModelError(f"a kernel is limited to {MAX_TAPS:,} taps")
        if max(axis.output * axis.stride for axis in axes) > MAX_SPAN:
            raise ModelError(f"an output size times its stride is limited to {MAX_SPAN:,}")

    def met(self, images: Tensor) -> Tensor:
        for axis, unmet in enumerate(self._unmet, 2):
            images = images.slice(axis, unmet, images.shape[axis])
        return images

    def widened(self, gradients: Tensor) -> Tensor:
        for axis, unmet in enumerate(self._unmet, 2):
            gradients = ops.pad(gradients, axis, unmet, 0)
        return gradients

    def taps_inside(self) -> int:
        """Summed over all the windows. Taps on the padding do not count."""
        counts = []
        for axis in self._axes:
            shifts = np.arange(axis.kernel) * (axis.dilation + 1) - axis.pad
            first = np.maximum(-(shifts // axis.stride), 0)
            last = np.minimum((axis.input - 1 - shifts) // axis.stride, axis.output - 1)
            counts.append(int(np.maximum(last - first + 1, 0).sum()))
        return math.prod(counts)

    def blind(self) -> Values:
        """Which windows lie wholly on the padding."""
        sees = np.ones((), bool)
        for axis in self._axes:
            starts, step = np.arange(axis.output) * axis.stride - axis.pad, axis.dilation + 1
            first = np.maximum(-(starts // step), 0)
            sees = np.logical_and.outer(sees, (first < axis.kernel) & (starts + first * step < axis.input))
        return ~sees
