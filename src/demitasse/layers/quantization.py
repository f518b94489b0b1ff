"""What a layer's `quantization_param` means: which bottoms are read as bytes, and whether its weights are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats.schema import TRAIN, Message
from demitasse.ops import Grid, Shape, Tensor, Window
from demitasse.ops.quantization import SMALL_PAIR, largest_pairs
from demitasse.ops.tensor import Values

LEAST_WEIGHT = 1e-25  # stands in for the largest weight of a filter that has only zeros


def _check_scale(name: str, scale: float) -> None:
    if not 1e-30 <= scale <= 1e30:
        raise ModelError(f"{name} must be from 1e-30 to 1e30, not {scale:g}")


def _given_grids(options: Message, count: int) -> list[Grid | None]:
    for name in ("bw_layer_in", "bw_params"):
        if getattr(options, name) not in (8, 32):
            raise ModelError(f"{name} must be 8, or 32 for float, not {getattr(options, name)}")
    if options.bw_layer_in != 8:
        return [None] * count
    scales = list(options.scale_in) or [2.0 ** min(bits, 127) for bits in options.fl_layer_in]
    zero_points = list(options.zero_point_in) or [128 * options.is_negative_input] * count
    if len(scales) != count or len(zero_points) != count:
        raise ModelError(
            f"give a scale_in for each of the {count} bottom(s), and as many zero_point_in or none"
        )
    for scale, zero_point in zip(scales, zero_points):
        _check_scale("scale_in", scale or 1)
        if zero_point > 255:
            raise ModelError(f"zero_point_in must be from 0 to 255, not {zero_point}")
    return [Grid(scale, zero_point) if scale else None for scale, zero_point in zip(scales, zero_points)]


def grids(spec: Message) -> list[Grid | None]:
    """For each bottom. None for one that is read as it is. Empty if the layer runs in float after all."""
    options = spec.quantization_param
    given = _given_grids(options, len(spec.bottom))
    if spec.phase == TRAIN and (options.scale_out or options.fl_layer_out or options.force_u8_input):
        return []  # these are from Intel's fork, which trains in float
    return [grid and Grid(1, grid.zero_point) for grid in given] if options.force_u8_input else given


def input_step(spec: Message) -> float:
    """What 1 in a layer's bottom stands for. With force_u8_input, the bottom is the bytes themselves."""
    options = spec.quantization_param
    grid = _given_grids(options, len(spec.bottom))[0] if options.force_u8_input and grids(spec) else None
    return 1 / grid.scale if grid else 1


def check_forced_input(spec: Message, has_integer_filters: bool) -> None:
    is_able = spec.type == "Convolution" and len(spec.bottom) == 1 and has_integer_filters
    if spec.quantization_param.force_u8_input and grids(spec) and not is_able:
        raise ModelError("force_u8_input works only in a Convolution with one bottom and bw_params: 8")


def rounded(x: Tensor, grid: Grid | None) -> Tensor:
    return ops.dequantize(ops.quantize(x, grid), grid) if grid else x


def _largest_pairs(weights: Tensor) -> Tensor:
    """`largest_pairs` in the graph, as a column."""
    filters, count = weights.shape[0], weights.count(1)
    rows = weights.transpose(0, *range(2, weights.rank), 1).reshape(filters, count)
    pairs = rows.slice(1, 0, count // 2 * 2).reshape(filters, count // 2, 2)
    return ops.largest(abs(pairs.slice(2, 0, 1) + pairs.slice(2, 1, 2)), [1]).reshape(filters, 1)


class IntegerFilters(NamedTuple):
    """The arithmetic of a layer whose bottoms and weights are both bytes."""

    grids: Sequence[Grid]
    given_steps: Sequence[float]  # what 1 in a filter's bytes stands for. Else its largest weight is 127
    small_pairs: bool  # or less, so that neighbours add up to at most 128 in size
    input_step: float

    @classmethod
    def read(cls, spec: Message, filters: int) -> "IntegerFilters | None":
        options, own = spec.quantization_param, grids(spec)
        if options.bw_params != 8:
            return None
        if not all(own):
            raise ModelError("with bw_params: 8, give bw_layer_in: 8 and a scale_in that is not 0")
        if len(options.weight_step) not in (0, filters):
            raise ModelError(f"give a weight_step for each of the {filters} outputs, or none")
        for step in options.weight_step:
            _check_scale("weight_step", step)
        return cls(
            [grid for grid in own if grid], list(options.weight_step), options.small_pairs, input_step(spec)
        )

    def convolve(
        self, bottom: int, images: Tensor, weights: Tensor, window: Window, output: Shape, groups: int = 1
    ) -> Tensor:
        grid, rows = self.grids[bottom], weights.reshape(weights.shape[0], weights.count(1))
        if self.given_steps:
            steps = ops.table(self.given_steps).along(0, 2)
        else:
            steps = ops.maximum(ops.largest(abs(rows), [1]), LEAST_WEIGHT) / 127
            if self.small_pairs and rows.shape[1] > 1:
                steps = ops.maximum(steps, _largest_pairs(weights) / SMALL_PAIR)
        numbers = ops.signed_bytes(rows / steps).reshape(*weights.shape)
        sums = ops.convolve_integers(
            ops.quantize(images, grid),
            numbers,
            grid.zero_point,
            window,
            output,
            groups,
            small_pairs=self.small_pairs,
        )
        return sums * (steps / (grid.scale / self.input_step)).reshape(steps.size).along(1, sums.rank)


def as_bytes(spec: Message, weights: Values) -> tuple[Values, Values]:
    """A layer's weights as it multiplies by them: bytes, and the steps that broadcast against those."""
    axis = int(spec.type == "InnerProduct" and spec.inner_product_param.transpose)
    others = tuple(other for other in range(weights.ndim) if other != axis)
    steps = np.maximum(np.abs(weights).max(others, keepdims=True), np.float32(LEAST_WEIGHT)) / np.float32(127)
    if spec.quantization_param.small_pairs:
        pairs = largest_pairs(np.moveaxis(weights, axis, 0)).reshape(steps.shape)
        steps = np.maximum(steps, pairs / np.float32(SMALL_PAIR))
    if given := spec.quantization_param.weight_step:
        steps = np.array(given, np.float32).reshape(steps.shape)
    return (np.rint(weights / steps + np.float32(128)).clip(0, 255) - 128).astype(np.int8), steps
