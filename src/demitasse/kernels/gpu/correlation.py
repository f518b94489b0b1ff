"""The one problem that convolution and its data gradient both come down to."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from demitasse.kernels.gpu.epilogue import channels_last
from demitasse.kernels.gpu.patches import Patches
from demitasse.kernels.gpu.tiles import Sizes
from demitasse.kernels.step import Kind, Launch, Step
from demitasse.kernels.view import StridedView, grouped
from demitasse.ops.tensor import Shape
from demitasse.ops.window import Window


@dataclass(frozen=True)
class Correlation:
    """Every window of some images times every filter."""

    patches: Patches
    weights: StridedView  # (groups, filters, *taps, channels), with any strides
    has_constant_weights: bool  # whether a copy of the weights is made only once
    step: Step  # its result is (batch, *positions, groups * filters)

    @property
    def filters(self) -> int:
        """In one group."""
        return self.weights.shape[1]

    @property
    def sizes(self) -> Sizes:
        groups, rows, terms = self.patches.shape
        return Sizes(groups, rows, self.filters, terms)

    def weight_matrix(self) -> StridedView | None:
        """The weights as (groups, filters, terms), if that needs no copy."""
        return self.weights.reshape((*self.weights.shape[:2], self.sizes.terms))


class Method(NamedTuple):
    """A candidate that has yet to be given its correlation."""

    name: str
    kind: Kind
    build: Callable[[Correlation], list[Launch]]


def forward(step: Step, window: Window, groups: int) -> Correlation:
    images, weights = step.inputs
    patches = Patches.of(images, window, step.shape[2:], groups)
    return Correlation(
        patches, grouped(weights, groups), weights.buffer in step.constant_buffers, channels_last(step)
    )


def _taps_of_phase(window: Window, axis: int, phase: int) -> range:
    """The taps that meet the image positions `phase`, `phase + stride`, ..., the last tap first."""
    size, stride, dilation = window.size[axis], window.stride[axis], window.dilation[axis]
    leap = stride // math.gcd(stride, dilation)
    fitting = (tap for tap in range(leap) if (phase + window.pad[axis] - tap * dilation) % stride == 0)
    return range(next(fitting, size), size, leap)[::-1]


def phases(step: Step, window: Window, groups: int) -> tuple[list[Correlation], list[Step]]:
    """The data gradient as one correlation with a stride of one for each remainder of a position.

    No multiplication is wasted on the gaps of a stride. What no tap meets comes back as maps.
    """
    (gradients, weights), sizes, axes = step.inputs, step.shape[2:], range(window.rank)
    filters, result = grouped(weights, groups, transposed=True), channels_last(step)
    dilation: Shape = tuple(d // math.gcd(d, s) for d, s in zip(window.dilation, window.stride))
    correlations, maps = [], []
    for phase in itertools.product(*(range(min(pair)) for pair in zip(window.stride, sizes))):
        positions = [range(phase[a], sizes[a], window.stride[a]) for a in axes]
        outputs = tuple(view.pick(1, positions) for view in result.outputs)
        operands = tuple(view.pick(1, positions) for view in result.operands)
        own = replace(result, shape=outputs[0].shape, outputs=outputs, operands=operands)
        taps = [_taps_of_phase(window, a, phase[a]) for a in axes]
        if not all(taps):
            zeros = StridedView.holding(np.zeros((), np.float32)).broadcast(own.shape)
            maps.append(own.split(zeros)[1])
            continue
        pad = tuple(
            (taps[a][0] * window.dilation[a] - window.pad[a] - phase[a]) // window.stride[a] for a in axes
        )
        inner = Window(tuple(map(len, taps)), (1,) * window.rank, pad, dilation)
        patches = Patches(gradients, inner, own.shape[1:-1], groups, padded=True)
        correlations.append(
            Correlation(patches, filters.pick(2, taps), weights.buffer in step.constant_buffers, own)
        )
    return correlations, maps
