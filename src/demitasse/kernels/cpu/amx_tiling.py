"""How AMX's products are shared among the threads. Costs are rough numbers of cycles."""

import itertools

from demitasse.devices.base import CpuTraits
from demitasse.kernels.view import divide_up
from demitasse.ops import free

SIDE = 32  # rows of a strip, columns of a panel and terms of a step, as in amx_bfloat.h
_PRODUCT = 100  # one step of a strip and a panel
_COPY = 130  # of a strip's operand for one step
_FROM_AFAR = 300  # for an operand of one step that is not in the core's own caches
_CACHED_STEPS = 600  # the steps of weights that a thread may keep: 2 KB each
_MOST_SUMS = 144  # of a weight gradient that a thread may keep, in squares of 4 KB
_LONGEST_SIDE = 18  # in those squares
_WAITS = 0.5, 0, 2  # for each choice, the tasks by which the slowest core is taken to end after the others


def _counts(most: int) -> list[int]:
    """The least numbers of blocks that give each size of a block."""
    return sorted({divide_up(most, size) for size in range(1, most + 1)})


@free.computed
def column_blocks(rows: int, groups: int, panels: int, steps: int, choice: int, traits: CpuTraits) -> int:
    """A smaller block stays in the cache and gives more threads work. But each copies the rows again, and
    only with one block does a thread meet its own images from layer to layer."""
    strips, every_panel = divide_up(rows, SIDE), groups * panels

    def cost(blocks: int) -> int:
        width, pieces = divide_up(every_panel, blocks), divide_up(blocks * strips, traits.threads)
        fetches = divide_up(pieces, strips) if width * steps <= _CACHED_STEPS else pieces
        piece = steps * (width * _PRODUCT + divide_up(width, panels) * _COPY)
        piece += (min(steps, 32) + 2 * width) * _FROM_AFAR * (blocks > 1)
        return pieces * piece + fetches * width * steps * _FROM_AFAR

    best = min(_counts(every_panel), key=cost)
    return (best, divide_up(best, 2), min(2 * best, every_panel))[choice]


@free.guessed
def gradient_blocks(
    pixels: int, groups: int, strips: int, panels: int, choice: int, traits: CpuTraits
) -> tuple[int, int, int]:
    """The blocks of rows and of columns, and the splits of the pixels."""
    steps = divide_up(pixels, SIDE)

    def cost(blocks: tuple[int, int, int]) -> float:
        down, across, splits = blocks
        height, width = divide_up(strips, down), divide_up(panels, across)
        step = height * width * _PRODUCT + height * (2 * _COPY + _FROM_AFAR) + width * (_COPY + _FROM_AFAR)
        partial_sums = height * width * 6 * _FROM_AFAR * (splits > 1)
        turns = divide_up(groups * down * across * splits, traits.threads)
        return (turns + _WAITS[choice]) * (divide_up(steps, splits) * step + partial_sums)

    options = [
        (down, across, min(splits, steps))
        for down, across in itertools.product(_counts(strips), _counts(panels))
        if max(sides := (divide_up(strips, down), divide_up(panels, across))) <= _LONGEST_SIDE
        if sides[0] * sides[1] <= _MOST_SUMS
        for splits in {
            max(turns * traits.threads // (groups * down * across), 1) for turns in (1, 2, 3, 4, 6)
        }
    ]
    return min(options, key=cost)
