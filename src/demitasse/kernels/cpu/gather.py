"""Windows that keep the channels apart: pooling, depthwise convolution, and their gradients."""

import functools
import math
from functools import partial

import numpy as np

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu import slide
from demitasse.kernels.cpu.maps import by_pixel
from demitasse.kernels.cpu.template import given, launch, task_count
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops import free, pooling
from demitasse.ops.types import c_type

_MODES: dict[type, str] = {pooling.MaxPool: "LARGEST", pooling.MaxPoolIndex: "PLACE"}


@free.computed
@functools.lru_cache(64)
def _tables(walk: Walk, tap_unit: int | None) -> tuple[VirtualBuffer, VirtualBuffer]:
    """The spans and the entries of gather.c. Without a `tap_unit`, a tap is a place in a plane."""
    window, counts, entries = walk.window, [], []
    for axis in range(3):
        targets = np.arange(walk.targets[axis])[:, None]
        stride, dilation, pad = window.stride[axis], window.dilation[axis], window.pad[axis]
        taps = np.broadcast_to(np.arange(window.size[axis]), (len(targets), window.size[axis]))
        if walk.backwards:
            sources, misses = np.divmod(targets + pad - taps * dilation, stride)
        else:
            sources, misses = targets * stride + taps * dilation - pad, np.zeros_like(taps)
        hits = (misses == 0) & (sources >= 0) & (sources < walk.sources[axis])
        places = sources[hits] * math.prod(walk.sources[axis + 1 :])
        numbers = taps[hits] * math.prod(window.size[axis + 1 :])
        entries.append(
            np.c_[places * walk.pixel + numbers * walk.tap_pitch, numbers * tap_unit if tap_unit else places]
        )
        counts.append(hits.sum(1))
    ends = np.cumsum(np.concatenate(counts))
    spans = np.c_[ends - np.concatenate(counts), ends]
    return VirtualBuffer.holding(spans.astype(np.int32)), VirtualBuffer.holding(
        np.concatenate([*entries, [[0, 0]]]).astype(np.int32)
    )


def gather(
    mode: str,
    walk: Walk,
    source: VirtualBuffer,
    extra: VirtualBuffer | None,
    step: Step,
    traits: CpuTraits,
    images: range | None = None,
) -> list[Launch]:
    """The step's result is (pixels, channels). The source holds only `images`, by default all of them."""
    if mode in ("SUM", "LARGEST") and slide.fits(walk):
        return slide.build(mode, walk, source, None, step, traits)
    channels, (depth, height, width) = step.shape[1], walk.targets
    first, count = (images.start, len(images)) if images else (0, step.shape[0] // (depth * height * width))
    spans, entries = _tables(walk, channels if mode == "WEIGHTED" else None)
    lines = count * depth * height
    tasks = task_count(lines, lines * width * divide_up(channels, traits.lanes) * walk.window.taps, traits)
    arguments = Arguments({"source": source, "extra": extra or source, "spans": spans, "entries": entries})
    arguments |= given(depth=depth, height=height, width=width, channels=channels, lines=lines, tasks=tasks)
    arguments |= given(image_stride=math.prod(walk.sources) * walk.pixel)
    arguments |= given(first_row=first * depth * height * width)
    constants = {"MODE": mode, "SOURCE": c_type(source.dtype)}
    return [launch("gather", traits, arguments, tasks, constants, epilogue=step)]


def pool(step: Step, op: pooling.Pooling, traits: CpuTraits) -> list[Launch]:
    source, window, before, places = step.inputs[-1], op.window, [], None
    mode = _MODES.get(type(step.op), "SUM")
    if isinstance(step.op, pooling.MaxPoolGradient):
        index = StridedView.dense(source.shape, channels_last=True)
        placing = pooling.MaxPoolIndex(window)
        before = pool(Step(placing, step.inputs[:1], index.shape, (index,)), placing, traits)
        mode, places = "MATCHING", index.buffer
    backwards = isinstance(step.op, pooling.MaxPoolGradient | pooling.SumPoolGradient)
    walk = Walk.of(window, source.shape, step.shape, backwards=backwards)
    return before + by_pixel(step, traits, partial(gather, mode, walk, source.buffer, places, traits=traits))
