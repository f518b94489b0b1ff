"""Scale and Bias, whose operand is learned or is a second bottom, and is broadcast over the first."""

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.layers.layer import Layer, Trace, axis_of
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe


class _Broadcasting(Layer):
    bottoms = (1, 2)

    def _set_up_operand(self, options: Message, bottom: tuple[Shape, ...], default: float) -> Shape:
        self.axis = options.axis
        self.learned = len(bottom) == 1
        if not self.learned:
            return bottom[1]
        axis, count = axis_of(bottom[0], options.axis), options.num_axes
        if not -1 <= count <= len(bottom[0]) - axis:
            raise ModelError(f"num_axes {count} from axis {axis} does not fit into {describe(bottom[0])}")
        shape = bottom[0][axis:] if count == -1 else bottom[0][axis : axis + count]
        self.add_parameter(shape, options.filler if options.HasField("filler") else default)
        return shape

    def _aligned(self, operand: Tensor, x: Tensor) -> Tensor:
        axis = x.axis(self.axis) if operand.rank else 0
        if x.shape[axis : axis + operand.rank] != operand.shape:
            raise ModelError(
                f"{describe(operand.shape)} does not match {describe(x.shape)} from axis {axis} on"
            )
        return operand.along(axis, x.rank)

    def _operand(self, trace: Trace, x: Tensor) -> Tensor:
        return self._aligned(trace.parameter(0) if self.learned else trace.bottom(1), x)

    def _with_operand_gradient(self, trace: Trace, gradient: Tensor, of_operand: Tensor) -> list[Tensor]:
        if self.learned:
            trace.add_gradient(0, of_operand)
            return [gradient]
        return [gradient, of_operand]


def _broadcast_axes(operand: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(operand.shape) if size == 1]


@register("Scale")
class Scale(_Broadcasting):
    """Multiplies by a learned blob or a second bottom, lined up from `axis` on, and can add a bias.

    With NormFace's `min_value` or `max_value`, each pass first brings the stored scales within them.
    """

    def setup(self, *bottom: Shape) -> None:
        options = self.spec.scale_param
        shape = self._set_up_operand(options, bottom, 1.0)
        self.bias = len(self.blobs) if options.bias_term else None  # its index
        if options.bias_term:
            self.add_parameter(shape, options.bias_filler)
        if not self.learned and (options.HasField("min_value") or options.HasField("max_value")):
            raise ModelError("min_value and max_value are for a learned scale, not for a second bottom")

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> Tensor:
        for name, bounded in ("min_value", ops.maximum), ("max_value", ops.minimum):
            if self.spec.scale_param.HasField(name):
                trace.write(self.blobs[0], bounded(trace.parameter(0), getattr(self.spec.scale_param, name)))
        y = x * self._operand(trace, x)
        return y if self.bias is None else y + self._aligned(trace.parameter(self.bias), x)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        scale = self._operand(trace, diff)
        gradient, axes = diff * scale, _broadcast_axes(scale)
        if self.bias is None:
            return self._with_operand_gradient(trace, gradient, ops.dot(diff, trace.bottom(), axes))
        of_bias, of_scale = ops.sum_and_dot(diff, trace.bottom(), axes)
        trace.add_gradient(self.bias, of_bias)
        return self._with_operand_gradient(trace, gradient, of_scale)


@register("Bias")
class Bias(_Broadcasting):
    """Adds a learned blob or a second bottom, lined up from `axis` on."""

    def setup(self, *bottom: Shape) -> None:
        self._set_up_operand(self.spec.bias_param, bottom, 0.0)

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> Tensor:
        return x + self._operand(trace, x)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        axes = _broadcast_axes(self._operand(trace, diff))
        return self._with_operand_gradient(trace, diff, ops.total(diff, axes))
