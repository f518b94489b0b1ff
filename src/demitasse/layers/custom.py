"""Layers that users write in the kernel language. See docs/custom-layers.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.formats.unknown import layer_parameters
from demitasse.layers.layer import MANY, Gradients, Layer, Tops, Trace
from demitasse.ops import Shape, Tensor, describe
from demitasse.ops.custom import Checked, Custom, compute_checked
from demitasse.ops.tensor import in_order

compute = compute_checked


class KernelLayer:
    """Subclass this for a layer that is compiled for whichever device runs the net.

    `forward` and `backward` compute nothing. They are called when shapes change, and describe the work with
    `compute` and with arithmetic on lazy tensors.
    """

    param_str: str  # from python_param
    params: dict[str, Any]  # after `register_layer`: the fields of the layer's blocks that end in _param
    phase: int  # caffe.TRAIN or caffe.TEST

    def setup(self, *bottom: Any) -> Sequence[ArrayLike] | None:
        """Called once, with the shape of each bottom. Returns the first values of the learned parameters."""
        return None

    def forward(self, *inputs: Any) -> Tops:
        """The tops, given the bottoms and then the parameters."""
        raise ModelError(f"{type(self).__name__} has no forward method")

    def backward(self, *inputs_and_diffs: Any) -> Gradients:
        """The gradient of each bottom and parameter, or None, given those and then the diff of each top."""
        raise ModelError(f"{type(self).__name__} has no backward method")


def _listed(result: Any, count: int, method: str) -> list[Any]:
    results = list(result) if isinstance(result, list | tuple) else [result]
    allowed = (Tensor,) if method == "forward" else (Tensor, type(None))
    if len(results) != count or not all(isinstance(item, allowed) for item in results):
        raise ModelError(f"{method} must return {count} tensor(s), not {result!r}")
    return results


def _check_kernels(trace: Trace, inputs: Sequence[Tensor], results: Sequence[Tensor | None]) -> None:
    """Have the device check each `compute` between a pass's inputs and its results."""
    newest = max((tensor.serial for tensor in inputs), default=-1)
    for tensor in in_order(result for result in results if result is not None):
        op = tensor.op
        if (
            tensor.serial > newest
            and tensor.size
            and isinstance(op, Custom)
            and isinstance(op.function, Checked)
        ):
            trace.check_kernel(op.function, tensor)


class CompiledLayer(Layer):
    """A KernelLayer as the net sees it."""

    bottoms, tops = (0, MANY), (1, MANY)
    runs_user_code = True

    def __init__(self, spec: Message, definition: type[KernelLayer]) -> None:
        super().__init__(spec)
        self.layer = definition()
        self.layer.param_str, self.layer.phase = spec.python_param.param_str, self.phase
        if spec.type != "Python":  # a class for python_param may have its own use for the name
            self.layer.params = layer_parameters(spec)

    def setup(self, *bottom: Shape) -> None:
        parameters = self.layer.setup(*bottom)
        if not isinstance(parameters, list | tuple | None):
            raise ModelError("setup must return a list of arrays, one for each parameter, or None")
        for values in map(np.asarray, parameters or ()):
            self.add_parameter(values.shape).values.write(values)

    def _inputs(self, trace: Trace) -> list[Tensor]:
        return [
            *map(trace.bottom, range(len(self.spec.bottom))),
            *map(trace.parameter, range(len(self.blobs))),
        ]

    def forward(self, trace: Trace, *bottom: Tensor) -> list[Tensor]:
        inputs = self._inputs(trace)
        tops = _listed(self.layer.forward(*inputs), len(self.spec.top), "forward")
        for x, y, bottom_name, top_name in zip(bottom, tops, self.spec.bottom, self.spec.top):
            if bottom_name == top_name and x.shape != y.shape:
                raise ModelError(f"it cannot work in place: {describe(x.shape)} becomes {describe(y.shape)}")
        _check_kernels(trace, inputs, tops)
        return tops

    def backward(self, trace: Trace, *top_diff: Tensor) -> list[Tensor | None]:
        inputs, bottoms = self._inputs(trace), len(self.spec.bottom)
        gradients = _listed(self.layer.backward(*inputs, *top_diff), len(inputs), "backward")
        for index, (x, gradient) in enumerate(zip(inputs, gradients)):
            if gradient is not None and gradient.shape != x.shape:
                raise ModelError(
                    f"gradient {index} must be {describe(x.shape)}, not {describe(gradient.shape)}"
                )
        wanted = [
            item for index, item in enumerate(gradients) if index >= bottoms or trace.propagates_down(index)
        ]
        _check_kernels(trace, [*inputs, *top_diff], wanted)
        for index, gradient in enumerate(gradients[bottoms:]):
            if gradient is not None:
                trace.add_gradient(index, gradient)
        return [
            ops.full(x.shape, 0) if item is None else item for x, item in zip(inputs[:bottoms], gradients)
        ]
