"""Launching the staged convolution."""

import math
from functools import partial
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Correlation, Method
from demitasse.kernels.gpu import boxes
from demitasse.kernels.gpu.boxes import Dimension, Side
from demitasse.kernels.gpu.epilogue import matrix_epilogue
from demitasse.kernels.gpu.reduction import finishing
from demitasse.kernels.gpu.staged_blocks import LONGEST_SPAN, ranked, residents
from demitasse.kernels.gpu.staged_layout import Block, Layout, Sizes
from demitasse.kernels.gpu.template import Prelude, Template, arrays, given
from demitasse.kernels.step import Launch
from demitasse.kernels.view import StridedView
from demitasse.ops import symbols
from demitasse.ops.types import FLOAT32

_STAGED = Template("staged")
_PLACES = 4  # of the ranking, that are timed
_SHORTEST_SLIDE = 4  # fewer taps in a row do not pay for the copies
_MOST_WORK = 1_000_000_000  # multiplications
_BATCH, _GROUP, _CHANNEL, _Z, _Y, _X = range(6)
_OF_LANES = _X, _Y, _Z, _GROUP, _BATCH


class Digit(NamedTuple):
    """The twin of the struct in staged.c."""

    size: int
    images: int = 0
    weights: int = 0
    results: int = 0


def _limits(sizes: Sizes, block: Block) -> list[int]:
    """Of the results, where the last blocks reach past them."""
    return [size * (size % part > 0) for size, part in zip(sizes.results, block.results(sizes))]


def _image_box(images: StridedView, sizes: Sizes, block: Block, layout: Layout) -> str:
    ends = [count * part for count, part in zip(block.tiles(sizes), block.results(sizes))]
    limits, span = [*_limits(sizes, block)[:_CHANNEL], 0], sizes.x.span(block.pixels)
    for axis, end in zip((sizes.z, sizes.y, sizes.x), ends[_Z:]):
        limits.append(axis.size * (axis.pad > 0 or axis.reach(end, axis.taps) - axis.pad > axis.size))
    if block.folds > 1:
        limits[_Y] = 0
    if ends[_X] == block.pixels and span.start >= sizes.x.pad and span.stop <= sizes.x.pad + sizes.x.size:
        limits[_X] = 0
    batch, channel, *positions = images.strides
    dimensions = [
        *map(Dimension, (batch, channel * sizes.channels, channel, *(0, 0, *positions)[-3:]), limits)
    ]
    steps, pitches = (block.pixels * sizes.x.stride, 1, 1, 1, 1, 1), [4 * pitch for pitch in layout.images]
    sides = [
        Side(_X, 1, 1, len(span)),
        *map(Side, (*_OF_LANES, _CHANNEL), steps, pitches, block.spans(sizes)),
    ]
    return boxes.source("IMAGE", images.offset, dimensions, sides, block.threads)


def _weight_box(weights: StridedView, sizes: Sizes, block: Block, layout: Layout) -> str:
    group, filter, *taps, channel = weights.strides
    dimensions = [Dimension(filter, _limits(sizes, block)[_CHANNEL])]
    dimensions += map(Dimension, (group, channel, *(0, 0, *taps)[-3:]))
    steps, pitches = (block.filters, 1, 1, 1), [4 * pitch for pitch in layout.weights]
    sides = [Side(_BATCH, 1, 1, block.filters), Side(_X, 1, block.filters, sizes.x.taps)]
    sides += map(Side, (_BATCH, _Y, _Z, _CHANNEL), steps, pitches, block.slides())
    return boxes.source("WEIGHT", weights.offset, dimensions, sides, block.threads)


def _result_box(sizes: Sizes, block: Block, layout: Layout) -> str:
    """Its offsets are the rows of the result as a matrix."""
    parts, (deep, down, across) = block.results(sizes), sizes.results[_Z:]
    strides = deep * down * across, 0, 0, down * across, across, 1
    counts = block.lanes.x, *(parts[axis] for axis in _OF_LANES[1:]), block.pixels // block.rounds
    sides = [Side(_CHANNEL, 1, 1, parts[_CHANNEL])]
    sides += map(Side, (*_OF_LANES, _X), (block.pixels, 1, 1, 1, 1, 1), layout.results, counts)
    dimensions = [*map(Dimension, strides, _limits(sizes, block))]
    return boxes.source("RESULT", 0, dimensions, sides, block.threads, in_given_order=True)


