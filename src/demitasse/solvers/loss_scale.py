"""Keeping gradients within the range of float16: the backward pass starts from a loss that is scaled up."""

from collections.abc import Sequence

from demitasse import ops
from demitasse.blob import Blob
from demitasse.net.graph import Parameter
from demitasse.net.net import Net
from demitasse.net.node import Tape
from demitasse.net.program import Action, Traced
from demitasse.ops import Tensor

_FIRST, _LARGEST = 2.0**12, 2.0**24
_PATIENCE = 1000  # iterations without an overflow, after which the scale is doubled


def needs_loss_scale(net: Net) -> bool:
    return net.options.precision == "fp16"


class LossScale:
    """A power of two, so that scaling is exact. It lives on the device, and the host never waits for it."""

    def __init__(self, net: Net, parameters: Sequence[Parameter]) -> None:
        self._losses = [
            top for node in net.nodes for top, weight in zip(node.tops, node.loss_weights) if weight
        ]
        self._parameters = [parameter.blob for parameter in parameters]
        self._scale, self._calm = Blob(), Blob()
        self._scale.values.write(_FIRST)

    def state(self) -> list[float]:
        return [float(blob.values.read()[0]) for blob in (self._scale, self._calm)]

    def resume(self, state: Sequence[float]) -> None:
        for blob, value in zip((self._scale, self._calm), state):
            blob.values.write(value)

    def _multiply(self, tape: Tape, blobs: Sequence[Blob], factor: Tensor) -> None:
        for blob in blobs:
            tape.set_gradients(blob, tape.gradients(blob) * factor)

    def actions(self) -> tuple[list[Action], list[Action], list[Action]]:
        """To scale the losses' weights, to restore them, and to take the scale out of the gradients."""
        return (
            [Traced(lambda now: self._multiply(now, self._losses, now.values(self._scale)))],
            [Traced(lambda now: self._multiply(now, self._losses, 1 / now.values(self._scale)))],
            [Traced(lambda now: self._multiply(now, self._parameters, 1 / now.values(self._scale)))],
        )

    def adapt(self, tape: Tape, is_finite: Tensor) -> None:
        """Halve the scale after an overflow."""
        scale, calm = tape.values(self._scale), ops.where(is_finite, tape.values(self._calm) + 1, 0)
        grows = calm >= _PATIENCE
        factor = ops.where(is_finite, grows + 1, 0.5)
        tape.set_values(self._scale, ops.minimum(ops.maximum(scale * factor, 1), _LARGEST))
        tape.set_values(self._calm, ops.where(grows, 0, calm))
