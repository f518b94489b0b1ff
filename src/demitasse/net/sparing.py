"""pycaffe's forward passes, which stop storing the blobs that nobody looks at.

Any blob can be read after a pass, but storing them all slows MobileNet by a third. So after some passes
in which only the inputs and outputs were used, the others are left out, and a copy of the inputs is kept in
their place. Computing them from that copy is put off until someone takes the net for anything else.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from demitasse.blob import Blob
from demitasse.devices.base import Device
from demitasse.errors import DeviceError
from demitasse.net.net import Net
from demitasse.net.node import Tape
from demitasse.net.program import Program, Traced
from demitasse.ops import Tensor
from demitasse.ownership import Ownership
from demitasse.runtime.pacing import Paced, Rest, Work, finish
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


class _Sparing(NamedTuple):
    program: Program
    spared: frozenset[Variable]
    # It holds no blob, so nothing forms a cycle, and a blob that outlives its net can still be read.
    make_up: Callable[[], None]


def _preparing(
    net: Net, copies: Mapping[Blob, Blob], spared: frozenset[Variable], device: Device, *, tunes: bool
) -> Work[_Sparing]:
    """It changes no blob of the net. It is void once the net has been taken for anything but a pass."""
    passes = [action for action in net.forward_actions() if isinstance(action, Traced)]
    program = Program([Traced(partial(_trace_copies, copies)), *passes], net.options, spared)
    yield from program.planning(device)
    (plan,) = program.plans
    if tunes:
        plan.tune()
    plan.hasten_tuning()
    yield Rest()
    tape = Tape()
    for blob, copy in copies.items():
        tape.set_values(blob, tape.values(copy))
    for action in passes:
        action.trace(tape)
    lacking = {variable: value for variable, value in tape.assignments.items() if variable in spared}
    yield Rest()
    yield from plan.warming()
    yield Rest()
    return _Sparing(program, spared, partial(_compute, lacking, device, net.options))


class SparingForward:
    def __init__(self, net: Net) -> None:
        self._net = net
        self._copies = {net.blobs[name]: Blob() for name in net.inputs}
        losses = [top for node in net.nodes if any(node.loss_weights) for top in node.tops]
        self._terminals = [*self._copies, *(net.blobs[name] for name in net.outputs), *losses]
        for blob in self._terminals:
            blob.is_terminal = True
        self._passes, self._patience = 0, RUNS_BEFORE_TUNING
        self._quiet_passes, self._uses = 0, -1
        self._program: Program | None = None
        self._preparing: Paced[_Sparing] | None = None
        self._prepared: _Sparing | None = None
        self._device: Device | None = None

    @property
    def is_sparing(self) -> bool:
        return self._program is not None

    def run(self, ownership: Ownership) -> None:
        """Within `net.running(settled=False)`."""
        net = self._net
        device = self._catch_up(ownership)
        self._passes, self._quiet_passes = self._passes + 1, self._quiet_passes + 1
        is_due = self._passes >= self._patience and self._quiet_passes > _QUIET_PASSES
        if is_due and not self._program and not self._prepared:
            self._prepare(device)
        prepared, self._prepared = self._prepared, None
        if prepared and prepared.spared == self._spared():
            self._run_and_spare(prepared, ownership, device)
        else:
            (self._program or net.program("forward")).run(device)
        self._uses = ownership.uses
        net.raise_faults()

    def tune(self) -> None:
        """Both ways to run a pass, since it is not known yet whether anyone will look."""
        net = self._net
        with net.running(settled=False) as ownership:
            device = self._catch_up(ownership)
            if self._program:
                self._program.tune(device)
            else:
                self._preparing = None
                net.tune()
                if spared := self._spared():
                    self._prepared = finish(_preparing(net, self._copies, spared, device, tunes=True))
            self._uses = ownership.uses

    def _catch_up(self, ownership: Ownership) -> Device:
        """Start over if the net has been used in another way since the last pass."""
        device = self._net.device
        if ownership.uses != self._uses or device is not self._device:
            ownership.settle()
            self._device, self._quiet_passes, self._prepared = device, 0, None
            if self._program or self._preparing:
                self._back_off()
        return device

    def _back_off(self) -> None:
        self._program = self._preparing = None
        self._passes, self._patience = 0, self._patience * _PATIENCE_GROWTH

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

    def _prepare(self, device: Device) -> None:
        """A little with each pass. With tuning off it is all at once, so that runs are repeatable."""
        net, preparing, self._preparing = self._net, self._preparing, None  # an error ends it
        if preparing is None:
            if not (spared := self._spared()):
                self._passes = 0
                return
            work = _preparing(net, self._copies, spared, device, tunes=False)
            if net.options.tune == "never":
                self._prepared = finish(work)
                return
            preparing = Paced(work, device)
        if (storing := net.program("forward").sole_plan) is None:
            return
        storing.postpone_tuning()  # only one of the two plans is tuned
        try:
            if preparing.advance(storing.run_seconds):
                self._prepared = preparing.result
            else:
                self._preparing = preparing
        except DeviceError:  # such as a lack of memory. The pass that stores everything still works
            self._back_off()

    def _run_and_spare(self, prepared: _Sparing, ownership: Ownership, device: Device) -> None:
        prepared.program.run(device)
        ownership.put_off, self._program = prepared.make_up, prepared.program
        self._net.forget_programs()
        for variable in prepared.spared:
            variable.discard()
