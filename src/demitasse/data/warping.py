"""Resizing a window of an image in each of OpenCV's five ways, to within a grey level or so.

The window may reach past the image, where it sees a plain colour. That canvas is never built.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from demitasse.data.resampling import Pixels, Size
from demitasse.data.resizing import compiled, resize
from demitasse.data.source import Array


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int


@functools.cache
def _warp_plane() -> Callable[..., None]:
    address, number = ctypes.c_void_p, ctypes.c_ssize_t
    types = [address, *[number] * 4, *[address, address, number] * 2, *[address] * 3, number, number]
    return compiled("warping.c", "warp_plane", types)


def _cubic(distance: Array) -> Array:
    near = (1.25 * distance - 2.25) * distance * distance + 1
    return np.where(distance <= 1, near, -0.75 * (((distance - 5) * distance + 8) * distance - 4))


_KERNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {  # how far each reaches, and its weights
    "LINEAR": (1, lambda distance: 1 - distance),
    "CUBIC": (2, _cubic),
    "LANCZOS4": (4, lambda distance: np.sinc(distance) * np.sinc(distance / 4)),
}


def _taps(old: int, new: int, interpolation: str, shrinks: bool) -> tuple[Array, Array]:
    """Old positions and their weights, by tap and new position."""
    step = 1 / (new / old)
    starts = np.arange(new) * step
    if interpolation == "NEAREST":
        return np.floor(starts)[None], np.ones((1, new))
    if interpolation == "AREA" and shrinks:
        places = np.floor(starts) + np.arange(math.ceil(step) + 1)[:, None]
        return places, (np.minimum(places + 1, starts + step) - np.maximum(places, starts)).clip(0) / step
    if interpolation == "AREA":
        second = np.maximum(np.arange(1, new + 1) - (np.floor(starts) + 1) * (new / old), 0) % 1
        return np.floor(starts) + np.arange(2)[:, None], np.array([1 - second, second])
    reach, kernel = _KERNELS[interpolation]
    centres = starts + (step - 1) / 2
    places = np.floor(centres) + np.arange(1 - reach, 1 + reach)[:, None]
    weights = kernel(abs(places - centres).astype(np.float32))
    return places, weights / weights.sum(0)


def _in_image(taps: tuple[Array, Array], start: int, length: int, size: int) -> tuple[Array, Array]:
    """The window's edge repeats, and what lies past the image weighs nothing."""
    places = np.minimum(np.maximum(taps[0], 0), length - 1) + start
    inside = np.minimum(np.maximum(places, 0), size - 1)
    return inside.astype(np.int32), (taps[1] * (inside == places)).astype(np.float32)


def warp(pixels: Pixels, window: Window, size: Size, interpolation: str, fill: Sequence[int]) -> Pixels:
    """Of channels x height x width bytes. `fill` has a value for each channel."""
    (_, old_height, old_width), (height, width) = pixels.shape, size
    left, top, across, down = window
    is_inside = 0 <= left <= old_width - across and 0 <= top <= old_height - down
    if is_inside and (interpolation == "LINEAR" or size == (down, across)):
        return resize(pixels[:, top : top + down, left : left + across], height, width)
    shrinks = down >= height and across >= width
    rows, row_weights = _in_image(_taps(down, height, interpolation, shrinks), top, down, old_height)
    columns, column_weights = _in_image(_taps(across, width, interpolation, shrinks), left, across, old_width)
    first, span = int(columns[0, 0]), int(columns[-1, -1] - columns[0, 0]) + 1
    columns -= first
    new, scratch = np.empty((len(pixels), height, width), np.uint8), np.empty(span + width, np.float32)
    tables = (
        *(rows.ctypes.data, row_weights.ctypes.data, len(rows)),
        *(columns.ctypes.data, column_weights.ctypes.data, len(columns)),
        *(scratch.ctypes.data, scratch[span:].ctypes.data),
    )
    for plane, value, target in zip(np.ascontiguousarray(pixels), fill, new, strict=True):
        _warp_plane()(plane.ctypes.data, old_width, first, span, value, *tables, target.ctypes.data, *size)
    return new
