"""The fully connected layer."""

import math

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.layers.layer import Layer, Trace, axis_of
from demitasse.layers.quantization import IntegerFilters
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, Window

_ONE_TAP = Window((1,), (1,), (0,), (1,))
LENGTH_EPSILON = 1e-6  # added to a squared length, in NormFace's fork


@register("InnerProduct")
class InnerProduct(Layer):
    """Multiplies everything from `axis` on by a learned matrix, and adds a bias.

    With NormFace's `normalize`, each pass first scales the stored weights of each output to a length of 1.
    """

    in_place = False

    def __init__(self, spec: Message) -> None:
        super().__init__(spec)
        self.may_use_integers = not spec.inner_product_param.normalize

    def setup(self, bottom: Shape) -> None:
        self.options = options = self.spec.inner_product_param
        if options.num_output < 1:
            raise ModelError("num_output must be given, and positive")
        if options.normalize and options.transpose:
            raise ModelError("give normalize or transpose, not both")
        self.inputs = math.prod(bottom[axis_of(bottom, options.axis) :])
        self.integer_filters = IntegerFilters.read(self.spec, options.num_output) if self.grids else None
        shape = (options.num_output, self.inputs)
        self.add_parameter(shape[::-1] if options.transpose else shape, options.weight_filler)
        if options.bias_term:
            self.add_parameter((options.num_output,), options.bias_filler)

    def _rows(self, x: Tensor) -> Tensor:
        axis = x.axis(self.options.axis)
        if x.count(axis) != self.inputs:
            raise ModelError(
                f"the weights take {self.inputs} inputs, "
                f"but the bottom of {ops.describe(x.shape)} gives {x.count(axis)}"
            )
        return x.reshape(x.count(0, axis), self.inputs)

    def _weights(self, trace: Trace) -> Tensor:
        """Inputs by outputs."""
        return trace.parameter(0) if self.options.transpose else trace.parameter(0).transpose(1, 0)

    def _in_integers(self, integers: IntegerFilters, trace: Trace, x: Tensor) -> Tensor:
        """Each row is an image of one pixel."""
        rows, weights = self._rows(x), self._weights(trace).transpose(1, 0)
        y = integers.convolve(0, rows.along(0, 3), weights.along(0, 3), _ONE_TAP, (1,))
        return y + trace.parameter(1).along(1, 3) if self.options.bias_term else y

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        shape = *x.shape[: x.axis(self.options.axis)], self.options.num_output
        if self.options.normalize:
            weights = trace.parameter(0)
            trace.write(self.blobs[0], weights / ops.sqrt(ops.dot(weights, weights, [1]) + LENGTH_EPSILON))
        if self.integer_filters:
            return self._in_integers(self.integer_filters, trace, x).reshape(*shape)
        y = ops.matmul(self._rows(x), self._weights(trace))
        if self.options.bias_term:
            y += trace.parameter(1)
        return y.reshape(*shape)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        rows = self._rows(trace.bottom())
        diff = diff.reshape(rows.shape[0], self.options.num_output)
        gradient = ops.matmul(diff, self._weights(trace).transpose(1, 0))
        left, right = (rows, diff) if self.options.transpose else (diff, rows)
        trace.add_gradient(0, ops.matmul(left.transpose(1, 0), right))
        if self.options.bias_term:
            trace.add_gradient(1, ops.total(diff, [0]))
        return gradient
