"""Mark the buffers that follow from weights alone.

Their values are not known yet, so this is how constants are folded: whatever launches read only such buffers,
a kernel's packing of its weights included, run again only when the weights have changed.
"""

from dataclasses import replace

from demitasse.passes.graph import Target
from demitasse.passes.sequence import Sequence


def run(sequence: Sequence, target: Target) -> Sequence:
    given = frozenset(
        binding.slot
        for key, binding in sequence.reads.items()
        if sequence.ports[key].rarely_changes and key not in sequence.writes
    )
    constants, bound, steps = set(given), {binding.slot for binding in sequence.writes.values()}, []
    for step in sequence.steps:
        slots = {region.slot for region in step.inputs + step.operands}
        known = frozenset([slot for slot in slots if slot in constants or slot.contents is not None])
        steps.append(replace(step, steady=known) if known else step)
        if len(known) == len(slots):
            constants.update(r.slot for r in step.outputs if r.size == r.slot.size and r.slot not in bound)
    return replace(sequence, steps=steps, constants=given)
