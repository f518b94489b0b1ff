"""Convolution in many narrow groups, as in RegNet and ResNeXt."""

from demitasse.devices.base import CpuTraits
from demitasse.kernels.correlation import Correlation
from demitasse.kernels.cpu import slide
from demitasse.kernels.cpu.template import given, launch, task_count
from demitasse.kernels.cpu.tiles import pack
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.gemm import Operand
from demitasse.kernels.step import Arguments, Launch


def _walk(problem: Correlation) -> Walk:
    images = problem.patches.images
    return Walk.of(problem.window, images.shape, (*images.shape[:2], *problem.patches.outputs))


def suits(problem: Correlation, traits: CpuTraits) -> bool:
    is_narrow = problem.groups > 1 < problem.window.size[-1] and problem.filters <= traits.lanes
    return is_narrow and slide.fits(_walk(problem))


def build(problem: Correlation, traits: CpuTraits) -> list[Launch]:
    """The images have their channels last, and the problem's result is (pixels, channels)."""
    walk, images, (groups, pixels, _, k) = _walk(problem), problem.patches.images, problem.gemm
    packing, lines = pack(Operand(problem.weights), 1, traits), images.shape[0] * walk.targets[1]
    tasks = task_count(lines, groups * pixels * k, traits)
    arguments, constants = slide.parameters("WEIGHTED", walk, images.shape[1], traits)
    arguments |= Arguments({"source": images.buffer, "packed": packing.writes[0]})
    arguments |= given(groups=groups, filters=problem.filters, lines=lines, tasks=tasks)
    constants["ACROSS"], scratch = 7, images.shape[1] + traits.lanes
    main = launch(
        "narrow_groups", traits, arguments, tasks, constants, epilogue=problem.step, scratch=scratch
    )
    return [packing, main]
