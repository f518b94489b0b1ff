"""The tilings of a matrix product, and a rough model that says which are worth timing."""

import functools
from typing import NamedTuple, Protocol

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gemm import GemmShape
from demitasse.kernels.view import divide_up
from demitasse.ops import free

_LONGEST_SUM = 16384  # the K that one thread adds up in a row; rounding errors grow with it
_LARGEST_PARTIAL = 1 << 26  # floats in all partial results
_SPLITS = (1, 2, 3, 4, 5, 6, 7, 8, 11, 14, 16, 22, 26, 29, 32, 44, 52, 64, 88, 128, 192, 256, 384, 512)


class AnyTile(Protocol):
    @property
    def rows(self) -> int: ...
    @property
    def columns(self) -> int: ...
    @property
    def k(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def name(self) -> str: ...


class Tile(NamedTuple):
    rows: int
    columns: int
    k: int
    thread_rows: int
    thread_columns: int

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}"

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * (self.columns // self.thread_columns)

    @property
    def shared_bytes(self) -> int:
        return 2 * 4 * (self.k * (self.rows + self.columns) + 64)

    def fits(self, traits: GpuTraits) -> bool:
        return self.threads <= traits.threads and self.shared_bytes <= traits.shared_bytes


_SQUARE, _NARROW = Tile(64, 64, 16, 8, 4), Tile(128, 32, 16, 8, 4)
TILES = (
    Tile(128, 128, 8, 8, 8),
    Tile(128, 64, 16, 8, 8),
    Tile(64, 128, 16, 8, 8),
    _SQUARE,
    _NARROW,
    Tile(32, 128, 16, 8, 4),
    Tile(32, 32, 16, 4, 4),
    Tile(16, 64, 16, 4, 4),
)


class BlockTiling(NamedTuple):
    """The tile of a block, and the splits of K. Several splits fill a device that few tiles leave idle."""

    tile: AnyTile
    split_k: int

    @property
    def name(self) -> str:
        return self.tile.name + (f"_split{self.split_k}" if self.split_k > 1 else "")

    def k_per_split(self, k: int) -> int:
        return divide_up(k, self.split_k * self.tile.k) * self.tile.k

    def blocks(self, sizes: GemmShape) -> int:
        tiles = divide_up(sizes.m, self.tile.rows) * divide_up(sizes.n, self.tile.columns)
        return sizes.batches * self.split_k * tiles


def splits(tile: AnyTile, sizes: GemmShape) -> set[BlockTiling]:
    """The tilings with this tile, none of which has an empty split."""
    most = max(_LARGEST_PARTIAL // (sizes.batches * sizes.m * sizes.n), 1)
    fewest = divide_up(sizes.k, _LONGEST_SUM)
    wanted = {BlockTiling(tile, min(max(split_k, fewest), most)) for split_k in _SPLITS}
    return {BlockTiling(tile, divide_up(sizes.k, tiling.k_per_split(sizes.k))) for tiling in wanted}


def adding_cycles(tiling: BlockTiling, sizes: GemmShape, traits: GpuTraits) -> float:
    partial = sizes.batches * sizes.m * sizes.n * tiling.split_k
    return 4000 + partial / (2 * traits.multiprocessors) if tiling.split_k > 1 else 0


def _cycles(tiling: BlockTiling, tile: Tile, sizes: GemmShape, traits: GpuTraits) -> float:
    """For a multiprocessor of 128 lanes. The figures are estimates: they only choose what gets timed."""
    k, queued = tiling.k_per_split(sizes.k), divide_up(tiling.blocks(sizes), traits.multiprocessors)
    # The more results a thread holds, the fewer loads each multiplication costs.
    efficiency = 1 / (1.05 + 12 / (tile.thread_rows * tile.thread_columns))
    arithmetic = queued * tile.rows * tile.columns * (k + 24) / 128 / efficiency
    # With few threads, nothing hides their waits.
    arithmetic *= 1 + 64 / min(queued * tile.threads, 512)
    waiting = 500 * (k / tile.k + 2)
    return max(arithmetic, waiting) + adding_cycles(tiling, sizes, traits)


def _ranked(tile: Tile, sizes: GemmShape, traits: GpuTraits) -> list[tuple[float, BlockTiling]]:
    return sorted((_cycles(tiling, tile, sizes, traits), tiling) for tiling in splits(tile, sizes))


@free.guessed
@functools.lru_cache(maxsize=4096)
def first_tiling(sizes: GemmShape, traits: GpuTraits) -> BlockTiling:
    """The tile depends on N alone, so that another M or K compiles nothing."""
    return _ranked(_SQUARE if sizes.n > 32 else _NARROW, sizes, traits)[0][1]


@free.guessed
@functools.lru_cache(maxsize=4096)
def best_tilings(sizes: GemmShape, traits: GpuTraits) -> tuple[BlockTiling, ...]:
    """The most promising first. No tile appears more than twice, and nothing that looks hopeless."""
    ranked = sorted(item for tile in TILES if tile.fits(traits) for item in _ranked(tile, sizes, traits)[:2])
    return tuple(tiling for cycles, tiling in ranked[:6] if cycles < 1.5 * ranked[0][0])


def block_tilings(sizes: GemmShape, traits: GpuTraits) -> list[BlockTiling]:
    return list(dict.fromkeys([first_tiling(sizes, traits), *best_tilings(sizes, traits)]))
