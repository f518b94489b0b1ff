"""Elementwise steps, and epilogues that their anchor cannot take along."""

import math
from collections.abc import Callable

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.template import given, launch, task_count
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import free

_PATCH = 2048  # elements


def _in_planes(step: Step, traits: CpuTraits) -> Step:
    """The step with the axis for the vectors last, and before it the one that other arrays are packed on."""
    step = step.simplified()
    if len(step.shape) == 1:
        return step.reshape((1, *step.shape)) or step
    order = list(range(len(step.shape)))
    packed = [
        axis for axis in order[:-1] for r in step.operands if r.strides[axis] == 1 and r.strides[-1] > 1
    ]
    if packed:
        order.insert(-1, order.pop(packed[0]))
    if step.shape[order[-1]] < min(traits.lanes // 2, step.shape[order[-2]]):
        order[-2:] = order[-1], order[-2]
    return step.transpose(order)


def run_map(step: Step, traits: CpuTraits) -> list[Launch]:
    step = _in_planes(step, traits)
    *planes, rows, columns = step.shape
    # A narrow patch uses up the cache lines of a transposed array before they are evicted.
    # A few interleaved rows, such as a picture's colours, go in one patch, so that threads share no lines.
    transposes = any(view.strides[-1] > 4 for view in step.epilogue_views)
    interleaves = not transposes and any(view.strides[-1] > 1 for view in step.epilogue_views)
    widest = traits.lanes if transposes else _PATCH // 4 if interleaves else _PATCH
    patch_columns = free.smallest(columns, widest)
    patch_rows = _PATCH // patch_columns
    patches = math.prod(planes) * divide_up(rows, patch_rows) * divide_up(columns, patch_columns)
    tasks = task_count(patches, math.prod(step.shape) * len(step.epilogue_views) // traits.lanes, traits)
    arguments = given(rows=rows, columns=columns, patch_rows=patch_rows, patch_columns=patch_columns)
    arguments |= given(patches=patches, tasks=tasks, **{f"size{axis}": n for axis, n in enumerate(planes)})
    axes = range(len(planes))
    constants = {
        "PLANE_COORDINATES": " ".join(f"int plane{a} = rest % size{a}; rest /= size{a};" for a in axes[::-1]),
        "LEADING": "".join(f"plane{axis}, " for axis in axes),
    }
    return [launch("map", traits, arguments, tasks, constants, epilogue=step)]


def as_matrix(
    step: Step, columns: int, traits: CpuTraits, build: Callable[[Step], list[Launch]]
) -> list[Launch]:
    """Build a step whose kernel sees its result as rows of `columns`, with its epilogue apart if need be."""
    matrix = step.reshape((math.prod(step.shape) // columns, columns))
    if matrix and matrix.outputs[0].strides[1] <= 1:
        return build(matrix)
    anchor, epilogue = step.split(StridedView.dense(step.shape))
    return as_matrix(anchor, columns, traits, build) + run_map(epilogue, traits)


def by_pixel(step: Step, traits: CpuTraits, build: Callable[[Step], list[Launch]]) -> list[Launch]:
    """Likewise for images: a row for each pixel, and a column for each channel."""
    return as_matrix(step.channels_last(), step.shape[1], traits, build)
