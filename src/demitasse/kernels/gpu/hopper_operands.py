"""Bringing matrices and images into the forms that hopper.c reads. Images end with their channels."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demitasse.kernels.correlation import Patches
from demitasse.kernels.gpu.hopper_launch import Factor
from demitasse.kernels.gpu.hopper_maps import is_mappable
from demitasse.kernels.gpu.maps import repack
from demitasse.kernels.gpu.template import THREADS, Divisor, Prelude, Template, arrays, given
from demitasse.kernels.step import Launch, defines
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops.tensor import MAX_ELEMENTS, Shape
from demitasse.ops.types import INTEGERS, c_type
from demitasse.ops.window import Window

_BORDER, _WEIGHTS = Template("hopper_border"), Template("hopper_weights")
_MOST_TAPS = 64  # for one thread to copy
_MOST_FOLDED_CHANNELS = 4


class Fold(NamedTuple):
    """How images are read whose channels are too few to fill a strip, as a picture's are.

    The rows of one stride are stacked into one, and a row of a window is read as the channels of one tap.
    Neighbouring windows may be read as one wider window, for which each filter comes in several positions.
    """

    pixel: int  # its elements, once stacked and padded
    spread: int  # the windows that are read as one

    @classmethod
    def of(cls, patches: Patches, dtype: np.dtype, spread: int = 1) -> "Fold":
        """Each window must start a chunk."""
        (stacked, stride), chunk = patches.window.stride, 16 // dtype.itemsize
        unit = chunk // math.gcd(chunk, spread * stride)
        return cls(divide_up(stacked * patches.channels, unit) * unit, spread)

    def span(self, window: Window) -> int:
        """The elements of one tap."""
        return ((self.spread - 1) * window.stride[1] + window.size[1]) * self.pixel


class Packer:
    """Gives operands one size of element and whole chunks of 16 bytes, and collects those launches."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self._chunk = dtype, 16 // dtype.itemsize
        self.launches: list[Launch] = []

    def _padded(self, size: int) -> int:
        return divide_up(size, self._chunk) * self._chunk

    def _suits(self, view: StridedView) -> bool:
        return (view.buffer.dtype == self.dtype or self.dtype in INTEGERS) and is_mappable(view)

    def _bordered(
        self, source: StridedView, shape: Shape, pad: Shape = (0, 0), stacked: int = 1, fill: int = 0
    ) -> StridedView:
        """`shape` is the copy's height, width and channels. Each row is whole chunks."""
        (batch, height, width, channels), (rows, columns, pixel) = source.shape, shape
        vectors, dtype = divide_up(columns * pixel, self._chunk), self.dtype
        dtype = source.buffer.dtype if dtype in INTEGERS else dtype
        pitch = vectors * self._chunk
        buffer = VirtualBuffer(batch * rows * pitch, dtype)
        target = StridedView(buffer, (batch, *shape), (rows * pitch, pitch, pixel, 1))
        prelude = arrays({"source": source.buffer}, {"target": target.buffer}) | given(
            vectors=batch * rows * vectors,
            row_vectors=Divisor.of(vectors),
            target_rows=Divisor.of(rows),
            pixel=Divisor.of(pixel),
            channels=Divisor.of(channels),
            stacked=stacked,
            height=height,
            width=width,
            pad_y=pad[0],
            pad_x=pad[1],
            fill=fill,
            source_offset=source.offset,
            **dict(zip(("image_stride", "y_stride", "x_stride", "channel_stride"), source.strides)),
        )
        blocks, value = divide_up(batch * rows * vectors, THREADS), "int" if dtype in INTEGERS else "float"
        if channels <= _MOST_FOLDED_CHANNELS:
            prelude |= Prelude(defines(FOLDED_PIXEL=pixel, FOLDED_CHANNELS=channels))
        self.launches.append(_BORDER.launch(prelude, blocks, Element=c_type(dtype), Value=value))
        return target

    def _dense(self, source: StridedView) -> StridedView:
        """Itself if it suits, or else a copy whose last axis is padded."""
        if self._suits(source):
            return source
        *outer, last = source.shape
        if self.dtype in INTEGERS:
            images = source.broadcast((1, 1, *source.shape)[-4:])
            buffer = self._bordered(images, (*images.shape[1:3], self._padded(last))).buffer
        elif (
            len(outer) == 3
            and 0 < abs(source.strides[2]) < abs(source.strides[3])
            and outer[1] * outer[2] <= _MOST_TAPS
        ):
            buffer = self._by_taps(source)
        else:
            target, launch = repack(source, (*outer, self._padded(last)), self.dtype)
            buffer = target.buffer
            self.launches.append(launch)
        return replace(StridedView.dense((*outer, self._padded(last)), buffer), shape=source.shape)

    def matrix(self, source: StridedView, *, across: bool = False) -> Factor:
        """From (MN, *taps, K). Only 16-bit elements can be read `across` K."""
        if across:
            source = source.transpose([-1, *range(1, len(source.shape) - 1), 0])
        shape = source.shape[0], math.prod(source.shape[1:-1]), source.shape[-1]
        view = source.reshape(shape)
        if not (view and self._suits(view)):
            view = self._dense(source).reshape(shape)
        assert view
        return Factor("ACROSS_K" if across else "ALONG_K", view)

    def windows(self, patches: Patches, zero_point: int = 0) -> Factor:
        """What lies outside the images is `zero_point`."""
        images, window = patches.images.transpose([0, 2, 3, 1]), patches.window
        if zero_point and patches.padded:
            shape = (*_reach(patches), self._padded(patches.channels))
            bordered = self._bordered(images, shape, window.pad, fill=zero_point)
            return Factor("WINDOWS", bordered, replace(window, pad=(0, 0)), patches.outputs)
        return Factor("WINDOWS", self._dense(images), window, patches.outputs)

    def _by_taps(self, source: StridedView) -> VirtualBuffer:
        (outer, height, width, inner), pitch = source.shape, self._padded(source.shape[-1])
        target = VirtualBuffer(outer * height * width * pitch, self.dtype)
        prelude = arrays({"source": source.buffer}, {"target": target}) | given(
            vectors=outer * pitch // 4,
            inner_vectors=Divisor.of(pitch // 4),
            inner=inner,
            taps=height * width,
            width=Divisor.of(width),
            source_offset=source.offset,
            **dict(zip(("outer_stride", "y_stride", "x_stride", "inner_stride"), source.strides)),
        )
        self.launches.append(_WEIGHTS.launch(prelude, divide_up(outer * pitch // 4, THREADS)))
        return target

    def folded(self, patches: Patches, fold: Fold, zero_point: int = 0) -> Factor:
        window, (height, width) = patches.window, _reach(patches)
        images, stacked = patches.images.transpose([0, 2, 3, 1]), window.stride[0]
        shape = (
            divide_up(height, stacked),
            width + self._chunk,
            fold.pixel,
        )  # the last window may end in padding
        copy = self._bordered(images, shape, window.pad, stacked, zero_point)
        outputs, step = (
            (patches.outputs[0], patches.outputs[1] // fold.spread),
            fold.spread * window.stride[1],
        )
        overlapping = StridedView(
            copy.buffer,
            (*copy.shape[:2], outputs[1], self._padded(fold.span(window))),
            (*copy.strides[:2], step * fold.pixel, 1),
        )
        taps = divide_up(window.size[0], stacked)
        return Factor("WINDOWS", overlapping, Window((taps, 1), (1, 1), (0, 0), (1, 1)), outputs)

    def folded_weights(self, weights: StridedView, window: Window, fold: Fold) -> Factor:
        (height, width), (stacked, stride), filters = window.size, window.stride, weights.shape[0]
        taps, margin, span = divide_up(height, stacked), (fold.spread - 1) * stride, fold.span(window)
        copy = self._bordered(weights, (taps, width + 2 * margin, fold.pixel), (0, margin), stacked)
        shifted = StridedView(
            copy.buffer,
            (fold.spread, filters, taps, span),
            (-stride * fold.pixel, *copy.strides[:2], 1),
            margin * fold.pixel,
        )
        view = self._dense(shifted).reshape((fold.spread * filters, taps, span))
        assert view
        return Factor("ALONG_K", view)


def _reach(patches: Patches) -> Shape:
    """The size of the images with all the padding that windows meet."""
    window = patches.window
    return tuple(
        (n - 1) * stride + span for n, stride, span in zip(patches.outputs, window.stride, window.extent)
    )


def has_room_for_copy(patches: Patches) -> bool:
    """Padding must not take the images past what an int can count."""
    pixels = patches.images.shape[0] * math.prod(size + 16 for size in _reach(patches))
    return pixels * divide_up(patches.channels, 16) * 16 <= MAX_ELEMENTS


def folds(window: Window, channels: int) -> bool:
    return channels <= _MOST_FOLDED_CHANNELS and window.dilation == (1, 1) and window.size[1] > 1
