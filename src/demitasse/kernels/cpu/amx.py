"""Products and convolutions in bfloat16 on AMX."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from demitasse.devices.base import CpuTraits
from demitasse.kernels import correlation
from demitasse.kernels.correlation import Correlation, Patches
from demitasse.kernels.cpu.amx_tiling import SIDE, column_blocks, gradient_blocks
from demitasse.kernels.cpu.maps import as_matrix, run_map
from demitasse.kernels.cpu.patches import windows
from demitasse.kernels.cpu.reduction import sum_of_parts
from demitasse.kernels.cpu.template import given, launch, offsets, source, task_count
from demitasse.kernels.cpu.widening import Candidates, widened
from demitasse.kernels.gemm import Operand, matrices
from demitasse.kernels.step import Arguments, Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up, merged_shape
from demitasse.ops import free
from demitasse.ops.convolution import (
    AnyConvolution,
    Convolution,
    ConvolutionDataGradient,
    ConvolutionWeightGradient,
)
from demitasse.ops.product import MatrixProduct
from demitasse.ops.types import INT32, bfloat16

_HEADERS = "amx.h", "amx_bfloat.h"
_CHUNK = 12  # steps between two visits to a weight gradient's sums
_MOST_PHASES = 16  # of a strided data gradient, each of which has launches of its own
_FEWEST_ROWS = 8  # of a product of matrices
_ROWS_THAT_PAY_FOR_PACKING = 64


def _in_bfloat(view: StridedView, channels_last: bool, traits: CpuTraits) -> tuple[StridedView, list[Launch]]:
    if view.is_16_bit and view.is_dense(channels_last=channels_last):
        return view, []
    copy = StridedView.dense(view.shape, channels_last=channels_last, dtype=bfloat16())
    return copy, run_map(Step.copy(view, copy), traits)


def _windows(patches: Patches, traits: CpuTraits) -> tuple[Operand, list[Launch]]:
    images, copies = _in_bfloat(patches.images, True, traits)
    view, padding = windows(replace(patches, images=images), traits)
    return Operand(view, 1 + patches.window.rank), copies + padding


def _tables(operand: Operand) -> tuple[VirtualBuffer, VirtualBuffer, int]:
    """Where the rows start, where the runs of neighbours start within a row, and the length of a run."""
    view, first = operand.view, 1 + operand.mn_axes
    runs = view.reshape(view.shape[:first] + merged_shape([view], range(first, len(view.shape))))
    assert runs
    shape, strides, length = runs.shape[first:], runs.strides[first:], 1
    if strides and strides[-1] == 1:
        shape, strides, length = shape[:-1], strides[:-1], shape[-1]
    return offsets(view.shape[1:first], view.strides[1:first]), offsets(shape, strides), length


def _pack(right: Operand, traits: CpuTraits) -> Launch:
    view, (groups, columns, terms) = right.view, right.shape
    panels, steps = divide_up(columns, SIDE), divide_up(terms, SIDE)
    packed = VirtualBuffer(groups * panels * steps * SIDE * SIDE // 2, INT32)
    tasks = task_count(groups * panels * steps, packed.size // 2, traits)
    reads = {"right": view.buffer, "places": offsets(view.shape[2:], view.strides[2:])}
    arguments = Arguments(reads, {"packed": packed}) | given(right_offset=view.offset, tasks=tasks)
    arguments |= given(groups=groups, columns=columns, terms=terms, panels=panels, steps=steps)
    arguments |= given(group_stride=view.strides[0], column_stride=view.strides[1])
    flat = view.reshape(right.shape)
    constants = {"ALONG": int(bool(flat and flat.strides[2] == 1)), "ACROSS": int(view.strides[1] == 1)}
    return launch("amx_weights", traits, arguments, tasks, constants, header=source(*_HEADERS))


def _multiply(left: Operand, right: Operand, step: Step, choice: int, traits: CpuTraits) -> list[Launch]:
    """The step's last axis has the columns of all groups, and its others have the rows."""
    (groups, columns, terms), rows, view = right.shape, left.mn, left.view
    step = step.reshape((rows, groups * columns)) or step
    panels, steps = divide_up(columns, SIDE), divide_up(terms, SIDE)
    blocks = column_blocks(rows, groups, panels, steps, choice, traits)
    pieces = blocks * divide_up(rows, SIDE)
    tasks = task_count(pieces, divide_up(rows, SIDE) * groups * panels * (steps + 4) * 64, traits)
    packing, (row_starts, run_starts, length) = _pack(right, traits), _tables(left)
    pitch = 16 * (steps + 1 | 1)  # with room for a line too many, and spread over the sets of the cache
    reads = {"left": view.buffer, "left_rows": row_starts, "left_runs": run_starts}
    arguments = Arguments(reads | {"packed": packing.writes[0]})
    arguments |= given(left_offset=view.offset, group_stride=view.strides[0])
    arguments |= given(rows=rows, columns=columns, groups=groups, runs=run_starts.size, length=length)
    arguments |= given(panels=panels, steps=steps, pitch=pitch, blocks=blocks, tasks=tasks)
    inner = range(1, len(step.shape) - 1)
    arguments |= given(**{f"size{axis}": step.shape[axis] for axis in inner})
    place = [
        "(row)" + "".join(f" / size{later}" for later in inner[axis:]) + f" % size{axis}" * (axis > 0)
        for axis in range(len(step.shape) - 1)
    ]
    constants: dict[str, int | str] = {
        "PLACE(row)": ", ".join(place),
        "WHOLE": int(free.is_multiple(columns, SIDE)),
        "WHOLE_RUNS": int(free.is_multiple(length, SIDE)),
    }
    scratch, header = SIDE * (2 * SIDE + pitch), source(*_HEADERS)
    return [
        packing,
        launch(
            "amx_product", traits, arguments, tasks, constants, epilogue=step, scratch=scratch, header=header
        ),
    ]


