"""Let steps write straight into the outputs, unless a later step needs the old value. Drop unused stores."""

import math
from collections.abc import Collection, Hashable
from dataclasses import replace

from demitasse.kernels.region import Region, Slot
from demitasse.kernels.step import Step
from demitasse.passes.graph import ChannelsLast, Layout, Target
from demitasse.passes.sequence import Binding, Sequence, Steps


def _layout(region: Region) -> Layout:
    if region.is_dense():
        return None
    return ChannelsLast(region.shape[0], region.shape[1], math.prod(region.shape[2:]), region.slot.dtype)


def _in_own_slots(sequence: Sequence, steps: Steps) -> dict[Hashable, Region]:
    """Each result as the whole of a slot that steps fill."""
    free, results = {region.slot for step in steps for region in step.outputs}, {}
    for key, region in sequence.results.items():
        is_packed = not region.is_narrow if region.is_dense() else region.is_dense(channels_last=True)
        if not is_packed or region.size != region.slot.size or region.slot not in free:
            region = steps.copied(region, region.has_channels_last)
        free.discard(region.slot)
        results[key] = region
    return results


def _updates_in_place(step: Step, old: Slot, new: Slot) -> bool:
    """Whether each element of `old` is read only by the evaluation of the tail that overwrites it."""
    target = next(region for region in step.outputs if region.slot is new)
    place = target.shape, target.strides, target.offset
    aligned = all((r.shape, r.strides, r.offset) == place for r in step.operands if r.slot is old)
    return aligned and all(region.slot is not old for region in step.inputs)


def _copy_into(steps: Steps, region: Region, binding: Binding) -> None:
    layout, wanted = _layout(region), binding.layout
    if wanted and layout and wanted.shape != layout.shape:
        region = steps.dense(region, False)
    shape = wanted.shape if wanted else region.shape
    steps.add(Step.copy(steps.reshaped(region, shape), steps.reshaped(binding.whole, shape)))


def _with_wanted_outputs(step: Step, read: Collection[Slot], bound: Collection[Slot]) -> Step:
    """Also says which are stored only in case the user looks."""
    if all(region.slot in read for region in step.outputs):
        return step
    pairs = zip(step.outputs, step.tail.outputs)
    outputs, values = zip(*[pair for pair in pairs if pair[0].slot in read or pair[0].slot in bound])
    unread = frozenset([region.slot for region in outputs if region.slot not in read])
    if len(unread) == len(outputs):  # then they are the results that the user is waiting for
        unread = frozenset()
    if len(outputs) == len(step.outputs) and not unread:
        return step
    return replace(step, outputs=outputs, tail=replace(step.tail, outputs=values), unread=unread)


def run(sequence: Sequence, target: Target) -> Sequence:
    steps, writes = Steps(*sequence.steps), {}
    results = _in_own_slots(sequence, steps)
    last_read = {r.slot: index for index, step in enumerate(steps) for r in step.inputs + step.operands}
    first_write = {r.slot: index for index in reversed(range(len(steps))) for r in steps[index].outputs}
    for key, region in results.items():
        port, old, layout = sequence.ports[key], sequence.reads.get(key), _layout(region)
        wanted = old.layout if old else None if port.rarely_changes else layout
        written, needed = first_write[region.slot], last_read.get(old.slot, -1) if old else -1
        is_safe = needed < written
        if old and needed == written:
            is_safe = _updates_in_place(steps[written], old.slot, region.slot)
        if is_safe and layout == wanted:
            writes[key] = Binding(region.slot, layout)
        else:
            writes[key] = Binding(Slot(region.size, wanted.dtype if wanted else port.dtype), wanted)
            _copy_into(steps, region, writes[key])
    read = {region.slot for step in steps for region in step.inputs + step.operands}
    bound = {binding.slot for binding in writes.values()}
    used = [step for step in steps if any(r.slot in read or r.slot in bound for r in step.outputs)]
    kept = [_with_wanted_outputs(step, read, bound) for step in used]
    return replace(sequence, steps=kept, results={}, writes=writes)
