"""The shapes of the direct convolution's blocks, and a rough model that says which are worth timing."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Correlation
from demitasse.kernels.gpu.patches import vector_width
from demitasse.kernels.gpu.template import THREADS
from demitasse.kernels.view import divide_up, even_part, even_parts

PLACES = 3  # of the ranking, that are timed
_LONGEST_SLIDE = 11  # the image values under its taps
_HELD_VALUES = 64  # image values that a thread has in registers
_MOST_RESULTS = 64  # of a thread
_SPLITS = 1, 4, 8, 16, 32, 64, 128
_WARP, _RESIDENT_WARPS = 32, 25  # so many have 80 registers for each thread


class Block(NamedTuple):
    """What a lane computes, and the threads that split its sum. See direct.c."""

    pixels: int
    filters: int
    shares: int
    lanes: int = 0
    filter_lanes: int = 0  # neighbouring lanes that have the same pixels, if not all that can
    splits: int = 1

    @property
    def threads(self) -> int:
        return self.lanes * self.shares or THREADS

    @property
    def shared_bytes(self) -> int:
        return 4 * self.pixels * self.filters * (self.threads + 2 * _WARP) * (self.shares > 1)


class Walk(NamedTuple):
    """A correlation as a lane goes through it. A turn is a vector of channels along some taps of a row."""

    groups: int
    rows: int
    row_length: int
    filters: int
    turns: int
    width: int
    slide: int
    stride: int
    dilation: int
    slides_whole: bool  # whether the slide has all taps of a row
    source_length: int  # of a row of the images

    @classmethod
    def of(cls, problem: Correlation) -> "Walk":
        patches, window, (groups, _, filters, k) = problem.patches, problem.window, problem.gemm
        taps, dilation, width = window.size[-1], window.dilation[-1], vector_width(patches)
        longest = (_LONGEST_SLIDE - 1) // dilation + 1
        slide = next(count for count in range(longest, 0, -1) if taps % count == 0)
        *outer, length = patches.outputs
        return cls(
            groups=groups,
            rows=patches.images.shape[0] * math.prod(outer),
            row_length=length,
            filters=filters,
            turns=k // slide // width,
            width=width,
            slide=slide,
            stride=window.stride[-1],
            dilation=dilation if slide > 1 else 1,
            slides_whole=slide == taps,
            source_length=patches.images.shape[-1],
        )

    def span(self, pixels: int) -> int:
        return (pixels - 1) * self.stride + (self.slide - 1) * self.dilation + 1

    def holds(self, pixels: int) -> bool:
        return self.span(pixels) * self.width <= _HELD_VALUES

    def has_whole_rows(self, block: Block) -> bool:
        return self.slides_whole and block.pixels == self.row_length

    def filter_lanes(self, block: Block) -> int:
        return block.filter_lanes or divide_up(self.filters, block.filters)

    def lanes(self, block: Block) -> int:
        together = self.filter_lanes(block)
        filters = together * divide_up(self.filters, together * block.filters)
        return self.groups * self.rows * divide_up(self.row_length, block.pixels) * filters

    def blocks(self, block: Block) -> int:
        return block.splits * divide_up(self.lanes(block), block.threads // block.shares)

    def queued(self, block: Block, traits: GpuTraits) -> int:
        return divide_up(self.blocks(block), traits.multiprocessors)


def _cycles(block: Block, walk: Walk, traits: GpuTraits) -> float:
    """The figures were fitted to timings on an H200. They only choose what gets timed."""
    span, products = walk.span(block.pixels), block.pixels * walk.slide
    if walk.has_whole_rows(block):
        span, products = min(span, walk.source_length), min(products, walk.source_length * walk.slide)
    values, factors = span * walk.width, walk.slide * walk.width * block.filters
    together, shares = min(walk.filter_lanes(block), block.lanes), divide_up(_WARP, block.lanes)
    rows = shares if walk.groups > 1 else divide_up(min(block.lanes, _WARP), together)
    cache_lines = span * rows + factors / 4 * shares  # that a warp touches in a turn
    turn = products * walk.width * block.filters + 1.6 * (values + factors) + cache_lines / 2
    turns, queued = divide_up(walk.turns, block.splits * block.shares), walk.queued(block, traits)
    warps, results = queued * divide_up(block.threads, _WARP), block.pixels * block.filters
    ending = results * (13 + 60 / block.shares if block.shares > 1 else 28)
    arithmetic = divide_up(warps, 4) * (turns * turn + ending)
    waiting = divide_up(warps, 16) * turns * (20 + 0.6 * turn) + 7 * block.shares
    fetched = queued * turns * block.shares * (together * factors + divide_up(block.lanes, together) * values)
    adding = 3200 + block.splits * walk.lanes(block) * results / 140 if block.splits > 1 else 0
    return arithmetic + waiting + fetched / 27 + adding


def _fitting(walk: Walk, traits: GpuTraits) -> Iterator[Block]:
    """Those whose number is just under a multiple of the multiprocessors."""
    lengths = even_parts(walk.row_length, 16)
    for pixels, filters, together in itertools.product(lengths, (4, 8), (0, 4, 8)):
        is_too_wide = filters > max(walk.filters, 4) or together * filters >= walk.filters
        if is_too_wide or pixels * filters > _MOST_RESULTS or (pixels > 1 and not walk.holds(pixels)):
            continue
        all_lanes, unit = walk.lanes(Block(pixels, filters, 1, 1, together)), max(together, 1)
        for splits, queued, threads in itertools.product(_SPLITS, (1, 2, 3, 4, 6), (128, 256, 512)):
            blocks, turns = max(queued * traits.multiprocessors // splits, 1), divide_up(walk.turns, splits)
            lanes = min(max(divide_up(all_lanes, blocks * unit) * unit, 4), threads)
            shares = even_part(turns, threads // lanes)
            block = Block(pixels, filters, shares, lanes, together, divide_up(walk.turns, turns))
            if block.threads <= traits.threads and block.shared_bytes <= traits.shared_bytes:
                yield block


@functools.lru_cache(maxsize=1024)
def side_by_side(walk: Walk, traits: GpuTraits) -> list[Block]:
    """The most promising blocks in which neighbouring threads are lanes."""
    ranked = sorted((_cycles(block, walk, traits), block) for block in set(_fitting(walk, traits)))
    return [block for _, block in ranked[:PLACES]]


def residents(block: Block, walk: Walk, traits: GpuTraits) -> int:
    """Left to itself, the compiler saves registers for more blocks than there are."""
    return max(min(walk.queued(block, traits), _RESIDENT_WARPS // divide_up(block.threads, _WARP)), 1)
