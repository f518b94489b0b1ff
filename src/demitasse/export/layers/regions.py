"""The layers that propose regions and pool them."""

import json

import numpy as np

from demitasse.export.builder import FLOAT, INT64, Value
from demitasse.export.layers.suppression import survivors
from demitasse.export.site import Site, converts
from demitasse.layers.forks.rfcn import NARROWEST


def _rounded(x: Value) -> Value:
    """Halves go away from zero."""
    return (x.op("Abs") + 0.5).op("Floor") * x.op("Sign")


def _bins(low: Value, high: Value, count: int, limit: Value) -> tuple[Value, Value]:
    """Along one axis, by region and bin: the first cell, and the one after the last."""
    width = ((high - low + 1.0).op("Max", 1.0)) / float(count)
    starts = (width * np.arange(count, dtype=float)).op("Floor") + low
    stops = (width * np.arange(1.0, count + 1)).op("Ceil") + low
    return starts.op("Max", 0.0).op("Min", limit), stops.op("Max", 0.0).op("Min", limit)


@converts("ROIPooling")
def roi_pooling(site: Site, x: Value, regions: Value) -> Value:
    """OpenCV has no MaxRoiPool, so a Scan takes the maximum, one cell of every bin at each step."""
    graph, (rows, columns), channels = site.graph, site.layer.grid, site.shape()[1]
    x, regions = x.op("Identity"), regions.op("Flatten")  # whose names no later layer changes
    scale = site.spec.roi_pooling_param.spatial_scale
    corners = _rounded(regions.slice(1, 1) * scale)
    left, top, right, bottom = (corners.slice(1, field, field + 1) for field in range(4))
    height, width = x.size(2).cast(FLOAT), x.size(3).cast(FLOAT)

    # From here on, everything is by region, row and column.
    first_y, stop_y = (ends.with_axes([2]) for ends in _bins(top, bottom, rows, height))
    first_x, stop_x = (ends.with_axes([1]) for ends in _bins(left, right, columns, width))
    downs, acrosses = stop_y - first_y, stop_x - first_x
    down, across = (sizes.op("ReduceMax", keepdims=0).op("Max", 1.0) for sizes in (downs, acrosses))
    steps = graph.count_to((down * across).cast(INT64)).reshape(-1, 1, 1, 1)
    step_y = ((steps + 0.5) / across).op("Floor")
    # A smaller bin reads its last cell again.
    ys = (first_y + step_y).op("Min", stop_y - 1.0).op("Max", 0.0).cast(INT64)
    xs = (first_x + (steps - step_y * across)).op("Min", stop_x - 1.0).op("Max", 0.0).cast(INT64)
    images = regions.slice(1, 0, 1).with_axes([2]).cast(INT64)
    places = ((images * x.size(2) + ys) * x.size(3) + xs).reshape(0, -1)
    cells = x.op("Transpose", perm=[0, 2, 3, 1]).reshape(-1, channels)

    body = graph.part()
    best, place = inputs = [Value(body, body.unique("step")) for _ in range(2)]
    better = best.op("Max", body.op("Gather", cells, place.cast(INT64)))
    loop = body.finish("step", dict.fromkeys(value.name for value in inputs), {better.name: None})
    first = cells.op("Gather", places.op("Gather", 0))
    y = graph.op("Scan", first, places.cast(FLOAT), body=loop, num_scan_inputs=1)
    is_filled = (downs * acrosses).op("Greater", 0.0).with_axes([3])
    y = is_filled.op("Where", y.reshape(-1, rows, columns, channels), 0.0)
    # The Scan's length depends on the regions, so importing/reading.py goes by this note.
    note = json.dumps([x.name, regions.name, rows, columns, scale])
    return y.op("Transpose", perm=[0, 3, 1, 2], doc_string=f"Same as MaxRoiPool {note}")


