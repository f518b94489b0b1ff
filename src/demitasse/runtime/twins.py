"""Steps that differ only in their buffers. A kernel is built for the first, and the rest follow."""

from collections.abc import Hashable, Sequence

from demitasse.kernels.step import Choice, Launch, Step
from demitasse.kernels.view import VirtualBuffer


def form(step: Step, buffers: dict[VirtualBuffer, int]) -> Hashable:
    """All that a kernel can depend on. The step's buffers are numbered in `buffers`."""
    views = [
        (
            buffers.setdefault(buffer := view.buffer, len(buffers)),
            view.shape,
            view.strides,
            view.offset,
            buffer.size,
            buffer.dtype,
            buffer in step.constant_buffers,
            buffer in step.unread,
        )
        for view in step.inputs + step.operands + step.outputs
    ]
    zeros = repr(step.epilogue.constants) if 0 in step.epilogue.constants else None  # 0.0 equals -0.0
    return step.op, step.shape, step.epilogue, zeros, step.producer and form(step.producer, buffers), *views


def moved(choices: Sequence[Choice], step: Step, buffers: dict[VirtualBuffer, VirtualBuffer]) -> list[Choice]:
    """The choices that were made for a twin. Each step gets scratch of its own, and tables are shared."""
    steps = [step.producer, step.alone()] if step.producer and len(choices) > 1 else [step]
    for choice in choices:
        for launch in choice.launches:
            for buffer in launch.buffers:
                if buffer not in buffers:
                    is_table = buffer.contents is not None
                    buffers[buffer] = buffer if is_table else VirtualBuffer(buffer.size, buffer.dtype)
    return [
        Choice(
            own,
            choice.candidate,
            [
                Launch(kernel, tuple([buffers[buffer] for buffer in used]), scalars, tasks, scratch)
                for kernel, used, scalars, tasks, scratch in choice.launches
            ],
        )
        for own, choice in zip(steps, choices)
    ]
