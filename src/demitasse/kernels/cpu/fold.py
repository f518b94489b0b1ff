"""A strided convolution as one with a stride of one and more channels, to which Winograd's method applies."""

from dataclasses import replace

from demitasse.devices.base import CpuTraits
from demitasse.kernels.correlation import Correlation, Patches
from demitasse.kernels.cpu import winograd
from demitasse.kernels.cpu.template import given, launch, task_count
from demitasse.kernels.step import Arguments, Launch
from demitasse.kernels.view import StridedView, divide_up, grouped
from demitasse.ops.tensor import Shape
from demitasse.ops.window import Window


def suits(problem: Correlation) -> bool:
    """Whether at least three taps remain on each axis."""
    window = problem.window
    is_plain = window.rank == 2 and problem.groups == max(window.dilation) == 1 < max(window.stride)
    return is_plain and all(size > 2 * stride for size, stride in zip(window.size, window.stride))


def folded(problem: Correlation) -> Correlation:
    """On new images and weights, which `build` fills."""
    window, patches, step = problem.window, problem.patches, problem.step
    taps = tuple(map(divide_up, window.size, window.stride))
    channels = problem.channels * window.stride[0] * window.stride[1]
    sizes = (outputs + count - 1 for outputs, count in zip(patches.outputs, taps))
    images = StridedView.dense((patches.images.shape[0], channels, *sizes), channels_last=True)
    weights = StridedView.dense((problem.filters, channels, *taps), channels_last=True)
    if problem.has_constant_weights:
        step = replace(step, constant_buffers=step.constant_buffers | {weights.buffer})
    plain = Window(taps, (1, 1), (0, 0), (1, 1))
    return Correlation(Patches(images, plain, patches.outputs, 1, padded=False), grouped(weights, 1), step)


def _fold(source: StridedView, target: StridedView, stride: Shape, pad: Shape, traits: CpuTraits) -> Launch:
    """Both are (images, channels, height, width)."""
    lines = target.shape[0] * target.shape[2]
    tasks = task_count(lines, target.size, traits)
    arguments = Arguments({"source": source.buffer}, {"target": target.buffer})
    arguments |= given(lines=lines, tasks=tasks, height=target.shape[2], width=target.shape[3])
    arguments |= given(**dict(zip(("channels", "source_height", "source_width"), source.shape[1:])))
    arguments |= given(
        **dict(zip(("image_stride", "channel_stride", "y_stride", "x_stride"), source.strides))
    )
    arguments |= given(source_offset=source.offset, step_y=stride[0], step_x=stride[1])
    return launch("fold", traits, arguments | given(pad_y=pad[0], pad_x=pad[1]), tasks)


def build(problem: Correlation, form: winograd.Form, traits: CpuTraits) -> list[Launch]:
    plain, window = folded(problem), problem.window
    weights = (
        replace(view, shape=view.shape[1:], strides=view.strides[1:]).transpose([0, 3, 1, 2])
        for view in (problem.weights, plain.weights)
    )
    return [
        _fold(next(weights), next(weights), window.stride, (0, 0), traits),
        _fold(problem.patches.images, plain.patches.images, window.stride, window.pad, traits),
        *winograd.build(plain, form, traits),
    ]
