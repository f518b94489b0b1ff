"""Training on blends of two images, with their labels blended alike."""

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.layers.labels import Labels
from demitasse.layers.layer import Trace
from demitasse.layers.loss import rows
from demitasse.layers.random_layer import RandomLayer
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Tensor, describe

_SHARES = 4096  # drawn once from the beta distribution, for the device to pick among


def _share(n: int, shares: Array, noise: Array) -> float:
    return shares[int(noise[n] * shares.shape[0])]


def _mixed(n: int, at: int, x: Array, shares: Array) -> float:
    before = n - 1 if n > 0 else x.shape[0] - 1
    return shares[n] * x[n, at] + (1 - shares[n]) * x[before, at]


def _unmixed(n: int, at: int, diff: Array, shares: Array) -> float:
    after = n + 1 if n + 1 < diff.shape[0] else 0
    return shares[n] * diff[n, at] + (1 - shares[after]) * diff[after, at]


@register("Mixup")
class Mixup(RandomLayer):
    """Blends each image with the one before it in the batch, in training. Labels become `soft_labels`."""

    bottoms, tops = (2, 2), (2, 2)
    in_place = False

    def setup(self, *bottom: Shape) -> None:
        options = self.spec.mixup_param
        if not options.num_classes:
            raise ModelError("its mixup_param needs a num_classes above 0")
        alpha = within(options, "alpha", 0, above=True)
        self._shares = np.random.RandomState(0).beta(alpha, alpha, _SHARES)  # the same in every NumPy

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom == 0

    def forward(self, trace: Trace, x: Tensor, label: Tensor) -> list[Tensor]:
        count = x.shape[x.axis(0)]
        if label.size != count:
            raise ModelError(f"a batch of {count} needs as many labels, not {describe(label.shape)}")
        labels = Labels(ops.full((count, self.spec.mixup_param.num_classes), 0), 1, label)
        labels.check(trace)
        targets = labels.one_hot().reshape(count, labels.classes)
        if self.phase != schema.TRAIN:
            return [x, targets]
        shares = ops.compute(_share, (count,), ops.table(self._shares), self.noise(trace, (count,)))
        trace.save("shares", shares)
        return [
            ops.compute(_mixed, rows(top).shape, rows(top), shares).reshape(*top.shape)
            for top in (x, targets)
        ]

    def backward(self, trace: Trace, diff: Tensor, _: Tensor) -> list[Tensor | None]:
        if self.phase != schema.TRAIN:
            return [diff, None]
        return [ops.compute(_unmixed, rows(diff).shape, rows(diff), trace.saved("shares")), None]
