"""Scoring segmentations."""

import functools
import operator

from demitasse import ops
from demitasse.blob import Blob
from demitasse.errors import ModelError
from demitasse.layers.forks.checks import channel_count
from demitasse.layers.labels import Labels
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.ranking import best_class
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe


@register("SegAccuracy")
class SegAccuracy(Layer):
    """Three scores: of the pixels, the classes' mean recall, and their mean overlap (IoU). From DeepLab.

    With `reset: false`, they are of all passes so far.
    """

    bottoms = (2, 2)
    in_place = False

    def setup(self, scores: Shape, labels: Shape) -> None:
        # For each class: the pixels that have its label, those that are given it, and those that are both.
        self._counts = Blob((3, channel_count(scores), 1))

    def forward(self, trace: Trace, x: Tensor, label: Tensor) -> Tensor:
        options = self.spec.seg_accuracy_param
        if channel_count(x.shape) != self._counts.shape[1]:
            raise ModelError(f"it counts {self._counts.shape[1]} classes, not those of {describe(x.shape)}")
        marks = (1 - ops.equal(ops.truncate(label), ignored) for ignored in options.ignore_label)
        counted = functools.reduce(operator.mul, marks, ops.full(label.shape, 1))
        labels = Labels(x, 1, ops.where(counted, label, 0))
        labels.check(trace)
        counted = counted.reshape(*labels.values.shape)
        best = ops.compute(best_class, counted.shape, labels.scores)
        actual, given = labels.one_hot(), ops.equal(ops.positions(labels.scores.shape, 1), best)
        counts = ops.concatenate([ops.dot(y, counted, [0, 2]) for y in (actual, given, actual * given)], 0)
        if not options.reset:
            counts = counts + trace.read(self._counts)
            trace.write(self._counts, counts)
        labelled, found, hits = (counts.slice(0, row, row + 1) for row in range(3))
        union = labelled + found - hits
        scores = [
            ops.total(hits) / ops.maximum(ops.total(labelled), 1),
            ops.total(hits / ops.maximum(labelled, 1)) / ops.maximum(ops.total(labelled > 0), 1),
            # As in the fork, a class that is nowhere, and is found nowhere, counts as perfect.
            ops.total(ops.where(union, hits / union, 1)) / max(labels.classes, 1),
        ]
        return ops.concatenate(scores, 2).reshape(1, 1, 1, 3)

    def allows_forced_backward(self, bottom: int) -> bool:
        return False
