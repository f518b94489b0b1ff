"""Products of matrices."""

from functools import partial

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu import bfloat
from demitasse.kernels.cpu.maps import as_matrix, run_map
from demitasse.kernels.cpu.reduction import sum_of_parts
from demitasse.kernels.cpu.template import given, launch, offsets, task_count
from demitasse.kernels.cpu.tiles import PanelTiling, multiply, panel_tilings
from demitasse.kernels.gemm import Operand, matrices
from demitasse.kernels.step import Arguments, Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops.product import MatrixProduct
from demitasse.ops.tensor import Shape

_LARGE_MATRIX = 1 << 20  # floats; more than a core's own caches hold


def dense(view: StridedView, shape: Shape, traits: CpuTraits) -> tuple[StridedView, list[Launch]]:
    """A view in another shape with its last axis packed, and the copy that this takes, if any."""
    result = view.reshape(shape)
    if result and (result.strides[-1] == 1 or shape[-1] == 1):
        return result, []
    copy = StridedView.dense(view.shape)
    return StridedView.dense(shape, copy.buffer), run_map(Step.copy(view, copy), traits)


def by_tap(weights: StridedView, traits: CpuTraits) -> tuple[VirtualBuffer, list[Launch]]:
    """Depthwise weights with their channels last."""
    flat, copies = dense(weights.transpose([*range(1, len(weights.shape)), 0]), (weights.size,), traits)
    return flat.buffer, copies


def dots(many: StridedView, row_axes: int, few: StridedView, step: Step, traits: CpuTraits) -> list[Launch]:
    """`many` is (*rows, *runs, length), packed along its last axis, and `few` is (others, ...) likewise.

    The step's result is (others, rows).
    """
    few, copies = dense(few, (few.shape[0], few.size // few.shape[0]), traits)
    rows = offsets(many.shape[:row_axes], many.strides[:row_axes])
    runs = offsets(many.shape[row_axes:-1], many.strides[row_axes:-1])
    tasks = task_count(divide_up(rows.size, 4), rows.size * few.size // traits.lanes, traits)
    arguments = Arguments({"many": many.buffer, "many_rows": rows, "many_runs": runs, "few": few.buffer})
    arguments |= given(many_offset=many.offset, few_offset=few.offset, few_stride=few.strides[0], tasks=tasks)
    arguments |= given(rows=rows.size, runs=runs.size, length=many.shape[-1], others=few.shape[0])
    return [*copies, launch("dots", traits, arguments, tasks, epilogue=step)]


def _one_row(step: Step, traits: CpuTraits) -> list[Launch]:
    (left, right), (k, columns) = step.inputs, step.inputs[1].shape
    flat, copies = dense(right, (right.size,), traits)
    tasks = task_count(divide_up(k, 64), right.size // traits.lanes, traits)
    partial_sums = VirtualBuffer(tasks * columns)
    arguments = Arguments({"left": left.buffer, "right": flat.buffer}, {"partial": partial_sums})
    arguments |= given(left_offset=left.offset, left_stride=left.strides[1], right_offset=flat.offset)
    arguments |= given(all_k=k, columns=columns, tasks=tasks)
    main = launch("one_row", traits, arguments, tasks)
    return [*copies, main, *sum_of_parts(partial_sums, tasks, step, traits)]


def _tiled(step: Step, tiling: PanelTiling, traits: CpuTraits) -> list[Launch]:
    left, right = map(Operand, matrices(step))
    return as_matrix(
        step, step.shape[-1], traits, partial(multiply, left, right, tiling=tiling, traits=traits)
    )


def candidates(step: Step, op: MatrixProduct, traits: CpuTraits) -> list[Candidate]:
    left, right = step.inputs
    tiled = [
        Candidate(f"tiles_{tiling}", "gemm", partial(_tiled, step, tiling, traits))
        for tiling in panel_tilings(step.shape[-2], step.shape[-1], traits)
    ]
    if step.precision == "bf16":
        # Rounding an operand in each pass may cost more than it saves.
        place = 0 if right.buffer in step.constant_buffers else len(tiled)
        tiled[place:place] = [
            Candidate(f"bfloat_{tiling}", "gemm", partial(bfloat.product, step, tiling, traits))
            for tiling in panel_tilings(step.shape[-2], step.shape[-1], traits)
        ]
    if len(step.shape) == 3:
        return tiled
    if step.shape[0] == 1 and right.buffer in step.constant_buffers and right.size >= _LARGE_MATRIX:
        # Timing on random data, which has no zeros, would not show what this kernel saves.
        return [Candidate("one_row", "direct", partial(_one_row, step, traits))]
    if right.strides[0] == 1 and step.shape[0] <= 16:
        direct = Candidate("dots", "direct", partial(dots, right.transpose([1, 0]), 1, left, step, traits))
        return [direct, *tiled] if step.shape[0] <= 4 else [*tiled, direct]
    return tiled
