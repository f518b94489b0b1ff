"""Winograd's convolution, for a stride of one and up to seven taps on each of two axes."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demitasse.devices.base import CpuTraits
from demitasse.kernels.correlation import Correlation
from demitasse.kernels.cpu.library import library, tallest, widest
from demitasse.kernels.cpu.template import LINE, given, launch, offsets, source, task_count
from demitasse.kernels.step import Arguments, Launch
from demitasse.kernels.view import VirtualBuffer, divide_up
from demitasse.kernels.winograd import transforms
from demitasse.ops import free

_CACHED_FLOATS = 1 << 18  # what a core can expect to keep in its second cache
_MOST_FLOATS = 1 << 28  # in a transformed array
_BYTES_IN_A_CYCLE = 7  # what one core gets from main memory
_FORMS_TIMED = 4


class Form(NamedTuple):
    points: tuple[int, int]  # on each axis
    block: int  # the most tiles in a block
    width: int  # the most vectors in a panel

    def __str__(self) -> str:
        return f"{self.points[0]}x{self.points[1]}_b{self.block}_w{self.width}"


def _outputs(problem: Correlation, points: tuple[int, int]) -> list[int]:
    """Of one tile, on each axis."""
    return [count - taps + 1 for count, taps in zip(points, problem.window.size)]


def _tiles(problem: Correlation, points: tuple[int, int]) -> int:
    return problem.patches.images.shape[0] * math.prod(
        map(divide_up, problem.patches.outputs, _outputs(problem, points))
    )


def _stay_cached(problem: Correlation, points: tuple[int, int]) -> bool:
    """Whether the transformed weights do."""
    return math.prod(points) * problem.channels * problem.filters <= _CACHED_FLOATS


def _blocks(problem: Correlation, points: tuple[int, int], traits: CpuTraits) -> tuple[int, int]:
    """Two sizes, in tiles. Weights that do not stay in the cache must be used often once they are fetched."""
    small = tallest(widest(traits), traits) * (2 if _stay_cached(problem, points) else 4)
    return small, 2 * small


def _cycles(problem: Correlation, points: tuple[int, int], traits: CpuTraits) -> float:
    """A rough cost for one group: products or the reading of weights, whichever is slower, and transforms."""
    tiles, filters, channels = _tiles(problem, points), problem.filters / traits.lanes, problem.channels
    reads = 1 if _stay_cached(problem, points) else divide_up(tiles, _blocks(problem, points, traits)[0])
    products = math.ceil(filters) * channels * max(tiles / 2, reads * 4 * traits.lanes / _BYTES_IN_A_CYCLE)
    return math.prod(points) * (
        products + 6 * tiles * (math.ceil(filters) + divide_up(channels, traits.lanes))
    )


def _point_counts(problem: Correlation, traits: CpuTraits) -> list[tuple[int, int]]:
    """The best guess comes first."""
    window = problem.window
    if window.rank != 2 or max(*window.stride, *window.dilation) > 1 or window.taps == 1:
        return []
    choices = [[1] if taps == 1 else [count for count in (4, 6, 8) if count > taps] for taps in window.size]
    largest = problem.groups * (problem.channels + 2 * traits.lanes)
    fitting = [
        (down, across)
        for down, across in itertools.product(*choices)
        if down * across * largest * max(_tiles(problem, (down, across)), problem.filters + traits.lanes)
        < _MOST_FLOATS
    ]
    # Of two that cost the same, the one with flatter tiles divides better among the threads.
    by_cost = {_cycles(problem, points, traits): points for points in reversed(fitting)}
    return [by_cost[cycles] for cycles in sorted(by_cost)]


def _has_few_weights(problem: Correlation) -> bool:
    """Then the image's size matters little. The guess ignores it, so that a new size compiles nothing."""
    return problem.weights.size <= _CACHED_FLOATS // 8


@free.guessed
def pays(problem: Correlation, traits: CpuTraits) -> bool:
    """Whether the first form is likely to beat a plain product."""
    if _has_few_weights(problem):
        problem = replace(problem, patches=replace(problem.patches, outputs=(24,) * problem.window.rank))
    plain = (
        divide_up(problem.filters, traits.lanes) * problem.channels * problem.window.taps * problem.gemm.m / 2
    )
    # With constant weights the plain product skips zeros, and many weights take long to transform.
    margin = 0.5 if problem.has_constant_weights and problem.weights.size > _CACHED_FLOATS else 0.9
    return any(
        _cycles(problem, points, traits) < margin * plain for points in _point_counts(problem, traits)[:1]
    )


@free.guessed
def forms(problem: Correlation, traits: CpuTraits) -> list[Form]:
    """The best guess comes first."""
    found, width = [], widest(traits)
    for points in _point_counts(problem, traits)[:_FORMS_TIMED]:
        tiles, (small, large) = _tiles(problem, points), _blocks(problem, points, traits)
        blocks = [small, large][: 1 + (tiles > small)]
        found += [*(Form(points, block, width) for block in blocks), Form(points, blocks[-1], 2)]
        # Each of many cores waits for its own share of the weights, which the narrowest panels make least.
        if not _stay_cached(problem, points) and problem.filters < 2 * traits.lanes * traits.threads:
            found.append(Form(points, large, 1))
    return list(dict.fromkeys(found))


