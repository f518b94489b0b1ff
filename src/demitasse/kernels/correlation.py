"""A convolution as all targets see it: the one problem that it and its data gradient come down to."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from demitasse.kernels.gemm import GemmShape, Operand
from demitasse.kernels.step import Candidate, Kind, Launch, Step
from demitasse.kernels.view import StridedView, grouped
from demitasse.ops.tensor import Shape
from demitasse.ops.window import MAX_EXTENT, MAX_RANK, Window


def by_group(images: StridedView, groups: int) -> StridedView:
    """Dense images with channels last as (groups, pixels, channels of a group)."""
    channels = images.shape[1]
    pixels = images.size // channels
    return StridedView.dense((pixels, groups, channels // groups), images.buffer).transpose([1, 0, 2])


@dataclass(frozen=True)
class Patches:
    """The im2col matrix: for each group, a row for each window and a column for each tap and channel."""

    images: StridedView  # dense
    window: Window  # its pad may be negative
    outputs: Shape  # positions on each axis
    groups: int
    padded: bool  # whether a window may reach outside the image

    @classmethod
    def of(cls, images: StridedView, window: Window, outputs: Shape, groups: int) -> "Patches":
        axes = zip(images.shape[2:], outputs, window.stride, window.extent, window.pad)
        padded = any(pad > 0 or (n - 1) * stride + span - pad > size for size, n, stride, span, pad in axes)
        return cls(images, window, outputs, groups, padded)

    @property
    def channels(self) -> int:
        """In one group."""
        return self.images.shape[1] // self.groups

    @property
    def shape(self) -> Shape:
        return self.groups, self.images.shape[0] * math.prod(self.outputs), self.window.taps * self.channels

    def as_matrix(self) -> StridedView | None:
        """Images with channels last themselves, if each window is one pixel and no pixel is left out."""
        window = self.window
        if (
            window.taps * math.prod(window.stride) > 1
            or any(window.pad)
            or self.outputs != self.images.shape[2:]
        ):
            return None
        return by_group(self.images, self.groups)


@dataclass(frozen=True)
class Correlation:
    """Every window of some images times every filter."""

    patches: Patches
    weights: StridedView  # (groups, filters, *taps, channels), with any strides
    step: Step  # its result is (batch, *positions, groups * filters), or that in another shape

    @property
    def window(self) -> Window:
        return self.patches.window

    @property
    def groups(self) -> int:
        return self.weights.shape[0]

    @property
    def filters(self) -> int:
        """In one group, like `channels`."""
        return self.weights.shape[1]

    @property
    def channels(self) -> int:
        return self.weights.shape[-1]

    @property
    def gemm(self) -> GemmShape:
        groups, pixels, k = self.patches.shape
        return GemmShape(groups, pixels, self.filters, k)

    @property
    def has_constant_weights(self) -> bool:
        """Whether a copy of them is made only once."""
        return self.weights.buffer in self.step.constant_buffers

    def weight_matrix(self) -> StridedView | None:
        """The weights as (groups, N, K), if that needs no copy."""
        return self.weights.reshape(Operand(self.weights).shape)


class Method(NamedTuple):
    """A candidate that has yet to be given its correlation."""

    name: str
    kind: Kind
    build: Callable[[Correlation], list[Launch]]
    contends: bool = True
    skips_zeros: bool = False


def offered(methods: Iterable[Method], problem: Correlation) -> list[Candidate]:
    return [
        Candidate(name, kind, partial(build, problem), contends, skips_zeros=skips_zeros)
        for name, kind, build, contends, skips_zeros in methods
    ]


def forward(step: Step, window: Window, groups: int) -> Correlation:
    images, weights = step.inputs
    patches = Patches.of(images, window, step.shape[2:], groups)
    return Correlation(patches, grouped(weights, groups), step.channels_last())


def weight_gradient(step: Step, window: Window) -> Correlation | None:
    """For one group. The gradients are the filters, and the batch is one more axis under their window.

    Each channel is a group of its own, and all have the same filters. None if no window can be so large.
    """
    images, gradients = step.inputs
    extents = map(operator.mul, gradients.shape[2:], window.stride)
    if window.rank == MAX_RANK or max(images.shape[0], *extents) > MAX_EXTENT:
        return None
    (batch, channels, *sizes), axes = images.shape, range(2, len(images.shape))
    stacked = StridedView.dense((1, channels, batch, *sizes), images.buffer, channels_last=True)
    wide = Window((batch, *gradients.shape[2:]), (1, *window.dilation), (0, *window.pad), (1, *window.stride))
    by_filter = gradients.transpose([1, 0, *axes])
    filters = replace(by_filter, shape=(channels, *by_filter.shape, 1), strides=(0, *by_filter.strides, 0))
    patches = Patches.of(stacked, wide, (1, *window.size), channels)
    return Correlation(patches, filters, step.transpose([*axes, 1, 0]))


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
    filters, result = grouped(weights, groups, transposed=True), step.channels_last()
    dilation: Shape = tuple(d // math.gcd(d, s) for d, s in zip(window.dilation, window.stride))
    correlations, maps = [], []
    for phase in itertools.product(*(range(min(pair)) for pair in zip(window.stride, sizes))):
        positions = [slice(phase[a], sizes[a], window.stride[a]) for a in axes]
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
        correlations.append(Correlation(patches, filters.pick(2, taps), own))
    return correlations, maps
