"""The sizes in which a matrix product is cut up, and a rough model that says which are worth timing."""

import functools
from typing import NamedTuple, Protocol

from demitasse.devices.base import GpuTraits
from demitasse.kernels.view import divide_up

_LONGEST_SUM = 16384  # terms that one thread adds up in a row; rounding errors grow with it
_LARGEST_PARTIAL = 1 << 26  # floats in all partial results
_PARTS = (1, 2, 3, 4, 5, 6, 7, 8, 11, 14, 16, 22, 26, 29, 32, 44, 52, 64, 88, 128, 192, 256, 384, 512)


class AnyTile(Protocol):
    @property
    def rows(self) -> int: ...
    @property
    def columns(self) -> int: ...
    @property
    def depth(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def name(self) -> str: ...


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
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
        return 2 * 4 * (self.depth * (self.rows + self.columns) + 64)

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


class Sizes(NamedTuple):
    batches: int
    rows: int
    columns: int
    terms: int


class Cut(NamedTuple):
    """A tile, and the number of parts of the sum. Several parts fill a device that few tiles leave idle."""

    tile: AnyTile
    parts: int

    @property
    def name(self) -> str:
        return self.tile.name + (f"_split{self.parts}" if self.parts > 1 else "")

    def part_terms(self, terms: int) -> int:
        return divide_up(terms, self.parts * self.tile.depth) * self.tile.depth

    def blocks(self, sizes: Sizes) -> int:
        tiles = divide_up(sizes.rows, self.tile.rows) * divide_up(sizes.columns, self.tile.columns)
        return sizes.batches * self.parts * tiles


def splits(tile: AnyTile, sizes: Sizes) -> set[Cut]:
    """The cuts with this tile, none of which has an empty part."""
    most = max(_LARGEST_PARTIAL // (sizes.batches * sizes.rows * sizes.columns), 1)
    fewest = divide_up(sizes.terms, _LONGEST_SUM)
    wanted = {Cut(tile, min(max(parts, fewest), most)) for parts in _PARTS}
    return {Cut(tile, divide_up(sizes.terms, cut.part_terms(sizes.terms))) for cut in wanted}


def adding_cycles(cut: Cut, sizes: Sizes, traits: GpuTraits) -> float:
    partial = sizes.batches * sizes.rows * sizes.columns * cut.parts
    return 4000 + partial / (2 * traits.multiprocessors) if cut.parts > 1 else 0


def _cycles(cut: Cut, tile: Tile, sizes: Sizes, traits: GpuTraits) -> float:
    """For a multiprocessor of 128 lanes. The figures are estimates: they only choose what gets timed."""
    terms, queued = cut.part_terms(sizes.terms), divide_up(cut.blocks(sizes), traits.multiprocessors)
    # The more results a thread holds, the fewer loads each multiplication costs.
    efficiency = 1 / (1.05 + 12 / (tile.thread_rows * tile.thread_columns))
    arithmetic = queued * tile.rows * tile.columns * (terms + 24) / 128 / efficiency
    # With few threads, nothing hides their waits.
    arithmetic *= 1 + 64 / min(queued * tile.threads, 512)
    waiting = 500 * (terms / tile.depth + 2)
    return max(arithmetic, waiting) + adding_cycles(cut, sizes, traits)


def _ranked(tile: Tile, sizes: Sizes, traits: GpuTraits) -> list[tuple[float, Cut]]:
    return sorted((_cycles(cut, tile, sizes, traits), cut) for cut in splits(tile, sizes))


@functools.lru_cache(maxsize=4096)
def first_cut(sizes: Sizes, traits: GpuTraits) -> Cut:
    """The tile depends on the columns alone, so that other numbers of rows or terms compile nothing."""
    return _ranked(_SQUARE if sizes.columns > 32 else _NARROW, sizes, traits)[0][1]


@functools.lru_cache(maxsize=4096)
def best_cuts(sizes: Sizes, traits: GpuTraits) -> tuple[Cut, ...]:
    """The most promising first. No tile appears more than twice, and nothing that looks hopeless."""
    ranked = sorted(item for tile in TILES if tile.fits(traits) for item in _ranked(tile, sizes, traits)[:2])
    return tuple(cut for cycles, cut in ranked[:6] if cycles < 1.5 * ranked[0][0])


def cuts(sizes: Sizes, traits: GpuTraits) -> list[Cut]:
    return list(dict.fromkeys([first_cut(sizes, traits), *best_cuts(sizes, traits)]))
