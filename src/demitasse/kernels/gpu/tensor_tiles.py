"""The tilings of a product on tensor cores, and a rough model of which are worth timing."""

import functools
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.devices.precision import Precision
from demitasse.kernels.gemm import GemmShape
from demitasse.kernels.gpu.tiles import BlockTiling, adding_cycles, splits
from demitasse.kernels.step import storage
from demitasse.kernels.view import divide_up
from demitasse.ops import free

_STRIP = 128  # bytes of K in a stage


class TensorTile(NamedTuple):
    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    stages: int
    k: int = 0

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}x{self.stages}"

    @property
    def threads(self) -> int:
        return 32 * (self.rows // self.warp_rows) * (self.columns // self.warp_columns)

    @property
    def shared_bytes(self) -> int:
        """The stages, and later the results."""
        return max(self.stages * _STRIP * (self.rows + self.columns), 4 * self.rows * (self.columns + 8))


_SQUARE = TensorTile(64, 64, 32, 32, 4)
_TILES = (
    TensorTile(256, 128, 64, 64, 3),
    TensorTile(128, 256, 64, 64, 3),
    TensorTile(128, 128, 64, 64, 3),
    TensorTile(128, 128, 64, 64, 2),
    TensorTile(256, 64, 64, 64, 2),
    TensorTile(128, 64, 64, 32, 3),
    TensorTile(128, 64, 64, 32, 2),
    TensorTile(64, 128, 32, 64, 3),
    TensorTile(64, 128, 32, 64, 2),
    _SQUARE,
    TensorTile(64, 64, 32, 32, 2),
    TensorTile(128, 32, 32, 32, 3),
    TensorTile(64, 32, 32, 16, 5),
    TensorTile(32, 32, 16, 16, 6),
)


def _cycles(tiling: BlockTiling, tile: TensorTile, sizes: GemmShape, traits: GpuTraits) -> float:
    """For an H100's multiprocessor. The figures are estimates: they only choose what gets timed."""
    turns, area = tiling.k_per_split(sizes.k) // tile.k, tile.rows * tile.columns
    queued = divide_up(tiling.blocks(sizes), traits.multiprocessors)
    resident = min(
        traits.dynamic_shared_bytes // tile.shared_bytes, 65536 // (area + 100 * tile.threads), queued
    )
    turn = max(area / 20, (tile.rows + tile.columns) * _STRIP / 28)
    working = turns * turn + area / 8
    # While a block waits for memory, only the other resident ones can work.
    alone = 2500 + turns * max(turn, 900 / (tile.stages - 1)) + area / 4
    return max(queued * working, queued / max(resident, 1) * alone) + adding_cycles(tiling, sizes, traits)


def _ranked(tile: TensorTile, sizes: GemmShape, traits: GpuTraits) -> list[tuple[float, BlockTiling]]:
    return sorted((_cycles(tiling, tile, sizes, traits), tiling) for tiling in splits(tile, sizes))


@free.guessed
@functools.lru_cache(maxsize=4096)
def tensor_tilings(
    sizes: GemmShape, precision: Precision, across: tuple[bool, bool], traits: GpuTraits
) -> list[BlockTiling]:
    """The first has the same tile for all sizes. An operand that is read `across` K needs an MN of 64."""
    k = _STRIP // storage(precision).itemsize
    rankings = [
        _ranked(tile._replace(k=k), sizes, traits)
        for tile in _TILES
        if tile.shared_bytes <= traits.dynamic_shared_bytes
        and all(mn >= 64 or not crossed for mn, crossed in zip((tile.rows, tile.columns), across))
    ]
    rankings.sort()
    best = [ranking[0] for ranking in rankings[:7]] + [
        item for ranking in rankings[:3] for item in ranking[1:2]
    ]
    first = _ranked(_SQUARE._replace(k=k), sizes, traits)[0][1]
    return list(dict.fromkeys([first, *(tiling for cycles, tiling in best if cycles < 1.6 * best[0][0])]))
