"""On a GPU, make a small softmax one op. Its four launches would cost more than its work.

A loss goes on using the maximum and the sum, but its gradient no longer waits for them.
"""

import math

from demitasse.devices.base import GpuTraits
from demitasse.ops import symbols
from demitasse.ops.reduction import Reduce, Softmax
from demitasse.ops.tensor import Elementwise, Tensor
from demitasse.passes.graph import Graph, Target

_MOST_CLASSES, _MOST_ELEMENTS = 1 << 11, 1 << 18
_EXP, _SUBTRACT = Elementwise("exp"), Elementwise("subtract")


def _scores(quotient: Tensor) -> tuple[Tensor, int] | None:
    """And their axis, if this is the end of `ops.softmax`."""
    match quotient:
        case Tensor(op=Elementwise("divide"), inputs=[powers, Tensor(op=Reduce("sum", [axis])) as total]):
            if total.inputs[0] is powers and powers.op == _EXP and powers.inputs[0].op == _SUBTRACT:
                scores, largest = powers.inputs[0].inputs
                if largest.op == Reduce("max", (axis,)) and largest.inputs[0] is scores:
                    return scores, axis
    return None


def _fits(scores: Tensor, axis: int) -> bool:
    shape = symbols.sample(scores.shape)
    is_small = shape[axis] <= _MOST_CLASSES and 0 < math.prod(shape) <= _MOST_ELEMENTS
    return is_small and all(size == 1 for size in scores.shape[axis + 1 :])


def _rule(quotient: Tensor, _: Tensor) -> Tensor:
    found = _scores(quotient)
    assert found
    return Tensor(Softmax(found[1]), [found[0]], quotient)


def run(graph: Graph, target: Target) -> Graph:
    if not isinstance(target.traits, GpuTraits):
        return graph
    ends = [tensor for tensor in graph.of_kind(Elementwise) if (found := _scores(tensor)) and _fits(*found)]
    return graph.rewritten(_rule, ends)
