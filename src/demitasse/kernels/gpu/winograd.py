"""Winograd's convolution for square filters of 3 or 5, with a stride of one."""

import functools
import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu.correlation import Correlation, Method
from demitasse.kernels.gpu.epilogue import matrix_epilogue
from demitasse.kernels.gpu.product import matrix_factor, multiply
from demitasse.kernels.gpu.template import THREADS, Divisor, Prelude, Template, arrays, given
from demitasse.kernels.gpu.tiles import Cut, Sizes, best_cuts, first_cut
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops.product import MatrixProduct
from demitasse.ops.tensor import Values

_WINOGRAD = Template("winograd")
_LARGEST = 1 << 28  # floats in a transformed array: what a card with 1 GB for each allocation can hold
_TILE_SIZES = {3: (2, 4), 5: (2,)}  # for each size of filter
# Where the polynomials are evaluated, besides at infinity. Points close to one round less than the usual 2.
_POINTS = {4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}


@functools.cache
def _transforms(tile: int, taps: int) -> tuple[Values, Values, Values]:
    """Toom and Cook's matrices for the weights, the images and the outputs."""
    points = np.array(_POINTS[tile + taps - 1], np.float64)

    def evaluation(size: int) -> Values:
        return np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]])

    others = [np.delete(points, index) for index in range(len(points))]
    scales = [np.prod(point - rest) for point, rest in zip(points, others)]
    images = np.array([*([*polyfromroots(rest), 0] for rest in others), polyfromroots(points)])
    return evaluation(taps) / np.array([*scales, 1])[:, None], images, evaluation(tile).T


def _transform(matrix: Values, transformed: StridedView, prelude: Prelude, **constants: int) -> Launch:
    """`transformed` is (points, groups, lines, members), with room for whole runs of members."""
    _, groups, lines, members = transformed.shape
    rows = ", ".join("{" + ", ".join(f"{float(value)!r}f" for value in row) + "}" for row in matrix)
    pitch = divide_up(members, 4) * 4
    return _WINOGRAD.launch(
        prelude | given(groups=groups, lines=Divisor.of(lines), members=Divisor.of(members), pitch=pitch),
        divide_up(groups * lines * members, THREADS),
        fixed=False,
        TRANSFORM=f"{{{rows}}}",
        TO=matrix.shape[0],
        FROM=matrix.shape[1],
        **constants,
    )


def _padded(*shape: int) -> StridedView:
    return replace(StridedView.dense((*shape[:-1], divide_up(shape[-1], 4) * 4)), shape=shape)


def _batched(view: StridedView) -> StridedView:
    batched = view.reshape((view.shape[0] * view.shape[1], *view.shape[2:]))
    assert batched
    return batched


def _sizes(problem: Correlation, tile: int) -> Sizes:
    patches = problem.patches
    tiles = patches.images.shape[0] * math.prod(divide_up(size, tile) for size in patches.outputs)
    points = (tile + patches.window.size[0] - 1) ** 2
    return Sizes(points * patches.groups, tiles, problem.filters, patches.channels)


def _build(problem: Correlation, tile: int, cut: Cut, traits: GpuTraits) -> list[Launch]:
    patches, weights, groups = problem.patches, problem.weights, problem.patches.groups
    batches, tiles, filters, channels = _sizes(problem, tile)
    of_weights, of_images, of_outputs = _transforms(tile, patches.window.size[0])
    factors = _padded(batches // groups, groups, channels, filters)
    squares = _padded(batches // groups, groups, tiles, channels)
    products = _padded(batches // groups, groups, tiles, filters)
    down, across = (divide_up(size, tile) for size in patches.outputs)
    tiling = replace(patches, window=replace(patches.window, stride=(tile, tile)), outputs=(down, across))

    strides = zip(
        ("group_stride", "filter_stride", "y_stride", "x_stride", "channel_stride"), weights.strides
    )
    from_weights = arrays({"source": weights.buffer}, {"target": factors.buffer})
    from_weights |= given(weights_offset=weights.offset, **dict(strides))
    from_images = arrays({"source": patches.images.buffer}, {"target": squares.buffer})
    from_images |= given(patches=tiling.geometry())
    to_outputs = arrays({"source": products.buffer}) | given(
        tiles_down=Divisor.of(down),
        tiles_across=Divisor.of(across),
        height=patches.outputs[0],
        width=patches.outputs[1],
    )
    to_outputs |= matrix_epilogue(problem.step, groups * filters, wide=False).prelude

    left, right, result = _batched(squares), _batched(factors).transpose([0, 2, 1]), _batched(products)
    step = Step(MatrixProduct(), (), result.shape, (result,))
    return [
        _transform(of_weights, factors, from_weights, OF_WEIGHTS=1),
        _transform(of_images, squares, from_images, OF_IMAGES=1, RANK=2),
        *multiply(matrix_factor(left), matrix_factor(right), step, cut, traits),
        _transform(of_outputs, products, to_outputs),
    ]


def methods(problem: Correlation, traits: GpuTraits) -> list[Method]:
    window = problem.patches.window
    if window.size not in ((3, 3), (5, 5)) or {*window.stride, *window.dilation} != {1}:
        return []
    found = []
    for tile in _TILE_SIZES[window.size[0]]:
        sizes = batches, tiles, filters, channels = _sizes(problem, tile)
        filters, channels = filters + 3, channels + 3
        if batches * max(tiles * filters, tiles * channels, channels * filters) > _LARGEST:
            continue
        # With few channels or filters the transforms cost more than they save: one candidate is enough.
        cuts = best_cuts(sizes, traits)[:3] if min(filters, channels) >= 32 else [first_cut(sizes, traits)]
        found += [
            Method(
                f"winograd{tile}_{cut.name}", "winograd", partial(_build, tile=tile, cut=cut, traits=traits)
            )
            for cut in cuts
        ]
    return found
