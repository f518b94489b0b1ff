"""Winograd's convolution for square filters of 3 or 5, with a stride of one."""

import math
from dataclasses import replace
from functools import partial

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Correlation, Method
from demitasse.kernels.gemm import GemmShape
from demitasse.kernels.gpu.epilogue import matrix_epilogue
from demitasse.kernels.gpu.patches import geometry
from demitasse.kernels.gpu.product import matrix_reader, multiply
from demitasse.kernels.gpu.template import THREADS, Divisor, Prelude, Template, arrays, given
from demitasse.kernels.gpu.tiles import BlockTiling, best_tilings, first_tiling
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.kernels.winograd import transforms
from demitasse.ops import free
from demitasse.ops.product import MatrixProduct
from demitasse.ops.tensor import Values

_WINOGRAD = Template("winograd")
_LARGEST = 1 << 28  # floats in a transformed array: what a card with 1 GB for each allocation can hold
_TILE_SIZES = {3: (2, 4), 5: (2,)}  # for each size of filter


def _transform(matrix: Values, transformed: StridedView, prelude: Prelude, **constants: int) -> Launch:
    """`transformed` is (points, groups, lines, members), with room for whole vectors of members."""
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


def _sizes(problem: Correlation, tile: int) -> GemmShape:
    patches = problem.patches
    tiles = patches.images.shape[0] * math.prod(divide_up(size, tile) for size in patches.outputs)
    points = (tile + patches.window.size[0] - 1) ** 2
    return GemmShape(points * patches.groups, tiles, problem.filters, patches.channels)


def _build(problem: Correlation, tile: int, tiling: BlockTiling, traits: GpuTraits) -> list[Launch]:
    patches, weights, groups = problem.patches, problem.weights, problem.patches.groups
    batches, tiles, filters, channels = _sizes(problem, tile)
    taps = patches.window.size[0]
    of_weights, of_images, of_outputs = transforms(tile + taps - 1, taps)
    filters_at_points = _padded(batches // groups, groups, channels, filters)
    squares = _padded(batches // groups, groups, tiles, channels)
    products = _padded(batches // groups, groups, tiles, filters)
    down, across = (divide_up(size, tile) for size in patches.outputs)
    tiled = replace(patches, window=replace(patches.window, stride=(tile, tile)), outputs=(down, across))

    strides = zip(
        ("group_stride", "filter_stride", "y_stride", "x_stride", "channel_stride"), weights.strides
    )
    from_weights = arrays({"source": weights.buffer}, {"target": filters_at_points.buffer})
    from_weights |= given(weights_offset=weights.offset, **dict(strides))
    from_images = arrays({"source": patches.images.buffer}, {"target": squares.buffer})
    from_images |= given(patches=geometry(tiled))
    to_outputs = arrays({"source": products.buffer}) | given(
        tiles_down=Divisor.of(down),
        tiles_across=Divisor.of(across),
        height=patches.outputs[0],
        width=patches.outputs[1],
    )
    to_outputs |= matrix_epilogue(problem.step, groups * filters, wide=False).prelude

    left, right, result = (
        _batched(squares),
        _batched(filters_at_points).transpose([0, 2, 1]),
        _batched(products),
    )
    step = Step(MatrixProduct(), (), result.shape, (result,))
    return [
        _transform(of_weights, filters_at_points, from_weights, OF_WEIGHTS=1),
        _transform(of_images, squares, from_images, OF_IMAGES=1, RANK=2),
        *multiply(matrix_reader(left), matrix_reader(right), step, tiling, traits),
        _transform(of_outputs, products, to_outputs),
    ]


def methods(problem: Correlation, traits: GpuTraits) -> list[Method]:
    window = problem.window
    if window.size not in ((3, 3), (5, 5)) or {*window.stride, *window.dilation} != {1}:
        return []
    found = []
    for tile in _TILE_SIZES[window.size[0]]:
        sizes = batches, tiles, filters, channels = _sizes(problem, tile)
        filters, channels = filters + 3, channels + 3
        if batches * free.largest(tiles * filters, tiles * channels, channels * filters) > _LARGEST:
            continue
        # With few channels or filters the transforms cost more than they save: one candidate is enough.
        tilings = (
            best_tilings(sizes, traits)[:3] if min(filters, channels) >= 32 else [first_tiling(sizes, traits)]
        )
        found += [
            Method(
                f"winograd{tile}_{tiling.name}",
                "winograd",
                partial(_build, tile=tile, tiling=tiling, traits=traits),
            )
            for tiling in tilings
        ]
    return found
