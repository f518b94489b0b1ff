"""ROIPooling. OpenCV has no MaxRoiPool, so a Scan takes the maximum, one cell of every bin at each step."""

import json

import numpy as np

from demitasse.export.builder import FLOAT, INT64, Value
from demitasse.export.site import Site, converts


def _bins(low: Value, high: Value, count: int, limit: Value) -> tuple[Value, Value]:
    """Along one axis, by region and bin: the first cell, and the one after the last."""
    width = ((high - low + 1.0).op("Max", 1.0)) / float(count)
    starts = (width * np.arange(count, dtype=float)).op("Floor") + low
    stops = (width * np.arange(1.0, count + 1)).op("Ceil") + low
    return starts.op("Max", 0.0).op("Min", limit), stops.op("Max", 0.0).op("Min", limit)


@converts("ROIPooling")
def roi_pooling(site: Site, x: Value, regions: Value) -> Value:
    graph, (rows, columns), channels = site.graph, site.layer.grid, site.shape()[1]
    x, regions = x.op("Identity"), regions.op("Flatten")  # whose names no later layer changes
    scale = site.spec.roi_pooling_param.spatial_scale
    corners = regions.slice(1, 1) * scale
    corners = (corners.op("Abs") + 0.5).op("Floor") * corners.op("Sign")  # halves go away from zero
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
