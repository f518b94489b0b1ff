"""The two classic ways to convolve, which benchmarks ask for by name. The implicit product beats both."""

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.correlation import Correlation, windows
from demitasse.kernels.cpu.maps import run_map
from demitasse.kernels.cpu.template import given, launch, offsets, task_count
from demitasse.kernels.cpu.tiles import Factor, cuts, multiply, pack
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import StridedView, divide_up

_MOST_UNFOLDED = 1 << 28  # floats


def can_unfold(problem: Correlation) -> bool:
    return problem.pixels * problem.weights.size // problem.filters <= _MOST_UNFOLDED


def unfolded(problem: Correlation, traits: CpuTraits, step: Step) -> list[Launch]:
    """Copy every window into a row of a matrix, and multiply. The step's result is (pixels, channels)."""
    patches, launches = windows(problem.images, problem.window, problem.outputs, problem.groups, traits)
    matrix = StridedView.dense(patches.shape)
    launches += run_map(Step.copy(patches, matrix), traits)
    cut = cuts(problem.pixels, problem.filters, traits)[0]
    return launches + multiply(
        Factor(matrix, 1 + problem.window.rank), Factor(problem.weights), step, cut, traits
    )


def direct(problem: Correlation, traits: CpuTraits, step: Step) -> list[Launch]:
    patches, launches = windows(problem.images, problem.window, problem.outputs, problem.groups, traits)
    last, vectors = 1 + problem.window.rank, divide_up(problem.filters, traits.lanes)
    lines = offsets(patches.shape[1:last], patches.strides[1:last])
    taps = offsets(patches.shape[last + 1 : -1], patches.strides[last + 1 : -1])
    packing = pack(Factor(problem.weights), vectors, traits)
    items = problem.groups * divide_up(vectors, 2) * lines.size
    tasks = task_count(items, problem.pixels * problem.weights.size // traits.lanes, traits)
    arguments = Arguments({"images": patches.buffer, "packed": packing.writes[0]})
    arguments |= Arguments({"line_starts": lines, "tap_starts": taps})
    arguments |= given(groups=problem.groups, filters=problem.filters, channels=problem.channels, tasks=tasks)
    arguments |= given(lines=lines.size, width=patches.shape[last], taps=taps.size)
    arguments |= given(group_stride=patches.strides[0], pixel_stride=patches.strides[last])
    return [*launches, packing, launch("direct", traits, arguments, tasks, epilogue=step)]
