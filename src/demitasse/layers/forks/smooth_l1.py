"""The loss by which detectors learn the places of their boxes."""

from demitasse import ops
from demitasse.layers.layer import Trace
from demitasse.layers.loss import Loss, batch_size, matching, scalar
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor


def smooth_l1(difference: Tensor, sigma: float = 1) -> Tensor:
    """A parabola within 1 / sigma squared of 0, and straight beyond."""
    size, bend = abs(difference), sigma**-2
    return ops.where(size < bend, difference * difference * (0.5 / bend), size - 0.5 * bend)


def smooth_l1_slope(difference: Tensor, sigma: float = 1) -> Tensor:
    return ops.where(abs(difference) < sigma**-2, difference * sigma**2, ops.sign(difference))


@register("SmoothL1Loss")
class SmoothL1Loss(Loss):
    """Huber's loss. A third bottom weighs the differences, and a fourth the terms. From Fast R-CNN."""

    bottoms = (2, 4)

    def setup(self, *bottom: Shape) -> None:
        self.sigma = within(self.spec.smooth_l1_loss_param, "sigma", 0, above=True)

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom < 2

    def _divisor(self, x: Tensor) -> int:
        options = self.spec.loss_param
        return 1 if options.normalization == options.NONE else batch_size(x)  # as in Intel's fork

    def _terms(self, trace: Trace) -> tuple[Tensor, list[Tensor]]:
        """The weighted differences, and the weights."""
        x = trace.bottom(0)
        target, *weights = (matching(x, trace.bottom(index)) for index in range(1, len(self.spec.bottom)))
        return (x - target) * weights[0] if weights else x - target, weights

    def forward(self, trace: Trace, x: Tensor, *others: Tensor) -> Tensor:
        difference, weights = self._terms(trace)
        terms = smooth_l1(difference, self.sigma)
        return scalar(ops.total(terms * weights[1] if len(weights) == 2 else terms), self._divisor(x))

    def backward(self, trace: Trace, weight: Tensor) -> list[Tensor]:
        difference, weights = self._terms(trace)
        gradient = smooth_l1_slope(difference, self.sigma) * weight / self._divisor(difference)
        if len(weights) == 2:  # Fast R-CNN, whose only weights are zeros and ones, leaves them out here
            gradient = gradient * weights[0] * weights[1]
        return [gradient, -gradient, *(ops.full(difference.shape, 0) for _ in weights)]
