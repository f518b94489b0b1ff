"""Order the steps, so that buffers die early and, on a device that runs steps side by side, branches overlap.

A weight's gradient is traced with its update, at the very end, which would keep every activation alive.
"""

from collections.abc import Hashable
from dataclasses import replace

from demitasse.kernels.region import Slot
from demitasse.kernels.step import Step
from demitasse.passes.graph import Target
from demitasse.passes.sequence import Sequence

_WORTH_DELAYING = 1 << 18  # bytes


def _earliest(sequence: Sequence, places: list[float], keeps_place: list[bool]) -> None:
    """Put each step that need not keep its place just behind the last one that it must follow."""
    # An output that is also an input has two slots, in the same memory.
    twins = {sequence.reads[key].slot: b.slot for key, b in sequence.writes.items() if key in sequence.reads}
    written: dict[Hashable, float] = {}
    read: dict[Slot, float] = {}
    for number, step in enumerate(sequence.steps):
        sources = [region.slot for region in step.sources]
        if not keeps_place[number]:
            earlier = [written.get(slot, -1) for slot in sources] + [
                read.get(r.slot, -1) for r in step.outputs
            ]
            places[number] = max(earlier) + 1
        for region in step.outputs:
            written[region.slot] = max(written.get(region.slot, -1), places[number])
        for slot in (twins[slot] for slot in sources if slot in twins):
            read[slot] = max(read.get(slot, -1), places[number])


def _delay_maps(sequence: Sequence, places: list[float]) -> None:
    """A recomputed activation could run as soon as the forward pass has, and would then save nothing."""
    twins = {b.slot: sequence.reads[key].slot for key, b in sequence.writes.items() if key in sequence.reads}
    bound = {binding.slot for binding in sequence.writes.values()}
    first_read: dict[Slot, float] = {}
    overwritten: dict[Slot, float] = {}
    for number, step in reversed(list(enumerate(sequence.steps))):
        slots = [region.slot for region in step.outputs]
        if not step.op and slots[0].bytes >= _WORTH_DELAYING and bound.isdisjoint(slots):
            later = [first_read[slot] for slot in slots if slot in first_read]
            later += [overwritten[r.slot] for r in step.operands if r.slot in overwritten]
            places[number] = min(later, default=places[number] + 1) - 1
        for region in step.sources:
            first_read[region.slot] = min(first_read.get(region.slot, places[number]), places[number])
        overwritten.update((twins[slot], places[number]) for slot in slots if slot in twins)


def _is_final(step: Step, read: set[Slot]) -> bool:
    return all(region.slot not in read for region in step.outputs)


def run(sequence: Sequence, target: Target) -> Sequence:
    steps = sequence.steps
    if target.overlaps:
        places = [0.0] * len(steps)
        _earliest(sequence, places, [False] * len(steps))
        _delay_maps(sequence, places)
    else:
        read = {region.slot for step in steps for region in step.sources}
        places = [2.0 * number for number in range(len(steps))]  # with room between them
        _earliest(sequence, places, [not _is_final(step, read) for step in steps])
    return replace(
        sequence, steps=[steps[number] for number in sorted(range(len(steps)), key=places.__getitem__)]
    )
