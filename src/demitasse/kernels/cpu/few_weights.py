"""Convolutions of large images with few weights, as in a net's first layers."""

import functools
import itertools
import math

import numpy as np
from numpy.typing import NDArray

from demitasse.devices.base import CpuTraits
from demitasse.kernels.correlation import Correlation
from demitasse.kernels.cpu.library import tallest, widest
from demitasse.kernels.cpu.template import given, launch, source, task_count
from demitasse.kernels.cpu.tiles import SHORT_EPILOGUE, pack
from demitasse.kernels.gemm import Operand
from demitasse.kernels.step import Arguments, Launch
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops import free
from demitasse.ops.tensor import Shape
from demitasse.ops.window import Window

_MOST_WEIGHTS = 1 << 16
_LONGEST_SUM = 640  # terms; longer sums are more exact in blocks
_FEWEST_PIXELS = 512  # in an image, whose edges leave some tiles part empty
_SHORTEST_FETCHING_SUM = 32
_TILES_AHEAD = 3


def _width(filters: int, traits: CpuTraits) -> int:
    """Of the widest panels that are all alike."""
    vectors = divide_up(filters, traits.lanes)
    return max(width for width in range(1, max(widest(traits), 3) + 1) if vectors % width == 0)


@free.guessed
def _is_large(outputs: Shape) -> bool:
    return math.prod(outputs) >= _FEWEST_PIXELS


def suits(problem: Correlation, traits: CpuTraits) -> bool:
    k, filters = problem.gemm.k, problem.filters
    has_few = problem.groups == 1 and k <= _LONGEST_SUM and k * filters <= _MOST_WEIGHTS
    has_tile = _width(filters, traits) > 1 and len(problem.step.epilogue.instructions) <= SHORT_EPILOGUE
    return has_few and has_tile and _is_large(problem.patches.outputs)


def _places(coordinates: list[NDArray[np.int64]], strides: Shape) -> NDArray[np.int64]:
    """The offsets of all the combinations of some coordinates on each axis."""
    return functools.reduce(np.add.outer, map(np.multiply, coordinates, strides)).ravel()


def _stretches(window: Window, axis: int, size: int, outputs: int) -> list[tuple[NDArray[np.int64], ...]]:
    """Outputs on an axis that have the same taps inside the image, their corners, and those taps."""
    corners = np.arange(outputs) * window.stride[axis] - window.pad[axis]
    sources = corners[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
    inside = (sources >= 0) & (sources < size)
    cuts = np.flatnonzero((inside[1:] != inside[:-1]).any(1)) + 1
    return [(own, corners[own], np.flatnonzero(inside[own[0]])) for own in np.split(np.arange(outputs), cuts)]


def _held(numbers: NDArray[np.int64]) -> VirtualBuffer:
    return VirtualBuffer.holding(numbers.astype(np.int32).ravel())


@free.computed
@functools.lru_cache(64)
def _tables(
    window: Window, image: Shape, strides: Shape, outputs: Shape, height: int, panel: int
) -> tuple[VirtualBuffer, VirtualBuffer, VirtualBuffer, int]:
    """`table`, `left_offsets`, `right_offsets` and `tiles`, for an image of (*positions, channels)."""
    axes = [_stretches(window, axis, image[axis], outputs[axis]) for axis in range(window.rank)]
    channels, term_strides = np.arange(image[-1]), tuple(map(math.prod, zip(strides, (*window.dilation, 1))))
    tiles, terms, first_term = [], [], 0
    for region in itertools.product(*axes):
        pixels, corners, taps = map(list, zip(*region))
        in_image = _places([*taps, channels], term_strides)
        in_panel = _places([*taps, channels], StridedView.dense((*window.size, image[-1])).strides) * panel
        terms.append(np.c_[in_image, in_panel])
        places = _places(pixels, StridedView.dense(outputs).strides), _places(corners, strides)
        starts = np.arange(0, len(places[0]), height)
        rows = np.minimum(starts[:, None] + np.arange(height), len(places[0]) - 1)
        heads = np.broadcast_to([first_term, len(in_image)], (len(starts), 2))
        tiles.append(np.column_stack([heads, rows[:, -1] + 1 - starts, *(own[rows] for own in places)]))
        first_term += len(in_image)
    table = np.concatenate(tiles)
    in_order = table[np.argsort(table[:, 2 + height])]  # by the last pixel, so that edges find the cache warm
    left, right = np.concatenate([*terms, [[0, 0]]]).T
    return _held(in_order), _held(left), _held(right), len(table)


def _fetching(problem: Correlation, height: int, panels: int) -> Arguments:
    """Between them, a tile's panels fetch the part of the image that a later tile is the first to read."""
    window, strides, k = problem.window, problem.patches.images.strides[2:], problem.gemm.k
    window_end = sum((extent - 1) * stride for extent, stride in zip(window.extent, strides))
    new_bytes = 4 * height * min(window.stride[-1] * problem.channels, k)
    distance = window_end + _TILES_AHEAD * height * window.stride[-1] * strides[-1]
    return given(distance=distance, ahead_step=divide_up(new_bytes, panels * k))


def build(problem: Correlation, traits: CpuTraits) -> list[Launch]:
    """The problem's result is (pixels, channels)."""
    images, outputs, window = problem.patches.images, problem.patches.outputs, problem.window
    batch, filters, k = images.shape[0], problem.filters, problem.gemm.k
    width, image = _width(filters, traits), images.transpose([0, *range(2, 2 + window.rank), 1])
    height, panel = tallest(width, traits), width * traits.lanes
    table, left, right, tiles = _tables(window, image.shape[1:], image.strides[1:], outputs, height, panel)
    panels = divide_up(filters, panel)
    packing = pack(Operand(problem.weights), panels, traits)
    tasks = task_count(batch * tiles, batch * tiles * height * panels * width * k // 16, traits)
    arguments = Arguments({"images": images.buffer, "packed": packing.writes[0], "table": table})
    arguments |= Arguments({"left_offsets": left, "right_offsets": right})
    arguments |= _fetching(problem, height, panels)
    arguments |= given(images_offset=images.offset, image_stride=images.strides[0], batch=batch, tasks=tasks)
    arguments |= given(tiles=tiles, pixels=math.prod(outputs), filters=filters, all_k=k)
    constants = {"WIDTH": width, "HEIGHT": height, "WHOLE": int(filters % traits.lanes == 0)}
    constants["FETCHES"] = int(k >= _SHORTEST_FETCHING_SUM)
    main = launch(
        "few_weights",
        traits,
        arguments,
        tasks,
        constants,
        epilogue=problem.step,
        scratch=height * panel,
        header=source("library.h"),
    )
    return [packing, main]
