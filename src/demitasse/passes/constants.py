"""Mark the buffers that follow from weights alone.

Their values are not known yet, so this is how constants are folded: whatever launches read only such buffers,
a kernel's packing of its weights included, run again only when the weights have changed.
"""

from dataclasses import replace

from demitasse.passes.graph import Target
from demitasse.passes.step_list import StepList


def run(step_list: StepList, target: Target) -> StepList:
    given = frozenset(
        binding.buffer
        for key, binding in step_list.reads.items()
        if step_list.ports[key].rarely_changes and key not in step_list.writes
    )
    constants, bound, steps = set(given), {binding.buffer for binding in step_list.writes.values()}, []
    for step in step_list.steps:
        buffers = {view.buffer for view in step.inputs + step.operands}
        known = frozenset(
            [buffer for buffer in buffers if buffer in constants or buffer.contents is not None]
        )
        steps.append(replace(step, constant_buffers=known) if known else step)
        if len(known) == len(buffers):
            constants.update(
                r.buffer for r in step.outputs if r.size == r.buffer.size and r.buffer not in bound
            )
    return replace(step_list, steps=steps, constants=given)
