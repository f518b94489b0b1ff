"""Losses of class scores against labels."""

import math

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.formats.blobs import read_blob
from demitasse.layers.labels import Labels, SoftLabels, ignored_label, only
from demitasse.layers.layer import Trace
from demitasse.layers.loss import Loss, batch_size, rows, scalar
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.layers.softmax import softmax_gradient
from demitasse.ops import Array, Shape, Tensor, describe

# The probabilities below which Caffe's losses stop growing.
_SMALLEST_FLOAT = 2.0**-126
_SMALLEST_PROBABILITY = 1e-20


class _SoftmaxLoss(Loss):
    """A loss of the softmax of the scores. A second top has the probabilities."""

    tops = (1, 2)
    axis: int

    def _terms(self, trace: Trace, labels: Labels, largest: Tensor, log_total: Tensor) -> Tensor:
        """What to add up. The log of a probability is its score - largest - log_total."""
        raise NotImplementedError

    def _slopes(self, trace: Trace, labels: Labels, probabilities: Tensor) -> Tensor:
        """The gradient of the sum of the terms."""
        raise NotImplementedError

    def _labels(self, trace: Trace) -> Labels:
        return Labels(trace.bottom(0), self.axis, trace.bottom(1), ignored_label(self.spec.loss_param))

    def _divisor(self, labels: Labels) -> Tensor | float:
        outer, _, inner = labels.scores.shape
        return self.divisor(outer, outer * inner, labels.counted())

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> list[Tensor]:
        labels = self._labels(trace)
        labels.check(trace)
        largest = ops.largest(labels.scores, [1])
        powers = ops.exp(labels.scores - largest)
        total = ops.total(powers, [1])
        terms = only(labels.counted(), self._terms(trace, labels, largest, ops.log(total)))
        loss = scalar(ops.total(terms), self._divisor(labels))
        probabilities = powers / total
        trace.save("probabilities", probabilities)
        return [loss, probabilities.reshape(*x.shape), *self._further_tops(trace, terms)]

    def _further_tops(self, trace: Trace, terms: Tensor) -> list[Tensor]:
        return []

    def backward(
        self, trace: Trace, weight: Tensor, diff: Tensor | None = None, of_terms: Tensor | None = None
    ) -> Tensor:
        labels, probabilities = self._labels(trace), trace.saved("probabilities")
        slopes = only(labels.counted(), self._slopes(trace, labels, probabilities))
        gradient = slopes * weight / self._divisor(labels)
        if of_terms is not None:
            gradient = gradient + slopes * of_terms.reshape(slopes.shape[0], 1, slopes.shape[2])
        if diff is None:
            return gradient
        return gradient + softmax_gradient(probabilities, diff.reshape(*probabilities.shape), 1)


def _class_weights(options: schema.Message) -> list[float]:
    if not options.weight_by_label_freqs:  # SegNet's files often list weights and leave them switched off
        return list(options.class_weight)
    if options.class_weight or not options.class_weighting:
        raise ModelError("weight_by_label_freqs needs a class_weighting for each class, and no class_weight")
    return list(options.class_weighting)


@register("SoftmaxWithLoss")
class SoftmaxWithLoss(_SoftmaxLoss):
    """The cross-entropy of the softmax of scores against labels, with class weights and label smoothing."""

    takes_soft_targets = True

    def setup(self, *bottom: Shape) -> None:
        self.axis = self.spec.softmax_param.axis
        self.class_weights = _class_weights(self.spec.loss_param)
        if not all(0 <= weight < math.inf for weight in self.class_weights):
            raise ModelError(f"each class_weight must be finite and not negative: {self.class_weights}")
        self.smoothing = within(self.spec.loss_param, "label_smoothing", 0, 1)
        self.has_soft_labels = self.spec.loss_param.soft_labels
        if self.has_soft_labels and self.spec.loss_param.HasField("ignore_label"):
            raise ModelError("give soft_labels or ignore_label, not both")

    def _labels(self, trace: Trace) -> Labels:
        if self.has_soft_labels:
            return SoftLabels(trace.bottom(0), self.axis, trace.bottom(1))
        return super()._labels(trace)

    def _weights_by_class(self, labels: Labels) -> Tensor:
        if len(self.class_weights) != labels.classes:
            raise ModelError(
                f"give a class_weight for each of the {labels.classes} classes, not {len(self.class_weights)}"
            )
        return ops.table(self.class_weights).along(1, 3)

    def _weights(self, labels: Labels) -> Tensor | float:
        return labels.pick(self._weights_by_class(labels)) if self.class_weights else 1

    def _targets(self, labels: Labels) -> Tensor:
        """How much each class counts for each prediction."""
        targets = labels.one_hot() * (1 - self.smoothing) + self.smoothing / max(labels.classes, 1)
        return targets * self._weights_by_class(labels) if self.class_weights else targets

    def _terms(self, trace: Trace, labels: Labels, largest: Tensor, log_total: Tensor) -> Tensor:
        if self.smoothing or self.has_soft_labels:
            surprises = ops.minimum(largest - labels.scores + log_total, -math.log(_SMALLEST_FLOAT))
            return surprises * self._targets(labels)
        surprise = largest - labels.pick(labels.scores) + log_total
        return ops.minimum(surprise, -math.log(_SMALLEST_FLOAT)) * self._weights(labels)

    def _slopes(self, trace: Trace, labels: Labels, probabilities: Tensor) -> Tensor:
        if self.smoothing or self.has_soft_labels:
            targets = self._targets(labels)
            return probabilities * ops.total(targets, [1]) - targets
        return (probabilities - labels.one_hot()) * self._weights(labels)


