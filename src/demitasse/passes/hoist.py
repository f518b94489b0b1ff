"""Move elementwise work in front of the reshape that parts it from a matrix product, so that they fuse."""

from demitasse.ops.product import MatrixProduct
from demitasse.ops.tensor import Elementwise, Reshape, Shape, Tensor
from demitasse.passes.graph import Graph, Target, unshaped


def _in_shape(operand: Tensor, old: Shape, new: Shape) -> Tensor | None:
    """The operand of a result that changes its shape, unless it is broadcast along the axes that change."""
    if operand.shape == old:
        return operand.reshape(*new)
    first = next((axis for axis, size in enumerate(operand.shape) if size != 1), operand.rank)
    count = operand.rank - first
    if count and (count > len(new) or old[-count:] != new[-count:]):
        return None
    return operand.reshape(*operand.shape[first:])


def run(graph: Graph, target: Target) -> Graph:
    following, places = set(graph.of_kind(MatrixProduct)), []
    for tensor in graph.tensors if following else ():
        if isinstance(tensor.op, Elementwise | Reshape) and not following.isdisjoint(tensor.inputs):
            following.add(tensor)
            places += [tensor] * isinstance(tensor.op, Elementwise)
    if not any(isinstance(tensor.op, Reshape) for tensor in following):
        return graph
    order = {tensor: place for place, tensor in enumerate(graph.tensors)}

    def rule(tensor: Tensor, old: Tensor) -> Tensor:
        # Only the input that is computed last can take it along.
        _, last = max(
            zip(old.inputs, tensor.inputs), key=lambda pair: order[pair[0]] * (pair[0] in following)
        )
        if last is (source := unshaped(last)) or last.shape != tensor.shape:
            return tensor
        operands = [_in_shape(item, tensor.shape, source.shape) for item in tensor.inputs]
        if any(operand is None for operand in operands):
            return tensor
        moved = Tensor(tensor.op, [item for item in operands if item is not None], source, tensor.dtype)
        return moved.reshape(*tensor.shape)

    return graph.rewritten(rule, places)
