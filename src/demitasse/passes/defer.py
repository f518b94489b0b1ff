"""Leave an epilogue to the steps that read its result, where they load all that it needs anyway.

The gradient of a ReLU after BatchNorm needs BatchNorm's input. So do both readers of that gradient: the sums,
and the map that follows them. The convolution before is then plain, and a library can run it alone.
"""

from demitasse.devices.base import GpuTraits
from demitasse.kernels import registry
from demitasse.kernels.merging import large_operands, merged
from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.ops.reduction import SumAndDot
from demitasse.passes.graph import Target
from demitasse.passes.order import Order
from demitasse.passes.pairs import paired
from demitasse.passes.step_list import StepList


def _can_take(reader: Step, producer: Step) -> bool:
    (output,) = producer.outputs
    reads_whole = all(view == output for view in reader.sources if view.buffer is output.buffer)
    return reads_whole and all(view in reader.sources for view in large_operands(producer))


def _takes_sums(step: Step, sums: Step, target: Target) -> bool:
    """Whether the step's own kernel will, which is better still."""
    pair = paired(step, sums, target, is_only_reader=False)
    return pair is not None and not all(
        own.is_doubtful for own in registry.fused_candidates(pair, target.traits)
    )


def _defer(order: Order, number: int, sums: int, target: Target) -> None:
    step = order.steps[number]
    if not step.op or step.outputs != order.steps[sums].inputs[:1] or not large_operands(step):
        return
    (output,) = step.outputs
    readers = {reader: order.steps[reader] for reader in sorted(order.readers[output.buffer])}
    maps = {reader: own for reader, own in readers.items() if reader != sums}
    plain = StridedView(
        VirtualBuffer(output.buffer.size, output.buffer.dtype), output.shape, output.strides, output.offset
    )
    anchor, rest = step.split(plain)
    if (
        output.buffer not in order.bound
        and not any(own.op for own in maps.values())
        and all(_can_take(own, step) and order.can_delay(number, reader) for reader, own in readers.items())
        and not _takes_sums(step, readers[sums], target)
        and paired(rest, readers[sums], target, is_only_reader=True)
    ):
        order.replace(number, anchor, rest)
        for reader, own in maps.items():
            order.replace(reader, merged(rest, own, ()))


def run(step_list: StepList, target: Target) -> StepList:
    sums = [number for number, step in enumerate(step_list.steps) if isinstance(step.op, SumAndDot)]
    if not sums or not isinstance(target.traits, GpuTraits):
        return step_list
    order = Order(step_list)
    for number in sums:
        if len(writers := order.writers[order.steps[number].inputs[0].buffer]) == 1:
            _defer(order, min(writers), number, target)
    return order.step_list()