def _digits(sizes: Sizes, block: Block, layout: Layout) -> Prelude:
    x, y, z, chunk, chunks = sizes.x, sizes.y, sizes.z, block.chunk, block.chunks(sizes)
    by_filter_lane, by_y, by_z, by_channel, _ = layout.weights
    tiles = zip(block.tiles(sizes), block.results(sizes), (1, 1, 0, z.stride, y.stride, x.stride))
    lanes = zip(block.lanes, layout.images, (1, y.stride, z.stride, 1, 1), layout.results)
    return given(
        corner=(0, 0, 0, -z.pad, -y.pad * (block.folds == 1), x.span(block.pixels).start - x.pad),
        block_digits=tuple(Digit(count, part * stride, results=part) for count, part, stride in tiles),
        chunk_digits=(
            Digit(1),
            Digit(1),
            Digit(chunks.channels, chunk.channels, chunk.channels),
            Digit(chunks.z, chunk.z * z.dilation, chunk.z),
            Digit(chunks.y, chunk.y * y.dilation, chunk.y),
            Digit(1),
        ),
        lane_digits=(
            *(Digit(count, pitch * stride, results=result) for count, pitch, stride, result in lanes),
            Digit(block.filter_lanes, 0, by_filter_lane, block.filters),
            Digit(block.folds, 0, by_y, layout.results[-1]),
        ),
        turn_digits=(
            Digit(chunk.channels, layout.images[5], by_channel),
            Digit(chunk.y, layout.images[1] * y.dilation, by_y),
            Digit(chunk.z, layout.images[2] * z.dilation, by_z),
        ),
    )


def build(problem: Correlation, block: Block, traits: GpuTraits) -> list[Launch]:
    sizes, images, weights = Sizes.of(problem), problem.patches.images, problem.weights
    layout, span = Layout.of(sizes, block), sizes.x.span(block.pixels)
    source = _image_box(images, sizes, block, layout) + _weight_box(weights, sizes, block, layout)
    prelude = Prelude(source + _result_box(sizes, block, layout)) | _digits(sizes, block, layout)
    prelude |= arrays({"images": images.buffer, "weights": weights.buffer}) | given(filters=sizes.filters)
    rows, columns = problem.gemm.m, sizes.groups * sizes.filters
    epilogue = matrix_epilogue(problem.step, columns, wide=block.splits > 1)
    storing, adding = finishing(epilogue, block.splits, rows, columns)
    if adding:
        storing |= given(all_columns=columns)
    launch = _STAGED.launch(
        prelude | storing,
        math.prod(block.tiles(sizes)) * block.splits,
        fixed=True,
        PLANNED_THREADS=block.threads,
        FEWEST_THREADS=block.threads,
        RESIDENT_BLOCKS=residents(sizes, block, traits),
        PIXELS=block.pixels,
        FILTERS=block.filters,
        SHARES=block.shares,
        SPLITS=block.splits,
        ROUNDS=block.rounds,
        CHUNKS=math.prod(block.chunks(sizes)) // block.splits,
        TURNS=math.prod(block.chunk),
        SLIDE=sizes.x.taps,
        STRIDE=sizes.x.stride,
        DILATION=sizes.x.dilation,
        SPAN_START=span.start,
        SPAN=len(span),
        FOLDS=block.folds,
        FOLD_DILATION=sizes.y.dilation,
        FOLD_PAD=sizes.y.pad,
        FOLDED_ROWS=sizes.y.size,
        SHARED_VECTORS=layout.vectors,
        WEIGHTS_PLACE=4 * layout.images[-1],
        ROW_PITCH=layout.results[1],
        PIXEL_PITCH=layout.results[-2],
        SLICE=layout.results[-1],
    )
    return [launch, *adding]


def _placed(problem: Correlation, place: int, traits: GpuTraits) -> list[Launch]:
    blocks = ranked(Sizes.of(problem), traits)
    return build(problem, blocks[place % len(blocks)], traits)


def methods(problem: Correlation, traits: GpuTraits) -> list[Method]:
    """Ranking the blocks is slow, so it waits for tuning."""
    window, types = problem.window, {problem.patches.images.buffer.dtype, problem.weights.buffer.dtype}
    if symbols.current() or types != {FLOAT32} or math.prod(problem.gemm) > _MOST_WORK:
        return []
    if window.size[-1] < _SHORTEST_SLIDE or window.extent[-1] > LONGEST_SPAN:
        return []
    return [
        Method(f"staged_{place + 1}", "direct", partial(_placed, place=place, traits=traits))
        for place in range(_PLACES)
    ]
