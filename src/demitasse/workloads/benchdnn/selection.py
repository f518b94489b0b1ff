"""Which kernels a case may use, under --alg, --impl and --skip-impl."""

from collections.abc import Sequence
from dataclasses import dataclass

from demitasse.devices.base import Device
from demitasse.devices.precision import Precision
from demitasse.kernels.step import Candidate, Step
from demitasse.ops.packing import Pack, Unpack
from demitasse.ops.quantization import IntegerConvolution
from demitasse.passes.graph import Target
from demitasse.runtime.plan import lower
from demitasse.runtime.tuning import supported
from demitasse.workloads.benchdnn.case import Case
from demitasse.workloads.benchdnn.outcome import NotRun

ALL = "all"
_ALIASES = {"ref": "portable"}


def weight(step: Step) -> tuple[bool, bool, int, bool]:
    """The step with the greatest is the primitive itself. The others convert, or add a bias's gradient."""
    converts = isinstance(step.op, Pack | Unpack)
    return not converts, step.op is not None, step.operations, bool(step.epilogue.instructions)


def names_in(text: str) -> tuple[str, ...]:
    return tuple(_ALIASES.get(part, part) for part in text.replace('"', "").split(",") if part)


def _named(candidates: list[Candidate], name: str) -> list[Candidate]:
    return (
        [item for item in candidates if item.name == name]
        or [item for item in candidates if item.kind == name]
        or [item for item in candidates if name in item.name]
    )


@dataclass(frozen=True)
class Selection:
    algorithm: str
    wanted: Sequence[str]  # each is a candidate's name, a kind, or a part of a name
    skipped: Sequence[str]

    @property
    def may_leave_none(self) -> bool:
        return bool(self.algorithm == "wino" or self.wanted or self.skipped)

    def allowed(self, candidates: list[Candidate]) -> list[Candidate]:
        kept = [item for item in candidates if not any(part in item.name for part in self.skipped)]
        # The default algorithm is the direct one, unless a kernel is asked for.
        if self.algorithm in ("direct", "wino") or not (self.algorithm or self.wanted):
            kept = [item for item in kept if (item.kind == "winograd") == (self.algorithm == "wino")]
        if not self.wanted or ALL in self.wanted:
            return kept
        names = {item.name for name in self.wanted for item in _named(kept, name)}
        return [item for item in kept if item.name in names]

    def choose(self, step: Step, candidates: list[Candidate]) -> list[Candidate]:
        """For `Options.choose`. Steps beside the main one may have no such kernel, and keep their own."""
        chosen = self.allowed(candidates) or candidates
        if isinstance(step.op, IntegerConvolution):
            return chosen
        # A net's layers prefer kernels that skip zeros. These inputs have none, so the others are timed too.
        return [item._replace(contends=True) if item.kind == "implicit_gemm" else item for item in chosen]

    def names(self, case: Case, device: Device, precision: Precision) -> list[str]:
        """The kernels that the case's main step may use."""
        steps = lower(case.assignments, Target(device.traits, precision)).steps
        offered = supported(max(steps, key=weight), device) if steps else []
        if not self.allowed(offered):
            known = " ".join(candidate.name for candidate in offered)
            raise NotRun("SKIPPED", f"no such kernel can run this on {device.name}; these can: {known}")
        return [candidate.name for candidate in self.allowed(offered)]
