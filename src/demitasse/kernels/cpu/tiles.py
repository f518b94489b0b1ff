"""Tiling a product of matrices. Convolution comes down to this too."""

import math
from typing import NamedTuple

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.library import library, tallest, widest
from demitasse.kernels.cpu.reduction import sum_of_parts
from demitasse.kernels.cpu.template import LINE, given, launch, offsets, task_count
from demitasse.kernels.gemm import Operand
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops import free
from demitasse.ops.tensor import Shape

_K_BLOCK_FLOATS = 8192  # of a panel, between two visits to the sums
_BLOCK = 96  # rows
_PACKING_BLOCK = 256
_SHORT_SUM = 256  # its K
SHORT_EPILOGUE = 6  # instructions, which are compiled once for each vector of a tile


def mn_offsets(operand: Operand) -> VirtualBuffer:
    axes = slice(1, 1 + operand.mn_axes)
    return offsets(operand.view.shape[axes], operand.view.strides[axes])


def operand_arguments(name: str, operand: Operand) -> Arguments:
    view, axes = operand.view, slice(1 + operand.mn_axes, None)
    reads = {name: view.buffer, f"{name}_k_offsets": offsets(view.shape[axes], view.strides[axes])}
    return Arguments(reads, {}, {f"{name}_offset": view.offset, f"{name}_group_stride": view.strides[0]})


class PanelTiling(NamedTuple):
    """How a product is divided into panels of columns, and among the threads."""

    width: int  # the most vectors in a panel
    by_panel: bool  # whether threads share out the columns, or else the rows

    def __str__(self) -> str:
        return f"w{self.width}_{'columns' if self.by_panel else 'rows'}"


def orders(rows: int, columns: int) -> list[bool]:
    """The values of `by_panel`. Threads that share out the rows meet their own results in the next step."""
    by_panel = columns > 8 * rows
    # Timing a step alone does not show what the next one pays, so it decides only the close cases.
    return [by_panel, not by_panel] if 6 * rows < columns < 32 * rows else [by_panel]


@free.guessed
def panel_tilings(rows: int, columns: int, traits: CpuTraits) -> list[PanelTiling]:
    """The best guess comes first."""
    vectors = divide_up(columns, traits.lanes)
    widths = {divide_up(vectors, width): width for width in range(2, widest(traits) + 1)}
    return [
        PanelTiling(width, order)
        for panels, width in sorted(widths.items())
        for order in orders(rows, columns)[:panels]
    ]


