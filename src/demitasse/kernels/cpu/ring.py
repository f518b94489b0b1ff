"""Depthwise convolution through a ring of lines that stays in the first cache."""

import math
from functools import partial

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu import slide
from demitasse.kernels.cpu.maps import by_pixel
from demitasse.kernels.cpu.template import LINE, given, launch, source, task_count
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.step import Arguments, Candidate, Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import free
from demitasse.ops.types import c_type

ACROSS = 7  # neighbours that are computed together
_MOST_DILATION = 4
_RING_FLOATS = 4096  # half of the first cache
_SHORTEST_BAND, _USUAL_BAND = 7, 28  # lines
_PANELS = 64, 32  # channels
_CROWDING_BYTES = 2048  # pixels that are a multiple of this apart share two sets of the first cache


def fits(walk: Walk) -> bool:
    return slide.fits(walk, _MOST_DILATION)


def parameters(
    walk: Walk, channels: int, width: int, traits: CpuTraits
) -> tuple[Arguments, dict[str, int | str]]:
    """The arguments and the constants that ring.h takes, for panels of `width` vectors."""
    arguments, constants = slide.parameters("WEIGHTED", walk, channels, traits)
    constants |= {"ACROSS": ACROSS, "WHOLE_PANELS": int(channels % (width * traits.lanes) == 0)}
    constants |= {"DILATION_Y": walk.window.dilation[1], "DILATION_X": walk.window.dilation[2]}
    return arguments, constants


@free.computed
def _bands(images: int, height: int, threads: int) -> int:
    """Each thread gets bands of its own, since it meets their pixels in the next step."""
    owners = threads // math.gcd(threads, images)
    return min(max(height // (owners * _USUAL_BAND), 1) * owners, divide_up(height, _SHORTEST_BAND))


def _build(
    walk: Walk, inputs: tuple[StridedView, ...], zero_point: int, width: int, traits: CpuTraits, step: Step
) -> list[Launch]:
    (images, weights), (pixels, channels), window = inputs, step.shape, walk.window
    panel, taps = width * traits.lanes, slide.pack_taps(weights, width, traits)
    panels, batch = divide_up(channels, panel), images.shape[0]
    strip_width = max(_RING_FLOATS // (panel * window.extent[1] * window.stride[2] * ACROSS), 1) * ACROSS
    pitch = (free.smallest(strip_width, walk.targets[2] + ACROSS) - 1) * window.stride[2] + window.extent[2]
    bands, strips = _bands(batch, walk.targets[1], traits.threads), divide_up(walk.targets[2], strip_width)
    operations = pixels * panels * width * window.taps
    tasks = task_count(batch * bands * strips * panels, operations // 4, traits)
    arguments, constants = parameters(walk, channels, width, traits)
    arguments |= Arguments({"source": images.buffer, "taps": taps[-1].writes[0]})
    arguments |= given(images=batch, bands=bands, strips=strips, panels=panels, tasks=tasks)
    arguments |= given(strip_width=strip_width, pitch=pitch, zero_point=zero_point)
    constants |= {"PANEL": panel, "SOURCE": c_type(images.buffer.dtype), "FETCHES": 0}
    scratch, header = LINE + (window.extent[1] + 1) * pitch * panel, source("ring.h")
    main = launch("ring", traits, arguments, tasks, constants, epilogue=step, scratch=scratch, header=header)
    return [*taps, main]


def among(
    others: list[Candidate], step: Step, walk: Walk, traits: CpuTraits, zero_point: int = 0
) -> list[Candidate]:
    """The other candidates of a depthwise convolution, and this kernel's if it fits."""
    if not fits(walk) or step.shape[1] < min(_PANELS):
        return others
    own = [
        Candidate(
            f"ring_w{width}",
            "direct",
            partial(by_pixel, step, traits, partial(_build, walk, step.inputs, zero_point, width, traits)),
        )
        for width in (panel // traits.lanes for panel in _PANELS if panel <= step.shape[1])
    ]
    is_crowded = step.shape[1] * step.inputs[0].buffer.dtype.itemsize % _CROWDING_BYTES == 0
    return others + own if slide.fits(walk) and not is_crowded else own + others
