"""A box of an array's elements that has a copy in shared memory, and how a block's threads go through it.

    EACH_NAME(origin, DO)

gives a thread's element of each turn to `DO(turn, is_in_box, is_in_array, offset, place, ...)`, with its
coordinates at the end. Its turns differ by constants, so an element costs about one instruction.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from demitasse.kernels.epilogue import macro
from demitasse.kernels.view import divide_up, even_part

_SECTOR = 8  # neighbouring threads, from which a load wastes little


class Dimension(NamedTuple):
    stride: int
    limit: int = 0  # if boxes may reach outside


class Side(NamedTuple):
    """It runs along a dimension in `size` steps, of which so many `threads` take neighbouring ones."""

    dimension: int
    step: int
    pitch: int  # in shared memory
    size: int
    threads: int = 1


def _shared_out(sides: Iterable[Side], threads: int) -> list[Side]:
    """Neighbouring threads run along the first sides. Those left over go where they save the most turns."""
    found: list[Side] = []
    waiting = [side for side in sides if side.size > 1]
    while waiting:
        side = waiting[0]
        if side.size > threads and math.prod(own.threads for own in found) >= _SECTOR:
            side = min(waiting, key=lambda own: divide_up(own.size, threads) / own.size)
        waiting.remove(side)
        found.append(side._replace(threads=even_part(side.size, threads)))
        threads //= found[-1].threads
    return found


def _start(offset: int, dimensions: Sequence[Dimension], sides: Sequence[Side]) -> list[str]:
    lines, below = [], 1
    for number, side in enumerate(sides):
        lines.append(f"int along{number} = (unsigned)THREAD_INDEX / {below} % {side.threads};")
        below *= side.threads
    for axis in range(len(dimensions)):
        steps = [f" + along{n} * {side.step}" for n, side in enumerate(sides) if side.dimension == axis]
        lines.append(f"int corner{axis} = (origin)[{axis}]{''.join(steps)};")
    offsets = [f" + corner{axis} * {dimension.stride}" for axis, dimension in enumerate(dimensions)]
    places = [f" + along{number} * {side.pitch}" for number, side in enumerate(sides)]
    return [
        *lines,
        f"int first_offset = {offset}{''.join(offsets)}, first_place = 0{''.join(places)};",
        f"int has_part = {below} == THREADS || THREAD_INDEX < {below};",
    ]


def _turn(number: int, dimensions: Sequence[Dimension], sides: Sequence[Side], passed: Sequence[int]) -> str:
    moved, place, in_box = [0] * len(dimensions), 0, ["has_part"]
    for index, (side, count) in enumerate(zip(sides, passed)):
        moved[side.dimension] += count * side.step
        place += count * side.pitch
        if count + side.threads > side.size:
            in_box.append(f"(along{index} < {side.size - count})")
    coordinates = [f"(corner{axis} + {distance})" for axis, distance in enumerate(moved)]
    limits = [f"((unsigned){at} < {own.limit})" for at, own in zip(coordinates, dimensions) if own.limit]
    offset = sum(distance * dimension.stride for distance, dimension in zip(moved, dimensions))
    tests = f"({' & '.join(in_box)}), ({' & '.join(in_box + limits)})"
    return f"DO({number}, {tests}, first_offset + {offset}, first_place + {place}, {', '.join(coordinates)});"


def source(
    name: str,
    offset: int,
    dimensions: Sequence[Dimension],
    sides: Iterable[Side],
    threads: int,
    *,
    in_given_order: bool = False,
) -> str:
    """It defines EACH_NAME and NAME_TURNS. Threads follow the array's memory, unless `in_given_order`."""
    if not in_given_order:
        sides = sorted(sides, key=lambda side: abs(side.step * dimensions[side.dimension].stride))
    sides = _shared_out(sides, threads)
    starts = itertools.product(*(range(0, side.size, side.threads) for side in reversed(sides)))
    turns = [_turn(number, dimensions, sides, passed[::-1]) for number, passed in enumerate(starts)]
    each = macro(f"EACH_{name}(origin, DO)", _start(offset, dimensions, sides) + turns)
    return f"#define {name}_TURNS {len(turns)}\n{each}"
