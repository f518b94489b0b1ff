"""The layers of SSD detectors, in standard operators alone."""

import math

import numpy as np

from demitasse.errors import ModelError
from demitasse.export.builder import BOOL, FLOAT, Builder, Value
from demitasse.export.site import Site, converts


@converts("PriorBox", "PriorBoxClustered")
def prior_box(site: Site, *bottom: Value) -> Value:
    graph, layer = site.graph, site.layer

    def sides(images: Value) -> Value:
        return images.sizes().op("Gather", [3, 2, 3, 2]).cast(FLOAT)

    image = graph.constant(np.array(layer.image * 2, float)) if layer.image else sides(bottom[1])
    step = layer.step * 2 if layer.step else image / sides(bottom[0])
    across = graph.count_to(bottom[0].size(3)).reshape(-1, 1, 1) * [1.0, 0.0, 1.0, 0.0]
    down = graph.count_to(bottom[0].size(2)).reshape(-1, 1, 1, 1) * [0.0, 1.0, 0.0, 1.0]
    corners = ((across + down + layer.centres) * step + layer.reaches) / image
    if site.spec.prior_box_param.clip:
        corners = corners.op("Clip", 0.0, 1.0)
    variances = graph.op("Expand", layer.variances, corners.sizes())
    return corners.op("Concat", variances, axis=0).reshape(1, 2, -1)


def _decoded(site: Site, priors: Value, *stages: Value) -> Value:
    """Boxes by image, location class and prior. The offsets of each stage move those of the one before."""
    options, layer = site.spec.detection_output_param, site.layer
    priors = priors.slice(0, 0, 1).reshape(site.shape(2)[1], 1, 1, -1, 4)
    boxes = priors.op("Gather", 0)
    for stage in stages:
        offsets = stage.reshape(0, -1, layer.locations, 4).op("Transpose", perm=[0, 2, 1, 3])
        if not options.variance_encoded_in_target:
            offsets *= priors.op("Gather", 1)
        low, high = boxes.slice(3, 0, 2), boxes.slice(3, 2) + float(layer.last_pixel[2])
        sides = high - low
        if layer.code == "CENTER_SIZE":
            centres = (low + high) * 0.5 + offsets.slice(3, 0, 2) * sides
            halves = offsets.slice(3, 2).op("Exp") * sides * 0.5
            boxes = (centres - halves).op("Concat", centres + halves, axis=3)
        else:
            boxes += offsets * sides.op("Concat", sides, axis=3) if layer.code == "CORNER_SIZE" else offsets
    return boxes.op("Clip", 0.0, 1.0) if options.clip else boxes


def _best(scores: Value, count: int) -> list[Value]:
    """The highest scores along the last axis, all if `count` is negative, and their places."""
    available = scores.sizes(-1)
    return scores.graph.ops("TopK", 2, scores, available.op("Min", [count]) if count >= 0 else available)


def _survivors(site: Site, boxes: Value, scores: Value) -> Value:
    """1 for each box that suppression leaves, else 0. Each class of each image is a problem of its own."""
    graph, options = site.graph, site.spec.detection_output_param
    count = scores.size(2)
    passes = scores.op("Greater", site.layer.least_score).cast(FLOAT).reshape(-1, 1, scores.sizes(2))
    boxes = boxes.reshape(-1, scores.sizes(2), 4)
    # A box without area, or inside out, overlaps nothing. Runtimes differ on those, so they go around.
    sides = boxes.slice(2, 2) - boxes.slice(2, 0, 2)
    has_area = sides.op("ReduceMin", axes=[2]).op("Greater", 0.0).cast(FLOAT).reshape(0, 1, -1)
    # Ranks stand in for the scores: they have no ties, and OpenCV takes no threshold below zero.
    ranks = (count.cast(FLOAT) - graph.count_to(count)) * passes * has_area
    limits = scores.sizes(2), [min(options.nms_param.nms_threshold, 1.0)], [0.5]
    chosen = boxes.op("NonMaxSuppression", ranks, *limits)
    marks = graph.full(ranks.sizes(), 0.0).op("ScatterND", chosen, graph.full(chosen.sizes(0, 1), 1.0))
    return (marks + passes - passes * has_area).reshape(scores.sizes())


def _rows(graph: Builder, sizes: Value, *columns: Value) -> Value:
    return graph.op("Concat", *(column.op("Expand", graph.join(sizes, 1)) for column in columns), axis=-1)


@converts("DetectionOutput")
def detection_output(site: Site, offsets: Value, scores: Value, priors: Value, *first: Value) -> Value:
    graph, options = site.graph, site.spec.detection_output_param
    if options.nms_param.eta != 1 and options.nms_param.nms_threshold > 0.5:
        raise ModelError("ONNX's suppression cannot lower its threshold as it goes, as an eta below 1 asks")
    labels = np.array([label for label in range(options.num_classes) if label != options.background_label_id])
    if not labels.size:
        raise ModelError("its only class is the background")

    scores = scores.reshape(0, -1, options.num_classes)
    if site.layer.has_first_stage:
        is_out = first[0].reshape(0, -1, 2).slice(2, 1).op("Less", options.objectness_score).cast(FLOAT)
        scores = scores * (is_out * -1.0 + 1.0) + is_out * np.eye(1, options.num_classes)[0]

    # From here on, everything is by image, label and rank.
    scores = scores.op("Transpose", perm=[0, 2, 1])
    scores, places = _best(scores.op("Gather", labels, axis=1), site.layer.top_k)
    boxes = _decoded(site, priors, *first[1:], offsets)
    if not options.share_location:
        places += boxes.size(2) * labels[:, None]
    boxes = boxes.reshape(0, -1, 4).op("GatherND", places.with_axes([3]), batch_dims=1)
    outlines = boxes if options.normalized_bbox else boxes + site.layer.last_pixel
    kept = _survivors(site, outlines, scores).op("Flatten")
    if options.keep_top_k >= 0:
        rivals = kept.cast(BOOL).op("Where", scores.op("Flatten"), -math.inf)
        winners = _best(rivals, options.keep_top_k)[1]
        ones = graph.full(winners.sizes(), 1.0)
        kept *= graph.full(kept.sizes(), 0.0).op("ScatterElements", winners, ones, axis=1)

    images = graph.count_to(scores.size(0))
    label_column = graph.constant(labels.reshape(-1, 1, 1).astype(float))
    rows = _rows(
        graph, scores.sizes(), images.reshape(-1, 1, 1, 1), label_column, scores.with_axes([3]), boxes
    )
    # If nothing at all is found, each image gets one row of its index and six -1.
    blanks = images.reshape(-1, 1).op("Pad", [0, 0, 0, 6], -1.0)
    is_empty = kept.op("ReduceMax", keepdims=0).op("Equal", 0.0).op("Expand", images.sizes())
    wanted = kept.reshape(-1).cast(BOOL).op("Concat", is_empty, axis=0)
    return rows.reshape(-1, 7).op("Concat", blanks, axis=0).op("Compress", wanted, axis=0).with_axes([0, 1])
