"""Let steps write straight into the outputs, unless a later step needs the old value. Drop unused stores."""

import math
from collections.abc import Hashable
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


def _with_wanted_outputs(step: Step, read: set[VirtualBuffer], bound: set[VirtualBuffer]) -> Step | None:
    """Also says which are stored only in case the user looks. None if nothing needs the step."""
    buffers = [view.buffer for view in step.outputs]
    is_any_read = not read.isdisjoint(buffers)
    if read.issuperset(buffers) or (not is_any_read and bound.issuperset(buffers)):
        return step
    wanted = [number for number, buffer in enumerate(buffers) if buffer in read or buffer in bound]
    if not wanted:
        return None
    # If none is read, they are the results that the user is waiting for.
    unread = frozenset(bound.intersection(buffers) - read if is_any_read else ())
    epilogue = replace(step.epilogue, outputs=tuple([step.epilogue.outputs[number] for number in wanted]))
    return replace(
        step, outputs=tuple([step.outputs[number] for number in wanted]), epilogue=epilogue, unread=unread
    )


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
    kept = [own for step in steps if (own := _with_wanted_outputs(step, read, bound))]
    return replace(step_list, steps=kept, results={}, writes=writes)
