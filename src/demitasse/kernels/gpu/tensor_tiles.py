"""The sizes in which a product for tensor cores is cut up, and a rough model of which are worth timing."""

import functools
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.devices.precision import Precision
from demitasse.kernels.gpu.tiles import Cut, Sizes, adding_cycles, splits
from demitasse.kernels.step import STORAGE
from demitasse.kernels.view import divide_up

_STRIP = 128  # bytes of terms in a stage


class TensorTile(NamedTuple):
    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    stages: int
    depth: int = 0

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


def _cycles(cut: Cut, tile: TensorTile, sizes: Sizes, traits: GpuTraits) -> float:
    """For an H100's multiprocessor. The figures are estimates: they only choose what gets timed."""
    turns, area = cut.part_terms(sizes.terms) // tile.depth, tile.rows * tile.columns
    queued = divide_up(cut.blocks(sizes), traits.multiprocessors)
    resident = min(
        traits.dynamic_shared_bytes // tile.shared_bytes, 65536 // (area + 100 * tile.threads), queued
    )
    turn = max(area / 20, (tile.rows + tile.columns) * _STRIP / 28)
    working = turns * turn + area / 8
    # While a block waits for memory, only the other resident ones can work.
    alone = 2500 + turns * max(turn, 900 / (tile.stages - 1)) + area / 4
    return max(queued * working, queued / max(resident, 1) * alone) + adding_cycles(cut, sizes, traits)


def _ranked(tile: TensorTile, sizes: Sizes, traits: GpuTraits) -> list[tuple[float, Cut]]:
    return sorted((_cycles(cut, tile, sizes, traits), cut) for cut in splits(tile, sizes))


@functools.lru_cache(maxsize=4096)
def tensor_cuts(
    sizes: Sizes, precision: Precision, across: tuple[bool, bool], traits: GpuTraits
) -> list[Cut]:
    """The first has the same tile for all sizes. A factor read `across` its lines needs 64 of them."""
    depth = _STRIP // STORAGE[precision].itemsize
    rankings = [
        _ranked(tile._replace(depth=depth), sizes, traits)
        for tile in _TILES
        if tile.shared_bytes <= traits.dynamic_shared_bytes
        and all(lines >= 64 or not crossed for lines, crossed in zip((tile.rows, tile.columns), across))
    ]
    rankings.sort()
    best = [ranking[0] for ranking in rankings[:7]] + [
        item for ranking in rankings[:3] for item in ranking[1:2]
    ]
    first = _ranked(_SQUARE._replace(depth=depth), sizes, traits)[0][1]
    return list(dict.fromkeys([first, *(cut for cycles, cut in best if cycles < 1.6 * best[0][0])]))
