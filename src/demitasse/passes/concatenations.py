"""Find the concatenations that a later one begins with, as in DenseNet. They can lie in its buffer."""

from demitasse.kernels import registry
from demitasse.ops.tensor import Concatenate, Tensor
from demitasse.passes.graph import Graph


def hosts(graph: Graph) -> dict[Tensor, Tensor]:
    """For each of those, the last one of its series. One that must be dense ends a series."""
    if len(concatenations := graph.of_kind(Concatenate)) < 2:
        return {}
    dense = {
        x for tensor in graph.tensors if registry.signature(type(tensor.op)).images for x in tensor.inputs
    }
    dense.update(graph.outputs.values())
    growing: dict[tuple[Tensor, ...], Tensor] = {}  # by their parts
    followers: dict[Tensor, Tensor] = {}
    for tensor in concatenations:
        for start in (
            tensor.inputs[:-1],
            tensor.inputs[0].inputs if tensor.inputs[0].op == tensor.op else (),
        ):
            earlier = growing.get(start)
            if earlier is not None and (earlier.op, earlier.dtype) == (tensor.op, tensor.dtype):
                followers[growing.pop(start)] = tensor
                break
        if tensor not in dense:
            growing[tensor.inputs] = tensor
    for tensor in reversed(concatenations):
        if tensor in followers:
            followers[tensor] = followers.get(followers[tensor], followers[tensor])
    return followers
