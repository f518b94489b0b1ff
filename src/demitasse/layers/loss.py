"""What the loss layers share."""

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.layers.layer import Layer
from demitasse.ops import Tensor, describe


class Loss(Layer):
    """The first top is the unweighted loss, a scalar. Its diff is the loss weight."""

    bottoms = (2, 2)
    is_loss, in_place = True, False
    normalization = "VALID"  # if loss_param does not say
    takes_soft_targets = False

    def __init__(self, spec: Message) -> None:
        super().__init__(spec)
        for name in "label_smoothing", "soft_labels", "weight_by_label_freqs":
            if getattr(spec.loss_param, name) and not self.takes_soft_targets:
                raise ModelError(f"{name} works only in SoftmaxWithLoss")
        if spec.loss_param.balance_classes and self.type != "SigmoidCrossEntropyLoss":
            raise ModelError("balance_classes works only in SigmoidCrossEntropyLoss")
        if spec.loss_param.negative_weight != 1 and not spec.loss_param.balance_classes:
            raise ModelError("negative_weight works only with balance_classes")

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom == 0

    def divisor(self, batch: int, terms: int, counted: Tensor | None) -> Tensor | float:
        """What `loss_param` divides a sum of terms by, given which of them are not ignored."""
        options, mode = self.spec.loss_param, self.normalization
        if options.HasField("normalization"):
            mode = schema.enum_name(options, "normalization")
        elif options.HasField("normalize"):
            mode = "VALID" if options.normalize else "BATCH_SIZE"
        if mode == "PRE_FIXED":
            return max(float(options.pre_fixed_normalizer), 1)
        if mode == "VALID" and counted is not None:
            return ops.maximum(ops.total(counted), 1).reshape()
        return max({"BATCH_SIZE": batch, "NONE": 1}.get(mode, terms), 1)


def batch_size(x: Tensor) -> int:
    """To divide by: an empty batch counts as one, and so has a loss of 0."""
    return max(x.shape[x.axis(0)], 1)


def rows(x: Tensor) -> Tensor:
    """One row for each item of the batch."""
    return x.reshape(x.shape[x.axis(0)], x.count(1))


def matching(x: Tensor, other: Tensor) -> Tensor:
    """`other` in the shape of `x`. They must have as many items, of as many values."""
    if rows(x).shape != rows(other).shape:
        raise ModelError(f"the bottoms of {describe(x.shape)} and {describe(other.shape)} do not match")
    return other.reshape(*x.shape)


def scalar(total: Tensor, divisor: Tensor | float) -> Tensor:
    return (total / divisor).reshape()
