"""Which steps the GPU's templates can take at all."""

import math

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu.template import THREADS
from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView
from demitasse.ops import symbols
from demitasse.ops.tensor import MAX_ELEMENTS
from demitasse.ops.types import FLOATS

_SHARED_BYTES = 32 * 1024  # the least that OpenCL 1.1 promises
_MOST_SCATTERED = 1 << 17  # elements


def has_room(step: Step) -> bool:
    """Kernels compute offsets a little past their arrays and into the padding. These must fit an int."""
    window = getattr(step.op, "window", None)
    sizes = [view.buffer.size for view in step.inputs + step.epilogue_views] + [math.prod(step.shape)]
    if window:
        reach = [
            2 * abs(pad) + span + 8 * stride
            for pad, span, stride in zip(window.pad, window.extent, window.stride)
        ]
        for shape in (step.inputs[0].shape, step.shape):
            sizes.append(shape[1] * math.prod(size + more for size, more in zip(shape[2:], reach)))
    return all(size <= MAX_ELEMENTS // 2 for size in sizes)


def is_launch_bound(view: StridedView) -> bool:
    """Whether going through it against the order of its memory costs less than launching a copy."""
    return symbols.sample(view.size) <= _MOST_SCATTERED


def fits(step: Step, traits: GpuTraits) -> bool:
    takes_types = all(view.buffer.dtype in FLOATS for view in step.inputs)
    return (
        takes_types and traits.threads >= THREADS and traits.shared_bytes >= _SHARED_BYTES and has_room(step)
    )
