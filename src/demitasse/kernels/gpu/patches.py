"""The patches of images, for kernels that read them in place or from a copy."""

import math
from typing import NamedTuple

from demitasse.kernels.correlation import Patches
from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, given
from demitasse.kernels.step import Launch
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
