"""A 1x1 convolution and the depthwise one after it in one kernel, which never stores the wide images."""

import itertools
from functools import lru_cache, partial
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu import channels, depthwise
from demitasse.kernels.gpu.limits import fits
from demitasse.kernels.gpu.maps import repack
from demitasse.kernels.gpu.template import Template, arrays, given
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import symbols
from demitasse.ops.convolution import Convolution
from demitasse.ops.types import FLOAT32, c_type

_KERNEL = Template("inverted_bottleneck", "channels.h")
_DEEPEST = 192  # input channels, which a thread holds in registers
_MOST_TAPS = 5
_MOST_ROWS = 8


class Tile(NamedTuple):
    threads: int  # as many as there may be pixels under the tile
    channels: int
    height: int
    width: int
    columns: int  # of a thread's strip

    @property
    def rows(self) -> int:
        bands = self.threads // (self.channels // 4 * divide_up(self.width, self.columns))
        return divide_up(self.height, bands) if bands else _MOST_ROWS + 1

    def counts(self, shape: tuple[int, ...]) -> list[int]:
        return [*map(divide_up, shape[1:], (self.channels, self.height, self.width))]


@lru_cache(maxsize=1024)
def _best_tile(shape: tuple[int, ...], taps: int, stride: int, threads: int) -> Tile | None:
    def span(results: int) -> int:
        return (results - 1) * stride + taps

    def instructions(tile: Tile) -> int:
        """Roughly, for each vector of a thread: the first epilogue, the loads, and the results."""
        work = (
            tile.channels
            + 2 * span(tile.rows) * span(tile.columns)
            + (taps**2 + 5) * tile.rows * tile.columns
        )
        blocks, down, across = tile.counts(shape)
        return blocks * down * across * (work + 50)

    heights, widths = (
        {divide_up(size, count) for count in range(divide_up(size, 32), size + 1)} for size in shape[2:]
    )
    tiles = (
        Tile(threads, *sizes)
        for sizes in itertools.product((32, 48, 64), sorted(heights), sorted(widths), (1, 2))
    )
    fitting = [t for t in tiles if span(t.height) * span(t.width) <= threads and t.rows <= _MOST_ROWS]
    return min(fitting, key=instructions, default=None)


def _packed(weights: StridedView, count: int, depth: int, step: Step) -> tuple[StridedView, list[Launch]]:
    """For each 16 channels and 16 terms, the eight numbers of each thread of a warp."""
    matrix = weights.reshape(weights.shape[:2])
    assert matrix
    padded, padding = repack(matrix, (count, depth), FLOAT32)
    split = padded.reshape((count // 16, 4, 2, 2, depth // 16, 4, 4))
    assert split
    ordered = split.transpose([0, 4, 1, 3, 5, 2, 6])
    packed, packing = repack(ordered, ordered.shape, step.inputs[0].buffer.dtype)
    return packed, [padding, packing]


def _build(step: Step, source: Step, results: Step, tile: Tile) -> list[Launch]:
    assert isinstance(step.op, Convolution)
    (images, filters), window, (batch, count, height, width) = source.inputs, step.op.window, step.shape
    blocks, downward, across = tile.counts(step.shape)
    depth = divide_up(images.shape[1], 16) * 16
    packed, packing = _packed(filters, blocks * tile.channels, depth, step)
    by_tap = step.inputs[1].transpose([1, 2, 3, 0])
    weights, transposing = repack(by_tap, by_tap.shape, FLOAT32)
    prelude = arrays({"images": images.buffer, "packed": packed.buffer, "weights": weights.buffer}) | given(
        channels=count,
        depth=images.shape[1],
        height=height,
        width=width,
        source_height=images.shape[2],
        source_width=images.shape[3],
        pad=window.pad[0],
        channel_blocks=blocks,
        downward=downward,
        across=across,
    )
    prelude |= channels.formula("source", source, 4, 0) | channels.formula(
        "result", results, 4, len(results.outputs)
    )
    launch = _KERNEL.launch(
        prelude,
        batch * blocks * downward * across,
        fixed=True,
        PLANNED_THREADS=tile.threads,
        FEWEST_THREADS=tile.threads,
        NARROW=c_type(images.buffer.dtype),
        MULTIPLY=f"multiply_{step.precision}",
        WIDTH=4,
        DEPTH=depth,
        TAPS=window.size[0],
        STRIDE=window.stride[0],
        CHANNELS=tile.channels,
        TILE_HEIGHT=tile.height,
        TILE_WIDTH=tile.width,
        ROWS=tile.rows,
        COLUMNS=tile.columns,
    )
    return [*packing, transposing, launch]


def _is_pointwise(step: Step) -> bool:
    assert isinstance(step.op, Convolution)
    window, images = step.op.window, step.inputs[0]
    is_plain = step.op.groups == window.taps == max(window.stride) == 1 and not any(window.pad)
    return (
        is_plain
        and images.shape[2:] == step.shape[2:]
        and images.shape[1] % 4 == 0
        and images.shape[1] <= _DEEPEST
    )


def candidates(step: Step, op: Convolution, traits: GpuTraits) -> list[Candidate]:
    """Each is compiled for one shape, so none is the first guess."""
    first = step.producer
    assert first
    is_narrow = traits.dynamic_shared_bytes and first.inputs[0].is_16_bit and step.inputs[0].is_16_bit
    if (
        not is_narrow
        or symbols.current()
        or not (depthwise.suits(step) and _is_pointwise(first) and fits(first, traits))
    ):
        return []
    source, results = channels.by_pixel(first), channels.by_pixel(step)
    if not source or not results or channels.fetched(source) or channels.fetched(results):
        return []
    if channels.widest(source, results) < 4 or op.window.size[0] > _MOST_TAPS:
        return []
    tiles = [
        _best_tile(step.shape, op.window.size[0], op.window.stride[0], threads) for threads in (128, 256)
    ]
    return [
        Candidate(
            f"inverted_bottleneck_{tile.height}x{tile.width}x{tile.channels}_threads{tile.threads}",
            "direct",
            partial(_build, step, source, results, tile),
            is_doubtful=True,
        )
        for tile in tiles
        if tile
    ]
