"""Products that skip the zeros of their left operand, and cost about the same as others where it has none."""

import functools
from typing import NamedTuple

import numpy as np

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu import tiles
from demitasse.kernels.cpu.reduction import sum_of_parts
from demitasse.kernels.cpu.template import LINE, given, launch, source, task_count
from demitasse.kernels.cpu.tiles import PanelTiling
from demitasse.kernels.gemm import Operand
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops import free

_SHORTEST_RUN = 16  # neighbours in memory along K
_FEWEST_WEIGHTS = 2048  # in a group
_LONGEST_PIECE = 256  # terms, which are listed as bytes
_PIECE_FLOATS = 4096  # of a panel: half of the first cache
_BLOCK = 96  # rows
_TALLEST_BLOCK = 256


def _height(width: int, traits: CpuTraits) -> int:
    """Fewer rows have more zeros in common."""
    return min((traits.registers - 4) // width, 6)


def pays(run: int, k: int, columns: int) -> bool:
    """Whether looking for the zeros is a small part of the work."""
    return run >= _SHORTEST_RUN and k * columns >= _FEWEST_WEIGHTS


def best_width(columns: int, traits: CpuTraits) -> int:
    """Timing on data without zeros could not tell."""

    def cost(width: int) -> float:
        height = _height(width, traits)
        loads = max((width + height) / (width * height), 0.65)
        return divide_up(columns, width * traits.lanes) * width * loads * (1 + 0.03 * height)

    return min((4, 3, 2, 1), key=cost)


@free.guessed
def tilings(rows: int, columns: int, traits: CpuTraits) -> list[PanelTiling]:
    """The best guess comes first."""
    width = best_width(columns, traits)
    orders = tiles.orders(rows, columns)[: divide_up(columns, width * traits.lanes)]
    return [PanelTiling(width, order) for order in orders]


@functools.cache
def _places() -> VirtualBuffer:
    table = np.zeros((256, 16), np.uint8)
    for byte, entry in enumerate(table):
        places = [place for place in range(8) if byte >> place & 1]
        entry[: len(places)], entry[8] = places, len(places)
    return VirtualBuffer.holding(table.ravel())


@functools.lru_cache(64)
def _piece_starts(k: int, run: int, longest: int) -> VirtualBuffer:
    """And then K. Within a run, pieces start at multiples of the widest vector."""
    lines = divide_up(run, LINE)
    cuts = divide_up(lines, longest // LINE)
    starts = np.add.outer(np.arange(0, k, run), np.arange(cuts) * lines // cuts * LINE)
    return VirtualBuffer.holding(np.append(starts, k).astype(np.int32))


class Tiles(NamedTuple):
    """What a kernel on sparse.h needs."""

    height: int
    pieces: int
    list_floats: int  # of scratch, for one piece of one tile
    arguments: Arguments
    constants: dict[str, int | str]

    @classmethod
    def of(cls, k: int, run: int, width: int, traits: CpuTraits, *, skips: bool = True) -> "Tiles":
        longest = min(_PIECE_FLOATS // (width * traits.lanes), _LONGEST_PIECE, run + LINE)
        starts, height = _piece_starts(k, run, longest), _height(width, traits)
        pieces, list_floats = starts.size - 1, divide_up(longest + 12, 4) * skips
        arguments = Arguments({"piece_starts": starts, "places": _places()})
        arguments |= given(all_k=k, pieces=pieces, list_floats=list_floats)
        flags = {"WHOLE_RUNS": int(run % traits.lanes == 0), "SKIPS": int(skips)}
        return cls(height, pieces, list_floats, arguments, {"WIDTH": width, "HEIGHT": height, **flags})


def multiply(
    left: Operand, right: Operand, run: int, step: Step, tiling: PanelTiling, traits: CpuTraits
) -> list[Launch]:
    """In `left`, each `run` terms are neighbours. In the step's result, the groups lie side by side."""
    (groups, columns), rows, width = right.view.shape[:2], left.mn, tiling.width
    height, pieces, list_floats, arguments, constants = Tiles.of(left.k, run, width, traits)
    panels, block = divide_up(columns, width * traits.lanes), _TALLEST_BLOCK if tiling.by_panel else _BLOCK
    blocks, split_k = tiles.blocks_and_splits(left, panels, width, block, not tiling.by_panel, traits)
    blocks, split_k = free.smallest(blocks, divide_up(rows, height)), min(split_k, pieces)
    most_tiles = divide_up(divide_up(rows, height), blocks)
    packing, after = tiles.pack(right, panels, traits, panels * width), []
    if split_k > 1:
        partial_sums = StridedView.dense((split_k * rows, step.shape[1]))
        after = sum_of_parts(partial_sums.buffer, split_k, step, traits)
        step = Step(step.op, (), partial_sums.shape, (partial_sums,))
    tasks = task_count(split_k * groups * blocks * panels, groups * rows * panels * width * left.k, traits)
    arguments |= tiles.operand_arguments("left", left)
    arguments |= Arguments({"left_rows": tiles.mn_offsets(left), "right": packing.writes[0]})
    arguments |= given(groups=groups, rows=rows, columns=columns, split_k=split_k, blocks=blocks)
    arguments |= given(panels=panels, tasks=tasks, most_rows=most_tiles * height, by_panel=tiling.by_panel)
    constants["FINISHES_TILES"] = int(len(step.epilogue.instructions) <= tiles.SHORT_EPILOGUE)
    scratch = LINE + most_tiles * (height * width * traits.lanes + divide_up(pieces, split_k) * list_floats)
    main = launch(
        "sparse",
        traits,
        arguments,
        tasks,
        constants,
        epilogue=step,
        scratch=scratch,
        header=source("sparse.h"),
    )
    return [packing, main, *after]
