"""Losses that compare values with values."""

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.labels import ignored_label, only
from demitasse.layers.layer import Trace
from demitasse.layers.loss import Loss, batch_size, matching, rows, scalar
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Tensor, describe

_LEAST_DISTANCE = 1e-4  # Caffe adds this before it divides by a distance


@register("EuclideanLoss")
class EuclideanLoss(Loss):
    """Half the squared distance between two bottoms, averaged over the batch."""

    def allows_forced_backward(self, bottom: int) -> bool:
        return True

    def forward(self, trace: Trace, x: Tensor, target: Tensor) -> Tensor:
        difference = x - matching(x, target)
        return scalar(ops.dot(difference, difference), 2 * batch_size(x))

    def backward(self, trace: Trace, weight: Tensor) -> list[Tensor]:
        x = trace.bottom(0)
        gradient = (x - matching(x, trace.bottom(1))) * weight / batch_size(x)
        return [gradient, -gradient]


@register("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(Loss):
    """The cross-entropy of the sigmoid of each score against a target from 0 to 1.

    With `balance_classes`, as in HED, an image's ones and zeros are each weighted by the other's share.
    """

    normalization = "BATCH_SIZE"

    def _balanced(self, terms: Tensor, target: Tensor) -> Tensor:
        """Targets between 0 and 1 belong to neither class."""
        if not self.spec.loss_param.balance_classes:
            return terms
        ones, zeros = (ops.equal(rows(target), value) for value in (1, 0))
        of_ones, of_zeros = ops.total(ones, [1]), ops.total(zeros, [1])
        zeros *= within(self.spec.loss_param, "negative_weight", 0)
        weights = (ones * of_zeros + zeros * of_ones) / ops.maximum(of_ones + of_zeros, 1)
        return terms * weights.reshape(*terms.shape)

    def _counted(self, target: Tensor) -> Tensor | None:
        ignored = ignored_label(self.spec.loss_param)
        return None if ignored is None else 1 - ops.equal(ops.truncate(target), ignored)

    def forward(self, trace: Trace, x: Tensor, target: Tensor) -> Tensor:
        target = matching(x, target)
        counted = self._counted(target)
        terms = self._balanced(x * ((x >= 0) - target) + ops.log1p(ops.exp(-abs(x))), target)
        return scalar(ops.total(only(counted, terms)), self.divisor(x.shape[0], x.size, counted))

    def backward(self, trace: Trace, weight: Tensor) -> Tensor:
        x = trace.bottom(0)
        target = matching(x, trace.bottom(1))
        counted = self._counted(target)
        slopes = self._balanced(ops.sigmoid(x) - target, target)
        return only(counted, slopes) * weight / self.divisor(x.shape[0], x.size, counted)


@register("ContrastiveLoss")
class ContrastiveLoss(Loss):
    """Pulls pairs together where the third bottom is 1, and pushes them `margin` apart where it is 0."""

    bottoms = (3, 3)

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom != 2

    def _pairs(self, trace: Trace) -> tuple[Tensor, Tensor, Tensor]:
        """The differences, and as columns their squared lengths and whether each pair is similar."""
        left, right, similar = map(trace.bottom, range(3))
        difference = rows(left - matching(left, right))
        if similar.size != left.shape[0]:
            raise ModelError(f"{left.shape[0]} pairs need as many labels, not {describe(similar.shape)}")
        return difference, ops.dot(difference, difference, [1]), abs(similar.reshape(similar.size, 1)) >= 1

    def forward(self, trace: Trace, *bottom: Tensor) -> Tensor:
        options = self.spec.contrastive_loss_param
        _, square, similar = self._pairs(trace)
        if options.legacy_version:
            apart = ops.maximum(options.margin - square, 0)
        else:
            shortfall = ops.maximum(options.margin - ops.sqrt(square), 0)
            apart = shortfall * shortfall
        return scalar(ops.total(ops.where(similar, square, apart)), 2 * batch_size(square))

    def backward(self, trace: Trace, weight: Tensor) -> list[Tensor]:
        options = self.spec.contrastive_loss_param
        difference, square, similar = self._pairs(trace)
        if options.legacy_version:
            push = square < options.margin
        else:
            distance = ops.sqrt(square)
            push = ops.maximum(options.margin - distance, 0) / (distance + _LEAST_DISTANCE)
        gradient = difference * (ops.where(similar, 1, -push) * weight / batch_size(square))
        return [gradient, -gradient]