def _blocks_and_panels(
    groups: int, tiles: int, vectors: int, is_cached: bool, form: Form, traits: CpuTraits
) -> tuple[int, int]:
    """The numbers of blocks and of panels, raised until the threads can have equal shares.

    Each block reads all the weights, so more blocks are the first resort only if the weights stay cached.
    """
    blocks, panels = divide_up(tiles, form.block), divide_up(vectors, form.width)
    while True:
        pieces = groups * blocks * (1 if is_cached and tiles >= 4 * traits.threads else panels)
        fills_one_round = not is_cached and 0.8 * traits.threads <= pieces <= traits.threads
        if fills_one_round or pieces % traits.threads == 0 or pieces >= 8 * traits.threads:
            return blocks, panels
        can_cut_tiles = blocks < tiles // (2 if pieces < traits.threads else 4)
        if panels < vectors // 2 and not (is_cached and can_cut_tiles):
            panels += 1
        elif can_cut_tiles:
            blocks += 1
        else:
            return blocks, panels


_blocks_at_each_size = free.computed(_blocks_and_panels)
_panels_for_similar_sizes = free.guessed(_blocks_and_panels)  # they decide how the weights are packed


def _weights(problem: Correlation, form: Form, panels: int, traits: CpuTraits) -> Launch:
    weights, taps = problem.weights, problem.window.size
    columns = divide_up(problem.filters, traits.lanes) * traits.lanes
    packed = VirtualBuffer(problem.groups * columns * math.prod(form.points) * problem.channels)
    down, across = (
        VirtualBuffer.holding(transforms(*pair).weights.astype(np.float32)) for pair in zip(form.points, taps)
    )
    tasks = task_count(problem.groups * panels * problem.channels, packed.size // 2, traits)
    arguments = Arguments({"weights": weights.buffer, "down": down, "across": across}, {"packed": packed})
    arguments |= given(groups=problem.groups, filters=problem.filters, channels=problem.channels, tasks=tasks)
    arguments |= _pair("points", form.points) | given(panels=panels, weights_offset=weights.offset)
    axes = ("group", "filter", "y", "x", "channel")
    arguments |= given(**{f"{axis}_stride": stride for axis, stride in zip(axes, weights.strides)})
    return launch("winograd_weights", traits, arguments, tasks, {"TAPS_Y": taps[0], "TAPS_X": taps[1]})


def _pair(name: str, values: Iterable[int]) -> Arguments:
    return given(**{f"{name}_{axis}": value for axis, value in zip("yx", values)})


def _tiling(problem: Correlation, points: tuple[int, int]) -> Arguments:
    """The arguments that TILING in winograd.h takes."""
    outputs, (_, channels, height, width) = _outputs(problem, points), problem.patches.images.shape
    arguments = Arguments({"images": problem.patches.images.buffer})
    arguments |= given(all_channels=channels, height=height, width=width) | _pair("pad", problem.window.pad)
    arguments |= _pair("points", points) | _pair("outputs", outputs)
    return arguments | _pair("tiles", map(divide_up, problem.patches.outputs, outputs))


def build(problem: Correlation, form: Form, traits: CpuTraits) -> list[Launch]:
    """The problem's result is (pixels, channels)."""
    tiles, points, groups = _tiles(problem, form.points), math.prod(form.points), problem.groups
    work = (
        groups,
        tiles,
        divide_up(problem.filters, traits.lanes),
        _stay_cached(problem, form.points),
        form,
        traits,
    )
    (blocks, _), (_, panels) = _blocks_at_each_size(*work), _panels_for_similar_sizes(*work)
    block = divide_up(tiles, blocks)
    # Odd numbers of cache lines spread the tiles and the points over the cache's sets.
    pitch = (divide_up(problem.channels, LINE) | 1) * LINE
    plane = block * pitch | LINE
    arguments = _tiling(problem, form.points)
    arguments |= given(tiles=tiles, blocks=blocks, channels=problem.channels, pitch=pitch, plane=plane)
    weights = _weights(problem, form, panels, traits)
    tables = {"rows": offsets((block,), (pitch,)), "k_offsets": offsets((problem.channels,), (1,))}
    arguments |= Arguments({"packed": weights.writes[0], **tables})
    arguments |= given(filters=problem.filters, panels=panels)
    arguments |= given(result_height=problem.patches.outputs[0], result_width=problem.patches.outputs[1])
    main = launch(
        "winograd",
        traits,
        arguments,
        groups * blocks * panels,
        epilogue=problem.step,
        scratch=LINE + points * (plane + block * form.width * traits.lanes + LINE),
        library=library(traits),
        header=source("winograd.h"),
    )
    return [weights, main]