def _cells_of_bins(site: Site, low: Value, high: Value, size: Value) -> Value:
    """Along one axis, by region, bin and cell: the share that the cell has in the bin's average."""
    layer = site.layer
    reaches = ((high - low + 1.0) * layer.scale).op("Max", NARROWEST) / float(layer.bins)
    edges = (reaches * np.arange(layer.bins + 1.0) + low * layer.scale).with_axes([2])
    starts, stops = edges.slice(1, 0, -1).op("Floor"), edges.slice(1, 1).op("Ceil")
    cells = site.graph.count_to(size).reshape(1, 1, -1)
    inside = (cells + 0.5).op("Greater", starts).cast(FLOAT) * cells.op("Less", stops).cast(FLOAT)
    return inside / inside.op("ReduceSum", [2]).op("Max", 1.0)


@converts("PSROIPooling")
def position_sensitive_pooling(site: Site, x: Value, regions: Value) -> Value:
    """A bin is a rectangle, so its average is a product with its rows, and then one with its columns."""
    channels, bins, regions = site.layer.channels, site.layer.bins, regions.op("Flatten")
    left, top, right, bottom = (_rounded(regions.slice(1, field, field + 1)) for field in range(1, 5))
    rows, columns = _cells_of_bins(site, top, bottom, x.size(2)), _cells_of_bins(site, left, right, x.size(3))
    images = site.graph.count_to(x.size(0)).reshape(1, -1)
    is_own = regions.slice(1, 0, 1).op("Floor").op("Equal", images).cast(FLOAT)
    rows = (rows.with_axes([2]) * is_own.with_axes([1, 3])).reshape(0, bins, -1)
    # By row of bins; then image and row; then column of bins, channel and column.
    planes = x.reshape(0, channels, bins, bins, x.sizes(2)).op("Transpose", perm=[2, 0, 4, 3, 1, 5])
    planes = planes.reshape(bins, -1, x.sizes(3) * (bins * channels))
    strips = rows.op("Transpose", perm=[1, 0, 2]).op("MatMul", planes)
    strips = strips.reshape(bins, -1, bins, channels, x.sizes(3)) * columns.with_axes([0, 3])
    return strips.op("ReduceSum", [4], keepdims=0).op("Transpose", perm=[1, 3, 0, 2])


@converts("Proposal")
def proposal(site: Site, scores: Value, offsets: Value, image: Value) -> list[Value]:
    graph, options, sides = site.graph, site.layer.options, site.layer.sides
    across = graph.count_to(scores.size(3)).reshape(-1, 1, 1) * [1.0, 0.0]
    down = graph.count_to(scores.size(2)).reshape(-1, 1, 1, 1) * [0.0, 1.0]
    moves = offsets.op("Transpose", perm=[0, 2, 3, 1]).reshape(scores.sizes(2), -1, 4)
    centres = (
        (across + down) * float(options.feat_stride) + options.base_size / 2 + moves.slice(3, 0, 2) * sides
    )
    halves = moves.slice(3, 2).op("Exp") * (sides / 2)
    image = image.reshape(-1)
    boxes = (centres - halves).op("Concat", centres + halves, axis=3).reshape(1, -1, 4)
    boxes = boxes.op("Min", image.op("Gather", [1, 0, 1, 0]) - 1.0).op("Max", 0.0)
    outlines = boxes + [0.0, 0.0, 1.0, 1.0]  # noqa: RUF005 (it is a sum)
    scale = image.op("Gather", [2]) if site.node.bottoms[2].count > 2 else 1.0
    narrowest = (outlines.slice(2, 2) - outlines.slice(2, 0, 2)).op("ReduceMin", axes=[2], keepdims=0)
    passes = narrowest.op("GreaterOrEqual", scale * float(options.min_size)).cast(FLOAT)
    scores = scores.slice(1, len(sides)).op("Transpose", perm=[0, 2, 3, 1]).reshape(1, -1)
    order, kept = survivors(outlines, scores, passes, options.nms_thresh, options.pre_nms_topn)
    rows = boxes.op("Concat", scores.with_axes([2]), axis=2).reshape(-1, 5).op("Gather", order.reshape(-1))
    rows = rows.op("Compress", kept, axis=0).slice(0, 0, options.post_nms_topn)
    return [rows.slice(1, 0, 4).op("Pad", [0, 1, 0, 0]), rows.slice(1, 4)]
