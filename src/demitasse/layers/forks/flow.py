"""FlowNet's layers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.layers.forks.checks import image_size
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Taps, Tensor, describe
from demitasse.ops.tensor import check_size


def _cubic(distance: NDArray[Any]) -> NDArray[Any]:
    """Catmull and Rom's."""
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@register("Resample")
class Resample(Layer):
    """NEAREST, LINEAR or CUBIC resizing: to a size, like a second bottom, or by a `factor`. From FlowNet."""

    bottoms = (1, 2)
    in_place = False

    def setup(self, *bottom: Shape) -> None:
        self.options = options = self.spec.resample_param
        self.method = schema.enum_name(options, "type")
        self.size = (options.height, options.width) if options.height or options.width else None
        if len(bottom) == 1 and not (all(self.size) if self.size else options.HasField("factor")):
            raise ModelError("give a height and a width, a factor, or else a second bottom")
        within(options, "factor", 0, above=True)

    def _taps(self, before: int, after: int, step: np.float32, shift: np.float32, smooths: bool) -> Taps:
        sources = (np.arange(after, dtype=np.float32) * step + shift / 2 - 0.5).astype(float)[:, None]
        nearest = np.floor(sources + 0.5).astype(int)
        if self.method == "NEAREST":
            return Taps.picking(nearest.clip(0, before - 1))
        spread = float(step) if smooths else 1.0
        reach = math.ceil(spread * (2 if self.method == "CUBIC" else 1) + 0.5) - 1
        positions = np.floor(sources).astype(int) + np.arange(-reach, reach + 2)
        distance = np.abs(positions - sources) / spread
        weights = _cubic(distance) if self.method == "CUBIC" else np.maximum(1 - distance, 0)
        weights *= (positions >= 0) & (positions < before)
        totals = weights.sum(1, keepdims=True)
        return Taps(positions.clip(0, before - 1), weights / np.where(totals, totals, 1))

    def _passes(self, trace: Trace) -> list[tuple[int, Taps]]:
        old = [int(size) for size in image_size(trace.bottom().shape)]
        if len(self.spec.bottom) == 2:
            new = [int(size) for size in image_size(trace.bottom(1).shape)]
        else:
            new = list(self.size or (int(size * self.options.factor) for size in old))
        if not all(new):
            raise ModelError(f"factor {self.options.factor:g} leaves nothing of {describe((*old,))}")
        check_size((*trace.bottom().shape[:2], *new))
        steps = [np.float32(before) / np.float32(after) for before, after in zip(old, new)]
        smooths = bool(self.options.antialias and max(steps) > 1)
        # The fork starts each axis half a step of the other one in, and its published nets learned with that.
        return [(2 + at, self._taps(old[at], new[at], steps[at], steps[1 - at], smooths)) for at in (1, 0)]

    def forward(self, trace: Trace, x: Tensor, like: Tensor | None = None) -> Tensor:
        for axis, taps in self._passes(trace):
            x = ops.resample(x, axis, taps)
        return x

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        for axis, taps in reversed(self._passes(trace)):
            diff = ops.resample_gradient(diff, axis, taps, trace.bottom().shape[axis])
        return [diff, *(ops.full(trace.bottom(1).shape, 0) for _ in self.spec.bottom[1:])]


def _likeness(
    n: int, move: int, y: int, x: int, first: Array, second: Array, reach: int, step: int, subtracts: bool
) -> float:
    """Summed over the channels, between a place in the first image and that place, moved, in the second."""
    steps, total = reach // step, 0.0
    down, across = (move // (2 * steps + 1) - steps) * step, (move % (2 * steps + 1) - steps) * step
    for c in range(first.shape[1]):
        a, b = first[n, c, reach + y, reach + x], second[n, c, reach + y + down, reach + x + across]
        total += abs(a - b) if subtracts else a * b
    return total


def _likeness_gradient(
    n: int,
    c: int,
    y: int,
    x: int,
    own: Array,
    other: Array,
    diff: Array,
    reach: int,
    step: int,
    subtracts: bool,
    is_moved: bool,
) -> float:
    """For the first image, or with `is_moved` for the second."""
    steps, total = reach // step, 0.0
    for move in range(diff.shape[1]):
        down, across = (move // (2 * steps + 1) - steps) * step, (move % (2 * steps + 1) - steps) * step
        row, column = (y - down if is_moved else y + down), (x - across if is_moved else x + across)
        i, j = (row if is_moved else y) - reach, (column if is_moved else x) - reach
        if 0 <= i < diff.shape[2] and 0 <= j < diff.shape[3]:
            a, b = own[n, c, y, x], other[n, c, row, column]
            slope = (1.0 if a > b else -1.0 if a < b else 0.0) if subtracts else b
            total += diff[n, move, i, j] * slope
    return total


@register("Correlation")
class Correlation(Layer):
    """How alike patches of two images are, with a channel for each displacement. From FlowNet."""

    bottoms = (2, 2)
    in_place = False

    def setup(self, first: Shape, second: Shape) -> None:
        self.options = options = self.spec.correlation_param
        if options.kernel_size % 2 == 0 or not options.HasField("max_displacement"):
            raise ModelError("give an odd kernel_size, and a max_displacement")
        stride, self.step = (int(within(options, name, 1, 2**16)) for name in ("stride_1", "stride_2"))
        self.reach: int = options.max_displacement
        self.subtracts = schema.enum_name(options, "correlation_type") == "SUBTRACT"
        self.window = ops.Window((options.kernel_size,) * 2, (stride,) * 2, (0, 0), (1, 1))

    def _padded(self, trace: Trace) -> list[Tensor]:
        pad = self.options.pad
        return [ops.pad(ops.pad(trace.bottom(index), 2, pad, pad), 3, pad, pad) for index in (0, 1)]

    def _inner(self, x: Tensor) -> Shape:
        """The size of the part of the padded images from which every displacement stays inside."""
        return tuple(size + 2 * (self.options.pad - self.reach) for size in image_size(x.shape))

    def forward(self, trace: Trace, first: Tensor, second: Tensor) -> Tensor:
        options, inner = self.options, self._inner(first)
        if first.shape != second.shape:
            raise ModelError(f"the bottoms of {describe(first.shape)} and {describe(second.shape)} differ")
        if min(inner) < options.kernel_size:
            raise ModelError(f"the patches and their displacements do not fit into {describe(first.shape)}")
        shape = (first.shape[0], (2 * (self.reach // self.step) + 1) ** 2, *inner)
        y = ops.compute(_likeness, shape, *self._padded(trace), self.reach, self.step, int(self.subtracts))
        if options.kernel_size > 1 or options.stride_1 > 1:
            sizes = tuple((size - options.kernel_size) // options.stride_1 + 1 for size in inner)
            y = ops.sum_pool(y, self.window, sizes)
        return y / max(options.kernel_size**2 * first.shape[1], 1)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        options, x, padded = self.options, trace.bottom(), self._padded(trace)
        if options.kernel_size > 1 or options.stride_1 > 1:
            diff = ops.sum_pool_gradient(diff, self.window, self._inner(x))
        gradients = []
        for index, (own, other) in enumerate((padded, padded[::-1])):
            numbers = self.reach, self.step, int(self.subtracts), index
            gradient = ops.compute(_likeness_gradient, own.shape, own, other, diff, *numbers)
            for axis in (2, 3):
                gradient = gradient.slice(axis, options.pad, options.pad + x.shape[axis])
            gradients.append(gradient / max(options.kernel_size**2 * x.shape[1], 1))
        return gradients
