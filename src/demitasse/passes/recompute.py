"""Compute a cheap activation again in the backward pass, where that saves keeping it.

After BatchNorm, Scale and ReLU, the backward pass needs both the normalised values and the rectified ones.
The second follow from the first by three instructions.
"""

from demitasse.ops.tensor import Elementwise, Saved, Tensor
from demitasse.passes.graph import Graph, Target, is_given, unshaped

_MOST_INSTRUCTIONS = 8
_SMALL = 8  # an operand so many times smaller than the result costs nothing to keep


def _recipe(tensor: Tensor, kept: set[Tensor]) -> list[Tensor]:
    """The elementwise tensors, if any, that lead here from one that is kept anyway, in order."""
    recipe, sources, waiting = set[Tensor](), set[Tensor](), [tensor]
    while waiting:
        item = waiting.pop()
        if item is not tensor and _SMALL * item.size <= tensor.size:
            continue
        if unshaped(item) in kept or is_given(unshaped(item)):
            sources.add(item)
        elif isinstance(item.op, Elementwise) and len(recipe) < _MOST_INSTRUCTIONS:
            recipe.add(item)
            waiting += item.inputs
        else:
            return []
    return sorted(recipe, key=lambda item: item.serial) if len(sources) == 1 else []


def run(graph: Graph, target: Target) -> Graph:
    saved = {unshaped(tensor.inputs[0]) for tensor in graph.of_kind(Saved)}
    if not saved:
        return graph
    kept, recipes = set(map(unshaped, graph.outputs.values())), {}
    for tensor in (tensor for tensor in graph.tensors if tensor in saved):
        if recipe := _recipe(tensor, kept):
            recipes[tensor] = recipe
        else:
            kept.add(tensor)
    current: dict[Tensor, Tensor] = {}

    def rule(tensor: Tensor, old: Tensor) -> Tensor:
        if isinstance(tensor.op, Saved):
            # Each use has a copy of its own, which can then fuse with it.
            copies: dict[Tensor, Tensor] = {}
            for item in recipes.get(source := unshaped(old.inputs[0]), ()):
                copies[item] = item.with_inputs([copies.get(i, current[i]) for i in item.inputs])
            tensor = copies[source].reshape(*tensor.shape) if copies else tensor.inputs[0]
        current[old] = tensor
        return tensor

    return graph.rewritten(rule, graph.tensors)
