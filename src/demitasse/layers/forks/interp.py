"""Bilinear resizing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.forks.checks import image_size
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Tensor, describe, free
from demitasse.ops.tensor import check_size


def _interpolate(n: int, c: int, y: int, x: int, images: Array, rows: Array, columns: Array) -> float:
    top, left = int(rows[y]), int(columns[x])
    bottom, right = min(top + 1, images.shape[2] - 1), min(left + 1, images.shape[3] - 1)
    down, across = rows[y] - top, columns[x] - left
    upper = (1 - across) * images[n, c, top, left] + across * images[n, c, top, right]
    lower = (1 - across) * images[n, c, bottom, left] + across * images[n, c, bottom, right]
    return (1 - down) * upper + down * lower


def _interpolate_gradient(
    n: int,
    c: int,
    y: int,
    x: int,
    diff: Array,
    rows: Array,
    columns: Array,
    first_row: Array,
    first_column: Array,
) -> float:
    total = 0.0
    for i in range(int(first_row[y]), int(first_row[y + 2])):
        for j in range(int(first_column[x]), int(first_column[x + 2])):
            total += (1 - abs(rows[i] - y)) * (1 - abs(columns[j] - x)) * diff[n, c, i, j]
    return total


@free.computed
def _sources(before: int, after: int) -> NDArray[Any]:
    """Where each new position lies among the old ones, with the corners aligned."""
    step = np.float32(before - 1) / np.float32(max(after - 1, 1))
    return np.minimum(np.arange(after, dtype=np.float32) * step, before - 1)


@free.computed
def _firsts(before: int, after: int) -> NDArray[Any]:
    """The new positions that old position p has a share in lie between p - 1 and p + 1."""
    return np.searchsorted(_sources(before, after), np.arange(-1, before + 1))


@register("Interp")
class Interp(Layer):
    """Bilinear resizing with aligned corners: to a size, by factors, or like a second bottom. From PSPNet."""

    bottoms = (1, 2)
    in_place = False

    def setup(self, *bottom: Shape) -> None:
        self.options = options = self.spec.interp_param
        given = {field.name for field, _ in options.ListFields()} - {"pad_beg", "pad_end"}
        given = set() if options.use_blob_size else given
        factors = given & {"zoom_factor", "shrink_factor"}
        # The fork's order of preference: one factor, then a size, then both factors.
        self.size = (
            (options.height, options.width) if {"height", "width"} <= given and len(factors) != 1 else None
        )
        if bool(self.size or factors) == (len(bottom) == 2):
            raise ModelError("give height and width, zoom_factor or shrink_factor, or else a second bottom")
        if min(*self.size or (1,), options.zoom_factor, options.shrink_factor) < 1:
            raise ModelError("height, width, zoom_factor and shrink_factor must be positive")
        if max(options.pad_beg, options.pad_end) > 0:
            raise ModelError("pad_beg and pad_end can only crop, so they may not be positive")

    def _cropped(self, x: Tensor) -> Tensor:
        start, end = -self.options.pad_beg, self.options.pad_end
        if min(image_size(x.shape)) + end <= start:
            raise ModelError(f"pad_beg and pad_end leave nothing of {describe(x.shape)}")
        return x.slice(2, start, x.shape[2] + end).slice(3, start, x.shape[3] + end)

    def forward(self, trace: Trace, x: Tensor, like: Tensor | None = None) -> Tensor:
        x, options = self._cropped(x), self.options
        by_factors = [(size - 1) // options.shrink_factor * options.zoom_factor + 1 for size in x.shape[2:]]
        shape = (*x.shape[:2], *(self.size or by_factors if like is None else image_size(like.shape)))
        check_size(shape)
        return ops.compute(_interpolate, shape, x, *map(ops.table, map(_sources, x.shape[2:], shape[2:])))

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        shape = self._cropped(trace.bottom()).shape
        sources = list(map(_sources, shape[2:], diff.shape[2:]))
        firsts = list(map(_firsts, shape[2:], diff.shape[2:]))
        gradient = ops.compute(_interpolate_gradient, shape, diff, *map(ops.table, sources + firsts))
        for axis in (2, 3):
            gradient = ops.pad(gradient, axis, -self.options.pad_beg, -self.options.pad_end)
        return [gradient, *(ops.full(trace.bottom(1).shape, 0) for _ in self.spec.bottom[1:])]
