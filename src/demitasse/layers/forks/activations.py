"""Activation functions that were published after Caffe 1.0."""

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats.schema import TRAIN
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.random_layer import RandomLayer
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor


def _mish_gate(x: Tensor) -> Tensor:
    """tanh(softplus(x)), with one exponential. From 20 on it is 1."""
    power = ops.exp(ops.minimum(x, 20))
    excess = power * (power + 2)
    return excess / (excess + 2)


@register("Mish")
class Mish(Layer):
    """x * tanh(log(1 + exp(x))). From YOLOv4."""

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        return x * _mish_gate(x)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        x = trace.bottom()
        gate = _mish_gate(x)
        return diff * (gate + x * (1 - gate * gate) * ops.sigmoid(x))


@register("SeLu", "SeLU", "SELU")
class SeLu(Layer):
    """`lambda` times an ELU with `alpha`, whose defaults make a net self-normalising."""

    def setup(self, bottom: Shape) -> None:
        self.alpha: float = self.spec.selu_param.alpha
        self.scale: float = getattr(self.spec.selu_param, "lambda")

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        return self.scale * ops.where(x > 0, x, self.alpha * (ops.exp(ops.minimum(x, 0)) - 1))

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        x = trace.bottom()
        return diff * self.scale * ops.where(x > 0, 1, self.alpha * ops.exp(ops.minimum(x, 0)))


@register("SeLuDropout", "SeLUDropout")
class SeLuDropout(RandomLayer):
    """In TRAIN, sets a random `dropout_ratio` of the values to `alpha`, keeping mean 0 and variance 1."""

    def setup(self, bottom: Shape) -> None:
        options = self.spec.selu_dropout_param
        self.ratio, self.alpha = options.dropout_ratio, options.alpha
        if not 0 <= self.ratio < 1:
            raise ModelError(f"dropout_ratio must be at least 0 and below 1, not {self.ratio:g}")
        self.scale: float = ((1 - self.ratio) * (1 + self.alpha**2 * self.ratio)) ** -0.5

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        if self.phase != TRAIN:
            return x
        is_kept = (self.noise(trace, (x.size,)) >= self.ratio).reshape(*x.shape)
        trace.save("is kept", is_kept)
        return (ops.where(is_kept, x, self.alpha) - self.ratio * self.alpha) * self.scale

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        return diff * trace.saved("is kept") * self.scale if self.phase == TRAIN else diff
