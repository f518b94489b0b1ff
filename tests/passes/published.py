"""The plans of well-known nets, made for devices that need not be here."""

import runpy
from collections import Counter
from pathlib import Path

from google.protobuf import text_format

from demitasse.devices.base import CpuTraits, GpuTraits
from demitasse.formats import schema
from demitasse.net.loading import load_net
from demitasse.net.node import Recording
from demitasse.plan.lowering import Lowering
from demitasse.solvers.solver import Solver

NETS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "nets.py"))["NETS"]
_GPU = GpuTraits(1024, 49152, 132, ("fp32", "bf16"), dynamic_shared_bytes=200_000)
TARGETS = {"cpu": (CpuTraits(16, 32, 2), "fp32"), "gpu": (_GPU, "fp32"), "gpu bf16": (_GPU, "bf16")}


def definition(name, batch, *, training):
    return text_format.Parse(NETS[name]().prototxt(batch, training=training), schema.NetParameter())


def _steps(actions, unstored, target):
    recording = Recording()
    for action in actions:
        action.trace(recording)
    stored = {
        variable: value for variable, value in recording.assignments.items() if variable not in unstored
    }
    return Lowering(stored, *TARGETS[target]).steps


def inference(name, target):
    net = load_net(definition(name, 1, training=False), schema.TEST, keep=[])
    return _steps(net.forward_actions(), net._unstored, target)


def training(name, target, **fields):
    settings = schema.SolverParameter(
        net_param=definition(name, 8, training=True), lr_policy="fixed", base_lr=0.1, momentum=0.9, **fields
    )
    settings.weight_decay = 1e-4
    before, passes, after = Solver(settings)._program._stages()
    return _steps(before + passes + after, (), target)


def traffic(steps):
    """The bytes that the steps read and write."""
    regions = [region for step in steps for region in step.inputs + step.operands + step.outputs]
    return sum(min(region.size, region.slot.size) * region.slot.dtype.itemsize for region in regions)


def _work(step):
    functions = [function for function, _ in step.tail.instructions]
    return " ".join([type(step.op).__name__] * bool(step.op) + functions) or "copy"


def summary(steps):
    kinds = Counter(f"{_work(step)} -> {len(step.outputs)}" for step in steps)
    lines = [f"{count:4} x {kind}" for kind, count in sorted(kinds.items())]
    return "\n".join([f"{len(steps)} steps, {traffic(steps):,} bytes", *lines, ""])
