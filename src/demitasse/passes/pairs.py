"""Join two steps where a kernel can run both. Tuning decides whether it does."""

from dataclasses import replace

from demitasse.kernels import registry
from demitasse.kernels.step import Step
from demitasse.passes.graph import Target
from demitasse.passes.order import Order
from demitasse.passes.step_list import StepList


def paired(producer: Step, step: Step, target: Target, *, is_only_reader: bool) -> Step | None:
    """None if no kernel can run both."""
    if not step.op or producer.producer or step.producer or not registry.knows_pair(producer, step):
        return None
    if not is_only_reader and not registry.signature(type(step.op)).keeps_first:
        return None
    pair = replace(
        step,
        producer=producer,
        constant_buffers=step.constant_buffers | producer.constant_buffers,
        unread=step.unread | {step.inputs[0].buffer} if is_only_reader else step.unread,
    )
    fits = producer.outputs == step.inputs[:1] and registry.fused_candidates(pair, target.traits)
    return pair if fits else None


def run(step_list: StepList, target: Target) -> StepList:
    producers = {step.outputs[0].buffer: (number, step) for number, step in enumerate(step_list.steps)}
    order = None
    for number, step in enumerate(step_list.steps):
        earlier, producer = producers.get(step.inputs[0].buffer, (-1, step)) if step.inputs else (-1, step)
        if earlier < 0 or not registry.knows_pair(producer, step):
            continue
        order, buffer = order or Order(step_list), step.inputs[0].buffer
        others = [view.buffer for view in step.sources[1:]]
        if order.writers[buffer] != {earlier} or number not in order.steps or buffer in others:
            continue
        is_only_reader = order.readers[buffer] == {number} and buffer not in order.bound
        pair = paired(producer, step, target, is_only_reader=is_only_reader)
        if not pair or order.overwrites(number, earlier):
            continue
        if (place := order.meeting_place(earlier, number)) is not None:
            order.join(earlier, number, pair, place)
    return order.step_list() if order else step_list
