"""Layers that train the features of faces."""

import math
from typing import Any

from demitasse import ops
from demitasse.blob import Blob
from demitasse.errors import ModelError
from demitasse.formats.schema import TRAIN, Message
from demitasse.layers.labels import Labels
from demitasse.layers.layer import Layer, Trace, axis_of
from demitasse.layers.loss import Loss, batch_size, rows, scalar
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Tensor, describe

_SHORTEST = 1e-12  # a vector of zeros counts as this long
# cos(m * angle) as a polynomial in cos(angle), from the highest power down.
_MULTIPLE_ANGLES = {2: (2, 0, -1), 3: (4, 0, -3, 0), 4: (8, 0, -8, 0, 1)}


def _class_vectors(options: Message, features: Shape) -> Shape:
    return int(within(options, "num_output", 1)), math.prod(features[axis_of(features, options.axis) :])


def _features(x: Tensor, axis: int, vectors: Tensor) -> Tensor:
    """A row for each."""
    axis = x.axis(axis)
    if x.count(axis) != vectors.shape[1]:
        raise ModelError(f"it takes features of {vectors.shape[1]} values, not {describe(x.shape)}")
    return x.reshape(x.count(0, axis), x.count(axis))


def _labels(features: Tensor, vectors: Tensor, labels: Tensor) -> Labels:
    return Labels(ops.full((features.shape[0], vectors.shape[0]), 0), 1, labels)


def _of_class(item: int, column: int, vectors: Array, labels: Array) -> float:
    label = labels[item, 0, 0]
    return vectors[int(label), column] if 0 <= label < vectors.shape[0] else 0.0


def _pull(label: int, column: int, distances: Array, labels: Array) -> float:
    total, count = 0.0, 1
    for item in range(distances.shape[0]):
        if labels[item, 0, 0] == label:
            total, count = total + distances[item, column], count + 1
    return -total / count


@register("CenterLoss")
class CenterLoss(Loss):
    """Half the squared distance of features from a learned centre for their class. From caffe-face."""

    def setup(self, features: Shape, labels: Shape) -> None:
        self.options = options = self.spec.center_loss_param
        self.add_parameter(_class_vectors(options, features), options.center_filler)

    def _distances(self, trace: Trace) -> tuple[Tensor, Labels]:
        centres = trace.parameter(0)
        x = _features(trace.bottom(0), self.options.axis, centres)
        labels = _labels(x, centres, trace.bottom(1))
        return x - ops.compute(_of_class, x.shape, centres, labels.values), labels

    def forward(self, trace: Trace, x: Tensor, label: Tensor) -> Tensor:
        distances, labels = self._distances(trace)
        labels.check(trace)
        return scalar(ops.dot(distances, distances), 2 * batch_size(distances))

    def backward(self, trace: Trace, weight: Tensor) -> Tensor:
        """The centres move by the paper's own rule, which the loss weight has no part in."""
        distances, labels = self._distances(trace)
        trace.add_gradient(0, ops.compute(_pull, self.blobs[0].shape, distances, labels.values))
        return distances * weight / batch_size(distances)


def _lengths(vectors: Tensor) -> Tensor:
    return ops.maximum(ops.sqrt(ops.dot(vectors, vectors, [1])), _SHORTEST)


def _margin(cosine: Tensor, multiple: int) -> tuple[Tensor, Tensor]:
    """The paper's psi, which is cos(multiple * angle) made to fall all the way, and its slope."""
    value = slope = turns = ops.full(cosine.shape, 0)
    for coefficient in _MULTIPLE_ANGLES[multiple]:
        value, slope = value * cosine + coefficient, slope * cosine + value
    for turn in range(1, multiple):
        turns = turns + (cosine < math.cos(turn * math.pi / multiple))
    sign = 1 - 2 * (turns - 2 * ops.floor(turns / 2))
    return sign * value - 2 * turns, sign * slope


