"""Compute once what the graph asks for twice. Elementwise work is left, since it costs nothing once fused."""

from collections.abc import Hashable

from demitasse.ops.tensor import Elementwise, Tensor
from demitasse.passes.graph import Graph, Target


def run(graph: Graph, target: Target) -> Graph:
    first: dict[Hashable, Tensor] = {}

    def rule(tensor: Tensor, _: Tensor) -> Tensor:
        if not tensor.inputs or isinstance(tensor.op, Elementwise):
            return tensor
        return first.setdefault((tensor.op, tensor.inputs, tensor.shape), tensor)

    return graph.rewritten(rule)
