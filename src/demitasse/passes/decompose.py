"""Take apart the ops that no kernel runs."""

import math

from demitasse.ops.normalization import StandardizedGradient
from demitasse.ops.reduction import sum_and_dot
from demitasse.ops.tensor import Elementwise, Tensor
from demitasse.passes.graph import Graph, Target

_MULTIPLY = Elementwise("multiply")


def _rule(tensor: Tensor, _: Tensor) -> Tensor:
    assert isinstance(tensor.op, StandardizedGradient)
    diff, y, scale = tensor.inputs
    if diff.op == _MULTIPLY and [item.shape for item in diff.inputs] == [diff.shape, scale.shape]:
        # Without the factor that a Scale layer above applied, the sums are the two that it needs for itself.
        diff, scale = diff.inputs[0], scale * diff.inputs[1]
    total, along_y = sum_and_dot(diff, y, tensor.op.axes)
    count = max(math.prod(y.shape[axis] for axis in tensor.op.axes), 1)
    # The sums meet the large tensors as they are: to divide them first would take kernels of its own.
    return (diff - (y * along_y + total) * (1 / count)) * scale


def run(graph: Graph, target: Target) -> Graph:
    return graph.rewritten(_rule, graph.of_kind(StandardizedGradient))
