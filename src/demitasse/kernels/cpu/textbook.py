"""The two classic ways to convolve, which benchmarks ask for by name. The implicit product beats both."""

import math

from demitasse.devices.base import CpuTraits
from demitasse.kernels.correlation import Correlation
from demitasse.kernels.cpu.maps import run_map
from demitasse.kernels.cpu.patches import windows
from demitasse.kernels.cpu.template import given, launch, offsets, task_count
from demitasse.kernels.cpu.tiles import multiply, pack, panel_tilings
from demitasse.kernels.gemm import Operand
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import StridedView, divide_up

_LARGEST_IM2COL = 1 << 28  # floats


def fits_im2col(problem: Correlation) -> bool:
    return math.prod(problem.patches.shape) <= _LARGEST_IM2COL


def by_im2col(problem: Correlation, traits: CpuTraits) -> list[Launch]:
    """Copy every window into a row of a matrix, and multiply."""
    patches, launches = windows(problem.patches, traits)
    matrix = StridedView.dense(patches.shape)
    launches += run_map(Step.copy(patches, matrix), traits)
    tiling = panel_tilings(problem.gemm.m, problem.filters, traits)[0]
    return launches + multiply(
        Operand(matrix, 1 + problem.window.rank), Operand(problem.weights), problem.step, tiling, traits
    )


def direct(problem: Correlation, traits: CpuTraits) -> list[Launch]:
    patches, launches = windows(problem.patches, traits)
    last, vectors = 1 + problem.window.rank, divide_up(problem.filters, traits.lanes)
    lines = offsets(patches.shape[1:last], patches.strides[1:last])
    taps = offsets(patches.shape[last + 1 : -1], patches.strides[last + 1 : -1])
    packing = pack(Operand(problem.weights), vectors, traits)
    items = problem.groups * divide_up(vectors, 2) * lines.size
    tasks = task_count(items, problem.gemm.m * problem.weights.size // traits.lanes, traits)
    arguments = Arguments({"images": patches.buffer, "packed": packing.writes[0]})
    arguments |= Arguments({"line_starts": lines, "tap_starts": taps})
    arguments |= given(groups=problem.groups, filters=problem.filters, channels=problem.channels, tasks=tasks)
    arguments |= given(lines=lines.size, width=patches.shape[last], taps=taps.size)
    arguments |= given(group_stride=patches.strides[0], pixel_stride=patches.strides[last])
    return [*launches, packing, launch("direct", traits, arguments, tasks, epilogue=problem.step)]
