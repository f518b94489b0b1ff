"""The tilings of hopper.c, what they need of shared memory, and a rough model of which are worth timing."""

import functools
import math
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.view import divide_up
from demitasse.ops import free

MOST_STAGES = 16
_CLUSTERS = 2, 4, 8
_BARRIER_BYTES = 576
_RESERVED_BYTES = 1024  # of shared memory, for each block
_LONGEST_SUM = 256  # turns; rounding errors grow with it
_LARGEST_PARTIAL = 1 << 26  # floats in all partial results


class HopperTile(NamedTuple):
    warpgroups: int  # that share a tile
    slabs: int  # of 64 rows, for each of them
    columns: int
    teams: int = 1
    residents: int = 1  # blocks that a multiprocessor holds at once

    @property
    def rows(self) -> int:
        return 64 * self.slabs * self.warpgroups

    @property
    def warps(self) -> int:
        """Without the producer."""
        return 4 * self.warpgroups * self.teams

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}" + "_teams" * (self.teams > 1) + "_pairs" * (self.residents > 1)


class Staging(NamedTuple):
    """The sizes of the elements that an epilogue passes through shared memory."""

    operands: tuple[int, ...] = ()
    outputs: tuple[int, ...] = (4,)
    by_column: int = 0  # how many more operands are the same in all rows

    @property
    def ahead(self) -> int:
        """The tiles whose operands can be on their way. One of bytes is too little to keep memory busy."""
        return 2 if self.operands == (1,) else 1

    def chunk_columns(self, tile: HopperTile) -> int:
        return math.gcd(tile.columns, 128 // max(self.operands + self.outputs))

    def slots(self, tile: HopperTile) -> int:
        """The chunks of an output that one warp can have on their way."""
        chunks = tile.slabs * tile.columns // self.chunk_columns(tile)
        return 2 if self.outputs == (1,) or (chunks > 1 and sum(self.outputs) <= 4) else 1

    def barriers_at(self, tile: HopperTile) -> int:
        outputs = tile.warps * self.slots(tile) * 16 * self.chunk_columns(tile) * sum(self.outputs)
        return outputs + tile.columns * (
            self.ahead * tile.teams * tile.rows * sum(self.operands) + 4 * self.by_column
        )

    def inbox_at(self, tile: HopperTile) -> int:
        return divide_up(self.barriers_at(tile) + _BARRIER_BYTES, 1024) * 1024


_APART = Staging(by_column=1)  # the most that sums need whose epilogue has a launch of its own


class Work(NamedTuple):
    """A product's sizes. A turn is `strip` bytes of K."""

    rows: int
    columns: int
    turns: int
    strip: int
    is_across: bool  # whether the right operand is read across K, in boxes of 64 columns
    staging: Staging | None  # None if the epilogue needs a launch of its own
    is_exact: bool = False  # in integers, whose sums cannot be stored as floats and added later
    takes_sums: bool = False  # BatchNorm's, which need a K in one piece and chunks of 64 columns


class HopperTiling(NamedTuple):
    tile: HopperTile
    split_k: int = 1
    in_cluster: bool = False  # whether the blocks add up their sums among themselves

    @property
    def name(self) -> str:
        kind = "cluster" if self.in_cluster else "split"
        return f"hopper_{self.tile.name}" + (f"_{kind}{self.split_k}" if self.split_k > 1 else "")

    @property
    def parts(self) -> int:
        """The results that the kernel leaves to be added up."""
        return 1 if self.in_cluster else self.split_k

    @property
    def inbox_bytes(self) -> int:
        senders = divide_up(self.tile.warps, self.split_k) * (self.split_k - 1) if self.in_cluster else 0
        return senders * 4 * 16 * self.tile.slabs * self.tile.columns


class Schedule(NamedTuple):
    blocks: int
    tile_step: int  # the blocks that share the tiles of rows
    stages: int
    stays: int  # 1 if a block keeps all that it needs of the right operand


def shared_bytes(tile: HopperTile, traits: GpuTraits) -> int:
    return (traits.dynamic_shared_bytes + _RESERVED_BYTES) // tile.residents - _RESERVED_BYTES


@free.computed
def schedule(work: Work, tiling: HopperTiling, traits: GpuTraits) -> Schedule:
    tile, turns = tiling.tile, divide_up(work.turns, tiling.split_k)
    row_tiles = divide_up(work.rows, tile.rows)
    others = divide_up(work.columns, tile.columns) * tiling.split_k
    sharing = row_tiles if tiling.in_cluster else max(traits.multiprocessors * tile.residents // others, 1)
    tiles = divide_up(row_tiles, sharing)
    tile_step = divide_up(row_tiles, tiles)
    staging = (tiling.parts == 1 and work.staging) or Staging()
    room = shared_bytes(tile, traits) - staging.inbox_at(tile) - tiling.inbox_bytes
    left, right = tile.rows * work.strip, tile.columns * work.strip
    stages, beside = room // (left + right), (room - turns * right) // left
    stays = tiles > 1 and beside >= max(min(stages, 4), 2)
    return Schedule(others * tile_step, tile_step, min(beside if stays else stages, MOST_STAGES), int(stays))


TILES = (
    *(HopperTile(2, 1, columns) for columns in (64, 96, 128, 192, 256)),
    HopperTile(3, 1, 128),
    *(HopperTile(1, 1, columns) for columns in (192, 256)),
    *(HopperTile(1, 2, columns, teams=2) for columns in (32, 64, 128)),
    HopperTile(1, 1, 128, teams=2),
    *(HopperTile(1, 1, columns, residents=2) for columns in (32, 64, 128)),
)


def _cycles(work: Work, tiling: HopperTiling, traits: GpuTraits) -> float:
    """For an H100. The figures are estimates: they only choose what gets timed."""
    tile, plan = tiling.tile, schedule(work, tiling, traits)
    area, tiles = tile.rows * tile.columns, divide_up(divide_up(work.rows, tile.rows), plan.tile_step)
    loaded = (tile.rows + tile.columns * (1 / tiles if plan.stays else 1)) * work.strip
    turn = max(tile.rows * max(tile.columns, 72) * work.strip / 4096, loaded / 42, 1100 / (plan.stages - 1))
    multiplying, finishing = divide_up(work.turns, tiling.split_k) * turn, area / 12
    overlaps = tiles > 1 and tile.teams * tile.residents > 1
    each = max(multiplying, finishing) if overlaps else multiplying + finishing
    cycles = 4000 + divide_up(plan.blocks, traits.multiprocessors) * tiles * each + overlaps * finishing
    cycles += tiling.in_cluster * (700 + tiling.inbox_bytes / 24)
    if tiling.parts > 1 or not work.staging:
        cycles += 4000 + work.rows * work.columns * tiling.parts / (2 * traits.multiprocessors)
    return cycles


def _splits(work: Work, tile: HopperTile, traits: GpuTraits) -> list[HopperTiling]:
    tiles = divide_up(work.rows, tile.rows) * divide_up(work.columns, tile.columns)
    filling, fewest = traits.multiprocessors // tiles, divide_up(work.turns, _LONGEST_SUM)
    most = max(_LARGEST_PARTIAL // (work.rows * work.columns), 1)
    wanted = {min(max(count, fewest), most) for count in (1, filling // 2, filling, filling * tile.residents)}
    if work.takes_sums:
        return [HopperTiling(tile)] if fewest == 1 and tile.columns % 64 == 0 else []
    counts = {1} if work.is_exact else {min(count, work.turns) for count in wanted}
    sizes = [size for size in _CLUSTERS if fewest <= size <= min(filling, work.turns) and tile.residents > 1]
    return [HopperTiling(tile, count) for count in counts] + [
        HopperTiling(tile, size, True) for size in sizes
    ]


def ranked(work: Work, traits: GpuTraits) -> list[tuple[float, HopperTiling]]:
    tilings = [
        tiling
        for tile in TILES
        if not (work.is_across and tile.columns % 64) and tile.columns < 2 * max(work.columns, 33)
        for tiling in _splits(work, tile, traits)
    ]
    return sorted(
        (_cycles(work, tiling, traits), tiling)
        for tiling in tilings
        if all(schedule(own, tiling, traits).stages >= 2 for own in (work, work._replace(staging=_APART)))
    )


@free.guessed
@functools.lru_cache(maxsize=4096)
def hopper_tilings(work: Work, traits: GpuTraits) -> list[HopperTiling]:
    """The model does not know that memory is written faster in whole rows, so one of them has the widest."""
    ranking = ranked(work, traits)
    wide = [
        item for item in ranking if item[1].tile.columns >= min(work.columns, 256) and item[1].tile.rows > 64
    ]
    best = list(dict.fromkeys(ranking[:3] + wide[:1] + ranking[3:4]))[:4]
    return [tiling for cycles, tiling in best if cycles < 1.6 * best[0][0]]
