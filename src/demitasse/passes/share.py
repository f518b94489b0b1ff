"""Compute once what the graph asks for twice. Views and elementwise work are left, since they fuse."""

from collections.abc import Hashable

from demitasse.ops import free
from demitasse.ops.tensor import Elementwise, Reshape, Tensor, View
from demitasse.passes.graph import Graph, Target


def _costs(tensor: Tensor) -> bool:
    """A reshape may take a cast and a copy."""
    return isinstance(tensor.op, Reshape) or not isinstance(tensor.op, Elementwise | View)


def _value(tensor: Tensor) -> Hashable:
    """Two like views of one tensor are the same."""
    return (tensor.op, tensor.shape, _value(tensor.inputs[0])) if isinstance(tensor.op, View) else tensor


def run(graph: Graph, target: Target) -> Graph:
    first: dict[Hashable, Tensor] = {}

    def rule(tensor: Tensor, _: Tensor) -> Tensor:
        return first.setdefault(free.key((tensor.op, tensor.shape, *map(_value, tensor.inputs))), tensor)

    work = [tensor for tensor in graph.tensors if tensor.inputs and _costs(tensor)]
    return graph.rewritten(rule, work)
