"""Layers that normalise values by the statistics of their batch, image or neighbourhood."""

import math

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.formats.schema import TEST
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.powers import power
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, Window, describe
from demitasse.ops.reduction import standardizing


def _count(x: Tensor, axes: list[int]) -> int:
    return max(math.prod(x.shape[axis] for axis in axes), 1)


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    return ops.total(x, axes) / _count(x, axes)


def _variance(x: Tensor, mean: Tensor, axes: list[int]) -> Tensor:
    centred = x - mean
    return ops.dot(centred, centred, axes) / _count(x, axes)


@register("BatchNorm")
class BatchNorm(Layer):
    """Gives each channel mean 0 and variance 1, by the batch's statistics or by the stored ones.

    Its blobs are running sums of the means and of the variances, and the weight to divide them by.
    With NVIDIA's `scale_bias` a scale and a shift follow, and the sums are kept at a weight of 1. With
    Intel's `stats_batch_size`, each part of the batch has its own statistics.
    """

    def setup(self, bottom: Shape) -> None:
        self.options = options = self.spec.batch_norm_param
        given = options.HasField("use_global_stats")
        self.uses_stored = options.use_global_stats if given else self.phase == TEST
        self.channels = (*bottom, 1, 1)[1]
        for size in (self.channels, self.channels, 1):
            self.add_parameter((size,))
        self.statistics = {0, 1, 2}
        self.scales = options.scale_bias or any(map(options.HasField, ("scale_filler", "bias_filler")))
        if self.scales:
            self._add_scale_and_shift()
        if self.scales and options.stats_batch_size and not self.uses_stored:
            raise ModelError("stats_batch_size works only with a Scale layer of its own")

    def _add_scale_and_shift(self) -> None:
        """NVIDIA's fork overrules these settings, and its files count on that."""
        options = self.options
        self.uses_stored |= self.phase == TEST
        options.eps = max(options.eps, 1e-5)
        self.add_parameter((self.channels,), options.scale_filler if options.HasField("scale_filler") else 1)
        self.add_parameter((self.channels,), options.bias_filler)
        self.spec.param.extend(schema.ParamSpec() for _ in range(5 - len(self.spec.param)))
        for index, spec in enumerate(self.spec.param):
            spec.lr_mult = spec.decay_mult = float(index not in self.statistics)

    def _per_channel(self, trace: Trace, x: Tensor, *indices: int) -> list[Tensor]:
        if (*x.shape, 1, 1)[1] != self.channels:
            raise ModelError(f"it has statistics for {self.channels} channels, not for {describe(x.shape)}")
        shape = [size if axis == 1 else 1 for axis, size in enumerate(x.shape)]
        return [trace.parameter(index).reshape(*shape) for index in indices]

    def _stored(self, trace: Trace, x: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and the shift that the stored statistics ask for."""
        means, variances = self._per_channel(trace, x, 0, 1)
        weight = trace.parameter(2).reshape().broadcast(*means.shape)
        share = ops.where(weight, 1 / weight, 0)
        scale = 1 / ops.sqrt(variances * share + self.options.eps)
        return scale, -(means * share) * scale

    def _update(self, trace: Trace, x: Tensor, mean: Tensor, variance: Tensor) -> None:
        means, variances = self._per_channel(trace, x, 0, 1)
        count, kept = _count(x, ops.other_axes(x, 1)), self.options.moving_average_fraction
        variance, weight = variance * (count / max(count - 1, 1)), trace.parameter(2)
        if self.scales:  # NVIDIA's fork reads the statistics without their weight
            rate = ops.where(weight.reshape().broadcast(*means.shape), 1 - kept, 1)
            updated = means + (mean - means) * rate, variances + (variance - variances) * rate, weight * 0 + 1
        else:
            updated = means * kept + mean, variances * kept + variance, weight * kept + 1
        for blob, values in zip(self.blobs, updated):
            trace.write(blob, values)

    def _in_parts(self, x: Tensor) -> Tensor | None:
        """As parts x items x channels x the rest, if the batch has several parts."""
        size = self.options.stats_batch_size
        if not size or x.shape[x.axis(0)] == size:
            return None
        if x.shape[0] % size or not x.shape[0]:
            raise ModelError(f"the batch of {x.shape[0]} is no multiple of stats_batch_size, {size}")
        return x.reshape(x.shape[0] // size, size, x.count(1, 2), x.count(2))

    def _forward_in_parts(self, trace: Trace, parts: Tensor) -> Tensor:
        mean = _mean(parts, [1, 3])
        variance = _variance(parts, mean, [1, 3])
        for part in range(parts.shape[0]):
            x, *moments = (y.slice(0, part, part + 1).reshape(*y.shape[1:]) for y in (parts, mean, variance))
            self._update(trace, x, *moments)
        scale = 1 / ops.sqrt(variance + self.options.eps)
        trace.save("scale", scale)
        return (parts - mean) * scale

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        if self.uses_stored:
            scale, shift = self._stored(trace, x)
            if self.scales:
                factor, offset = self._per_channel(trace, x, 3, 4)
                scale, shift = scale * factor, shift * factor + offset
            return x * scale + shift
        if (parts := self._in_parts(x)) is not None:
            return self._forward_in_parts(trace, parts).reshape(*x.shape)
        mean, variance, scale = standardizing(x, self.options.eps)
        self._update(trace, x, mean, variance)
        trace.save("scale", scale)
        if not self.scales:
            return (x - mean) * scale
        trace.save("mean", mean)
        factor, offset = self._per_channel(trace, x, 3, 4)
        return (x - mean) * (scale * factor) + offset

    def _before_scaling(self, trace: Trace, y: Tensor, diff: Tensor) -> Tensor:
        """The gradient of the standardized values y. The scale and the shift get theirs on the way."""
        of_shift, of_scale = ops.sum_and_dot(diff, y, ops.other_axes(diff, 1))
        trace.add_gradient(3, of_scale)
        trace.add_gradient(4, of_shift)
        return diff * self._per_channel(trace, diff, 3)[0]

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        if self.uses_stored:
            scale, shift = self._stored(trace, diff)
            if self.scales:
                diff = self._before_scaling(trace, trace.bottom() * scale + shift, diff)
            return diff * scale
        scale = trace.saved("scale")
        if (parts := self._in_parts(diff)) is not None:
            y = trace.top().reshape(*parts.shape)
            return (parts - _mean(parts, [1, 3]) - y * _mean(parts * y, [1, 3])) * scale
        if self.scales:
            y = (trace.bottom() - trace.saved("mean")) * scale
            diff = self._before_scaling(trace, y, diff)
        else:
            y = trace.top()
        return ops.standardized_gradient(diff, y, scale, ops.other_axes(diff, 1))


@register("MVN")
class MVN(Layer):
    """Gives each channel of each image, or each whole image, mean 0 and optionally variance 1."""

    def _axes(self, x: Tensor) -> list[int]:
        return list(range(1 if self.spec.mvn_param.across_channels else 2, x.rank))

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        options = self.spec.mvn_param
        x = x.reshape(*x.shape, *[1] * (4 - x.rank))
        mean = _mean(x, self._axes(x))
        if not options.normalize_variance:
            return x - mean
        scale = 1 / (ops.sqrt(_variance(x, mean, self._axes(x))) + options.eps)
        trace.save("scale", scale)
        return (x - mean) * scale

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        if not self.spec.mvn_param.normalize_variance:
            return diff - _mean(diff, self._axes(diff))
        return ops.standardized_gradient(diff, trace.top(), trace.saved("scale"), self._axes(diff))


@register("LRN")
class LRN(Layer):
    """Divides each value by a power of the mean square of its neighbours, across channels or within one."""

    def setup(self, bottom: Shape) -> None:
        self.options = options = self.spec.lrn_param
        if options.local_size % 2 == 0:
            raise ModelError(f"local_size must be odd, not {options.local_size}")
        self.across = schema.enum_name(options, "norm_region") == "ACROSS_CHANNELS"

    def _weight(self, x: Tensor) -> float:
        if not 3 <= x.rank <= 5:
            raise ModelError(f"it takes a batch, channels and 1 to 3 more axes, not {describe(x.shape)}")
        return self.options.alpha / self.options.local_size ** (1 if self.across else x.rank - 2)

    def _sum(self, x: Tensor, *, of_squares: bool = False) -> Tensor:
        size = self.options.local_size
        if self.across:
            reach = min(size // 2, x.shape[1])
            return ops.neighbour_sum(x, reach, reach, of_squares=of_squares)
        window = Window(*((value,) * (x.rank - 2) for value in (size, 1, size // 2, 1)))
        return ops.sum_pool(x * x if of_squares else x, window, x.shape[2:])

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        base = self._weight(x) * self._sum(x, of_squares=True) + (self.options.k if self.across else 1)
        trace.save("base", base)
        return x * power(base, -self.options.beta)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        x, base, beta = trace.bottom(), trace.saved("base"), self.options.beta
        direct = diff * power(base, -beta)
        return direct - self._sum(direct * x / base) * x * (2 * beta * self._weight(x))
