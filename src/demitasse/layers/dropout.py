"""Dropout."""

from demitasse.errors import ModelError
from demitasse.formats.schema import TRAIN
from demitasse.layers.layer import Trace
from demitasse.layers.random_layer import RandomLayer
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor


@register("Dropout")
class Dropout(RandomLayer):
    """In TRAIN, zeroes a random `dropout_ratio` of the values and scales up the rest.

    With `scale_train: false`, TEST scales down instead. With Bayesian SegNet's `sample_weights_test`, TEST
    draws as TRAIN does.
    """

    def setup(self, bottom: Shape) -> None:
        options = self.spec.dropout_param
        self.ratio = options.dropout_ratio
        self.drops = self.phase == TRAIN or options.sample_weights_test
        if not (0 <= self.ratio < 1 or (self.ratio == 1 and not self.drops)):
            raise ModelError(f"dropout_ratio must be at least 0 and below 1, not {self.ratio:g}")
        if self.drops:
            self.scale = 1 / (1 - self.ratio) if options.scale_train else 1
        else:
            self.scale = 1 if options.scale_train else 1 - self.ratio

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        if not self.drops:
            return x * self.scale
        # While it is flat, the mask fuses with the kernel that draws the numbers.
        mask = ((self.noise(trace, (x.size,)) >= self.ratio) * self.scale).reshape(*x.shape)
        trace.save("mask", mask)
        return x * mask

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        return diff * (trace.saved("mask") if self.drops else self.scale)
