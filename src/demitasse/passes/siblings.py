"""Make one map of two that have an array in common, where that saves a GPU a pass over memory or a launch.

A recomputed activation so comes to be written by the map that computes BatchNorm's gradient.
"""

import math
from collections.abc import Hashable

from demitasse.devices.base import GpuTraits
from demitasse.kernels.merging import large_operands, merged
from demitasse.kernels.step import Step
from demitasse.ops import symbols
from demitasse.ops.types import FLOATS
from demitasse.passes.graph import Target
from demitasse.passes.order import Order
from demitasse.passes.step_list import StepList

_MOST_ARRAYS = 16  # operands and outputs
_SMALL = 1 << 13  # elements, up to which a map costs no more than its launch


def _is_chain(order: Order, earlier: int, number: int) -> bool:
    """Whether the first map's result is the second's alone, and need not go through a type of its own."""
    first, second = order.steps[earlier], order.steps[number]
    buffer = first.outputs[0].buffer
    is_private = order.readers[buffer] == {number} and order.writers[buffer] == {earlier}
    is_whole = first.outputs == tuple([view for view in second.operands if view.buffer is buffer])
    types = {view.buffer.dtype for view in (*large_operands(first), *first.outputs, *second.outputs)}
    is_stored = order.bound.intersection(view.buffer for view in first.outputs + second.outputs)
    return is_private and is_whole and not is_stored and len(types) == 1 and buffer.dtype in FLOATS


def _merged(order: Order, earlier: int, number: int) -> Step | None:
    first, second = order.steps[earlier], order.steps[number]
    if first.shape != second.shape:
        return None
    if order.depends(earlier, number):
        both = merged(first, second, ()) if _is_chain(order, earlier, number) else None
    else:
        is_covered = all(view in second.operands for view in first.operands)
        is_small = symbols.sample(math.prod(first.shape)) <= _SMALL
        both = merged(first, second, first.outputs) if is_covered or is_small else None
    return both if both and len(both.epilogue_views) <= _MOST_ARRAYS else None


def _keys(step: Step, order: Order) -> list[Hashable]:
    """What a map may have in common with another. Counters, which wait for nothing, all go together."""
    if step.op:
        return []
    buffers = [view.buffer for view in large_operands(step) if view.buffer not in step.constant_buffers]
    is_counter = buffers and step.shape == (1,) and not any(order.writers[v.buffer] for v in step.operands)
    return [*buffers, "counter"] if is_counter else [*buffers]


def run(step_list: StepList, target: Target) -> StepList:
    if not isinstance(target.traits, GpuTraits):
        return step_list
    order, last_maps = Order(step_list), dict[Hashable, int]()
    for number, step in enumerate(step_list.steps):
        keys = _keys(step, order)
        for earlier in [last_maps[key] for key in keys if key in last_maps]:
            both = _merged(order, earlier, number) if earlier in order.steps else None
            if both and symbols.sample(math.prod(step.shape)) > _SMALL:
                order.make_way(earlier, number)  # clipping puts each weight's gradient between the two
            # Moved to the forward pass, a recomputed activation would save nothing.
            if both and (place := order.meeting_place(earlier, number, may_hasten=False)) is not None:
                number = order.join(earlier, number, both, place)
        if keys:
            last_maps |= dict.fromkeys([*keys, step.outputs[0].buffer], number)
    return order.step_list()
