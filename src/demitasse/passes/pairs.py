"""Join two steps where a kernel can run both. Tuning decides whether it does."""

from collections import Counter
from dataclasses import replace

from demitasse.kernels import registry
from demitasse.kernels.region import Slot
from demitasse.passes.graph import Target
from demitasse.passes.sequence import Sequence


def run(sequence: Sequence, target: Target) -> Sequence:
    steps = dict(enumerate(sequence.steps))
    uses = Counter([region.slot for step in sequence.steps for region in step.inputs + step.operands])
    uses.update(binding.slot for binding in sequence.writes.values())
    updated = {binding.slot for key, binding in sequence.writes.items() if key in sequence.reads}
    producers: dict[Slot, int] = {}
    for number, step in enumerate(sequence.steps):
        # A producer then runs later, so nothing between the two may overwrite an input.
        if any(region.slot in updated for region in step.outputs):
            producers.clear()
        earlier = producers.get(step.inputs[0].slot, -1) if step.inputs else -1
        if (
            earlier >= 0
            and registry.knows_pair(steps[earlier], step)
            and steps[earlier].outputs == step.inputs[:1]
        ):
            pair = replace(step, producer=steps[earlier], steady=step.steady | steps[earlier].steady)
            if registry.fused_candidates(pair, target.traits):
                steps[number] = pair
                del steps[earlier]
                continue
        if step.op and uses[step.outputs[0].slot] == 1:
            producers[step.outputs[0].slot] = number
    return replace(sequence, steps=list(steps.values()))
