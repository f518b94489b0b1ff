"""Max pooling of regions of interest."""

import math

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.forks.checks import image_size
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Tensor, describe

_FAR = 2**22  # coordinates stop here, well outside any image, so that no integer overflows


def _place_of_maximum(
    region: int, c: int, y: int, x: int, images: Array, cells: Array, rows: int, columns: int
) -> float:
    """The flat position in its plane of the first largest value in a bin, or -1 if the bin is empty."""
    n, left, top = int(cells[region, 0]), int(cells[region, 1]), int(cells[region, 2])
    width, height = cells[region, 3] / columns, cells[region, 4] / rows
    first, last = (
        max(left + math.floor(x * width), 0),
        min(left + math.ceil((x + 1) * width), images.shape[3]),
    )
    place, best = -1, 0.0
    for i in range(
        max(top + math.floor(y * height), 0), min(top + math.ceil((y + 1) * height), images.shape[2])
    ):
        for j in range(first, last):
            if place < 0 or images[n, c, i, j] > best:
                place, best = i * images.shape[3] + j, images[n, c, i, j]
    return place


def _maximum(region: int, c: int, y: int, x: int, images: Array, cells: Array, places: Array) -> float:
    place = int(places[region, c, y, x])
    if place < 0:
        return 0.0
    return images[int(cells[region, 0]), c, place // images.shape[3], place % images.shape[3]]


def _gradient(n: int, c: int, y: int, x: int, diff: Array, cells: Array, places: Array, width: int) -> float:
    rows, columns, total = diff.shape[2], diff.shape[3], 0.0
    for region in range(diff.shape[0]):
        across, down = x - cells[region, 1], y - cells[region, 2]
        # Rounding can carry a bin one cell past its edge, so the neighbouring bins are looked at too.
        if cells[region, 0] == n and 0 <= across <= cells[region, 3] and 0 <= down <= cells[region, 4]:
            per_column, per_row = columns / cells[region, 3], rows / cells[region, 4]
            first, last = (
                max(int(across * per_column) - 1, 0),
                min(int((across + 1) * per_column) + 2, columns),
            )
            for i in range(max(int(down * per_row) - 1, 0), min(int((down + 1) * per_row) + 2, rows)):
                for j in range(first, last):
                    if places[region, c, i, j] == y * width + x:
                        total += diff[region, c, i, j]
    return total


def rounded(value: float) -> int:
    """To the nearest whole number, halves away from zero."""
    size = int(abs(value) + 0.5) if abs(value) < _FAR else _FAR
    return -size if value < 0 else size


def _cell(region: int, field: int, regions: Array, scale: float, images: int) -> float:
    """A region in cells of the feature map: image, left, top, width, height."""
    if field == 0:
        return int(regions[region, 0]) if 0 <= regions[region, 0] < images else 0
    edge = rounded(regions[region, field] * scale)
    return edge if field < 3 else max(edge - rounded(regions[region, field - 2] * scale) + 1, 1)


def checked_regions(trace: Trace, regions: Tensor, batch: int) -> Tensor:
    """As R x 5."""
    if regions.count(1) != 5:
        raise ModelError(f"the regions must be R x 5 (image, x1, y1, x2, y2), not {describe(regions.shape)}")
    regions = regions.reshape(regions.shape[0], 5)
    chosen = regions.slice(1, 0, 1)
    trace.require(
        (chosen >= 0) * (chosen < batch), chosen, "a region names image {}, which is not in the batch"
    )
    return regions


@register("ROIPooling")
class ROIPooling(Layer):
    """Max pooling of each region (image, x1, y1, x2, y2) into a grid of bins. From Fast R-CNN."""

    bottoms = (2, 2)
    in_place = False

    def setup(self, images: Shape, regions: Shape) -> None:
        options = self.spec.roi_pooling_param
        self.grid: tuple[int, int] = (options.pooled_h, options.pooled_w)
        if not all(self.grid):
            raise ModelError(f"pooled_h and pooled_w must be positive, not {describe(self.grid)}")

    def forward(self, trace: Trace, images: Tensor, regions: Tensor) -> Tensor:
        if math.prod(image_size(images.shape)) > 2**24 or not images.shape[0]:  # places are kept in float32
            raise ModelError(
                f"it takes one or more images of up to {2**24:,} cells, not {describe(images.shape)}"
            )
        batch = images.shape[0]
        regions = checked_regions(trace, regions, batch)
        cells = ops.compute(_cell, regions.shape, regions, self.spec.roi_pooling_param.spatial_scale, batch)
        shape = (regions.shape[0], images.shape[1], *self.grid)
        places = ops.compute(_place_of_maximum, shape, images, cells, *self.grid)
        trace.save("cells", cells)
        trace.save("places", places)
        return ops.compute(_maximum, shape, images, cells, places)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        shape = trace.bottom().shape
        gradient = ops.compute(_gradient, shape, diff, trace.saved("cells"), trace.saved("places"), shape[3])
        return [gradient, ops.full(trace.bottom(1).shape, 0)]
