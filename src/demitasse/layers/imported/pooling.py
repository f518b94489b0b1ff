"""Pooling with the windows that Caffe's Pooling lacks."""

from typing import NamedTuple

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.imported.formulas import WithFormulas
from demitasse.layers.layer import Trace
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, Window, describe


class _Sweep(NamedTuple):
    window: Window
    inputs: Shape
    outputs: Shape
    pad_after: Shape


class _Pool(WithFormulas):
    def _sweep(self, trace: Trace) -> _Sweep:
        options, inputs = self.spec.window_param, trace.bottom().shape[2:]
        before, after = (tuple(self.integers(trace, pad)) for pad in (options.pad_before, options.pad_after))
        fields = tuple(options.kernel_size), tuple(options.stride), before, tuple(options.dilation)
        if any(len(field) != len(inputs) for field in (*fields, after)) or min(before + after, default=0) < 0:
            raise ModelError(
                "give kernel_size, stride, dilation, and a pad_before and pad_after of 0 or more, "
                f"for each of the {len(inputs)} spatial axes"
            )
        window, outputs = Window(*fields), []
        for size, extent, stride, first, last in zip(inputs, window.extent, window.stride, before, after):
            count = (size + first + last - extent + (stride - 1) * options.round_up) // stride + 1
            outputs.append(count - (options.round_up and (count - 1) * stride >= size + first))
        if min(*inputs, *outputs) < 1:
            raise ModelError(
                f"an input of {describe(inputs)} is too small for the kernel of {describe(window.extent)}"
            )
        return _Sweep(window, inputs, tuple(outputs), after)


@register("MaxPool")
class MaxPool(_Pool):
    """The maximum of each window, which may be dilated. Each side has a formula for its pad.

    A second top gets the position of each maximum in its plane.
    """

    tops = (1, 2)

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> list[Tensor]:
        sweep, pools = self._sweep(trace), (ops.max_pool, ops.max_pool_index)
        return [pool(x, sweep.window, sweep.outputs) for pool in pools[: len(self.spec.top)]]

    def gradient(self, trace: Trace, diff: Tensor) -> Tensor:
        return ops.max_pool_gradient(trace.bottom(), diff, self._sweep(trace).window)


@register("AveragePool")
class AveragePool(_Pool):
    """The average of each window, as MaxPool places them. The padding counts only with `count_pad`."""

    def _shares(self, sweep: _Sweep) -> Tensor | float:
        counted = sweep.pad_after if self.spec.window_param.count_pad else None
        return ops.window_shares(sweep.window, sweep.inputs, sweep.outputs, counted)

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> Tensor:
        sweep = self._sweep(trace)
        return ops.sum_pool(x, sweep.window, sweep.outputs) * self._shares(sweep)

    def gradient(self, trace: Trace, diff: Tensor) -> Tensor:
        sweep = self._sweep(trace)
        return ops.sum_pool_gradient(diff * self._shares(sweep), sweep.window, sweep.inputs)
