"""Small windows that keep the channels apart, with their taps compiled in."""

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.template import LINE, given, launch, source, task_count
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import VirtualBuffer, divide_up
from demitasse.ops.types import c_type


def fits(walk: Walk, most_dilation: int = 1) -> bool:
    """Whether slide.h can do a walk, and without too much code."""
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
    """The arguments and the constants that slide.h takes."""
    window, (_, height, width), (_, source_height, source_width) = walk.window, walk.targets, walk.sources
    arguments = given(height=height, width=width, source_height=source_height, source_width=source_width)
    arguments |= given(pad_y=window.pad[1], pad_x=window.pad[2], channels=channels)
    names = ("TAPS_Y", "TAPS_X", "STRIDE_Y", "STRIDE_X", "WHOLE")
    values = (*window.size[1:], *window.stride[1:], int(channels % traits.lanes == 0))
    return arguments, {"MODE": mode, **dict(zip(names, values))}


def build(
    mode: str,
    walk: Walk,
    images: VirtualBuffer,
    weights: VirtualBuffer | None,
    step: Step,
    traits: CpuTraits,
    zero_point: int = 0,
) -> list[Launch]:
    (pixels, channels), (_, height, width) = step.shape, walk.targets
    lines = pixels // (height * width) * divide_up(height, 2)
    operations = pixels * divide_up(channels, traits.lanes) * walk.window.taps
    tasks = task_count(lines * divide_up(channels, LINE), operations, traits)
    arguments, constants = parameters(mode, walk, channels, traits)
    arguments |= Arguments({"source": images, "weights": weights or images}) | given(lines=lines, tasks=tasks)
    constants["SOURCE"] = c_type(images.dtype)
    if zero_point:
        constants["HAS_ZERO_POINT"] = 1
        arguments |= given(zero_point=zero_point)
    scratch, header = channels + traits.lanes, source("slide.h")
    return [
        launch("slide", traits, arguments, tasks, constants, epilogue=step, scratch=scratch, header=header)
    ]