def _row_of_label(outer: int, column: int, inner: int, matrix: Array, labels: Array) -> float:
    label = labels[outer, 0, inner]
    return matrix[int(label), column] if 0 <= label < matrix.shape[0] else 0.0


@register("InfogainLoss")
class InfogainLoss(_SoftmaxLoss):
    """SoftmaxWithLoss in which a matrix, from `source` or a third bottom, weighs the classes by label."""

    bottoms = (2, 3)

    def setup(self, *bottom: Shape) -> None:
        options = self.spec.infogain_loss_param
        self.axis = options.axis
        if len(bottom) < 3 and not options.source:
            raise ModelError("give the matrix as infogain_loss_param's source, or as a third bottom")
        self.matrix = read_blob(options.source) if len(bottom) < 3 else None

    def _gains(self, trace: Trace, labels: Labels) -> Tensor:
        matrix = trace.bottom(2) if self.matrix is None else ops.table(self.matrix)
        classes = labels.classes
        if matrix.size != classes**2:
            raise ModelError(f"the matrix must be {classes} x {classes}, not {describe(matrix.shape)}")
        return ops.compute(
            _row_of_label, labels.scores.shape, matrix.reshape(classes, classes), labels.values
        )

    def _terms(self, trace: Trace, labels: Labels, largest: Tensor, log_total: Tensor) -> Tensor:
        surprise = ops.minimum(largest - labels.scores + log_total, -math.log(_SMALLEST_PROBABILITY))
        return surprise * self._gains(trace, labels)

    def _slopes(self, trace: Trace, labels: Labels, probabilities: Tensor) -> Tensor:
        gains = self._gains(trace, labels)
        return probabilities * ops.total(gains, [1]) - gains


@register("MultinomialLogisticLoss")
class MultinomialLogisticLoss(Loss):
    """The cross-entropy of probabilities against labels."""

    def _chosen(self, labels: Labels) -> Tensor:
        return ops.maximum(labels.pick(labels.scores), _SMALLEST_PROBABILITY)

    def forward(self, trace: Trace, x: Tensor, label: Tensor) -> Tensor:
        labels = Labels(rows(x), 1, label)
        labels.check(trace)
        return scalar(ops.total(ops.log(self._chosen(labels))), -batch_size(x))

    def backward(self, trace: Trace, weight: Tensor) -> Tensor:
        labels = Labels(rows(trace.bottom(0)), 1, trace.bottom(1))
        return only(labels.one_hot(), weight / (self._chosen(labels) * -batch_size(labels.scores)))


@register("HingeLoss")
class HingeLoss(Loss):
    """The one-against-all hinge loss of scores against labels, plain (L1) or squared (L2)."""

    def setup(self, *bottom: Shape) -> None:
        self.squared = schema.enum_name(self.spec.hinge_loss_param, "norm") == "L2"

    def _signs_and_margins(self, labels: Labels) -> tuple[Tensor, Tensor]:
        signs = 1 - 2 * labels.one_hot()
        return signs, ops.maximum(1 + signs * labels.scores, 0)

    def forward(self, trace: Trace, x: Tensor, label: Tensor) -> Tensor:
        labels = Labels(rows(x), 1, label)
        labels.check(trace)
        _, margins = self._signs_and_margins(labels)
        return scalar(ops.dot(margins, margins) if self.squared else ops.total(margins), batch_size(x))

    def backward(self, trace: Trace, weight: Tensor) -> Tensor:
        signs, margins = self._signs_and_margins(Labels(rows(trace.bottom(0)), 1, trace.bottom(1)))
        return signs * (2 * margins if self.squared else margins > 0) * weight / batch_size(margins)
