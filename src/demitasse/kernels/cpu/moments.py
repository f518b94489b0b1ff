"""BatchNorm's two sums in one pass, for images with their channels last."""

import math
from functools import partial

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.maps import as_matrix
from demitasse.kernels.cpu.reduction import sum_of_parts
from demitasse.kernels.cpu.template import given, launch, task_count
from demitasse.kernels.step import Arguments, Candidate, Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import free
from demitasse.ops.reduction import SumAndDot

_MOST_ROWS = 1024  # in one part, which keeps rounding errors small
_FEWEST_ROWS = 64


@free.computed
def _parts(rows: int, columns: int, traits: CpuTraits) -> tuple[int, int]:
    """And the tasks."""
    tasks = task_count(divide_up(rows, _FEWEST_ROWS), rows * columns // (4 * traits.lanes), traits)
    return divide_up(rows, _MOST_ROWS * tasks) * tasks, tasks


def _build(inputs: list[StridedView], centred: bool, traits: CpuTraits, step: Step) -> list[Launch]:
    (x, y, *_), centre, (rows, columns) = inputs, inputs[-1], inputs[0].shape
    parts, tasks = _parts(rows, columns, traits)
    sums = StridedView.dense((2 * parts, columns))
    arguments = Arguments({"x": x.buffer, "y": y.buffer, "centre": centre.buffer})
    arguments |= given(x_offset=x.offset, y_offset=y.offset, centre_offset=centre.offset)
    arguments |= given(x_stride=x.strides[0], y_stride=y.strides[0])
    arguments |= given(rows=rows, columns=columns, parts=parts, tasks=tasks)
    constants = {"CENTRED": int(centred), "HAS_CENTRE": int(centred or len(inputs) == 3)}
    result, scratch = Step(step.op, (), sums.shape, (sums,)), 2 * (columns + traits.lanes)
    main = launch("moments", traits, arguments, tasks, constants, epilogue=result, scratch=scratch)
    return [main, *sum_of_parts(sums.buffer, parts, step, traits)]


def candidates(step: Step, op: SumAndDot, traits: CpuTraits) -> list[Candidate]:
    shape = step.inputs[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in op.axes]
    matrix = math.prod(shape[axis] for axis in op.axes), math.prod(shape[axis] for axis in kept)
    arranged = [view.transpose([*op.axes, *kept]).reshape(matrix) for view in step.inputs]
    inputs = [view for view in arranged if view and view.strides[1] == 1]
    if len(inputs) < len(arranged) or (op.centred and inputs[1].strides[0]):
        return []
    build = partial(_build, inputs, op.centred, traits)
    return [Candidate("one_pass", "direct", partial(as_matrix, step, matrix[1], traits, build))]
