"""Layers that scale or bound values."""

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.forks.checks import channel_count
from demitasse.layers.inner_product import LENGTH_EPSILON
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe


@register("ReLU6")
class ReLU6(Layer):
    """ReLU, with its `negative_slope`, capped at 6. From MobileNet-YOLO."""

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        slope = self.spec.relu6_param.negative_slope
        return ops.minimum(ops.where(x > 0, x, x * slope) if slope else ops.maximum(x, 0), 6)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        slope, y = self.spec.relu6_param.negative_slope, trace.top()
        x = y if slope >= 0 else trace.bottom()  # where the top has its sign, the bottom need not be kept
        return ops.where(y < 6, ops.where(x > 0, diff, diff * slope), 0)


@register("Axpy")
class Axpy(Layer):
    """a * x + y, where a has one value for each image and channel. From SENet."""

    bottoms = (3, 3)

    def forward(self, trace: Trace, a: Tensor, x: Tensor, y: Tensor) -> Tensor:
        channel_count(x.shape)
        if a.shape[:2] != x.shape[:2] or a.count(2) != 1 or x.shape != y.shape:
            shapes = ", ".join(describe(bottom.shape) for bottom in (a, x, y))
            raise ModelError(f"it takes a of N x C, then x and y of one shape N x C x ..., not {shapes}")
        return a.reshape(*x.shape[:2]).along(0, x.rank) * x + y

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        a = trace.bottom(0).reshape(*diff.shape[:2]).along(0, diff.rank)
        return [ops.dot(diff, trace.bottom(1), range(2, diff.rank)), a * diff, diff]


@register("Normalize")
class Normalize(Layer):
    """Each image, or each position's channels, divided by its L2 norm, times a learned scale. From SSD.

    With `normalize_param` it is NormFace's: by position, with no scale, and with a top of four axes.
    """

    def setup(self, shape: Shape) -> None:
        self.options, channels = self.spec.norm_param, channel_count(shape)
        if not self.spec.HasField("normalize_param"):
            filler = self.options.scale_filler if self.options.HasField("scale_filler") else 1.0
            self.add_parameter(() if self.options.channel_shared else (channels,), filler)
            return
        if self.spec.HasField("norm_param"):
            raise ModelError("give norm_param or normalize_param, not both")
        if (kind := self.spec.normalize_param.normalize_type) != "L2":
            raise ModelError(f"normalize_type {kind!r} is not supported, only 'L2'")
        self.options = type(self.options)(across_spatial=False, eps=LENGTH_EPSILON)

    def added_axes(self, rank: int) -> int:
        return 0 if self.blobs or self.spec.top == self.spec.bottom else max(4 - rank, 0)

    def _axes(self, x: Tensor) -> range:
        return range(1, x.rank if self.options.across_spatial else 2)

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        channels = channel_count(x.shape)
        inverse_norm = 1 / ops.sqrt(ops.dot(x, x, self._axes(x)) + self.options.eps)
        trace.save("inverse norm", inverse_norm)
        if not self.blobs:
            return (x * inverse_norm).reshape(*x.shape, *[1] * self.added_axes(x.rank))
        scale = trace.parameter(0)
        if channels != scale.size and scale.rank:
            raise ModelError(
                f"it has scales for {scale.size} channels, but the bottom is {describe(x.shape)}"
            )
        return x * inverse_norm * scale.along(1, x.rank)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        inverse_norm = trace.saved("inverse norm")
        unit = trace.bottom() * inverse_norm
        diff = diff.reshape(*unit.shape)
        if self.blobs:
            summed = None if self.options.channel_shared else ops.other_axes(diff, 1)
            trace.add_gradient(0, ops.dot(diff, unit, summed))
            diff = diff * trace.parameter(0).along(1, diff.rank)
        return (diff - unit * ops.dot(diff, unit, self._axes(diff))) * inverse_norm
