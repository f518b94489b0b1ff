"""Which kernels a case may use, under --alg, --impl and --skip-impl."""

from collections.abc import Sequence
from dataclasses import dataclass

from demitasse.devices.base import Device
from demitasse.kernels.step import Candidate, Step
from demitasse.passes.graph import Target
from demitasse.runtime.plan import lower
from demitasse.runtime.tuning import supported
from demitasse.workloads.benchdnn.case import Case
from demitasse.workloads.benchdnn.outcome import NotRun

ALL = "all"


def weight(step: Step) -> tuple[bool, bool, int]:
    """The step with the greatest is the primitive itself. The others reorder, or add a bias's gradient."""
    return step.op is not None, bool(step.epilogue.instructions), step.operations


@dataclass(frozen=True)
class Selection:
    algorithm: str
    name: str  # a candidate's name, a kind, or a part of a name
    skipped: Sequence[str]

    def allowed(self, candidates: list[Candidate]) -> list[Candidate]:
        kept = [item for item in candidates if not any(part in item.name for part in self.skipped)]
        # The default algorithm is the direct one, unless a kernel is asked for.
        if self.algorithm in ("direct", "wino") or not (self.algorithm or self.name):
            kept = [item for item in kept if (item.kind == "winograd") == (self.algorithm == "wino")]
        if self.name in ("", ALL):
            return kept
        return (
            [item for item in kept if item.name == self.name]
            or [item for item in kept if item.kind == self.name]
            or [item for item in kept if self.name in item.name]
        )

    def choose(self, step: Step, candidates: list[Candidate]) -> list[Candidate]:
        """For `Options.choose`. Steps beside the main one may have no such kernel, and keep their own."""
        return self.allowed(candidates) or candidates

    def names(self, case: Case, device: Device) -> list[str]:
        """The kernels that the case's main step may use."""
        steps = lower(case.assignments, Target(device.traits)).steps
        if not steps:
            raise NotRun("SKIPPED", "there is nothing to compute")
        offered = supported(max(steps, key=weight), device)
        if not self.allowed(offered):
            known = " ".join(candidate.name for candidate in offered)
            raise NotRun("SKIPPED", f"no such kernel can run this on {device.name}; these can: {known}")
        return [candidate.name for candidate in self.allowed(offered)]
