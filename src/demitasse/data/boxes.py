"""Boxes as arrays whose last axis is left, top, right and bottom."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from demitasse.data.resizing import compiled
from demitasse.data.source import Array


def areas(boxes: Array) -> Array:
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def common_areas(boxes: Array, others: Array) -> Array:
    """Of each box with each of the others."""
    width, height = (
        np.minimum(boxes[:, None, at + 2], others[:, at + 2]) - np.maximum(boxes[:, None, at], others[:, at])
        for at in (0, 1)
    )
    return np.maximum(width, 0) * np.maximum(height, 0)


def share(part: Array, whole: Array) -> Array:
    """0 where the part is nothing."""
    return np.divide(part, whole, out=np.zeros_like(part), where=part > 0)


def overlaps(boxes: Array, others: Array) -> Array:
    """Intersection over union of each box with each of the others."""
    common = common_areas(boxes, others)
    return share(common, areas(boxes)[:, None] + areas(others) - common)


def within(frame: Array, boxes: Array) -> Array:
    """As shares of a frame's sides, counted from its corner."""
    left, top, right, bottom = frame
    return (boxes - [left, top] * 2) / ([right - left, bottom - top] * 2)


@functools.cache
def _suppression() -> Callable[..., None]:
    address, number, real = ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_double
    return compiled("suppression.c", "suppress", [address, number, number, real, real, address, address])


def suppress(boxes: Array, threshold: float, eta: float, most: float) -> list[int]:
    """Of boxes in falling order of score, up to `most` that overlap no better one that was kept.

    While the threshold is above 0.5, each box that is kept multiplies it by `eta`.
    """
    boxes, count = np.ascontiguousarray(boxes, np.float32).reshape(len(boxes), 4), len(boxes)
    room, kept = np.empty(5 * count, np.float32), np.zeros(count + 1, np.int32)
    limit = int(min(most, count))
    _suppression()(boxes.ctypes.data, count, limit, threshold, eta, room.ctypes.data, kept.ctypes.data)
    return kept[: kept.argmin()].tolist()
