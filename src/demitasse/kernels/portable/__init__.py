"""Kernels that compute one element at a time. They run any step on any device."""

from dataclasses import replace
from functools import partial

from demitasse.devices.base import Traits
from demitasse.kernels.portable import windows
from demitasse.kernels.portable.elements import each_element, run_map
from demitasse.kernels.portable.sums import neighbour_sum, product, reduce
from demitasse.kernels.region import Region, Slot
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.ops.custom import Custom
from demitasse.ops.product import MatrixProduct
from demitasse.ops.reduction import NeighbourSum, Reduce


def _build(step: Step, traits: Traits) -> list[Launch]:
    for index, region in enumerate(step.inputs):
        if region.is_narrow:  # the kernel language's arrays hold floats
            whole, copy = Region.dense((region.slot.size,), region.slot), Slot(region.slot.size)
            inputs = (*step.inputs[:index], replace(region, slot=copy), *step.inputs[index + 1 :])
            widening = run_map(Step.copy(whole, replace(whole, slot=copy)), traits)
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
        case MatrixProduct():
            return product(step, traits)
    return windows.build(step, traits)


def candidates(step: Step, traits: Traits) -> list[Candidate]:
    return [Candidate("portable", "portable", partial(_build, step, traits), contends=False)]
