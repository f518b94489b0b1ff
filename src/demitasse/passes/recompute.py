"""Compute a cheap activation again in the backward pass, where that saves keeping it.

After BatchNorm, Scale and ReLU, the backward pass needs both the normalised values and the rectified ones.
The second follow from the first by three instructions. Both follow from BatchNorm's input, which had to be
stored anyway, and the sums can centre that input as they read it.
"""

from demitasse.ops.elementwise import where
from demitasse.ops.reduction import SumAndDot
from demitasse.ops.tensor import Elementwise, Saved, Tensor, positions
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


def _standardized(y: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """(x, mean, scale), if y is (x - mean) * scale."""
    if y.op != Elementwise("multiply") or y.inputs[0].op != Elementwise("subtract"):
        return None
    (x, mean), scale = y.inputs[0].inputs, y.inputs[1]
    return (x, mean, scale) if x.shape == y.shape and mean.shape == scale.shape else None


def _recipes(graph: Graph, saved: set[Tensor]) -> dict[Tensor, list[Tensor]]:
    kept, recipes = set(map(unshaped, graph.outputs.values())), {}
    for tensor in (tensor for tensor in graph.tensors if tensor in saved and tensor not in kept):
        parts = _standardized(tensor)
        if parts and not isinstance(unshaped(parts[0]).op, Elementwise):
            kept.add(unshaped(parts[0]))
        if recipe := _recipe(tensor, kept):
            recipes[tensor] = recipe
        else:
            kept.add(tensor)
    return recipes


class _Rule:
    def __init__(self, recipes: dict[Tensor, list[Tensor]]) -> None:
        self._recipes = recipes
        self._current: dict[Tensor, Tensor] = {}
        self._originals: dict[Tensor, Tensor] = {}  # of the tensors that are computed again
        self._sums: dict[tuple[object, ...], Tensor] = {}

    def __call__(self, tensor: Tensor, old: Tensor) -> Tensor:
        if isinstance(tensor.op, Saved):
            tensor = self._again(unshaped(old.inputs[0]), tensor)
        elif (
            isinstance(tensor.op, SumAndDot) and not tensor.op.centred and tensor.inputs[1] in self._originals
        ):
            key = tensor.op, tensor.inputs[0], self._originals[tensor.inputs[1]]
            tensor = self._sums.setdefault(key, _from_the_input(tensor))
        self._current[old] = tensor
        return tensor

    def _again(self, source: Tensor, saved: Tensor) -> Tensor:
        """Each use has a copy of its own, which can then fuse with it."""
        if source not in self._recipes:
            return saved.inputs[0]
        copies: dict[Tensor, Tensor] = {}
        for item in self._recipes[source]:
            copies[item] = item.with_inputs([copies.get(i, self._current[i]) for i in item.inputs])
        self._originals[copies[source]] = source
        return copies[source].reshape(*saved.shape)


def _from_the_input(sums: Tensor) -> Tensor:
    """Sums over standardised values need not have them stored."""
    diff, y = sums.inputs
    parts = _standardized(y)
    if not parts or parts[1].shape != sums.shape[1:]:
        return sums
    x, mean, scale = parts
    centred = Tensor(sums.op, [diff, x, mean.broadcast(*x.shape)], sums)
    return where(positions(sums.shape, 0), centred * scale, centred)


def run(graph: Graph, target: Target) -> Graph:
    saved = {unshaped(tensor.inputs[0]) for tensor in graph.of_kind(Saved)}
    return graph.rewritten(_Rule(_recipes(graph, saved)), graph.tensors) if saved else graph
