"""The two layers named BN: batch normalisation with its scale and shift."""

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.layers.forks.checks import channel_count
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe

_SEGNET_FIELDS = {"scale_filler", "shift_filler", "bn_mode"}


def _parameter(trace: Trace, index: int, x: Tensor) -> Tensor:
    values = trace.parameter(index)
    if channel_count(x.shape) != values.size:
        raise ModelError(
            f"it has parameters for {values.size} channels, but the bottom is {describe(x.shape)}"
        )
    return values.reshape(values.size).along(1, x.rank)


def _per_channel(x: Tensor) -> int:
    return max(x.shape[0] * x.count(2), 1)


class _BN(Layer):
    """Blob 0 is the scale and blob 1 the shift."""

    uses_batch: bool  # whether the mean and variance are those of the bottom
    eps: float

    def _normalise(self, trace: Trace, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        inverse_deviation = 1 / ops.sqrt(variance + self.eps)
        trace.save("mean", mean)
        trace.save("inverse deviation", inverse_deviation)
        return (x - mean) * (inverse_deviation * _parameter(trace, 0, x)) + _parameter(trace, 1, x)

    def backward(self, trace: Trace, diff: Tensor, *statistics: Tensor) -> Tensor:
        inverse_deviation, axes = trace.saved("inverse deviation"), ops.other_axes(diff, 1)
        standard = (trace.bottom() - trace.saved("mean")) * inverse_deviation
        of_shift, of_scale = ops.sum_and_dot(diff, standard, axes)
        trace.add_gradient(0, of_scale)
        trace.add_gradient(1, of_shift)
        if self.uses_batch:
            diff = diff - (standard * of_scale + of_shift) / _per_channel(diff)
        return diff * (inverse_deviation * _parameter(trace, 0, diff))


class RunningBN(_BN):
    """PSPNet's BN. Blobs 2 and 3 are the running mean and variance, used when testing or `frozen`."""

    def setup(self, shape: Shape) -> None:
        options = self.spec.bn_param
        self.eps, self.uses_batch = options.eps, self.phase == schema.TRAIN and not options.frozen
        for filler in (options.slope_filler, options.bias_filler, 0.0, float(options.frozen)):
            self.add_parameter((1, channel_count(shape), 1, 1), filler)
        # Published files give these blobs a learning rate, and count on the layer to overrule it.
        self.statistics = set(range(0 if options.frozen else 2, 4))
        self.spec.param.extend(schema.ParamSpec() for _ in range(4 - len(self.spec.param)))
        for index in self.statistics:
            self.spec.param[index].lr_mult = self.spec.param[index].decay_mult = 0

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        running = _parameter(trace, 2, x), _parameter(trace, 3, x)
        if not self.uses_batch:
            return self._normalise(trace, x, *running)
        moments, momentum = ops.channel_moments(x), self.spec.bn_param.momentum
        for blob, old, new in zip(self.blobs[2:], running, moments):
            trace.write(blob, old * momentum + new * (1 - momentum))
        return self._normalise(trace, x, *moments)


class SegNetBN(_BN):
    """SegNet's BN. Further tops get the batch's mean and variance. INFERENCE only scales and shifts."""

    tops = (1, 3)

    def setup(self, shape: Shape) -> None:
        options = self.spec.bn_param
        self.eps, self.uses_batch = 1e-9, schema.enum_name(options, "bn_mode") == "LEARN"
        for filler in (options.scale_filler, options.shift_filler):
            self.add_parameter((1, channel_count(shape), 1, 1), filler)

    def forward(self, trace: Trace, x: Tensor) -> list[Tensor]:
        scale, shift = _parameter(trace, 0, x), _parameter(trace, 1, x)
        moments = ops.channel_moments(x) if self.uses_batch else (ops.full(scale.shape, 0),) * 2
        y = self._normalise(trace, x, *moments) if self.uses_batch else x * scale + shift
        return [y, *(moment.reshape(1, scale.size, 1, 1) for moment in moments)][: len(self.spec.top)]

    def backward(self, trace: Trace, diff: Tensor, *statistics: Tensor) -> Tensor:
        if self.uses_batch:
            return super().backward(trace, diff)
        trace.add_gradient(0, ops.dot(diff, trace.bottom(), ops.other_axes(diff, 1)))
        trace.add_gradient(1, ops.total(diff, ops.other_axes(diff, 1)))
        return diff * _parameter(trace, 0, diff)


@register("BN")
def choose_bn(spec: Message) -> Layer:
    """Batch normalisation with its scale and shift. PSPNet's, or SegNet's if its fields are given."""
    given = {field.name for field, _ in spec.bn_param.ListFields()} - {"engine"}
    if given & _SEGNET_FIELDS and given - _SEGNET_FIELDS:
        raise ModelError(
            f"{', '.join(sorted(given & _SEGNET_FIELDS))} (SegNet's BN) cannot be mixed with "
            f"{', '.join(sorted(given - _SEGNET_FIELDS))} (PSPNet's BN)"
        )
    return SegNetBN(spec) if given & _SEGNET_FIELDS else RunningBN(spec)
