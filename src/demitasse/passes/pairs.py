"""Join two steps where a kernel can run both. Tuning decides whether it does."""

from collections import Counter
from dataclasses import replace

from demitasse.kernels import registry
from demitasse.kernels.view import VirtualBuffer
from demitasse.passes.graph import Target
from demitasse.passes.step_list import StepList


def run(step_list: StepList, target: Target) -> StepList:
    steps = dict(enumerate(step_list.steps))
    uses = Counter([view.buffer for step in step_list.steps for view in step.inputs + step.operands])
    uses.update(binding.buffer for binding in step_list.writes.values())
    updated = {binding.buffer for key, binding in step_list.writes.items() if key in step_list.reads}
    producers: dict[VirtualBuffer, int] = {}
    for number, step in enumerate(step_list.steps):
        # A producer then runs later, so nothing between the two may overwrite an input.
        if any(view.buffer in updated for view in step.outputs):
            producers.clear()
        earlier = producers.get(step.inputs[0].buffer, -1) if step.inputs else -1
        if (
            earlier >= 0
            and registry.knows_pair(steps[earlier], step)
            and steps[earlier].outputs == step.inputs[:1]
        ):
            pair = replace(
                step,
                producer=steps[earlier],
                constant_buffers=step.constant_buffers | steps[earlier].constant_buffers,
            )
            if registry.fused_candidates(pair, target.traits):
                steps[number] = pair
                del steps[earlier]
                continue
        if step.op and uses[step.outputs[0].buffer] == 1:
            producers[step.outputs[0].buffer] = number
    return replace(step_list, steps=list(steps.values()))
