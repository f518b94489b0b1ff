"""Let steps write straight into the outputs, unless a later step needs the old value. Drop unused stores."""

import math
from collections.abc import Collection, Hashable
from dataclasses import replace

from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.passes.graph import ChannelsLast, Layout, Target
from demitasse.passes.step_list import Binding, StepBuilder, StepList


def _layout(view: StridedView) -> Layout:
    if view.is_dense():
        return None
    return ChannelsLast(view.shape[0], view.shape[1], math.prod(view.shape[2:]), view.buffer.dtype)


def _in_own_buffers(step_list: StepList, steps: StepBuilder) -> dict[Hashable, StridedView]:
    """Each result as the whole of a buffer that steps fill."""
    free, results = {view.buffer for step in steps for view in step.outputs}, {}
    for key, view in step_list.results.items():
        is_packed = not view.is_16_bit if view.is_dense() else view.is_dense(channels_last=True)
        if not is_packed or view.size != view.buffer.size or view.buffer not in free:
            view = steps.copied(view, view.has_channels_last)
        free.discard(view.buffer)
        results[key] = view
    return results


def _updates_in_place(step: Step, old: VirtualBuffer, new: VirtualBuffer) -> bool:
    """Whether each element of `old` is read only by the evaluation of the epilogue that overwrites it."""
    target = next(view for view in step.outputs if view.buffer is new)
    place = target.shape, target.strides, target.offset
    aligned = all((r.shape, r.strides, r.offset) == place for r in step.operands if r.buffer is old)
    return aligned and all(view.buffer is not old for view in step.inputs)


def _copy_into(steps: StepBuilder, view: StridedView, binding: Binding) -> None:
    layout, wanted = _layout(view), binding.layout
    if wanted and layout and wanted.shape != layout.shape:
        view = steps.dense(view, False)
    shape = wanted.shape if wanted else view.shape
    steps.add(Step.copy(steps.reshaped(view, shape), steps.reshaped(binding.whole, shape)))


def _with_wanted_outputs(
    step: Step, read: Collection[VirtualBuffer], bound: Collection[VirtualBuffer]
) -> Step:
    """Also says which are stored only in case the user looks."""
    if all(view.buffer in read for view in step.outputs):
        return step
    pairs = zip(step.outputs, step.epilogue.outputs)
    outputs, values = zip(*[pair for pair in pairs if pair[0].buffer in read or pair[0].buffer in bound])
    unread = frozenset([view.buffer for view in outputs if view.buffer not in read])
    if len(unread) == len(outputs):  # then they are the results that the user is waiting for
        unread = frozenset()
    if len(outputs) == len(step.outputs) and not unread:
        return step
    return replace(step, outputs=outputs, epilogue=replace(step.epilogue, outputs=values), unread=unread)


def run(step_list: StepList, target: Target) -> StepList:
    steps, writes = StepBuilder(*step_list.steps), {}
    results = _in_own_buffers(step_list, steps)
    last_read = {r.buffer: index for index, step in enumerate(steps) for r in step.inputs + step.operands}
    first_write = {r.buffer: index for index in reversed(range(len(steps))) for r in steps[index].outputs}
    for key, view in results.items():
        port, old, layout = step_list.ports[key], step_list.reads.get(key), _layout(view)
        wanted = old.layout if old else None if port.rarely_changes else layout
        written, needed = first_write[view.buffer], last_read.get(old.buffer, -1) if old else -1
        is_safe = needed < written
        if old and needed == written:
            is_safe = _updates_in_place(steps[written], old.buffer, view.buffer)
        if is_safe and layout == wanted:
            writes[key] = Binding(view.buffer, layout)
        else:
            writes[key] = Binding(VirtualBuffer(view.size, wanted.dtype if wanted else port.dtype), wanted)
            _copy_into(steps, view, writes[key])
    read = {view.buffer for step in steps for view in step.inputs + step.operands}
    bound = {binding.buffer for binding in writes.values()}
    used = [step for step in steps if any(r.buffer in read or r.buffer in bound for r in step.outputs)]
    kept = [_with_wanted_outputs(step, read, bound) for step in used]
    return replace(step_list, steps=kept, results={}, writes=writes)
