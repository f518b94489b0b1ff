"""Learning and scoring masks, which have a plane for each class."""

import numpy as np

from demitasse import ops
from demitasse.data.resizing import taps
from demitasse.errors import ModelError
from demitasse.layers.forks.checks import image_size
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.loss import Loss, batch_size, scalar
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Array, Tensor, describe


@register("YoloSeg")
class YoloSeg(Loss):
    """A sigmoid's errors from masks, weighted by a third bottom with each mask's sum. From MobileNet-YOLO.

    The loss is the sum of their squares, and the gradient is the errors themselves.
    """

    bottoms = (3, 3)

    def forward(self, trace: Trace, x: Tensor, masks: Tensor, sums: Tensor) -> Tensor:
        height, width = image_size(x.shape)
        count, classes = x.shape[:2]
        if masks.shape != x.shape:
            raise ModelError(
                f"the scores are {describe(x.shape)}, but the masks {describe(masks.shape)}. "
                "Look at the data layer's seg_scales and classes"
            )
        if sums.size != count * classes:
            raise ModelError(
                f"the third bottom must be the masks' sums, {count} x {classes}, not {describe(sums.shape)}"
            )
        covered = ops.total(sums.reshape(count, classes, 1, 1), [0])
        # The fork lets this fall below 0, and then learns the opposite of the masks.
        weights = ops.maximum(2 - covered / ops.maximum(count * height * width - covered, 1e-6), 0)
        errors = (ops.sigmoid(x) - masks) * ops.where(masks > 0.5, weights, 1)
        errors *= within(self.spec.yolo_seg_param, "object_scale", 0)
        trace.save("errors", errors)
        return scalar(ops.total(errors * errors), batch_size(x))

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        errors = trace.saved("errors")
        return [errors * (diff.reshape() / batch_size(errors))]


def _resized_gray(n: int, c: int, y: int, x: int, shares: Array, rows: Array, columns: Array) -> float:
    """The fork makes a picture of bytes, which OpenCV resizes in whole numbers."""
    total = 2
    for i in range(2):
        line = 0
        for j in range(2):
            share = min(max(shares[n, c, int(rows[i, y]), int(columns[j, x])], 0.0), 1.0)
            line += int(share * 255) * int(columns[2 + j, x])
        total += line // 16 * int(rows[2 + i, y]) // 65536
    return total // 4


@register("SegmentationEvaluate")
class SegmentationEvaluate(Layer):
    """For each class, the mean overlap (IoU) of probabilities with masks. From MobileNet-YOLO.

    If the two differ in size, images whose masks lack the class are left out, and with none left it is -1.
    """

    bottoms = (2, 2)
    in_place = False

    def forward(self, trace: Trace, x: Tensor, masks: Tensor) -> Tensor:
        threshold = within(self.spec.segmentation_evaluate_param, "threshold", 0, 1)
        old, new = image_size(x.shape), image_size(masks.shape)
        if x.shape[:2] != masks.shape[:2]:
            raise ModelError(
                f"the bottoms of {describe(x.shape)} and {describe(masks.shape)} differ in images or classes"
            )
        actual, found = masks > threshold, x > threshold
        if old != new:
            grays = ops.compute(_resized_gray, masks.shape, x, *map(ops.table, map(taps, old, new)))
            found = grays > int(np.float32(threshold) * np.float32(255))
        labelled, given, hits = (ops.total(y, [2, 3]) for y in (actual, found, actual * found))
        overlaps = ops.total(hits / ops.maximum(labelled + given - hits, 1), [0])
        counted = ops.total(labelled > 0 if old != new else ops.full(labelled.shape, 1), [0])
        return ops.where(counted, overlaps / ops.maximum(counted, 1), -1).reshape(1, 1, 1, x.shape[1])

    def allows_forced_backward(self, bottom: int) -> bool:
        return False
