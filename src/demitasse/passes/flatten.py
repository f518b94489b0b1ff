"""On a GPU, let a small pooling step store its result as the fully connected layer after it reads it."""

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu.limits import is_launch_bound
from demitasse.kernels.merging import merged
from demitasse.ops.formula import COPY
from demitasse.ops.pooling import MaxPool, SumPool
from demitasse.passes.graph import Target
from demitasse.passes.order import Order
from demitasse.passes.step_list import StepList


def _join(order: Order, earlier: int, number: int) -> None:
    pooling, copy = order.steps[earlier], order.steps[number]
    (source,) = copy.operands
    if pooling.outputs != (source,) or not is_launch_bound(source) or order.overwrites(number, earlier):
        return
    is_private = order.readers[source.buffer] == {number} and source.buffer not in order.bound
    if (place := order.meeting_place(earlier, number)) is not None:
        order.join(earlier, number, merged(pooling, copy, () if is_private else (source,)), place)


def run(step_list: StepList, target: Target) -> StepList:
    if not isinstance(target.traits, GpuTraits):
        return step_list
    poolings, order = {}, None
    for number, step in enumerate(step_list.steps):
        if isinstance(step.op, MaxPool | SumPool):
            poolings[step.outputs[0].buffer] = number
        elif not step.op and step.epilogue == COPY and step.operands[0].buffer in poolings:
            order = order or Order(step_list)
            _join(order, poolings.pop(step.operands[0].buffer), number)
    return order.step_list() if order else step_list
