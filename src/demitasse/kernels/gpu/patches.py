"""Images as the matrix of their windows, which kernels read in place."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, given
from demitasse.kernels.step import Launch
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops.tensor import Shape
from demitasse.ops.window import Window

_UNFOLD = Template("unfold")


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


@dataclass(frozen=True)
class Patches:
    """For each group, a row for each position of the window and a column for each tap and channel."""

    images: StridedView  # dense, with channels last
    window: Window
    outputs: Shape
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

    @property
    def width(self) -> int:
        """Of the runs in which columns can be read."""
        return 1 if self.channels % 4 else 4

    def geometry(self) -> Geometry:
        window, (_, channels, *sizes) = self.window, self.images.shape
        axes = [
            Axis(
                sizes[a],
                channels * math.prod(sizes[a + 1 :]),
                window.pad[a],
                window.dilation[a],
                *map(Divisor.of, (window.stride[a], self.outputs[a], window.size[a])),
            )
            for a in range(window.rank)
        ]
        return Geometry(channels * math.prod(sizes), Divisor.of(self.channels), tuple(axes))

    def as_matrix(self) -> StridedView | None:
        """The images themselves, if each window is one pixel and no pixel is left out."""
        window = self.window
        if (
            window.taps * math.prod(window.stride) > 1
            or any(window.pad)
            or self.outputs != self.images.shape[2:]
        ):
            return None
        return by_group(self.images, self.groups)

    def unfold(self) -> tuple[StridedView, Launch]:
        """The matrix written out, as Caffe's im2col does."""
        groups, rows, columns = self.shape
        matrix = StridedView.dense(self.shape, VirtualBuffer(groups * rows * columns))
        runs = matrix.size // self.width
        prelude = arrays({"images": self.images.buffer}, {"matrix": matrix.buffer}) | given(
            patches=self.geometry(), runs=runs, rows=Divisor.of(rows), columns=Divisor.of(columns)
        )
        return matrix, _UNFOLD.launch(
            prelude, divide_up(runs, THREADS), RANK=self.window.rank, WIDTH=self.width
        )


def by_group(images: StridedView, groups: int) -> StridedView:
    """Dense images with channels last as (groups, pixels, channels of a group)."""
    channels = images.shape[1]
    pixels = images.size // channels
    return StridedView.dense((pixels, groups, channels // groups), images.buffer).transpose([1, 0, 2])
