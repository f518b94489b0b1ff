"""Launching the kernel that gathers over windows: pooling, depthwise convolution and col2im."""

import math
from dataclasses import replace
from functools import partial

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Patches
from demitasse.kernels.gpu import depthwise
from demitasse.kernels.gpu.channels import by_pixel, formula, widest
from demitasse.kernels.gpu.epilogue import matrix_epilogue
from demitasse.kernels.gpu.limits import fits
from demitasse.kernels.gpu.maps import with_channels_last
from demitasse.kernels.gpu.patches import geometry
from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, general_and_fixed, given
from demitasse.kernels.portable.elements import run_map
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops import pooling
from demitasse.ops.types import FLOAT32
from demitasse.ops.window import Window

_WINDOWS = Template("windows", "contend.h")
_EXACT_INTEGERS = 1 << 24  # a tap's number is kept in a float
_EXACT_IN_16_BITS = 1 << 8
_MOST_TAPS_READ_AGAIN = 9


def gather(
    mode: str,
    source: StridedView,
    step: Step,
    window: Window,
    *,
    backward: bool = False,
    extra: VirtualBuffer | None = None,
    tap_pitch: int = 0,
    fixed: bool = False,
) -> Launch:
    """The modes are those of windows.c. With `tap_pitch`, each tap has channels of its own in the source.

    If the step has a producer, that map computes the source.
    """
    channels, ones = step.shape[1], (1,) * (3 - window.rank)
    images = StridedView.dense(
        (*source.shape[:2], *ones, *source.shape[2:]), source.buffer, channels_last=True
    )
    patches = Patches(images, window.in_three_dimensions(), ones + step.shape[2:], 1, padded=True)
    epilogue = matrix_epilogue(step.channels_last(), channels)
    rows, vectors = math.prod(step.shape) // channels, channels // epilogue.width
    before = step.producer and by_pixel(step.producer)
    prelude = formula("source", before, epilogue.width, 0) if before else arrays({"source": source.buffer})
    prelude |= arrays({"extra": extra} if extra else {})
    prelude |= given(patches=geometry(patches), rows=rows, vectors=Divisor.of(vectors), tap_pitch=tap_pitch)
    return _WINDOWS.launch(
        prelude | epilogue.prelude,
        divide_up(rows * vectors, THREADS),
        fixed=fixed,
        RANK=3,
        MODE=mode,
        BACKWARD=int(backward),
        HAS_PROLOGUE=int(bool(before)),
        HAS_EXTRA=int(extra is not None),
    )


def can_gather_backward(window: Window) -> bool:
    return min(window.pad) >= 0


def _depthwise(step: Step, window: Window, traits: GpuTraits, *, backward: bool, fixed: bool) -> list[Launch]:
    source, weights = step.inputs
    by_tap = weights.transpose([*range(1, len(weights.shape)), 0])
    packed = StridedView.dense(by_tap.shape)
    return [
        *run_map(Step.copy(by_tap, packed), traits),
        gather("WEIGHTED_SUM", source, step, window, backward=backward, extra=packed.buffer, fixed=fixed),
    ]


def depthwise_candidates(step: Step, window: Window, traits: GpuTraits, *, backward: bool) -> list[Candidate]:
    return general_and_fixed("depthwise", partial(_depthwise, step, window, traits, backward=backward))


def _winners(step: Step, window: Window) -> StridedView:
    """A type with few digits is enough for the number of a tap."""
    gradients = step.inputs[1]
    dtype = gradients.buffer.dtype if window.taps <= _EXACT_IN_16_BITS else FLOAT32
    return StridedView.dense(gradients.shape, channels_last=True, dtype=dtype)


def _choosing(step: Step, window: Window, winners: StridedView, *, fixed: bool) -> Launch:
    choosing = replace(step, shape=winners.shape).split(winners)[0]
    return gather("WINNING_TAP", step.inputs[0], choosing, window, fixed=fixed)


def _pool(step: Step, window: Window, *, fixed: bool) -> list[Launch]:
    source = step.inputs[-1]
    if isinstance(step.op, pooling.MaxPoolGradient):
        winners = _winners(step, window)
        return [
            _choosing(step, window, winners, fixed=fixed),
            gather(
                "SUM_WHERE_WON",
                source,
                step.alone(),
                window,
                backward=True,
                extra=winners.buffer,
                fixed=fixed,
            ),
        ]
    mode = "MAXIMUM" if isinstance(step.op, pooling.MaxPool) else "SUM"
    return [
        gather(mode, source, step, window, backward=isinstance(step.op, pooling.SumPoolGradient), fixed=fixed)
    ]


def _max_pool_gradients(step: Step, window: Window, traits: GpuTraits) -> list[Candidate]:
    found, winners = general_and_fixed("pooling", partial(_pool, step, window)), _winners(step, window)
    if route := depthwise.routing(step.alone(), window, winners, traits):
        choose = partial(_choosing, step, window, winners, fixed=True)
        found.append(Candidate("pooling_in_strips", "direct", lambda: [choose(), *route()]))
    return found


def pooling_candidates(step: Step, op: pooling.Pooling, traits: GpuTraits) -> list[Candidate]:
    window = op.window
    if not can_gather_backward(window) or window.taps > _EXACT_INTEGERS:
        return []
    if step.producer:
        before = by_pixel(step.producer)
        if not (
            before
            and fits(step.producer, traits)
            and widest(before) == 4
            and window.taps <= _MOST_TAPS_READ_AGAIN
        ):
            return []
    if isinstance(op, pooling.MaxPoolGradient):
        return with_channels_last(partial(_max_pool_gradients, window=window, traits=traits), step, traits, 1)
    return general_and_fixed("pooling", partial(_pool, step, window))
