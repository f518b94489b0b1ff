"""The activations of newer nets."""

import math

from demitasse import ops
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Tensor

GELU_SLOPE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715  # of the approximation


@register("GELU")
class GELU(Layer):
    """x times the normal distribution's share below x. With `approximate`, by way of tanh."""

    def _gate(self, x: Tensor) -> Tensor:
        if self.spec.gelu_param.approximate:  # (1 + tanh(u)) / 2 is sigmoid(2 u)
            return ops.sigmoid(x * (x * x * (2 * GELU_SLOPE * GELU_CUBIC) + 2 * GELU_SLOPE))
        return ops.erf(x * math.sqrt(0.5)) * 0.5 + 0.5

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        return x * self._gate(x)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        x = trace.bottom()
        gate = self._gate(x)
        if self.spec.gelu_param.approximate:
            density = gate * (1 - gate) * (x * x * (6 * GELU_SLOPE * GELU_CUBIC) + 2 * GELU_SLOPE)
        else:
            density = ops.exp(x * x * -0.5) * (2 * math.pi) ** -0.5
        return diff * (gate + x * density)


def _ramp(x: Tensor, slope: float, shift: float) -> Tensor:
    return ops.minimum(ops.maximum(x * slope + shift, 0), 1)


@register("HardSigmoid")
class HardSigmoid(Layer):
    """`alpha` * x + `beta`, limited to the range from 0 to 1."""

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        return _ramp(x, self.spec.hard_sigmoid_param.alpha, self.spec.hard_sigmoid_param.beta)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        y = trace.top()
        return ops.where((y > 0) * (y < 1), diff * self.spec.hard_sigmoid_param.alpha, 0)


@register("HardSwish")
class HardSwish(Layer):
    """x times (x / 6 + 1 / 2), with the second factor limited to the range from 0 to 1."""

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        return x * _ramp(x, 1 / 6, 0.5)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        x = trace.bottom()
        return ops.where(x < 3, ops.where(x > -3, diff * (x * (1 / 3) + 0.5), 0), diff)


def _tanh_of_softplus(x: Tensor) -> Tensor:
    """With one exponential. From 20 on, it rounds to 1."""
    power = ops.exp(ops.minimum(x, 20))
    product = power * (power + 2)
    return product / (product + 2)


@register("Mish")
class Mish(Layer):
    """x * tanh(log(1 + exp(x)))."""

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        return x * _tanh_of_softplus(x)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        x = trace.bottom()
        gate = _tanh_of_softplus(x)
        return diff * (gate + x * (1 - gate * gate) * ops.sigmoid(x))
