"""The plans of well-known nets, made for devices that need not be here."""

import runpy
from collections import Counter
from pathlib import Path

from google.protobuf import text_format

from demitasse.devices.base import CpuTraits, GpuTraits
from demitasse.formats import schema
from demitasse.net.loading import load_net
from demitasse.net.node import Tape
from demitasse.passes.graph import Target
from demitasse.runtime.plan import lower
from demitasse.solvers.solver import Solver

NETS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "nets.py"))["NETS"]
_GPU = GpuTraits(1024, 49152, 132, ("fp32", "bf16"), dynamic_shared_bytes=200_000)
TARGETS = {
    "cpu": Target(CpuTraits(16, 32, 2)),
    "gpu": Target(_GPU, overlaps=True),
    "gpu bf16": Target(_GPU, "bf16", overlaps=True),
}


def definition(name, batch, *, training):
    return text_format.Parse(NETS[name]().prototxt(batch, training=training), schema.NetParameter())


def _lowered(net, actions, target):
    tape = Tape(net.transient)
    for action in actions:
        action.trace(tape)
    return lower(tape.stored(), TARGETS[target])


def inference(name, target):
    net = load_net(definition(name, 1, training=False), schema.TEST, keep=[])
    return _lowered(net, net.forward_actions(), target)


def training(name, target, keep=None, batch=8, **fields):
    settings = schema.SolverParameter(
        net_param=definition(name, batch, training=True),
        lr_policy="fixed",
        base_lr=0.1,
        momentum=0.9,
        **fields,
    )
    settings.weight_decay = 1e-4
    solver = Solver(settings, keep=keep)
    before, passes, after = solver._program._stages()
    return _lowered(solver.net, before + passes + after, target)


def lean_training(name, target, **fields):
    return training(name, target, keep=(), **fields)


def traffic(steps):
    """The bytes that the steps read and write."""
    views = [view for step in steps for view in step.sources + step.outputs + step.kept]
    return sum(min(view.size, view.buffer.size) * view.buffer.dtype.itemsize for view in views)


def _work(step):
    functions = [function for function, _ in step.epilogue.instructions]
    before = f"{_work(step.producer)}, then " if step.producer else ""
    return before + (" ".join([type(step.op).__name__] * bool(step.op) + functions) or "copy")


def summary(steps):
    kinds = Counter(f"{_work(step)} -> {len(step.outputs)}" for step in steps)
    lines = [f"{count:4} x {kind}" for kind, count in sorted(kinds.items())]
    return "\n".join([f"{len(steps)} steps, {traffic(steps):,} bytes", *lines, ""])
