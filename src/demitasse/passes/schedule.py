"""Order the steps, so that buffers die early and, on a device that runs steps side by side, branches overlap.

A weight's gradient is traced with its update, at the very end, which would keep every activation alive.
"""

from collections.abc import Hashable
from dataclasses import replace

from demitasse.kernels.step import Step
from demitasse.kernels.view import VirtualBuffer
from demitasse.ops import symbols
from demitasse.passes.graph import Target
from demitasse.passes.step_list import StepList

_WORTH_DELAYING = 1 << 18  # bytes


def _earliest(step_list: StepList, places: list[float], keeps_place: list[bool]) -> None:
    """Put each step that need not keep its place just behind the last one that it must follow."""
    # An output that is also an input has two buffers, in the same memory.
    twins = {
        step_list.reads[key].buffer: b.buffer for key, b in step_list.writes.items() if key in step_list.reads
    }
    written: dict[Hashable, float] = {}
    read: dict[VirtualBuffer, float] = {}
    for number, step in enumerate(step_list.steps):
        sources = [view.buffer for view in step.sources]
        if not keeps_place[number]:
            earlier = [written.get(buffer, -1) for buffer in sources] + [
                read.get(r.buffer, -1) for r in step.outputs + step.kept
            ]
            places[number] = max(earlier) + 1
        for view in step.outputs + step.kept:
            written[view.buffer] = max(written.get(view.buffer, -1), places[number])
        for buffer in (twins[buffer] for buffer in sources if buffer in twins):
            read[buffer] = max(read.get(buffer, -1), places[number])


def _delay_maps(step_list: StepList, places: list[float]) -> None:
    """A recomputed activation could run as soon as the forward pass has, and would then save nothing."""
    twins = {
        b.buffer: step_list.reads[key].buffer for key, b in step_list.writes.items() if key in step_list.reads
    }
    bound = {binding.buffer for binding in step_list.writes.values()}
    first_read: dict[VirtualBuffer, float] = {}
    overwritten: dict[VirtualBuffer, float] = {}
    for number, step in reversed(list(enumerate(step_list.steps))):
        buffers = [view.buffer for view in step.outputs + step.kept]
        if not step.op and symbols.sample(buffers[0].bytes) >= _WORTH_DELAYING and bound.isdisjoint(buffers):
            later = [first_read[buffer] for buffer in buffers if buffer in first_read]
            later += [overwritten[r.buffer] for r in step.operands if r.buffer in overwritten]
            places[number] = min(later, default=places[number] + 1) - 1
        for view in step.sources:
            first_read[view.buffer] = min(first_read.get(view.buffer, places[number]), places[number])
        overwritten.update((twins[buffer], places[number]) for buffer in buffers if buffer in twins)


def _is_final(step: Step, read: set[VirtualBuffer]) -> bool:
    return all(view.buffer not in read for view in step.outputs + step.kept)


def run(step_list: StepList, target: Target) -> StepList:
    steps = step_list.steps
    if target.overlaps:
        places = [0.0] * len(steps)
        _earliest(step_list, places, [False] * len(steps))
        _delay_maps(step_list, places)
    else:
        read = {view.buffer for step in steps for view in step.sources}
        places = [2.0 * number for number in range(len(steps))]  # with room between them
        _earliest(step_list, places, [not _is_final(step, read) for step in steps])
    return replace(
        step_list, steps=[steps[number] for number in sorted(range(len(steps)), key=places.__getitem__)]
    )
