"""The patches of images as one strided view."""

from demitasse.devices.base import CpuTraits
from demitasse.kernels.correlation import Patches
from demitasse.kernels.cpu.template import given, launch, task_count
from demitasse.kernels.step import Arguments, Launch
from demitasse.kernels.view import StridedView
from demitasse.ops.tensor import Shape
from demitasse.ops.types import c_type


def _padded(images: StridedView, pad: Shape, sizes: Shape, traits: CpuTraits) -> tuple[StridedView, Launch]:
    (batch, channels), channels_last = images.shape[:2], images.is_dense(channels_last=True)
    padded = StridedView.dense(
        (batch, channels, *sizes), channels_last=channels_last, dtype=images.buffer.dtype
    )
    pixel = channels if channels_last else 1
    lines = padded.size // (sizes[-1] * pixel)
    # A copy waits for memory, and most of its source is in the caches of other cores.
    tasks = task_count(lines, 8 * padded.size // traits.lanes, traits)
    arguments = Arguments({"source": images.buffer}, {"padded": padded.buffer}) | given(
        lines=lines, tasks=tasks
    )
    axes = {"": (1, 1, *sizes), "source_": (1, 1, *images.shape[2:]), "pad_": (0, 0, *pad)}
    for prefix, (*_, depth, height, width) in axes.items():
        arguments |= given(
            **{f"{prefix}depth": depth, f"{prefix}height": height, f"{prefix}row": width * pixel}
        )
    return padded, launch("pad", traits, arguments, tasks, {"ELEMENT": c_type(images.buffer.dtype)})


def windows(patches: Patches, traits: CpuTraits) -> tuple[StridedView, list[Launch]]:
    """All windows as one view of (groups, batch, *outputs, *taps, channels), and the padding this takes."""
    images, window, outputs, groups = patches.images, patches.window, patches.outputs, patches.groups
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
    strides = [stride * (size > 1) for stride, size in zip([*strides, images.strides[1]], shape)]
    return StridedView(images.buffer, shape, tuple(strides)), launches
