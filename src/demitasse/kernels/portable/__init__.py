"""Kernels that compute one element at a time. They run any step on any device."""

from dataclasses import replace
from functools import partial

from demitasse.devices.base import Traits
from demitasse.kernels import registry
from demitasse.kernels.portable import windows
from demitasse.kernels.portable.elements import each_element, run_map
from demitasse.kernels.portable.resampling import resample
from demitasse.kernels.portable.sums import neighbour_sum, product, reduce, softmax
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.ops.custom import Custom
from demitasse.ops.formula import Formula
from demitasse.ops.product import MatrixProduct
from demitasse.ops.reduction import NeighbourSum, Reduce, Softmax, SumAndDot
from demitasse.ops.resampling import Resample
from demitasse.ops.tensor import Op

_DIFFERENCE = Formula(2, (), (("subtract", (0, 1)),), (2,))


def _build(step: Step, traits: Traits) -> list[Launch]:
    for index, view in enumerate(step.inputs):
        if view.is_16_bit:  # the kernel language's arrays have no 16-bit types
            whole, copy = StridedView.dense((view.buffer.size,), view.buffer), VirtualBuffer(view.buffer.size)
            inputs = (*step.inputs[:index], replace(view, buffer=copy), *step.inputs[index + 1 :])
            widening = run_map(Step.copy(whole, replace(whole, buffer=copy)), traits)
            return widening + _build(replace(step, inputs=inputs), traits)
    match step.op:
        case None:
            return run_map(step, traits)
        case Custom() as op:
            return each_element(step, traits, op.function, op.bind(step.inputs))
        case Reduce() as op:
            return reduce(step, op, traits)
        case NeighbourSum() as op:
            return neighbour_sum(step, op, traits)
        case Softmax() as op:
            return softmax(step, op, traits)
        case Resample() as op:
            return resample(step, op, traits)
        case MatrixProduct():
            return product(step, traits)
    return windows.build(step, traits)


def candidates(step: Step, op: Op | None, traits: Traits) -> list[Candidate]:
    return [Candidate("portable", "portable", partial(_build, step, traits), contends=False)]


def _two_passes(step: Step, op: SumAndDot, traits: Traits) -> list[Launch]:
    (x, y, *centre), parts = step.inputs, []
    if centre:
        y = StridedView.dense(x.shape, channels_last=x.has_channels_last)
        parts.append(Step(None, (), x.shape, (y,), _DIFFERENCE, step.inputs[1:]))
    if op.centred:
        x = y = StridedView.dense(x.shape, channels_last=x.has_channels_last)
        parts.append(Step(None, (), x.shape, (x,), _DIFFERENCE, step.inputs))
    parts.append(replace(step.at(0), op=Reduce("sum", op.axes), inputs=(x,)))
    parts.append(replace(step.at(1), op=Reduce("dot", op.axes), inputs=(x, y)))
    return registry.by_guess(*parts, traits=traits)


def in_two_passes(step: Step, op: SumAndDot, traits: Traits) -> list[Candidate]:
    return [Candidate("two_passes", "direct", partial(_two_passes, step, op, traits), contends=False)]
