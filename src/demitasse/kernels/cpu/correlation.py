"""The problem that convolution, and its data gradient with a stride of one, both come down to."""

import math
from dataclasses import dataclass

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.template import given, launch, task_count
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import StridedView, grouped
from demitasse.ops.tensor import Shape
from demitasse.ops.window import Window


@dataclass(frozen=True)
class Correlation:
    """Every window of some images times every filter."""

    images: StridedView
    weights: StridedView  # (groups, filters, *taps, channels), with any strides
    window: Window  # its pad may be negative
    outputs: Shape  # positions on each axis

    @classmethod
    def forward(cls, step: Step, window: Window, groups: int) -> "Correlation":
        return cls(step.inputs[0], grouped(step.inputs[1], groups), window, step.shape[2:])

    @classmethod
    def backward(cls, step: Step, window: Window, groups: int) -> "Correlation":
        flipped = [range(size)[::-1] for size in window.size]
        weights = grouped(step.inputs[1], groups, transposed=True).pick(2, flipped)
        pad = tuple(extent - 1 - pad for extent, pad in zip(window.extent, window.pad))
        return cls(
            step.inputs[0], weights, Window(window.size, window.stride, pad, window.dilation), step.shape[2:]
        )

    @property
    def pixels(self) -> int:
        return self.images.shape[0] * math.prod(self.outputs)

    @property
    def groups(self) -> int:
        return self.weights.shape[0]

    @property
    def filters(self) -> int:
        """In one group, like `channels`."""
        return self.weights.shape[1]

    @property
    def channels(self) -> int:
        return self.weights.shape[-1]


def _padded(images: StridedView, pad: Shape, sizes: Shape, traits: CpuTraits) -> tuple[StridedView, Launch]:
    (batch, channels), channels_last = images.shape[:2], images.is_dense(channels_last=True)
    padded = StridedView.dense((batch, channels, *sizes), channels_last=channels_last)
    pixel = channels if channels_last else 1
    lines = padded.size // (sizes[-1] * pixel)
    tasks = task_count(lines, 2 * padded.size // traits.lanes, traits)
    arguments = Arguments({"source": images.buffer}, {"padded": padded.buffer}) | given(
        lines=lines, tasks=tasks
    )
    axes = {"": (1, 1, *sizes), "source_": (1, 1, *images.shape[2:]), "pad_": (0, 0, *pad)}
    for prefix, (*_, depth, height, width) in axes.items():
        arguments |= given(
            **{f"{prefix}depth": depth, f"{prefix}height": height, f"{prefix}row": width * pixel}
        )
    return padded, launch("pad", traits, arguments, tasks)


def windows(
    images: StridedView, window: Window, outputs: Shape, groups: int, traits: CpuTraits
) -> tuple[StridedView, list[Launch]]:
    """All windows as one view of (groups, batch, *outputs, *taps, channels), and the padding this takes."""
    spans = tuple(
        (count - 1) * stride + extent for count, stride, extent in zip(outputs, window.stride, window.extent)
    )
    launches = []
    if any(window.pad) or any(span > size for span, size in zip(spans, images.shape[2:])):
        images, padding = _padded(images, window.pad, spans, traits)
        launches = [padding]
    channels, positions = images.shape[1] // groups, images.strides[2:]
    shape = (groups, images.shape[0], *outputs, *window.size, channels)
    strides = [channels * images.strides[1], images.strides[0]]
    strides += [
        step * unit for steps in (window.stride, window.dilation) for step, unit in zip(steps, positions)
    ]
    return StridedView(
        images.buffer, shape, tuple(s * (n > 1) for s, n in zip([*strides, images.strides[1]], shape))
    ), launches