@register("MarginInnerProduct")
class MarginInnerProduct(Layer):
    """Class scores from weights of length 1, with an angular margin for the label's. From SphereFace.

    The margin comes in as lambda falls, pass by pass. A second top has lambda.
    """

    bottoms, tops = (2, 2), (1, 2)
    in_place = False

    def setup(self, features: Shape, labels: Shape) -> None:
        self.options = options = self.spec.margin_inner_product_param
        for name in "base", "gamma", "iteration", "lambda_min":
            within(options, name, 0)
        self.multiple: int = options.type + 1
        self.add_parameter(_class_vectors(options, features), options.weight_filler)
        self._passes = Blob((1,))
        self.resume(options.iteration)

    def progress(self) -> int:
        return int(self._passes.values.read()[0])

    def resume(self, progress: Any) -> None:
        if isinstance(progress, int):
            self._passes.values.write(progress)

    def forward(self, trace: Trace, given: Tensor, label: Tensor) -> list[Tensor]:
        options, passes = self.options, trace.read(self._passes) + 1
        trace.write(self._passes, passes)
        ease = ops.maximum(options.base * (1 + options.gamma * passes) ** -options.power, options.lambda_min)
        weights = trace.parameter(0) / _lengths(trace.parameter(0))
        trace.write(self.blobs[0], weights)
        x = _features(given, options.axis, weights)
        labels = _labels(x, weights, label)
        labels.check(trace)
        scores = ops.matmul(x, weights.transpose(1, 0))
        if self.multiple > 1:
            lengths, own = _lengths(x), ops.compute(_of_class, x.shape, weights, labels.values)
            cosine, share = ops.dot(x, own, [1]) / lengths, (1 / (1 + ease)).reshape(1, 1)
            trace.save("cosine", cosine)
            trace.save("share", share)
            lowered = share * lengths * (_margin(cosine, self.multiple)[0] - cosine)
            scores = scores + labels.one_hot().reshape(*scores.shape) * lowered
        return [scores.reshape(*given.shape[: given.axis(options.axis)], weights.shape[0]), ease]

    def backward(self, trace: Trace, diff: Tensor, *_: Tensor) -> Tensor:
        """The fork's, on which its recipes depend. The weights get the gradient of a plain product. For the
        features, the margin's two coefficients are scaled to a length of 1.
        """
        weights = trace.parameter(0)
        x = _features(trace.bottom(0), self.options.axis, weights)
        diff = diff.reshape(x.shape[0], weights.shape[0])
        trace.add_gradient(0, ops.matmul(diff.transpose(1, 0), x))
        gradient = ops.matmul(diff, weights)
        if self.multiple == 1:
            return gradient
        labels, cosine = _labels(x, weights, trace.bottom(1)), trace.saved("cosine")
        own = ops.compute(_of_class, x.shape, weights, labels.values)
        value, along_own = _margin(cosine, self.multiple)
        along_x = (value - cosine * along_own) / _lengths(x)
        size = ops.maximum(ops.sqrt(along_own * along_own + along_x * along_x), _SHORTEST)
        of_label = labels.pick(diff.reshape(*diff.shape, 1)).reshape(*cosine.shape) * trace.saved("share")
        return gradient + of_label * ((along_own / size - 1) * own + along_x / size * x)

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom == 0


@register("LabelSpecificAdd")
class LabelSpecificAdd(Layer):
    """In TRAIN, adds `bias` to the score of each label, if that leaves it positive. From AM-Softmax."""

    bottoms = (2, 2)

    def forward(self, trace: Trace, x: Tensor, label: Tensor) -> Tensor:
        if self.phase != TRAIN:
            return x
        labels, bias = Labels(rows(x), 1, label), self.spec.label_specific_add_param.bias
        labels.check(trace)
        return x + labels.one_hot().reshape(*x.shape) * (x > -bias) * bias

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        return diff

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom == 0
