"""pycaffe's forward passes, which stop storing the blobs that nobody looks at.

Any blob can be read after a pass, but storing them all slows MobileNet by a third. So after some passes
in which only the inputs and outputs were used, the others are left out, and a copy of the inputs is kept in
their place. Computing them from that copy is put off until someone takes the net for anything else.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from demitasse.blob import Blob
from demitasse.devices.base import Device
from demitasse.net.net import Net
from demitasse.net.node import Tape
from demitasse.net.program import Program, Traced
from demitasse.ops import Tensor
from demitasse.ownership import Ownership
from demitasse.runtime.plan import Plan
from demitasse.runtime.tuning import RUNS_BEFORE_TUNING, Options
from demitasse.runtime.variable import Variable

_QUIET_PASSES = 3
_PATIENCE_GROWTH = 10  # after each change of mind, which plans the net twice


def _compute(assignments: Mapping[Variable, Tensor], device: Device, options: Options) -> None:
    Plan(assignments, device, options).run()


def _trace_copies(copies: Mapping[Blob, Blob], tape: Tape) -> None:
    for blob, copy in copies.items():
        tape.set_values(copy, tape.values(blob))


class SparingForward:
    def __init__(self, net: Net) -> None:
        self._net = net
        self._copies = {net.blobs[name]: Blob() for name in net.inputs}
        losses = [top for node in net.nodes if any(node.loss_weights) for top in node.tops]
        self._terminals = [*self._copies, *(net.blobs[name] for name in net.outputs), *losses]
        for blob in self._terminals:
            blob.is_terminal = True
        self._passes, self._patience = 0, RUNS_BEFORE_TUNING  # so that only one of the two plans is tuned
        self._quiet_passes, self._uses = 0, -1
        self._program: Program | None = None
        self._device: Device | None = None

    @property
    def is_sparing(self) -> bool:
        return self._program is not None

    def run(self) -> None:
        net = self._net
        with net.running(settled=False) as ownership:
            device = net.device
            if ownership.uses != self._uses or device is not self._device:
                ownership.settle()
                self._start_over(device)
            self._passes, self._quiet_passes = self._passes + 1, self._quiet_passes + 1
            if not self._program and self._passes >= self._patience and self._quiet_passes > _QUIET_PASSES:
                self._run_and_spare(ownership, device)
            else:
                (self._program or net.program("forward")).run(device)
            self._uses = ownership.uses
            net.raise_faults()

    def _start_over(self, device: Device) -> None:
        self._device, self._quiet_passes = device, 0
        if self._program:
            self._program, self._passes, self._patience = None, 0, self._patience * _PATIENCE_GROWTH

    def _spared(self) -> frozenset[Variable]:
        """Nothing, unless the pass depends on nothing but the inputs and on what it leaves as it was."""
        plan = self._net.program("forward").sole_plan
        if plan is None or self._net.is_watched or not self._net.keeps_all:
            return frozenset()
        inputs, terminals = ({blob.values for blob in blobs} for blobs in (self._copies, self._terminals))
        read, spared = plan.reads.keys() - inputs, plan.writes.keys() - terminals
        is_repeatable = read.isdisjoint(plan.writes) and read.isdisjoint(terminals)
        is_private = not any(variable.is_viewed for variable in read | spared)
        return frozenset(spared if is_repeatable and is_private else ())

    def _run_and_spare(self, ownership: Ownership, device: Device) -> None:
        net, spared = self._net, self._spared()
        if not spared:
            self._passes = 0
            return net.program("forward").run(device)
        passes = [action for action in net.forward_actions() if isinstance(action, Traced)]
        copying = Traced(partial(_trace_copies, self._copies))
        program = Program([copying, *passes], replace(net.options, tune="now"), spared)
        program.run(device)
        tape = Tape()
        for blob, copy in self._copies.items():
            tape.set_values(blob, tape.values(copy))
        for action in passes:
            action.trace(tape)
        lacking = {variable: value for variable, value in tape.assignments.items() if variable in spared}
        # It holds no blob, so nothing forms a cycle, and a blob that outlives its net can still be read.
        ownership.put_off, self._program = partial(_compute, lacking, device, net.options), program
        net.forget_programs()
        for variable in spared:
            variable.discard()
