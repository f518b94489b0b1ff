"""Which blocks of the staged convolution are worth timing, by a rough model."""

import bisect
import functools
import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu.staged_layout import Block, Chunk, Lanes, Layout, Sizes
from demitasse.kernels.view import divide_up, even_part, even_parts

LONGEST_SPAN = 48
_OUTLINES = 24  # that are worked out
_MOST_PIXELS, _MOST_FILTERS, _MOST_RESULTS, _MOST_HELD = 16, 13, 64, 48  # of a thread
_MOST_ROUNDS, _MOST_FOLDS, _MOST_QUEUED = 4, 7, 3
_LONGEST_CHUNK, _LONGEST_SUM = 256, 1 << 14  # in turns
_THREADS = 128, 256, 384, 512
_WARP, _REGISTERS, _OTHER_REGISTERS = 32, 1 << 16, 48


@functools.lru_cache(maxsize=1024)
def _divisors(size: int, most: int) -> list[int]:
    return [part for part in range(1, min(size, most) + 1) if size % part == 0]


def _corners(sizes: Sequence[int], parts: Callable[[int, int], list[int]], most: int) -> set[tuple[int, ...]]:
    """Boxes that are whole along the first axes, and have a part of the next."""
    return {
        (*sizes[:axis], part, *[1] * (len(sizes) - axis - 1))
        for axis, size in enumerate(sizes)
        for part in parts(size, most // math.prod(sizes[:axis]))
    }


def _loaded(sizes: Sizes, block: Block) -> int:
    """The floats of a chunk."""
    images = len(sizes.x.span(block.pixels)) * math.prod(block.spans(sizes))
    return images + block.filters * sizes.x.taps * math.prod(block.slides())


def _queued(sizes: Sizes, block: Block, traits: GpuTraits) -> int:
    return divide_up(math.prod(block.tiles(sizes)) * block.splits, traits.multiprocessors)


def _cycles(block: Block, sizes: Sizes, traits: GpuTraits) -> float:
    """The figures were fitted to timings on an H200. They only choose what gets timed."""
    queued, lanes = _queued(sizes, block, traits), math.prod(block.lanes)
    warps, chunks = queued * divide_up(block.threads, _WARP), math.prod(block.chunks(sizes)) / block.splits
    turns = chunks * divide_up(math.prod(block.chunk), block.shares)
    values, factors = len(sizes.x.span(block.pixels)), block.filters * sizes.x.taps
    turn = min(block.pixels, values) * factors + (values + factors) / 4 + 10
    arithmetic = (1.05 * divide_up(warps, 4) + 0.28) * turns * turn
    shared = 0.27 * warps * turns * (values + factors / (2 - lanes % 2))  # pairs of lanes get one vector
    fetched = 0.21 * queued * chunks * _loaded(sizes, block)
    results, pixels = block.pixels * block.filters, queued * block.pixels * lanes
    waiting = 60 * chunks
    adding = 2300 + 0.34 * pixels * block.filters * block.filter_lanes if block.splits > 1 else 0
    return arithmetic + shared + fetched + waiting + 3.3 * warps * results + 2.7 * pixels + adding


def _shares(lanes: int, turns: int, threads: int) -> int:
    return even_part(turns, max(threads // lanes, 1))


def _thread_tiles(sizes: Sizes) -> list[tuple[int, int]]:
    """Pixels and filters. Small tiles load too much for what they compute."""
    lengths = [n for n in even_parts(sizes.x.outputs, _MOST_PIXELS) if len(sizes.x.span(n)) <= LONGEST_SPAN]
    tiles = itertools.product(lengths[-3:], even_parts(sizes.filters, _MOST_FILTERS))
    fitting = [(pixels, filters) for pixels, filters in tiles if pixels * filters <= _MOST_RESULTS]
    largest = max(map(math.prod, fitting))
    return [tile for tile in fitting if 3 * math.prod(tile) >= largest]


def _lanes(sizes: Sizes, pixels: int, folds: int, most: int) -> Iterator[tuple[Lanes, int]]:
    """And the blocks that it takes so to cover the images."""
    groups = sizes.groups if sizes.groups_share_filters else 1
    rows = sizes.y.size if folds > 1 else sizes.y.outputs
    along = divide_up(sizes.x.outputs, pixels), rows, sizes.z.outputs, groups, sizes.batch
    for corner in _corners(along, even_parts, most // folds):
        if folds == 1 or corner[1] == rows:
            yield Lanes(*corner), sizes.groups // groups * math.prod(map(divide_up, along, corner))


def _outlines(sizes: Sizes, folds: int, traits: GpuTraits) -> Iterator[Block]:
    """Blocks that have all of their sum in one chunk, and about fill the device."""
    whole, most = (sizes.y.taps // folds, sizes.z.taps, sizes.channels), min(traits.threads, _THREADS[-1])
    parts = sorted(itertools.starmap(Chunk, _corners(whole, _divisors, _LONGEST_SUM)), key=math.prod)
    lengths, turns = [*map(math.prod, parts)], math.prod(whole)
    for pixels, filters in _thread_tiles(sizes):
        across = divide_up(sizes.filters, filters)
        for lanes, rows in _lanes(sizes, pixels, folds, most):
            for filter_lanes in even_parts(across, most // (alike := math.prod(lanes) * folds)):
                count, threads = rows * divide_up(across, filter_lanes), alike * filter_lanes
                if count > _MOST_QUEUED * traits.multiprocessors and 2 * threads <= most:
                    continue
                part = bisect.bisect_left(lengths, turns * count / traits.multiprocessors, hi=len(parts) - 1)
                splits, shares = turns // lengths[part], _shares(threads, lengths[part], _THREADS[1])
                if 2 * count * splits >= min(traits.multiprocessors, rows * across):
                    yield Block(pixels, filters, lanes, filter_lanes, folds, splits, parts[part], shares)


def residents(sizes: Sizes, block: Block, traits: GpuTraits) -> int:
    """The blocks that should share the registers of a multiprocessor, or 0 if not even one fits."""
    registers = block.pixels * block.filters + _loaded(sizes, block) // block.threads + _OTHER_REGISTERS
    fitting = _REGISTERS // (registers * _WARP * divide_up(block.threads, _WARP))
    return min(_queued(sizes, block, traits), fitting)


def _worked_out(outline: Block, sizes: Sizes, traits: GpuTraits) -> Iterator[Block]:
    lanes = outline.threads // outline.shares
    for corner in _corners(outline.chunk, _divisors, _LONGEST_CHUNK):
        for shares in {_shares(lanes, math.prod(corner), min(most, traits.threads)) for most in _THREADS}:
            block = outline._replace(chunk=Chunk(*corner), shares=shares)
            if _loaded(sizes, block) <= _MOST_HELD * block.threads and residents(sizes, block, traits):
                yield block


def _with_rounds(block: Block, sizes: Sizes, traits: GpuTraits) -> Block | None:
    """As few as fit in shared memory."""
    blocks = (block._replace(rounds=rounds) for rounds in _divisors(block.pixels, _MOST_ROUNDS))
    return next((own for own in blocks if 16 * Layout.of(sizes, own).vectors <= traits.shared_bytes), None)


@functools.lru_cache(maxsize=1024)
def ranked(sizes: Sizes, traits: GpuTraits) -> list[Block]:
    """The best of each promising outline, or else a block that always fits."""
    y, cycles = sizes.y, functools.partial(_cycles, sizes=sizes, traits=traits)
    can_fold = y.stride == 1 and y.outputs > y.size and 1 < y.taps <= _MOST_FOLDS
    outlines = [own for folds in {1, y.taps if can_fold else 1} for own in _outlines(sizes, folds, traits)]
    found: list[Block] = []
    for outline in heapq.nsmallest(_OUTLINES, outlines, key=cycles):
        blocks = sorted(_worked_out(outline, sizes, traits), key=cycles)
        found += itertools.islice(filter(None, (_with_rounds(own, sizes, traits) for own in blocks)), 1)
    return sorted(found, key=cycles) or [Block(1, 1, Lanes(_WARP, 1, 1, 1, 1), 1, 1, 1, Chunk(1, 1, 1), 1)]
