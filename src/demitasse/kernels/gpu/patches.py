"""The patches of images, for kernels that read them in place or from a copy."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels import registry
from demitasse.kernels.correlation import Patches
from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, given
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up

_IM2COL = Template("im2col")


# The twins of the structs in common.h.
class Axis(NamedTuple):
    size: int
    pitch: int
    pad: int
    dilation: int
    stride: Divisor
    outputs: Divisor
    taps: Divisor


class Geometry(NamedTuple):
    image_pitch: int
    channels: Divisor
    axes: tuple[Axis, ...]


def vector_width(patches: Patches) -> int:
    """Of the vectors in which columns can be read."""
    return 1 if patches.channels % 4 else 4


def geometry(patches: Patches) -> Geometry:
    window, (_, channels, *sizes) = patches.window, patches.images.shape
    axes = [
        Axis(
            sizes[a],
            channels * math.prod(sizes[a + 1 :]),
            window.pad[a],
            window.dilation[a],
            *map(Divisor.of, (window.stride[a], patches.outputs[a], window.size[a])),
        )
        for a in range(window.rank)
    ]
    return Geometry(channels * math.prod(sizes), Divisor.of(patches.channels), tuple(axes))


def with_channels_last(
    offer: Callable[[Step], list[Candidate]], step: Step, traits: GpuTraits, index: int = 0
) -> list[Candidate]:
    """Candidates that first copy an input, if it has stayed row-major for the sake of another kernel."""
    images = step.inputs[index]
    if images.is_dense(channels_last=True):
        return offer(step)
    copy = StridedView.dense(images.shape, channels_last=True, dtype=images.buffer.dtype)
    inputs = (*step.inputs[:index], copy, *step.inputs[index + 1 :])

    def build(rest: Candidate) -> list[Launch]:
        return registry.by_guess(Step.copy(images, copy), traits=traits) + rest.build()

    return [item._replace(build=partial(build, item)) for item in offer(replace(step, inputs=inputs))]


def im2col(patches: Patches) -> tuple[StridedView, Launch]:
    """The matrix written out."""
    groups, rows, columns = patches.shape
    matrix = StridedView.dense(patches.shape, VirtualBuffer(groups * rows * columns))
    vectors = matrix.size // vector_width(patches)
    prelude = arrays({"images": patches.images.buffer}, {"matrix": matrix.buffer}) | given(
        patches=geometry(patches), vectors=vectors, rows=Divisor.of(rows), columns=Divisor.of(columns)
    )
    return matrix, _IM2COL.launch(
        prelude, divide_up(vectors, THREADS), RANK=patches.window.rank, WIDTH=vector_width(patches)
    )