def _correlate(problem: Correlation, choice: int, traits: CpuTraits) -> list[Launch]:
    left, launches = _windows(problem.patches, traits)
    return launches + _multiply(left, Operand(problem.weights), problem.step, choice, traits)


def _forward(step: Step, op: AnyConvolution, choice: int, traits: CpuTraits) -> list[Launch]:
    return _correlate(correlation.forward(step, op.window, op.groups), choice, traits)


def _data_gradient(step: Step, op: AnyConvolution, choice: int, traits: CpuTraits) -> list[Launch]:
    gradients, launches = _in_bfloat(step.inputs[0], True, traits)
    phases, maps = correlation.phases(replace(step, inputs=(gradients, step.inputs[1])), op.window, op.groups)
    launches += [item for phase in phases for item in _correlate(phase, choice, traits)]
    return launches + [item for own in maps for item in run_map(own, traits)]


def _weight_gradient(step: Step, op: AnyConvolution, choice: int, traits: CpuTraits) -> list[Launch]:
    gradients, launches = _in_bfloat(step.inputs[1], True, traits)
    patches, copies = _windows(Patches.of(step.inputs[0], op.window, gradients.shape[2:], op.groups), traits)
    (groups, pixels, columns), filters = patches.shape, step.shape[0] // op.groups
    row_starts, run_starts, length = _tables(patches)
    strips, panels = divide_up(filters, SIDE), divide_up(run_starts.size * divide_up(length, 16), 2)
    down, across, splits = gradient_blocks(pixels, groups, strips, panels, choice, traits)
    splits = free.smallest(splits, divide_up(pixels, SIDE))  # none may be empty
    height, width = divide_up(strips, down), divide_up(panels, across)
    reads = {"images": patches.view.buffer, "image_rows": row_starts, "image_runs": run_starts}
    arguments = Arguments(reads | {"gradients": gradients.buffer})
    arguments |= given(pixels=pixels, groups=groups, filters=filters, channels=step.shape[1])
    arguments |= given(runs=run_starts.size, length=length, group_stride=patches.view.strides[0])
    arguments |= given(row_blocks=down, column_blocks=across, splits=splits, longest_chunk=_CHUNK)
    scratch = SIDE * SIDE * (2 * height * width + (height + width) * _CHUNK) // 2
    tasks, header = splits * groups * down * across, source(*_HEADERS)

    def build(matrix: Step) -> list[Launch]:
        after = []
        if splits > 1:
            parts = StridedView.dense((splits * step.shape[0], columns))
            after = sum_of_parts(parts.buffer, splits, matrix, traits)
            matrix = Step(step.op, (), parts.shape, (parts,))
        main = launch(
            "amx_gradient", traits, arguments, tasks, epilogue=matrix, scratch=scratch, header=header
        )
        return [main, *after]

    return launches + copies + as_matrix(step.channels_last(), columns, traits, build)


