"""Products that skip the zeros of their left operand, and cost about the same as others where it has none."""

import functools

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


@free.guessed
def tilings(rows: int, columns: int, traits: CpuTraits) -> list[PanelTiling]:
    """The best guess comes first. Timing on data without zeros cannot tell widths apart, so there is one."""
    vectors = divide_up(columns, traits.lanes)

    def cost(width: int) -> float:
        loads = max((width + _height(width, traits)) / (width * _height(width, traits)), 0.6)
        return divide_up(vectors, width) * width * loads * (1 + 0.03 * _height(width, traits))

    width = min((4, 3, 2, 1), key=cost)
    return [PanelTiling(width, order) for order in tiles.orders(rows, columns)[: divide_up(vectors, width)]]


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


def multiply(
    left: Operand, right: Operand, run: int, step: Step, tiling: PanelTiling, traits: CpuTraits
) -> list[Launch]:
    """In `left`, each `run` terms are neighbours. In the step's result, the groups lie side by side."""
    (groups, columns), rows, k = right.view.shape[:2], left.mn, left.k
    width, height, panel = tiling.width, _height(tiling.width, traits), tiling.width * traits.lanes
    panels, longest = divide_up(columns, panel), min(_PIECE_FLOATS // panel, _LONGEST_PIECE, run + LINE)
    starts = _piece_starts(k, run, longest)
    pieces, block = starts.size - 1, _TALLEST_BLOCK if tiling.by_panel else _BLOCK
    blocks, split_k = tiles.blocks_and_splits(left, panels, width, block, not tiling.by_panel, traits)
    blocks, split_k = free.smallest(blocks, divide_up(rows, height)), min(split_k, pieces)
    most_tiles, list_bytes = divide_up(divide_up(rows, height), blocks), 4 * divide_up(longest + 12, 4)
    packing, after = tiles.pack(right, panels, traits, panels * width), []
    if split_k > 1:
        partial_sums = StridedView.dense((split_k * rows, step.shape[1]))
        after = sum_of_parts(partial_sums.buffer, split_k, step, traits)
        step = Step(step.op, (), partial_sums.shape, (partial_sums,))
    units = split_k * groups * blocks * panels
    tasks = task_count(units, groups * rows * panels * width * k, traits)
    tables = {"left_rows": tiles.mn_offsets(left), "piece_starts": starts, "places": _places()}
    arguments = tiles.operand_arguments("left", left) | Arguments({"right": packing.writes[0], **tables})
    arguments |= given(groups=groups, rows=rows, columns=columns, all_k=k, pieces=pieces, split_k=split_k)
    arguments |= given(blocks=blocks, panels=panels, tasks=tasks)
    arguments |= given(most_rows=most_tiles * height, list_bytes=list_bytes)
    constants = {"WIDTH": width, "HEIGHT": height, "WHOLE_RUNS": int(run % traits.lanes == 0)}
    constants["FINISHES_TILES"] = int(len(step.epilogue.instructions) <= tiles.SHORT_EPILOGUE)
    scratch = LINE + most_tiles * (height * panel + divide_up(pieces, split_k) * list_bytes // 4)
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
