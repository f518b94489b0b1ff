"""Sums, dot products and maxima."""

import math
from collections.abc import Sequence
from functools import partial

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.maps import as_matrix, by_pixel
from demitasse.kernels.cpu.template import given, launch, offsets, task_count
from demitasse.kernels.step import Arguments, Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up, merged_shape
from demitasse.ops import free
from demitasse.ops.reduction import NeighbourSum, Reduce

_MOST_TERMS = 1024  # in one part: longer sums are done in stages, which keeps rounding errors small
_LONGEST_RUN = 4096
_SPAN = 1024  # as in reduction.c


@free.guessed
def _parts(terms: int, pieces: int, operations: int, along: bool, traits: CpuTraits) -> int:
    wanted = task_count(pieces * (terms if along else terms // 64), operations // 4, traits)
    return max(divide_up(terms, _MOST_TERMS), divide_up(wanted, pieces) if pieces < 2 * traits.threads else 1)


def reduce(
    kind: str,
    inputs: Sequence[StridedView],
    row_axes: int,
    step: Step,
    traits: CpuTraits,
    *,
    along: bool = False,
) -> list[Launch]:
    """The inputs are (*rows, *terms, neighbours), and the step's result is a matrix: see reduction.c."""
    (rows, columns), shape = step.shape, inputs[0].shape
    term_shape, length, last_length = shape[row_axes:-1], shape[-1], shape[-1]
    term_strides = [view.strides[row_axes:-1] for view in inputs]
    if along and not term_shape and length > _LONGEST_RUN:
        term_shape, term_strides = (divide_up(length, _LONGEST_RUN),), [(_LONGEST_RUN,)] * len(inputs)
        length, last_length = _LONGEST_RUN, (length - 1) % _LONGEST_RUN + 1
    terms, pieces = math.prod(term_shape), rows * divide_up(columns, _SPAN)
    operations = math.prod(shape) * len(inputs) // traits.lanes + 8 * rows * along
    parts = _parts(terms, pieces, operations, along, traits)
    tasks = task_count(pieces * parts, operations, traits)
    arguments = given(rows=rows, columns=columns, terms=terms, parts=parts, tasks=tasks)
    arguments |= given(length=length, last_length=last_length)
    for name, view, strides in zip("xy", inputs, term_strides):
        tables = offsets(shape[:row_axes], view.strides[:row_axes]), offsets(term_shape, strides)
        arguments.reads |= {name: view.buffer, f"{name}_rows": tables[0], f"{name}_terms": tables[1]}
        arguments.numbers[f"{name}_offset"] = view.offset
    after = []
    if parts > 1:
        partial_results = StridedView.dense((parts * rows, columns))
        after = sum_of_parts(partial_results.buffer, parts, step, traits, "max" if kind == "max" else "sum")
        step = Step(step.op, (), partial_results.shape, (partial_results,))
    constants = {"KIND": ord(kind[0]), "ALONG": int(along)}
    return [launch("reduction", traits, arguments, tasks, constants, epilogue=step), *after]


def sum_of_parts(
    buffer: VirtualBuffer, parts: int, step: Step, traits: CpuTraits, kind: str = "sum"
) -> list[Launch]:
    """Finish a step whose result, a matrix, lies in a buffer as several partial ones."""
    return reduce(
        kind, [StridedView.dense((parts, *step.shape), buffer).transpose([1, 0, 2])], 1, step, traits
    )


def _build(step: Step, op: Reduce, inner: int, traits: CpuTraits) -> list[Launch]:
    """`inner` is the axis along which the inputs are packed."""
    outer_first = sorted(
        range(len(step.shape)), key=lambda axis: (axis == inner, -step.inputs[0].strides[axis])
    )
    kept = [axis for axis in outer_first if axis not in op.axes]
    reduced = [axis for axis in outer_first if axis in op.axes]
    along, rows, terms = inner in op.axes, merged_shape(step.inputs, kept), merged_shape(step.inputs, reduced)
    rows, columns = (rows, ()) if along else (rows[:-1], rows[-1:])
    order = [*range(len(rows)), *range(len(rows + columns), len(rows + columns + terms))] + [len(rows)] * (
        not along
    )
    arranged = [view.transpose(kept + reduced).reshape(rows + columns + terms) for view in step.inputs]
    inputs = [view.transpose(order) for view in arranged if view]
    build = partial(reduce, op.kind, inputs, len(rows), traits=traits, along=along)
    return as_matrix(step.transpose(kept + reduced), math.prod(columns), traits, build)


def candidates(step: Step, op: Reduce, traits: CpuTraits) -> list[Candidate]:
    packed = [axis for axis in range(len(step.shape)) if all(view.strides[axis] == 1 for view in step.inputs)]
    return [Candidate("vectors", "direct", partial(_build, step, op, axis, traits)) for axis in packed[:1]]


def neighbour_sum(step: Step, op: NeighbourSum, traits: CpuTraits) -> list[Launch]:
    def build(matrix: Step) -> list[Launch]:
        rows, columns = matrix.shape
        pitch = columns + op.before + op.after + 2 * traits.lanes
        batch = divide_up(1024, pitch)
        tasks = task_count(rows, 8 * rows * divide_up(columns, traits.lanes), traits)
        arguments = Arguments({"x": step.inputs[0].buffer}) | given(rows=rows, columns=columns, tasks=tasks)
        arguments |= given(before=op.before, after=op.after, batch=batch)
        constants = {"OF_SQUARES": int(op.of_squares)}
        return [
            launch("neighbours", traits, arguments, tasks, constants, epilogue=matrix, scratch=batch * pitch)
        ]

    return by_pixel(step, traits, build)
