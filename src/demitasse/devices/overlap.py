"""Which of a list of calls may run side by side: on a GPU in streams, and on a CPU in stages."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple


class Access(NamedTuple):
    memory: Hashable
    writes: bool
    value: Hashable  # calls that fill the same value write different parts of it


class Placement(NamedTuple):
    stream: int
    awaited: list[int]  # calls on other streams that must have ended


def dependencies(calls: Iterable[Sequence[Access]]) -> Iterator[set[int]]:
    """For each call, the earlier ones that it must follow."""
    writers: defaultdict[Hashable, set[int]] = defaultdict(set)
    readers: defaultdict[Hashable, set[int]] = defaultdict(set)
    filling: dict[Hashable, tuple[Hashable, set[int]]] = {}  # the value, and what its writers must follow
    for number, accesses in enumerate(calls):
        earlier: set[int] = set()
        for memory, writes, value in sorted(accesses, key=lambda access: access.writes):
            if not writes:
                earlier |= writers[memory]
                readers[memory].add(number)
                continue
            if readers[memory] or memory not in filling or filling[memory][0] != value:
                filling[memory] = value, writers.pop(memory, set()) | readers.pop(memory)
            earlier |= filling[memory][1]
            writers[memory].add(number)
        yield earlier - {number}


def place(calls: Iterable[Sequence[Access]], streams: int) -> list[Placement]:
    """A call goes behind one that it must follow anyway, or else on the stream that has been idle longest."""
    placements: list[Placement] = []
    ended: list[list[int]] = []  # for each call and stream: the last call known to have ended when it has
    last = [-1] * streams
    for number, earlier in enumerate(dependencies(calls)):
        needed = [max((ended[other][stream] for other in earlier), default=-1) for stream in range(streams)]
        free = [stream for stream in range(streams) if needed[stream] == last[stream]]
        stream = max(free, key=last.__getitem__) if free else min(range(streams), key=last.__getitem__)
        known = list(ended[last[stream]]) if last[stream] >= 0 else [-1] * streams
        awaited = []
        for other in sorted(earlier, reverse=True):
            if known[placements[other].stream] < other:
                awaited.append(other)
                known = list(map(max, known, ended[other]))
        known[stream] = last[stream] = number
        ended.append(known)
        placements.append(Placement(stream, awaited))
    return placements


def stages(calls: Iterable[Sequence[Access]], widest: int) -> list[list[int]]:
    """Groups of calls, each of which may start when the groups before it have ended."""
    found: list[list[int]] = []
    places: list[int] = []
    for number, earlier in enumerate(dependencies(calls)):
        # A call that moved far ahead would leave its results to grow cold.
        place = max(len(found) - widest, 0, *(places[other] + 1 for other in earlier))
        while place < len(found) and len(found[place]) == widest:
            place += 1
        if place == len(found):
            found.append([])
        found[place].append(number)
        places.append(place)
    return found
