"""Training on blends of two images, with their labels blended alike."""

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.layers.labels import Labels
from demitasse.layers.layer import Trace
from demitasse.layers.random_layer import RandomLayer
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Tensor, describe

_SHARES = 4096  # drawn once from the beta distribution, for the device to pick among


def _share(n: int, shares: Array, noise: Array) -> float:
    return shares[int(noise[n] * shares.shape[0])]


def _rolled(x: Tensor, by: int) -> Tensor:
    """Along the batch."""
    count = x.shape[0]
    cut = -by % max(count, 1)
    return ops.concatenate([x.slice(0, cut, count), x.slice(0, 0, cut)], 0) if cut else x


def _shared(x: Tensor, shares: Tensor) -> Tensor:
    return x * shares.along(0, x.rank)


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
        return [_shared(top, shares) + _shared(_rolled(top, 1), 1 - shares) for top in (x, targets)]

    def backward(self, trace: Trace, diff: Tensor, _: Tensor) -> list[Tensor | None]:
        if self.phase != schema.TRAIN:
            return [diff, None]
        shares = trace.saved("shares")
        return [_shared(diff, shares) + _rolled(_shared(diff, 1 - shares), -1), None]
