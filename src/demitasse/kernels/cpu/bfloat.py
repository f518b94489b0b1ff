"""Products in bfloat16, on AVX-512's instruction that multiplies two pairs of them and adds in float.

A pair of neighbours along K takes the place of one float. So operands in pairs go through the tiled product
as any others do, and only its inner loop differs.
"""

from dataclasses import replace
from functools import partial

from demitasse.devices.base import CpuTraits
from demitasse.kernels.correlation import Correlation
from demitasse.kernels.cpu.maps import as_matrix
from demitasse.kernels.cpu.patches import windows
from demitasse.kernels.cpu.template import given, launch, offsets, task_count
from demitasse.kernels.cpu.tiles import PanelTiling, multiply
from demitasse.kernels.gemm import Operand, matrices
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import StridedView, divide_up


def _in_pairs(source: StridedView, traits: CpuTraits) -> tuple[StridedView, Launch]:
    """A dense copy, whose last axis is half as long."""
    target = StridedView.dense((*source.shape[:-1], divide_up(source.shape[-1], 2)))
    rows = offsets(source.shape[:-1], source.strides[:-1])
    tasks = task_count(rows.size, source.size // traits.lanes, traits)
    arguments = Arguments({"source": source.buffer, "source_rows": rows}, {"target": target.buffer})
    arguments |= given(source_offset=source.offset, stride=source.strides[-1], length=source.shape[-1])
    return target, launch("pairs", traits, arguments | given(rows=rows.size, tasks=tasks), tasks)


def correlate(problem: Correlation, tiling: PanelTiling, traits: CpuTraits) -> list[Launch]:
    """The images have their channels last, and the step's result is (pixels, channels)."""
    batch, _, *positions = problem.patches.images.shape
    by_group = StridedView.dense(
        (problem.patches.images.size // problem.channels, problem.channels), problem.patches.images.buffer
    )
    (pairs, rounding), (weights, packing) = _in_pairs(by_group, traits), _in_pairs(problem.weights, traits)
    images = StridedView.dense(
        (batch, problem.groups * pairs.shape[1], *positions), pairs.buffer, channels_last=True
    )
    patches, padding = windows(replace(problem.patches, images=images), traits)
    step = problem.step
    if problem.has_constant_weights:
        step = replace(step, constant_buffers=step.constant_buffers | {weights.buffer})
    left = Operand(patches, 1 + problem.window.rank)
    return [
        packing,
        rounding,
        *padding,
        *multiply(left, Operand(weights), step, tiling, traits, in_pairs=True),
    ]


def product(step: Step, tiling: PanelTiling, traits: CpuTraits) -> list[Launch]:
    (left, rounding), (right, packing) = (_in_pairs(view, traits) for view in matrices(step))
    build = partial(multiply, Operand(left), Operand(right), tiling=tiling, traits=traits, in_pairs=True)
    return [packing, rounding, *as_matrix(step, step.shape[-1], traits, build)]
