"""YOLO's layers, in standard operators alone."""

from typing import Any

from numpy.typing import NDArray

from demitasse.export.builder import FLOAT, Value
from demitasse.export.layers.suppression import survivors
from demitasse.export.site import Site, converts


@converts("Reorg")
def reorg(site: Site, x: Value) -> Value:
    stride, channels = site.layer.stride, site.shape()[1]
    if site.layer.reverse:
        y = x.reshape(0, stride, stride, channels // stride**2, x.sizes(2))
        return y.op("Transpose", perm=[0, 3, 4, 1, 5, 2]).reshape(0, 0, x.sizes(2) * stride)
    y = x.reshape(0, channels // stride**2, x.sizes(2, 3), stride, x.sizes(3), stride)
    return y.op("Transpose", perm=[0, 3, 5, 1, 2, 4]).reshape(0, channels * stride**2, x.sizes(2) / stride)


def _candidates(site: Site, x: Value, anchors: NDArray[Any]) -> Value:
    """By image and box: label, score, x1, y1, x2, y2."""
    graph, layer = site.graph, site.layer
    cells = x.op("Transpose", perm=[0, 2, 3, 1]).reshape(0, -1, len(anchors), 5 + layer.options.num_classes)
    box, scores, classes = cells.slice(3, 0, 4), cells.slice(3, 4, 5).op("Sigmoid"), cells.slice(3, 5)
    shares = classes.op("Softmax", axis=3) if layer.has_softmax else classes.op("Sigmoid")
    labels = classes.op("ArgMax", axis=3).cast(FLOAT) + 1.0
    across = graph.count_to(x.size(3)).reshape(1, -1, 1) * [1.0, 0.0]
    down = graph.count_to(x.size(2)).reshape(-1, 1, 1) * [0.0, 1.0]
    size = x.sizes().op("Gather", [3, 2]).cast(FLOAT)
    centres = (box.slice(3, 0, 2).op("Sigmoid") + (across + down).reshape(1, -1, 1, 2)) / size
    halves = box.slice(3, 2).op("Exp") * (anchors / 2) / size
    columns = labels, scores * shares.op("ReduceMax", axes=[3]), centres - halves, centres + halves
    return graph.op("Concat", *columns, axis=3).reshape(0, -1, 6)


@converts("YoloDetectionOutput", "Yolov3DetectionOutput")
def detection_output(site: Site, *bottom: Value) -> Value:
    graph, layer = site.graph, site.layer
    rows = graph.op("Concat", *(_candidates(site, *pair) for pair in zip(bottom, layer.anchors)), axis=1)
    scores = rows.slice(2, 1, 2).reshape(0, -1)
    passes = scores.op("Greater", layer.least_score).cast(FLOAT)
    order, kept = survivors(rows.slice(2, 2), scores, passes, layer.options.nms_threshold)
    images = graph.count_to(scores.size(0))
    numbers = images.reshape(-1, 1, 1).op("Expand", graph.join(scores.sizes(), 1))
    rows = numbers.op("Concat", rows.op("GatherND", order.with_axes([2]), batch_dims=1), axis=2)
    # If nothing at all is found, each image gets one row of its index and six -1.
    blanks = images.reshape(-1, 1).op("Pad", [0, 0, 0, 6], -1.0)
    is_empty = passes.op("ReduceMax", keepdims=0).op("Equal", 0.0).op("Expand", images.sizes())
    wanted = kept.op("Concat", is_empty, axis=0)
    return rows.reshape(-1, 7).op("Concat", blanks, axis=0).op("Compress", wanted, axis=0).with_axes([0, 1])
