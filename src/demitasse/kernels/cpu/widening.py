"""Kernels that read only float32, for steps with images in bfloat16."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.maps import run_map
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer

Candidates = Callable[[Step, Any, CpuTraits], list[Candidate]]


def is_all_wide(step: Step, traits: CpuTraits) -> bool:
    """Whether a step and its producer read nothing of 16 bits, apart from their epilogues."""
    return not any(view.is_16_bit for own in (step, step.producer or step) for view in own.inputs)


def _after_copies(copies: list[Step], candidate: Candidate, traits: CpuTraits) -> list[Launch]:
    return [launch for copy in copies for launch in run_map(copy, traits)] + candidate.build()


def widened(candidates: Candidates) -> Candidates:
    """The same on float32 copies of the inputs."""

    def on_copies(step: Step, op: Any, traits: CpuTraits) -> list[Candidate]:
        wide = {view.buffer: VirtualBuffer(view.buffer.size) for view in step.inputs if view.is_16_bit}
        if not wide:
            return candidates(step, op, traits)
        copies = [Step.copy(*(StridedView.dense((own.size,), own) for own in pair)) for pair in wide.items()]
        inputs = tuple(replace(view, buffer=wide.get(view.buffer, view.buffer)) for view in step.inputs)
        return [
            item._replace(build=partial(_after_copies, copies, item, traits))
            for item in candidates(replace(step, inputs=inputs), op, traits)
        ]

    return on_copies
