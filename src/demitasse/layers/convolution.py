"""Convolution layers."""

import math
from dataclasses import dataclass

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.geometry import Geometry
from demitasse.layers.layer import MANY, Layer, Trace, axis_of
from demitasse.layers.quantization import IntegerFilters
from demitasse.layers.registry import register
from demitasse.layers.unrolling import as_images, fold, unroll
from demitasse.ops import Shape, Tensor, Window, describe
from demitasse.ops.window import MAX_RANK

_ONE_TAP = Window((1,), (1,), (0,), (1,))


@dataclass
class _Direct:
    """A convolution in its three directions."""

    geometry: Geometry
    groups: int

    def convolve(self, images: Tensor, weights: Tensor, outputs: Shape) -> Tensor:
        return ops.convolve(images, weights, Window(*self.geometry), outputs, self.groups)

    def transposed(self, gradients: Tensor, weights: Tensor, inputs: Shape) -> Tensor:
        return ops.convolve_transposed(gradients, weights, Window(*self.geometry), inputs, self.groups)

    def weight_gradient(self, images: Tensor, gradients: Tensor) -> Tensor:
        return ops.weight_gradient(images, gradients, Window(*self.geometry), self.groups)


def _in_line(images: Tensor) -> Tensor:
    return images.reshape(*images.shape[:2], images.count(2))


def _one_tap(weights: Tensor) -> Tensor:
    return weights.reshape(weights.shape[0], weights.count(1), 1)


class _Unrolled(_Direct):
    """For no spatial axes, or more than the ops take: one tap over unrolled windows."""

    def convolve(self, images: Tensor, weights: Tensor, outputs: Shape) -> Tensor:
        columns = _in_line(unroll(images, self.geometry, outputs))
        line = ops.convolve(columns, _one_tap(weights), _ONE_TAP, (math.prod(outputs),), self.groups)
        return line.reshape(*line.shape[:2], *outputs)

    def transposed(self, gradients: Tensor, weights: Tensor, inputs: Shape) -> Tensor:
        line = _in_line(gradients)
        columns = ops.convolve_transposed(line, _one_tap(weights), _ONE_TAP, line.shape[2:], self.groups)
        return fold(columns.reshape(*columns.shape[:2], *gradients.shape[2:]), self.geometry, inputs)

    def weight_gradient(self, images: Tensor, gradients: Tensor) -> Tensor:
        columns = _in_line(unroll(images, self.geometry, gradients.shape[2:]))
        return ops.weight_gradient(columns, _in_line(gradients), _ONE_TAP, self.groups)


@register("Convolution")
class Convolution(Layer):
    """Slides learned filters over all the axes after `axis`, and adds a bias."""

    bottoms = tops = (1, MANY)
    in_place = False
    may_use_integers = True

    def setup(self, *bottom: Shape) -> None:
        options = self.spec.convolution_param
        if len(self.spec.top) != len(bottom):
            raise ModelError(
                f"it needs a top for each of its {len(bottom)} bottoms, not {len(self.spec.top)}"
            )
        self.axis = axis_of(bottom[0], options.axis)
        self.channels = bottom[0][self.axis]
        self.geometry = Geometry.read(options, len(bottom[0]) - self.axis - 1)
        outputs, groups = self._outputs_and_groups()
        if min(outputs, groups, self.channels) < 1:
            raise ModelError(
                f"num_output ({outputs}), group ({groups}) and channels ({self.channels}) must be positive"
            )
        if self.channels % groups or outputs % groups:
            raise ModelError(
                f"group ({groups}) must divide the channels ({self.channels}) and num_output ({outputs})"
            )
        self.filters = (_Direct if 1 <= self.geometry.rank <= MAX_RANK else _Unrolled)(self.geometry, groups)
        self.may_use_integers = self.may_use_integers and not isinstance(self.filters, _Unrolled)
        if self.may_use_integers and self.grids:
            self.integer_filters = IntegerFilters.read(self.spec, outputs)
        first, second = self._weight_axes(outputs)
        self.add_parameter((first, second // groups, *self.geometry.size), options.weight_filler)
        self.has_bias = options.bias_term
        if self.has_bias:
            self.add_parameter((outputs,), options.bias_filler)

    def _outputs_and_groups(self) -> tuple[int, int]:
        return self.spec.convolution_param.num_output, self.spec.convolution_param.group

    def _weight_axes(self, outputs: int) -> tuple[int, int]:
        return outputs, self.channels

    def _apply(self, images: Tensor, weights: Tensor) -> Tensor:
        return self.filters.convolve(images, weights, self.geometry.outputs(images.shape[2:]))

    def _gradients(self, images: Tensor, weights: Tensor, diff: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the images and of the weights."""
        return (
            self.filters.transposed(diff, weights, images.shape[2:]),
            self.filters.weight_gradient(images, diff),
        )

    def forward(self, trace: Trace, *bottom: Tensor) -> list[Tensor]:
        tops = []
        for index, x in enumerate(bottom):
            images = as_images(x, self.axis)
            if images.shape[1] != self.channels:
                raise ModelError(
                    f"the weights of {describe(self.blobs[0].shape)} take {self.channels} channels, "
                    f"but the bottom of {describe(x.shape)} has {images.shape[1]}"
                )
            if self.integer_filters:
                window, output = Window(*self.geometry), self.geometry.outputs(images.shape[2:])
                y = self.integer_filters.convolve(
                    index, images, trace.parameter(0), window, output, self.filters.groups
                )
            else:
                y = self._apply(images, trace.parameter(0))
            if self.has_bias:
                y += trace.parameter(1).along(1, y.rank)
            tops.append(y.reshape(*x.shape[: self.axis], *y.shape[1:]))
        return tops

    def backward(self, trace: Trace, *top_diff: Tensor) -> list[Tensor]:
        gradients = []
        for index, diff in enumerate(as_images(diff, self.axis) for diff in top_diff):
            images = as_images(trace.bottom(index), self.axis)
            step = self.integer_filters.input_step if self.integer_filters else 1
            of_images, of_weights = self._gradients(
                images, trace.parameter(0), diff if step == 1 else diff * step
            )
            gradients.append(of_images)
            trace.add_gradient(0, of_weights)
            if self.has_bias:
                trace.add_gradient(1, ops.total(diff, ops.other_axes(diff, 1)))
        return gradients


@register("ConvolutionDepthwise", "DepthwiseConvolution")
class DepthwiseConvolution(Convolution):
    """A Convolution with one group for each channel. `num_output` defaults to the channels."""

    def _outputs_and_groups(self) -> tuple[int, int]:
        return self.spec.convolution_param.num_output or self.channels, self.channels


@register("Deconvolution")
class Deconvolution(Convolution):
    """The transpose of a Convolution, which enlarges by the stride."""

    may_use_integers = False

    def _weight_axes(self, outputs: int) -> tuple[int, int]:
        return self.channels, outputs

    def _apply(self, images: Tensor, weights: Tensor) -> Tensor:
        return self.filters.transposed(images, weights, self.geometry.inputs(images.shape[2:]))

    def _gradients(self, images: Tensor, weights: Tensor, diff: Tensor) -> tuple[Tensor, Tensor]:
        return (
            self.filters.convolve(diff, weights, images.shape[2:]),
            self.filters.weight_gradient(diff, images),
        )
