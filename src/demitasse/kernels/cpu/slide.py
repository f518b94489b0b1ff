"""Small windows that keep the channels apart, with their taps compiled in."""

import math

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.maps import run_map
from demitasse.kernels.cpu.template import LINE, given, launch, task_count
from demitasse.kernels.cpu.tiles import pack
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.gemm import Operand
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up, grouped
from demitasse.ops import free
from demitasse.ops.types import FLOAT32, c_type

_TASKS_PER_THREAD = 4  # few, since each starts its streams of memory anew


def fits(walk: Walk, most_dilation: int = 1) -> bool:
    """Whether slide.c can do a walk, and without too much code."""
    window = walk.window
    is_plain = not walk.backwards and not walk.tap_pitch and max(window.dilation) <= most_dilation
    is_flat = walk.sources[0] == walk.targets[0] == window.size[0] == 1
    has_no_empty_window = all(
        0 <= pad < size and (targets - 1) * stride - pad < sources
        for pad, size, stride, targets, sources in zip(
            window.pad, window.extent, window.stride, walk.targets, walk.sources
        )
    )
    return is_plain and is_flat and has_no_empty_window and max(window.size) <= 7 and max(window.stride) <= 2


def parameters(
    mode: str, walk: Walk, channels: int, traits: CpuTraits
) -> tuple[Arguments, dict[str, int | str]]:
    """The arguments and the constants that slide.c takes."""
    window, (_, height, width), (_, source_height, source_width) = walk.window, walk.targets, walk.sources
    arguments = given(height=height, width=width, source_height=source_height, source_width=source_width)
    arguments |= given(pad_y=window.pad[1], pad_x=window.pad[2], channels=channels)
    names = ("TAPS_Y", "TAPS_X", "STRIDE_Y", "STRIDE_X", "WHOLE")
    values = (*window.size[1:], *window.stride[1:], int(channels % traits.lanes == 0))
    return arguments, {"MODE": mode, **dict(zip(names, values))}


def pack_taps(weights: StridedView, width: int, traits: CpuTraits) -> list[Launch]:
    """The last launch writes depthwise weights as floats, in panels of `width` vectors."""
    panels, floats = divide_up(weights.shape[0], width * traits.lanes), StridedView.dense(weights.shape)
    if weights.buffer.dtype != FLOAT32:
        return run_map(Step.copy(weights, floats), traits) + pack_taps(floats, width, traits)
    return [pack(Operand(grouped(weights, 1)), panels, traits, panels * width)]


def _block(mode: str, walk: Walk, images: VirtualBuffer, traits: CpuTraits) -> tuple[int, int, int]:
    """Its lines, columns and vectors."""
    is_strided, taps = walk.window.stride[2] > 1, walk.window.taps
    has_pairs = images.dtype == FLOAT32 and traits.lanes < LINE and walk.pixel % (2 * traits.lanes) == 0
    if is_strided and taps <= 9 and has_pairs:
        return 1, 2, 2  # it waits for memory, and a cache line may not stay until its second vector's turn
    if mode == "WEIGHTED" and (is_strided or taps > 25):
        return 1, 7, 1  # two lines would share too little to pay for the weights that they hold
    return 2, 4, 1


def build(
    mode: str,
    walk: Walk,
    images: VirtualBuffer,
    weights: StridedView | None,
    step: Step,
    traits: CpuTraits,
    zero_point: int = 0,
) -> list[Launch]:
    (pixels, channels), (down, across, width) = step.shape, _block(mode, walk, images, traits)
    lines = pixels // math.prod(walk.targets) * divide_up(walk.targets[1], down)
    operations = pixels * divide_up(channels, traits.lanes) * walk.window.taps
    pieces = free.smallest(lines * divide_up(channels, LINE), _TASKS_PER_THREAD * traits.threads)
    tasks, taps = task_count(pieces, operations, traits), pack_taps(weights, width, traits) if weights else []
    arguments, constants = parameters(mode, walk, channels, traits)
    arguments |= Arguments({"source": images, "weights": taps[-1].writes[0] if taps else images})
    arguments |= given(lines=lines, tasks=tasks)
    constants |= {"SOURCE": c_type(images.dtype), "DOWN": down, "ACROSS": across, "WIDTH": width}
    if zero_point:
        constants["HAS_ZERO_POINT"] = 1
        arguments |= given(zero_point=zero_point)
    return [*taps, launch("slide", traits, arguments, tasks, constants, epilogue=step)]
