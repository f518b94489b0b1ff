"""Cutting a product of matrices into tasks and tiles. Convolution comes down to this too."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.library import library, tallest, widest
from demitasse.kernels.cpu.reduction import sum_of_parts
from demitasse.kernels.cpu.template import given, launch, offsets, task_count
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up

_RUN_FLOATS = 8192  # of a panel, between two visits to the sums
_BLOCK = 96  # rows
_PACKING_BLOCK = 256
_SHORT_SUM = 128  # terms
_SHORT_TAIL = 6  # instructions, which are compiled once for each vector of a tile


@dataclass(frozen=True)
class Factor:
    """A matrix for each group, as a view of (groups, *lines, *terms). Lines are rows or columns."""

    view: StridedView
    line_axes: int = 1

    @property
    def lines(self) -> int:
        return math.prod(self.view.shape[1 : 1 + self.line_axes])

    @property
    def depth(self) -> int:
        return math.prod(self.view.shape[1 + self.line_axes :])

    def line_table(self) -> VirtualBuffer:
        return offsets(self.view.shape[1 : 1 + self.line_axes], self.view.strides[1 : 1 + self.line_axes])

    def arguments(self, name: str) -> Arguments:
        terms = offsets(self.view.shape[1 + self.line_axes :], self.view.strides[1 + self.line_axes :])
        numbers = {f"{name}_offset": self.view.offset, f"{name}_group_stride": self.view.strides[0]}
        return Arguments({name: self.view.buffer, f"{name}_terms": terms}, {}, {**numbers})


class Cut(NamedTuple):
    """How a product is divided."""

    width: int  # the most vectors in a panel
    by_panel: bool  # whether threads share out the columns, or else the rows

    def __str__(self) -> str:
        return f"w{self.width}_{'columns' if self.by_panel else 'rows'}"


def cuts(rows: int, columns: int, traits: CpuTraits) -> list[Cut]:
    """The best guess comes first. Threads that share out the rows meet their own results in the next step."""
    vectors = divide_up(columns, traits.lanes)
    widths = {divide_up(vectors, width): width for width in range(2, widest(traits) + 1)}
    by_panel = columns > 8 * rows
    # Timing a step alone does not show what the next one pays, so it decides only the close cases.
    orders = [by_panel, not by_panel] if 6 * rows < columns < 32 * rows else [by_panel]
    return [Cut(width, order) for panels, width in sorted(widths.items()) for order in orders[:panels]]


def pack(right: Factor, panels: int, traits: CpuTraits) -> Launch:
    groups, columns = right.view.shape[:2]
    packed = VirtualBuffer(groups * divide_up(columns, traits.lanes) * traits.lanes * right.depth)
    tasks = task_count(packed.size, packed.size // 4, traits)
    arguments = right.arguments("right") | Arguments(writes={"packed": packed})
    arguments |= given(groups=groups, columns=columns, depth=right.depth, panels=panels, tasks=tasks)
    return launch("pack", traits, arguments | given(right_column_stride=right.view.strides[1]), tasks)


def _blocks(
    left: Factor, panels: int, width: int, height: int, owns_rows: bool, traits: CpuTraits
) -> tuple[int, int]:
    """Into how many blocks the rows are cut, and into how many parts the terms."""
    rows, tile, others = left.lines, tallest(width, traits), left.view.shape[0] * panels
    wanted = task_count(rows * others * left.depth, rows * others * width * left.depth // 16, traits)
    blocks, least = divide_up(rows, height), min(wanted, 4 * traits.threads)
    # Partial sums cost a pass through memory, which only a long sum pays for.
    parts = max(min(divide_up(least, blocks * others), left.depth // 1024), 1)
    others *= parts
    blocks = max(blocks, min(divide_up(least, others), rows // (4 * tile)))
    whole = divide_up(blocks, traits.threads) * traits.threads
    if owns_rows and whole <= min(2 * blocks, rows // tile):
        blocks = whole  # so that no block's rows are written by two threads
    while blocks * others % traits.threads and blocks * others < wanted and blocks < rows // tile:
        blocks += 1
    return blocks, parts


def multiply(
    left: Factor,
    right: Factor,
    step: Step,
    cut: Cut,
    traits: CpuTraits,
    shared: list[Launch] | None = None,
    *,
    in_pairs: bool = False,
) -> list[Launch]:
    """The step's result is a matrix in which the groups lie side by side, or one below the other.

    Calls with one right factor and one cut may pass one list as `shared`, so that it is packed only once.
    """
    (groups, columns), rows, depth = right.view.shape[:2], left.lines, left.depth
    vectors = divide_up(columns, traits.lanes)
    panels = divide_up(vectors, cut.width)
    width = divide_up(vectors, panels)
    # Each block that packs for itself repeats that work, so they must be few and tall.
    packs = (
        right.view.buffer not in step.constant_buffers
        and right.view.strides[1] == 1
        and rows <= 8 * _PACKING_BLOCK
    )
    height, owns_rows = (_PACKING_BLOCK, False) if packs else (_BLOCK, not cut.by_panel)
    blocks, parts = _blocks(left, panels, width, height, owns_rows, traits)
    arguments = left.arguments("left") | Arguments({"left_rows": left.line_table()})
    before, after = [], []
    if packs:
        arguments |= right.arguments("right")
        arguments |= given(strip_rows=32 * math.prod(left.view.shape[2 : 1 + left.line_axes]))
    else:
        shared = [] if shared is None else shared
        before = [] if shared else [pack(right, panels, traits)]
        shared += before
        arguments.reads["right"] = shared[0].writes[0]
    is_stacked = step.shape[1] == columns
    arguments |= given(rows_of_group=rows * is_stacked, columns_of_group=columns * (not is_stacked))
    arguments |= given(groups=groups, rows=rows, columns=columns, depth=depth, rows_of_part=step.shape[0])
    if parts > 1:
        partial_sums = StridedView.dense((parts * step.shape[0], step.shape[1]))
        after = sum_of_parts(partial_sums.buffer, parts, step, traits)
        step = Step(step.op, (), partial_sums.shape, (partial_sums,))
    run, own_tile = _RUN_FLOATS // (width * traits.lanes), {"WIDTH": 0, "HEIGHT": 1}
    if depth <= min(_SHORT_SUM, run) and len(step.epilogue.instructions) <= _SHORT_TAIL:
        own_tile = {
            "WIDTH": width,
            "HEIGHT": tallest(width, traits),
            "WHOLE": int(columns % traits.lanes == 0),
        }
        own_tile["FETCHES_WEIGHTS"] = int(depth * columns > _RUN_FLOATS)
    arguments |= given(panels=panels, blocks=blocks, parts=parts, longest_run=run, by_panel=cut.by_panel)
    scratch = (divide_up(rows, blocks) + 2 * own_tile["HEIGHT"] + packs * run) * width * traits.lanes
    tasks, constants = parts * groups * blocks * panels, own_tile | {"PACKS": int(packs)}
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
