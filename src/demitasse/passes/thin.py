"""Compute only the pixels that are read.

A strided 1x1 convolution passes over most of its input. Where nothing else reads that, as at the end of each
stage of the original ResNet, the stride moves up to the convolutions that make it.
"""

import math
import operator
from collections.abc import Container
from dataclasses import replace

from demitasse.kernels.view import divide_up
from demitasse.ops.convolution import Convolution
from demitasse.ops.quantization import IntegerConvolution
from demitasse.ops.tensor import Elementwise, Shape, Slice, Tensor
from demitasse.passes.graph import Graph, Target

_Convolution = Convolution | IntegerConvolution


def _pointwise_stride(tensor: Tensor) -> Shape | None:
    op = tensor.op
    if isinstance(op, _Convolution) and op.window.taps == 1 and not any(op.window.pad):
        return op.window.stride
    return None


def _times(first: Shape, second: Shape | None) -> Shape:
    return tuple(map(operator.mul, first, second)) if second else first


def _steps(graph: Graph, worthwhile: Container[Tensor]) -> dict[Tensor, Shape]:
    """For the tensors that can be thinned: the distances between the positions that are read."""
    read: dict[Tensor, Shape | None] = dict.fromkeys(graph.outputs.values())
    steps = {}
    for tensor in reversed(graph.tensors):
        own = read.get(tensor) if isinstance(tensor.op, Elementwise | _Convolution) else None
        if own:
            steps[tensor] = own
        stride = _pointwise_stride(tensor)
        for index, item in enumerate(tensor.inputs):
            wanted = None
            if stride and not index and item in worthwhile:
                wanted = _times(stride, own)
            elif own and isinstance(tensor.op, Elementwise) and item.shape == tensor.shape:
                wanted = own
            wanted = wanted if wanted and math.prod(wanted) > 1 else None
            read[item] = wanted if read.get(item, wanted) == wanted else None
    return steps


def _thin_shape(shape: Shape, steps: Shape) -> Shape:
    return *shape[:2], *map(divide_up, shape[2:], steps)


def _picked(operand: Tensor, steps: Shape) -> Tensor:
    """It may be broadcast, so its axes count from the end."""
    for axis, step in zip(reversed(range(operand.rank)), reversed(steps)):
        if step > 1 and operand.shape[axis] > 1:
            shape = *operand.shape[:axis], divide_up(operand.shape[axis], step), *operand.shape[axis + 1 :]
            operand = Tensor(Slice(axis, 0, step), [operand], shape, operand.dtype)
    return operand


def run(graph: Graph, target: Target) -> Graph:
    readers = [tensor for tensor in graph.tensors if math.prod(_pointwise_stride(tensor) or ()) > 1]
    if not readers:
        return graph
    # Thinned alone, an epilogue would only be parted from its kernel.
    worthwhile: set[Tensor] = set()
    for tensor in reversed(_steps(graph, set(graph.tensors))):
        if isinstance(tensor.op, _Convolution) or not worthwhile.isdisjoint(tensor.inputs):
            worthwhile.add(tensor)
    steps = _steps(graph, worthwhile)

    def rule(tensor: Tensor, old: Tensor) -> Tensor:
        op, own = tensor.op, steps.get(old)
        shape = _thin_shape(old.shape, own) if own else old.shape
        if isinstance(op, _Convolution):
            stride = (1,) * op.window.rank if old.inputs[0] in steps else _times(op.window.stride, own)
            return Tensor(
                replace(op, window=replace(op.window, stride=stride)), tensor.inputs, shape, old.dtype
            )
        inputs = [
            new if item in steps else _picked(new, steps[old]) for item, new in zip(old.inputs, tensor.inputs)
        ]
        return Tensor(op, inputs, shape, old.dtype)

    return graph.rewritten(rule, [*steps, *(tensor for tensor in readers if tensor.inputs[0] in steps)])
