"""A compiled set of assignments, ready to run again and again."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from demitasse import interrupts, passes
from demitasse.devices.base import Device
from demitasse.devices.kernel import Buffer
from demitasse.kernels.step import Choice
from demitasse.kernels.view import VirtualBuffer
from demitasse.ops.tensor import Read, Tensor, in_order
from demitasse.passes import allocate, printing
from demitasse.passes.graph import Graph, Target
from demitasse.passes.step_list import Binding, StepList
from demitasse.runtime.inspection import WatchedReplay
from demitasse.runtime.tuning import RUNS_BEFORE_TUNING, Options, choose
from demitasse.runtime.variable import Variable, Watch


def graph_of(assignments: Mapping[Variable, Tensor], target: Target) -> Graph:
    """Each variable is a port, with the size and the layout that it has now."""
    tensors = in_order(assignments.values())
    variables: list[Any] = [
        *(tensor.op.source for tensor in tensors if isinstance(tensor.op, Read)),
        *assignments,
    ]
    outputs: Mapping[Any, Tensor] = assignments
    image_type = target.image_type
    return Graph(
        tensors, outputs, {variable: variable.port(image_type) for variable in dict.fromkeys(variables)}
    )


def lower(assignments: Mapping[Variable, Tensor], target: Target) -> StepList:
    return passes.lower(graph_of(assignments, target), target)


class Plan:
    """Each run computes the tensors from the variables that they read, and stores them."""

    def __init__(
        self, assignments: Mapping[Variable, Tensor], device: Device, options: Options | None = None
    ) -> None:
        self.device, self.options = device, options or Options()
        device.require(self.options.precision)
        self._target = Target(device.traits, self.options.precision, device.overlaps_calls)
        self._step_list = lower(assignments, self._target)
        self.reads = cast(Mapping[Variable, Binding], self._step_list.reads)
        self.writes = cast(Mapping[Variable, Binding], self._step_list.writes)
        # A run looks only at the variables that have put themselves into these.
        self._reading = Watch(variable.readers for variable in self.reads)
        self._writing = Watch(variable.writers for variable in self.writes)
        self._runs = 0
        self.choices: list[Choice] = []
        self._choose(measure=self.options.tune == "now")

    def fits_layouts(self) -> bool:
        """Otherwise it is still right, but some inputs go through the host to be converted."""
        image_type = self._target.image_type
        return all(
            variable.layout == layout or variable.port(image_type).layout == layout
            for variable, (_, layout) in self.reads.items()
        )

    def _choose(self, *, measure: bool) -> None:
        with interrupts.allowed():
            choices = choose(self._step_list.steps, self.device, self.options, measure=measure)
        if self.choices and [c.candidate.name for c in choices] == [c.candidate.name for c in self.choices]:
            return
        launches = [launch for choice in choices for launch in choice.launches]
        bound = {binding.buffer for binding in (*self.reads.values(), *self.writes.values())}
        self._preparation, self._launches = allocate.split_launches(
            launches, self._step_list.constants, bound
        )
        self.choices = choices
        self._memory: dict[VirtualBuffer, Buffer] | None = None
        self._unbind()

    def _allocate(self) -> dict[VirtualBuffer, Buffer]:
        bound = {binding.buffer for binding in (*self.reads.values(), *self.writes.values())}
        prepared = {buffer for launch in self._preparation for buffer in launch.buffers} - bound
        kept = dict.fromkeys(
            buffer for launch in self._launches for buffer in launch.buffers if buffer in prepared
        )
        memory = {buffer: allocate.own_memory(self.device, buffer) for buffer in kept}
        memory |= allocate.assign_memory(self.device, self._preparation + self._launches, bound | set(kept))
        passes.show("allocate", lambda: printing.describe_launches(self._preparation, self._launches, memory))
        return memory

    @property
    def bytes(self) -> int:
        """The memory that the plan has of its own, beside its variables'."""
        return sum(memory.size for memory in set((self._memory or {}).values()))

    def _unbind(self) -> None:
        self._bound: dict[VirtualBuffer, Buffer] = {}
        self._replays: tuple[WatchedReplay, WatchedReplay] | None = None  # the preparation, and the rest
        self._versions: dict[Variable, int] = {}  # of the constant variables, at the last preparation
        self._is_prepared = False
        self._reading.touched.update(self.reads)
        self._writing.touched.update(self.writes)

    def _bindings(self) -> Iterator[tuple[Variable, Binding]]:
        yield from self.reads.items()
        yield from self.writes.items()

    def release_outgrown(self) -> None:
        """Let go of the memory that variables have left behind since the last run."""
        if self._bound and not all(v.holds(self._bound[buffer]) for v, (buffer, _) in self._bindings()):
            self._unbind()

    def _bind(self, buffer: VirtualBuffer, memory: Buffer) -> None:
        if self._bound.get(buffer) is not memory:
            self._bound[buffer], self._replays = memory, None

    def run(self) -> None:
        if self._runs + 1 == RUNS_BEFORE_TUNING and self.options.tune == "recurring":
            self._memory = None  # the trials need the room
            self._unbind()
            self._choose(measure=True)
        self._runs += 1
        interrupts.begun()
        try:
            self._run()
        except BaseException:
            self._unbind()  # variables were taken off the lists and not dealt with
            raise

    def replay(self) -> WatchedReplay:
        """What a run gives the device, once the variables' memory is up to date."""
        device = self.device
        for variable in self._reading.drain():
            buffer, layout = self.reads[variable]
            self._bind(buffer, variable.before_reading(device, layout))
            if buffer in self._step_list.constants and self._versions.get(variable) != variable.version:
                self._versions[variable], self._is_prepared = variable.version, False
        for variable in tuple(self._writing.touched):
            buffer, layout = self.writes[variable]
            self._bind(buffer, variable.buffer(device, layout))
        if self._memory is None:
            self._memory = self._allocate()
        if self._replays is None:
            memory = self._memory | self._bound
            self._replays = (
                WatchedReplay(device, self.choices, self._preparation, memory, "prepare"),
                WatchedReplay(device, self.choices, self._launches, memory),
            )
        if not self._is_prepared:
            self._replays[0]()
            self._is_prepared = True
        return self._replays[1]

    def _run(self) -> None:
        replay, written = self.replay(), self._writing.drain()
        replay()
        for variable in written:
            buffer, layout = self.writes[variable]
            was_viewed = variable.is_viewed  # then it may fetch the values, and must hear of the next run
            variable.after_writing(self.device, layout, self._bound[buffer], was_read=variable in self.reads)
            if not was_viewed:  # its own write is no news to this plan
                self._reading.touched.discard(variable)
                self._writing.touched.discard(variable)
