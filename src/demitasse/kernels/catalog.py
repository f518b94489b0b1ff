"""All the ways to run a step on a kind of device."""

from dataclasses import replace
from functools import partial

from demitasse.devices.base import CpuTraits, Traits
from demitasse.kernels import cpu, gpu, portable, vendor
from demitasse.kernels.cpu import expansion
from demitasse.kernels.region import Region
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.ops.formula import Formula
from demitasse.ops.reduction import Reduce, SumAndDot

_DIFFERENCE = Formula(2, (), (("subtract", (0, 1)),), (2,))


def _in_two_passes(step: Step, op: SumAndDot, traits: Traits) -> list[Launch]:
    (x, y), parts = step.inputs, []
    if op.centred:
        x = y = Region.dense(x.shape, channels_last=x.has_channels_last)
        parts.append(Step(None, (), x.shape, (x,), _DIFFERENCE, step.inputs))
    for index, (reduction, inputs) in enumerate(
        [(Reduce("sum", op.axes), (x,)), (Reduce("dot", op.axes), (x, y))]
    ):
        parts.append(replace(step.at(index), op=reduction, inputs=inputs))
    return [launch for part in parts for launch in candidates(part, traits)[0].build()]


def candidates(step: Step, traits: Traits) -> list[Candidate]:
    """The best guess comes first. A kernel that can run anything comes last."""
    fallback = portable.candidates(step, traits)
    if isinstance(step.op, SumAndDot):
        fallback = [Candidate("two_passes", "direct", partial(_in_two_passes, step, step.op, traits), False)]
    if any(region.size == 0 for region in step.inputs):
        return fallback
    tuned = cpu.candidates(step, traits) if isinstance(traits, CpuTraits) else gpu.candidates(step, traits)
    return tuned + (vendor.candidates(step, traits) if tuned else []) + fallback


def joint_candidate(first: Step, second: Step, traits: Traits) -> Candidate | None:
    """A way to run two steps at once, without storing the result of the first."""
    return expansion.candidate(first, second, traits) if isinstance(traits, CpuTraits) else None
