"""Boxes as arrays whose last axis is left, top, right and bottom."""

import numpy as np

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
