"""Portable reductions and matrix products."""

import math
from collections.abc import Callable, Sequence

from demitasse.devices.base import Traits
from demitasse.kernels.portable.elements import each_element, in_shape, reshaped
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView, merged_shape
from demitasse.ops.custom import Array
from demitasse.ops.reduction import NeighbourSum, Reduce, Softmax
from demitasse.ops.tensor import Shape

_LONGEST_RUN = 256  # longer sums are done in stages, which keeps all threads busy and rounding errors small


# The arrays have two kept axes and two reduced ones. A part is a run of `length` of the reduced elements.
def _sum(part: int, kept: int, length: int, x: Array) -> float:
    total = 0.0
    for term in range(part * length, part * length + min(length, x.shape[2] * x.shape[3] - part * length)):
        total += x[kept // x.shape[1], kept % x.shape[1], term // x.shape[3], term % x.shape[3]]
    return total


def _dot(part: int, kept: int, length: int, x: Array, y: Array) -> float:
    total = 0.0
    for term in range(part * length, part * length + min(length, x.shape[2] * x.shape[3] - part * length)):
        a, b, c, d = kept // x.shape[1], kept % x.shape[1], term // x.shape[3], term % x.shape[3]
        total += x[a, b, c, d] * y[a, b, c, d]
    return total


def _max(part: int, kept: int, length: int, x: Array) -> float:
    best = -math.inf
    for term in range(part * length, part * length + min(length, x.shape[2] * x.shape[3] - part * length)):
        best = max(best, x[kept // x.shape[1], kept % x.shape[1], term // x.shape[3], term % x.shape[3]])
    return best


def _as_two_axes(views: Sequence[StridedView], axes: Sequence[int]) -> Shape:
    sizes = (1, *merged_shape(views, axes))
    return math.prod(sizes[:-1]), sizes[-1]


def reduce(step: Step, op: Reduce, traits: Traits) -> list[Launch]:
    kept_axes = [axis for axis in range(len(step.shape)) if axis not in op.axes]
    shape = _as_two_axes(step.inputs, kept_axes) + _as_two_axes(step.inputs, op.axes)
    arranged = [reshaped(view.transpose([*kept_axes, *op.axes]), shape, traits) for view in step.inputs]
    inputs, launches = [view for view, _ in arranged], [copy for _, copies in arranged for copy in copies]
    kept, terms = shape[0] * shape[1], shape[2] * shape[3]
    functions: dict[str, Callable[..., float]] = {"sum": _sum, "dot": _dot, "max": _max}
    function = functions[op.kind]
    while terms > _LONGEST_RUN:
        terms = -(-terms // _LONGEST_RUN)
        parts = StridedView.dense((terms, kept))
        stage = Step(op, (), parts.shape, (parts,))
        launches += each_element(stage, traits, function, [_LONGEST_RUN, *inputs], _LONGEST_RUN)
        inputs = [StridedView.dense((1, terms, 1, kept), parts.buffer).transpose([0, 3, 2, 1])]
        function = _max if op.kind == "max" else _sum
    return launches + in_shape(
        step, (1, kept), traits, lambda last: each_element(last, traits, function, [terms, *inputs], terms)
    )


def _neighbours(
    image: int, channel: int, place: int, x: Array, before: int, after: int, squares: bool
) -> float:
    total = 0.0
    for other in range(max(channel - before, 0), min(channel + after + 1, x.shape[1])):
        value = x[image, other, place]
        total += value * value if squares else value
    return total


def neighbour_sum(step: Step, op: NeighbourSum, traits: Traits) -> list[Launch]:
    shape = (*step.shape[:2], math.prod(step.shape[2:]))
    given = [step.inputs[0].reshape(shape), op.before, op.after, op.of_squares]
    return in_shape(step, shape, traits, lambda flat: each_element(flat, traits, _neighbours, given))


def _softmax(row: int, column: int, x: Array) -> float:
    largest = -math.inf
    for other in range(x.shape[1]):
        largest = max(largest, x[row, other])
    total = 0.0
    for other in range(x.shape[1]):
        total += math.exp(x[row, other] - largest)
    return math.exp(x[row, column] - largest) / total


def softmax(step: Step, op: Softmax, traits: Traits) -> list[Launch]:
    shape = math.prod(step.shape[: op.axis]), step.shape[op.axis]
    given = [step.inputs[0].reshape(shape)]
    return in_shape(step, shape, traits, lambda flat: each_element(flat, traits, _softmax, given))


def _product(batch: int, row: int, column: int, left: Array, right: Array) -> float:
    total = 0.0
    for start in range(0, left.shape[2], _LONGEST_RUN):
        part = 0.0
        for term in range(start, min(start + _LONGEST_RUN, left.shape[2])):
            part += left[batch, row, term] * right[batch, term, column]
        total += part
    return total


def product(step: Step, traits: Traits) -> list[Launch]:
    given = [view.reshape((1, *view.shape)[-3:]) for view in step.inputs]
    depth = step.inputs[0].shape[-1]
    return in_shape(
        step,
        (1, *step.shape)[-3:],
        traits,
        lambda batched: each_element(batched, traits, _product, given, depth),
    )
