"""Rewrite patterns into cheaper ones, or into ones that fuse."""

from dataclasses import replace

from demitasse.ops.reduction import Reduce
from demitasse.ops.tensor import Constant, Elementwise, Reshape, Shape, Tensor
from demitasse.passes.graph import Graph, Target


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


class _Rules:
    def __init__(self, graph: Graph) -> None:
        self._uses, self.constants = graph.uses(), graph.constants()
        self._shared: set[Tensor] = set()  # of the new tensors: those with several users

    def fits(self, tensor: Tensor) -> bool:
        if isinstance(tensor.op, Reshape):
            (source,) = tensor.inputs
            is_own = (
                isinstance(source.op, Reduce) and self._uses[source] == 1 and source not in self.constants
            )
            return is_own and _long_axes(source.shape) == _long_axes(tensor.shape)
        return (
            tensor.inputs[-1] in self.constants
            and tensor not in self.constants
            and bool(self._by_constant(tensor))
        )

    def __call__(self, tensor: Tensor, old: Tensor) -> Tensor:
        if isinstance(tensor.op, Reshape):
            # Without a reshape between them, a bias's update fuses with the sum that is its gradient.
            return Tensor(tensor.inputs[0].op, tensor.inputs[0].inputs, tensor)
        tensor = self._fold_affine(tensor)
        if self._uses[old] > 1:
            self._shared.add(tensor)
        return tensor

    def _by_constant(self, tensor: Tensor) -> str | None:
        """The function, if the tensor is a varying one plus or times an array that stays the same."""
        op = tensor.op
        if not isinstance(op, Elementwise) or op.function not in ("add", "multiply"):
            return None
        x, operand = tensor.inputs
        fits = operand in self.constants and not isinstance(operand.op, Constant) and x.shape == tensor.shape
        return op.function if fits else None

    def _constant(self, tensor: Tensor) -> Tensor:
        self.constants.add(tensor)
        return tensor

    def _fold_affine(self, tensor: Tensor) -> Tensor:
        """A bias, BatchNorm and Scale come to one multiplication and one addition, by constants."""
        if not (outer := self._by_constant(tensor)):
            return tensor
        source, operand = tensor.inputs
        inner = None if source in self._shared else self._by_constant(source)
        if not inner or source.inputs[1].shape != operand.shape:
            return tensor
        x, earlier = source.inputs
        match inner, outer:
            case "multiply", "multiply":
                return x * self._constant(earlier * operand)
            case "add", "add":
                return x + self._constant(earlier + operand)
            case "add", "multiply":
                shift = self._constant(earlier * operand)
                return self._fold_affine(x * operand) + shift
        return tensor


def run(graph: Graph, target: Target) -> Graph:
    rules = _Rules(graph)
    graph = graph.rewritten(
        rules, [tensor for tensor in graph.tensors if tensor.inputs and rules.fits(tensor)]
    )
    # Where they stand together, the tensors that follow from one layer's weights fuse into one kernel.
    return replace(graph, tensors=sorted(graph.tensors, key=rules.constants.__contains__, reverse=True))