def _product(step: Step, op: MatrixProduct, choice: int, traits: CpuTraits) -> list[Launch]:
    left, right = matrices(step)
    left, launches = _in_bfloat(left, False, traits)
    return launches + _multiply(Operand(left), Operand(right), step, choice, traits)


_BUILDERS: dict[type, Callable[[Step, Any, int, CpuTraits], list[Launch]]] = {
    Convolution: _forward,
    ConvolutionDataGradient: _data_gradient,
    ConvolutionWeightGradient: _weight_gradient,
    MatrixProduct: _product,
}


def _is_depthwise(step: Step, op: AnyConvolution) -> bool:
    weights = step.shape if isinstance(op, ConvolutionWeightGradient) else step.inputs[1].shape
    return op.groups == weights[0] > 1 == weights[1]


@free.guessed
def _has_rows(rows: int, least: int) -> bool:
    return rows >= least


def _suits(step: Step) -> bool:
    if isinstance(step.op, MatrixProduct):
        is_plain = len(step.shape) == 2 and not step.inputs[1].is_16_bit
        return is_plain and _has_rows(step.shape[0], _FEWEST_ROWS)
    return (
        not isinstance(step.op, ConvolutionDataGradient) or math.prod(step.op.window.stride) <= _MOST_PHASES
    )


def _pays(step: Step) -> bool:
    """Whether it is the better guess. Few filters or a short sum leave most of a tile empty."""
    if isinstance(step.op, MatrixProduct):
        is_packed_once = step.inputs[1].buffer in step.constant_buffers
        return is_packed_once or _has_rows(step.shape[0], _ROWS_THAT_PAY_FOR_PACKING)
    if not isinstance(step.op, Convolution | ConvolutionDataGradient):
        return True
    is_picture = not step.inputs[0].is_16_bit and step.inputs[1].size // step.shape[1] <= SIDE
    return step.shape[1] // step.op.groups >= SIDE // 2 and not is_picture


def before(others: Candidates) -> Candidates:
    """AMX's candidates where it may be used, and then the others. Only their depthwise ones read bfloat16."""

    def candidates(step: Step, op: AnyConvolution | MatrixProduct, traits: CpuTraits) -> list[Candidate]:
        if step.precision != "bf16" or not traits.has_bfloat_tiles:
            return others(step, op, traits)
        if not isinstance(op, MatrixProduct) and _is_depthwise(step, op):
            return others(step, op, traits)
        in_float = widened(others)(replace(step, precision="fp32"), op, traits)
        if not _suits(step):
            return in_float
        build = partial(_BUILDERS[type(op)], step, op)
        own = [
            Candidate(f"amx_{choice}", "implicit_gemm", partial(build, choice, traits)) for choice in range(3)
        ]
        if not _pays(step):
            return in_float + own
        return [*own, in_float[0], *(item._replace(contends=False) for item in in_float[1:])]

    return candidates
