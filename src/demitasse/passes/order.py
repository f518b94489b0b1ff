"""Steps that can be joined and replaced, in an order that stays right."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from demitasse.kernels.step import Step
from demitasse.kernels.view import VirtualBuffer
from demitasse.passes.step_list import StepList

_MOST_MOVED = 8  # steps


class Order:
    """Steps keep their numbers. Of two that use memory which one writes, the earlier has the lower place."""

    def __init__(self, step_list: StepList) -> None:
        self._step_list, reads, writes = step_list, step_list.reads, step_list.writes
        self.bound = {binding.buffer for binding in writes.values()}
        # An output that is also an input has two buffers, in the same memory.
        pairs = [(reads[key].buffer, binding.buffer) for key, binding in writes.items() if key in reads]
        self._twins = dict(pairs) | {new: old for old, new in pairs}
        self.steps: dict[int, Step] = {}
        self._places: dict[int, float] = {}
        self.readers = defaultdict[VirtualBuffer, set[int]](set)
        self.writers = defaultdict[VirtualBuffer, set[int]](set)
        self._count = 0
        for place, step in enumerate(step_list.steps):
            self._add(step, place)

    def _add(self, step: Step, place: float) -> int:
        number, self._count = self._count, self._count + 1
        self.steps[number], self._places[number] = step, place
        for view in step.sources:
            self.readers[view.buffer].add(number)
        for view in step.outputs + step.kept:
            self.writers[view.buffer].add(number)
        return number

    def _remove(self, number: int) -> float:
        step = self.steps.pop(number)
        for view in step.sources:
            self.readers[view.buffer].discard(number)
        for view in step.outputs + step.kept:
            self.writers[view.buffer].discard(number)
        return self._places.pop(number)

    def _conflicts(self, number: int) -> Iterator[int]:
        step = self.steps[number]
        written = step.outputs + step.kept
        for views, others in ((step.sources + written, self.writers), (written, self.readers)):
            for view in views:
                yield from others[view.buffer]
                yield from others[self._twins.get(view.buffer, view.buffer)]

    def depends(self, first: int, second: int) -> bool:
        return second in self._conflicts(first)

    def overwrites(self, second: int, first: int) -> bool:
        """Whether the second step stores into memory that the first reads."""
        twins = [self._twins.get(view.buffer, view.buffer) for view in self.steps[second].outputs]
        return any(first in self.readers[buffer] for buffer in twins)

    def meeting_place(self, first: int, second: int, *, may_hasten: bool = True) -> float | None:
        """Where one step could do the work of both, if anywhere. The second's place is best."""
        early, late = self._places[first], self._places[second]
        before, after = ([self._places[other] for other in self._conflicts(own)] for own in (second, first))
        earliest = max((place for place in before if early < place < late), default=-math.inf)
        latest = min((place for place in after if early < place < late), default=math.inf)
        if early >= late or earliest >= latest or (latest < late and not may_hasten):
            return None
        return late if late < latest else early if earliest < early else (earliest + latest) / 2

    def make_way(self, first: int, second: int) -> None:
        """Move behind the second step the few between the two that wait for the first, if it needs none."""
        places, late = self._places, self._places[second]
        moved, waiting, limit = set[int](), [first], late + 1
        while waiting:
            number = waiting.pop()
            later = {other for other in self._conflicts(number) if places[other] > places[number]}
            limit = min([limit, *(places[other] for other in later if places[other] > late)])
            waiting += {other for other in later - moved if places[other] <= late}
            moved.update(waiting)
            if second in moved or len(moved) > _MOST_MOVED:
                return
        for count, number in enumerate(sorted(moved, key=places.__getitem__), 1):
            places[number] = late + (limit - late) * count / (len(moved) + 1)

    def can_delay(self, first: int, second: int) -> bool:
        """Whether the operands of the first step still have their values when the second has run."""
        twins = [self._twins.get(view.buffer, view.buffer) for view in self.steps[first].operands]
        places = [self._places[number] for buffer in twins for number in self.writers[buffer]]
        return not any(self._places[first] <= place <= self._places[second] for place in places)

    def join(self, first: int, second: int, step: Step, place: float) -> int:
        self._remove(first)
        self._remove(second)
        return self._add(step, place)

    def replace(self, number: int, *steps: Step) -> None:
        place = self._remove(number)
        for step in steps:
            self._add(step, place)
            place = math.nextafter(place, math.inf)

    def step_list(self) -> StepList:
        numbers = sorted(self.steps, key=self._places.__getitem__)
        return replace(self._step_list, steps=[self.steps[number] for number in numbers])
