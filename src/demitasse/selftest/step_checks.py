"""Lowering an op case, and checking every candidate of its steps against the float64 reference."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from demitasse.devices.base import Device, Traits
from demitasse.devices.precision import Precision
from demitasse.errors import DeviceError
from demitasse.kernels.step import Candidate, Step
from demitasse.ops import Tensor
from demitasse.ops.reference import relative_error
from demitasse.ops.tensor import Read, in_order
from demitasse.passes.graph import Target
from demitasse.runtime.plan import lower as lower_assignments
from demitasse.runtime.trial import Trial
from demitasse.runtime.tuning import supported, tolerance
from demitasse.runtime.variable import Variable
from demitasse.selftest.steps import Build


def lower(tensors: list[Tensor], traits: Traits, precision: Precision = "fp32") -> list[Step]:
    target = Target(traits, precision)
    for source in (tensor.op.source for tensor in in_order(tensors) if isinstance(tensor.op, Read)):
        if isinstance(source, Variable) and source.layout:
            source.layout = source.layout._replace(dtype=target.image_type)
    return lower_assignments(
        {Variable(tensor.size, tensor.dtype): tensor for tensor in tensors}, target
    ).steps


def check(trial: Trial, candidate: Candidate, precision: Precision = "fp32") -> None:
    """Raise DeviceError unless the candidate gives the reference's values and writes nothing else."""
    launches, producer = candidate.build(), trial.step.producer
    results = list(zip(trial.run(launches), trial.expected(), strict=True))
    if producer and trial.step.kept:
        own = Trial(replace(trial.step, outputs=trial.step.kept), trial.device)
        results += zip(own.run(launches), Trial(producer, trial.device).expected(), strict=True)
    for actual, expected in results:
        error = relative_error(actual, expected)
        if error > tolerance(replace(trial.step, precision=precision)):
            raise DeviceError(f"{candidate.name} is off by {error:.2g} of the largest value")


def checks(
    build: Build, device: Device, precision: Precision = "fp32"
) -> Iterator[tuple[str, Callable[[], None]]]:
    """A name and a call of `check` for every candidate of every step of a case."""
    for step in lower(build(), device.traits, precision):
        trial = Trial(step, device)
        for candidate in supported(step, device):
            op = type(step.op).__name__ if step.op else "Map"
            yield f"{op}, {candidate.name}", partial(check, trial, candidate, precision)
