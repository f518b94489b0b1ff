"""Round activations to bytes where they are made, so that only bytes pass from kernel to kernel.

Layers round what they read. Here readers with one grid come to share their bytes, the rounding moves up
through whatever only selects or arranges values, and its scale joins the constants of the epilogue before it.
"""

from collections import defaultdict

from demitasse.ops.elementwise import maximum, minimum
from demitasse.ops.pooling import MaxPool, SumPool
from demitasse.ops.quantization import Dequantize, Grid, Quantize
from demitasse.ops.tensor import Cast, Concatenate, Constant, Elementwise, Reshape, Tensor, apply
from demitasse.ops.types import UINT8
from demitasse.passes.graph import Graph, Target, needed, unplaced


def _keeps_values(tensor: Tensor) -> bool:
    """Whether each of its values is one of its inputs', the same one before and after rounding."""
    if not isinstance(op := tensor.op, MaxPool):
        return isinstance(op, Concatenate | Reshape)
    window = op.window
    axes = zip(window.size, window.stride, window.pad, tensor.inputs[0].shape[2:], tensor.shape[2:])
    return max(window.dilation) == 1 and all(  # an empty window gives 0
        pad < size and (outputs - 1) * stride - pad < inputs for size, stride, pad, inputs, outputs in axes
    )


def _function(tensor: Tensor) -> str:
    return tensor.op.function if isinstance(tensor.op, Elementwise) else ""


def _number(tensor: Tensor) -> float | None:
    return tensor.op.value if isinstance(tensor.op, Constant) else None


def _as_bytes(whole_numbers: Tensor) -> Tensor:
    return Tensor(Cast(), [whole_numbers], whole_numbers, UINT8)


class _Rewriting:
    def __init__(self, graph: Graph) -> None:
        self._uses, self._constants = graph.uses(), graph.constants()
        self.new: dict[Tensor, Tensor] = {}
        self.bytes: dict[tuple[Tensor, Grid], Tensor] = {}
        # The grids in which each tensor is read, in order. None stands for floats.
        self.wanted: dict[Tensor, dict[Grid | None, None]] = defaultdict(dict)
        self._moved: set[Tensor] = set()  # what works on bytes from now on
        for tensor in graph.outputs.values():
            self.wanted[tensor][None] = None
        for tensor in reversed(graph.tensors):
            grid = tensor.op.grid if isinstance(tensor.op, Quantize) else None
            if len(own := self.wanted[tensor]) == 1 and None not in own and _keeps_values(tensor):
                (grid,) = own
                self._moved.add(tensor)
            for item in tensor.inputs:
                self.wanted[item][grid] = None

    def in_floats(self, tensor: Tensor) -> Tensor:
        op, inputs = tensor.op, [self.new[item] for item in tensor.inputs]
        if isinstance(op, Quantize):
            return self.bytes[tensor.inputs[0], op.grid]
        if isinstance(op, Dequantize):
            return (inputs[0] - op.grid.zero_point) * (1 / op.grid.scale)
        before = tensor.inputs[0].op if isinstance(op, SumPool) else None
        if isinstance(before, Dequantize) and not before.grid.zero_point:
            numbers = self.new[tensor.inputs[0].inputs[0]]
            return tensor.with_inputs([numbers]) * (1 / before.grid.scale)
        return tensor if all(a is b for a, b in zip(inputs, tensor.inputs)) else tensor.with_inputs(inputs)

    def in_bytes(self, tensor: Tensor, grid: Grid) -> Tensor:
        if tensor.op == Dequantize(grid):
            return self.new[tensor.inputs[0]]
        if tensor in self._moved:
            inputs = [self.bytes[item, grid] for item in tensor.inputs]
            if isinstance(tensor.op, MaxPool):
                return _as_bytes(tensor.with_inputs(inputs))
            return Tensor(tensor.op, inputs, tensor, UINT8)
        if len(self.wanted[tensor]) > 1:
            return _as_bytes(apply("byte", self.new[tensor] * grid.scale + grid.zero_point))
        return _as_bytes(apply("byte", self._folded(tensor, grid.scale, grid.zero_point, is_last=True)))

    def _scaled(self, x: Tensor, scale: float, shift: Tensor | float, *, is_last: bool = False) -> Tensor:
        if self._uses[x] > 1 or x in self._constants:
            return self.new[x] * scale + shift
        return self._folded(x, scale, shift, is_last=is_last)

    def _folded(self, x: Tensor, scale: float, shift: Tensor | float, *, is_last: bool = False) -> Tensor:
        """x * scale + shift, for a positive scale. If it `is_last`, it is about to be held to 0 to 255."""
        if isinstance(x.op, Dequantize):
            ratio = scale / x.op.grid.scale
            return self.new[x.inputs[0]] * ratio + (shift - x.op.grid.zero_point * ratio)
        function = _function(x)
        if function in ("add", "multiply", "maximum", "minimum") and x.inputs[0].shape == x.shape:
            first, second = x.inputs
            if function == "add":
                if second in self._constants:
                    return self._scaled(first, scale, self.new[second] * scale + shift)
                if isinstance(first.op, Dequantize):  # the shift is free beside a bias
                    first, second = second, first
                if isinstance(second.op, Dequantize):
                    ratio = scale / second.op.grid.scale
                    rest = self._scaled(first, scale, shift - second.op.grid.zero_point * ratio)
                    return rest + self.new[second.inputs[0]] * ratio
            elif function == "multiply":
                if second in self._constants:
                    return self.new[first] * (self.new[second] * scale) + shift
            elif (bound := _number(second)) is not None and not isinstance(shift, Tensor):
                bound = bound * scale + shift
                if is_last and (bound < 0.5 if function == "maximum" else bound > 254.5):
                    return self._scaled(first, scale, shift, is_last=True)
                inner = self._scaled(first, scale, shift, is_last=is_last and 0 <= bound <= 255)
                return (maximum if function == "maximum" else minimum)(inner, bound)
        return self.new[x] * scale + shift


def run(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(tensor.op, Quantize | Dequantize) for tensor in graph.tensors):
        return graph
    rewriting, order = _Rewriting(graph), dict[Tensor, None]()
    for tensor in graph.tensors:
        results = [rewriting.new.setdefault(tensor, rewriting.in_floats(tensor))]
        for grid in filter(None, rewriting.wanted[tensor]):
            results.append(rewriting.bytes.setdefault((tensor, grid), rewriting.in_bytes(tensor, grid)))
        for result in results:
            order.update(dict.fromkeys(unplaced(result, order)))
    outputs = {key: rewriting.new[tensor] for key, tensor in graph.outputs.items()}
    return Graph(needed(order, outputs.values()), outputs, graph.ports)