def pack(right: Operand, panels: int, traits: CpuTraits, vectors: int = 0) -> Launch:
    """The panels have so many vectors between them: by default, as few as hold the columns."""
    groups, columns = right.view.shape[:2]
    vectors = vectors or divide_up(columns, traits.lanes)
    packed = VirtualBuffer(groups * vectors * traits.lanes * right.k)
    tasks = task_count(packed.size, packed.size // 4, traits)
    arguments = operand_arguments("right", right) | Arguments(writes={"packed": packed})
    arguments |= given(groups=groups, columns=columns, all_k=right.k, panels=panels, tasks=tasks)
    arguments |= given(vectors=vectors, right_column_stride=right.view.strides[1])
    return launch("pack", traits, arguments, tasks)


def _blocks(
    left: Shape, panels: int, width: int, height: int, owns_rows: bool, traits: CpuTraits
) -> tuple[int, int]:
    """Into how many blocks the rows are cut, and into how many splits K."""
    groups, rows, k = left
    tile, others = tallest(width, traits), groups * panels
    wanted = task_count(rows * others * k, rows * others * width * k // 16, traits)
    blocks, least = divide_up(rows, height), min(wanted, 4 * traits.threads)
    # Partial sums cost a pass through memory, which only a long sum pays for.
    split_k = max(min(divide_up(least, blocks * others), k // 1024), 1)
    others *= split_k
    blocks = max(blocks, min(divide_up(least, others), rows // (4 * tile)))
    whole = divide_up(blocks, traits.threads) * traits.threads
    if owns_rows and whole <= min(2 * blocks, rows // tile):
        blocks = whole  # so that no block's rows are written by two threads
    while blocks * others % traits.threads and blocks * others < wanted and blocks < rows // tile:
        blocks += 1
    return blocks, split_k


_blocks_at_each_size, _splits_for_similar_sizes = free.computed(_blocks), free.guessed(_blocks)


def blocks_and_splits(
    left: Operand, panels: int, width: int, height: int, owns_rows: bool, traits: CpuTraits
) -> tuple[int, int]:
    work = left.shape, panels, width, height, owns_rows, traits
    return _blocks_at_each_size(*work)[0], _splits_for_similar_sizes(*work)[1]


def multiply(
    left: Operand,
    right: Operand,
    step: Step,
    tiling: PanelTiling,
    traits: CpuTraits,
    shared: list[Launch] | None = None,
    *,
    in_pairs: bool = False,
) -> list[Launch]:
    """The step's result is a matrix in which the groups lie side by side, or one below the other.

    Calls with one right operand and one tiling may pass one list as `shared`, so that it is packed only once.
    """
    (groups, columns), rows, k = right.view.shape[:2], left.mn, left.k
    vectors = divide_up(columns, traits.lanes)
    panels = divide_up(vectors, tiling.width)
    width = divide_up(vectors, panels)
    # Each block that packs for itself repeats that work, so they must be few and tall.
    packs = (
        right.view.buffer not in step.constant_buffers
        and right.view.strides[1] == 1
        and rows <= 8 * _PACKING_BLOCK
    )
    height, owns_rows = (_PACKING_BLOCK, False) if packs else (_BLOCK, not tiling.by_panel)
    blocks, split_k = blocks_and_splits(left, panels, width, height, owns_rows, traits)
    split_k = min(split_k, k)  # none may be empty
    arguments = operand_arguments("left", left) | Arguments({"left_rows": mn_offsets(left)})
    before, after = [], []
    if packs:
        arguments |= operand_arguments("right", right)
        arguments |= given(line_rows=LINE * math.prod(left.view.shape[2 : 1 + left.mn_axes]))
    else:
        shared = [] if shared is None else shared
        before = [] if shared else [pack(right, panels, traits)]
        shared += before
        arguments.reads["right"] = shared[0].writes[0]
    is_stacked = step.shape[1] == columns
    arguments |= given(rows_of_group=rows * is_stacked, columns_of_group=columns * (not is_stacked))
    arguments |= given(groups=groups, rows=rows, columns=columns, all_k=k, rows_of_split=step.shape[0])
    if split_k > 1:
        partial_sums = StridedView.dense((split_k * step.shape[0], step.shape[1]))
        after = sum_of_parts(partial_sums.buffer, split_k, step, traits)
        step = Step(step.op, (), partial_sums.shape, (partial_sums,))
    k_block, own_tile = _K_BLOCK_FLOATS // (width * traits.lanes), {"WIDTH": 0, "HEIGHT": 1}
    if (k <= _SHORT_SUM or not packs) and len(step.epilogue.instructions) <= SHORT_EPILOGUE:
        own_tile = {
            "WIDTH": width,
            "HEIGHT": tallest(width, traits),
            "WHOLE": int(columns % traits.lanes == 0),
        }
        own_tile["FETCHES_WEIGHTS"] = int(k * columns > _K_BLOCK_FLOATS or k >= 128)
    arguments |= given(
        panels=panels, blocks=blocks, split_k=split_k, longest_k_block=k_block, by_panel=tiling.by_panel
    )
    scratch = (divide_up(rows, blocks) + 2 * own_tile["HEIGHT"] + packs * k_block) * width * traits.lanes
    tasks, constants = split_k * groups * blocks * panels, own_tile | {"PACKS": int(packs)}
    constants |= {"IN_PAIRS": 1} if in_pairs else {}
    main = launch(
        "product",
        traits,
        arguments,
        tasks,
        constants,
        epilogue=step,
        scratch=scratch,
        library=library(traits, in_pairs),
    )
    return [*before, main, *after]
