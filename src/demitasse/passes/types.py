"""Give images the target's type, and put a cast wherever a kernel cannot take a tensor's.

Only images are kept in 16 bits: a convolution's result, and what follows from it in kind.
"""

import math

import numpy as np

from demitasse.kernels import registry
from demitasse.ops.convolution import Convolution, ConvolutionDataGradient
from demitasse.ops.elementwise import cast
from demitasse.ops.tensor import (
    Broadcast,
    Cast,
    Concatenate,
    Elementwise,
    Read,
    Reshape,
    Shape,
    Slice,
    Tensor,
    View,
)
from demitasse.ops.types import FLOAT32, SIXTEEN_BIT
from demitasse.passes.graph import Graph, Port, Target


def _is_image(shape: Shape) -> bool:
    """Whether having its channels last makes a difference to it."""
    return len(shape) > 2 and shape[1] > 1 and math.prod(shape[2:]) > 1


def _typed(tensor: Tensor, inputs: list[Tensor], dtype: np.dtype) -> Tensor:
    is_same = dtype == tensor.dtype and all(a is b for a, b in zip(inputs, tensor.inputs))
    return tensor if is_same else Tensor(tensor.op, inputs, tensor.shape, dtype)


def _read(tensor: Tensor, port: Port) -> Tensor:
    if not port.layout or port.layout.dtype == FLOAT32:
        return tensor
    if tensor.shape[:2] == port.layout.shape[:2]:
        return _typed(tensor, [], port.layout.dtype)
    return cast(Tensor(tensor.op, [], port.layout.shape, port.layout.dtype), FLOAT32).reshape(*tensor.shape)


def _view(tensor: Tensor) -> Tensor:
    (source,) = tensor.inputs
    if source.dtype not in SIXTEEN_BIT:
        return _typed(tensor, [source], source.dtype)
    if isinstance(tensor.op, Slice | Broadcast):
        view = _typed(tensor, [source], source.dtype)
        return view if _is_image(view.shape) and view.rank == source.rank else cast(view, FLOAT32)
    if isinstance(tensor.op, Reshape) and tensor.shape[:2] == source.shape[:2]:
        return _typed(tensor, [source], source.dtype)
    return _typed(tensor, [cast(source, FLOAT32)], FLOAT32)


def _anchor(tensor: Tensor, target: Target) -> Tensor:
    signature, inputs = registry.signature(type(tensor.op)), list(tensor.inputs)
    for index, item in enumerate(inputs):
        is_weights = bool(signature.images) and not signature.images[index]
        if item.dtype not in signature.types or (is_weights and item.dtype in SIXTEEN_BIT):
            inputs[index] = cast(item, FLOAT32)
    keeps_kind = signature.gives_images and any(item.dtype in SIXTEEN_BIT for item in inputs)
    is_image = keeps_kind or isinstance(tensor.op, Convolution | ConvolutionDataGradient)
    is_image = is_image and tensor.dtype == FLOAT32 and _is_image(tensor.shape)
    return _typed(tensor, inputs, target.image_type if is_image else tensor.dtype)


def run(graph: Graph, target: Target) -> Graph:
    if target.image_type == FLOAT32 and all(tensor.dtype == FLOAT32 for tensor in graph.tensors):
        return graph

    def rule(tensor: Tensor, _: Tensor) -> Tensor:
        op, inputs = tensor.op, tensor.inputs
        if isinstance(op, Read):
            return _read(tensor, graph.ports[op.source])
        if not inputs or isinstance(op, Cast):
            return tensor
        if isinstance(op, View):
            return _view(tensor)
        if isinstance(op, Elementwise):
            follows = any(item.dtype in SIXTEEN_BIT and item.rank == tensor.rank for item in inputs)
            return _typed(tensor, list(inputs), target.image_type) if follows else tensor
        if isinstance(op, Concatenate):
            dtype = inputs[0].dtype if all(item.dtype == inputs[0].dtype for item in inputs) else FLOAT32
            return _typed(tensor, [cast(item, dtype) for item in inputs], dtype)
        return _anchor(tensor, target)

    return graph.rewritten(rule, graph.tensors)
