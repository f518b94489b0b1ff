"""Take apart the ops that no kernel of the target runs."""

import functools
import math

from demitasse.devices.base import GpuTraits
from demitasse.ops.normalization import StandardizedGradient
from demitasse.ops.reduction import Moments, standardizing_by_sums, sum_and_dot
from demitasse.ops.tensor import Elementwise, Slice, Tensor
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


def _without_moments(graph: Graph, target: Target) -> Graph:
    """Only a GPU has a kernel for them, and only for several channels."""
    is_gpu, by_sums = isinstance(target.traits, GpuTraits), functools.cache(standardizing_by_sums)
    lacking = {
        stack
        for stack in graph.of_kind(Moments)
        if not (is_gpu and stack.shape[1] > 1 and stack.inputs[0].size)
    }

    def rule(moment: Tensor, _: Tensor) -> Tensor:
        (stack,) = moment.inputs
        assert isinstance(moment.op, Slice) and isinstance(stack.op, Moments)
        return by_sums(stack.inputs[0], stack.op.eps)[moment.op.start]

    return (
        graph.rewritten(rule, [own for own in graph.of_kind(Slice) if own.inputs[0] in lacking])
        if lacking
        else graph
    )


def run(graph: Graph, target: Target) -> Graph:
    graph = _without_moments(graph, target)
    return graph.rewritten(_rule, graph.of_kind(StandardizedGradient))
