"""Which of a list of calls may run side by side: on a GPU in a graph, and on a CPU in stages."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

_REMEMBERED = 1024  # nodes. A parent further back may be needless, which does no harm


class Access(NamedTuple):
    memory: Hashable
    writes: bool
    value: Hashable  # calls that fill the same value write different parts of it


class Node(NamedTuple):
    call: int
    parents: list[int]  # the calls that it must follow, without those that it follows anyway
    is_critical: bool  # whether it is on the longest chain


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


def _longest_chain(earlier: Sequence[set[int]]) -> list[int]:
    lengths, heirs = [1] * len(earlier), {}
    for number in reversed(range(len(earlier))):
        for other in earlier[number]:
            if lengths[number] + 1 >= lengths[other]:
                lengths[other], heirs[other] = lengths[number] + 1, number
    chain = [lengths.index(max(lengths))]
    while chain[-1] in heirs:
        chain.append(heirs[chain[-1]])
    return chain


def nodes(calls: Iterable[Sequence[Access]]) -> list[Node]:
    """One or more calls as a graph, with parents before their children.

    Its only root starts the longest chain: a GPU takes longer to start a graph that has several.
    """
    earlier = list(dependencies(calls))
    root, *_ = chain = _longest_chain(earlier)
    critical, found = set(chain), [Node(root, [], True)]
    places, ancestors = {root: 0}, {root: 1}  # bit n stands for the node so many places back
    for number in (number for number in range(len(earlier)) if number != root):
        parents, known, places[number] = [], 1, len(found)
        for other in sorted(earlier[number] or {root}, key=places.__getitem__, reverse=True):
            distance = min(places[number] - places[other], _REMEMBERED)
            if not known >> distance & 1:
                parents.append(other)
                known |= ancestors[other] << distance & (1 << _REMEMBERED) - 1
        ancestors[number] = known
        found.append(
            Node(number, sorted(parents, key=lambda other: other not in critical), number in critical)
        )
    return found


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
