"""A compiled set of assignments, ready to run again and again."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from demitasse import interrupts, passes
from demitasse.devices.base import Device
from demitasse.devices.kernel import Buffer
from demitasse.errors import DeviceError
from demitasse.kernels.step import Choice
from demitasse.kernels.view import VirtualBuffer
from demitasse.log import log
from demitasse.ops.tensor import Read, Tensor, in_order
from demitasse.passes.graph import Graph, Target
from demitasse.passes.step_list import Binding, StepList
from demitasse.runtime.arrangement import Arrangement, Replays
from demitasse.runtime.inspection import WatchedReplay
from demitasse.runtime.pacing import Paced, Rest, Work, finish
from demitasse.runtime.tuning import RUNS_BEFORE_TUNING, Options, choosing
from demitasse.runtime.variable import Variable, Watch

_RUNS_TIMED = 2  # before tuning starts, to know how much time a run can spare
_PATIENCE_GROWTH = 10  # after tuning has failed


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


def _target(device: Device, options: Options) -> Target:
    return Target(device.traits, options.precision, device.overlaps_calls)


def arranging(
    assignments: Mapping[Variable, Tensor], device: Device, options: Options
) -> Work[tuple[StepList, Arrangement]]:
    """Most of the work of making a plan."""
    device.require(options.precision)
    target = _target(device, options)
    for _, result in passes.results(graph_of(assignments, target), target):  # noqa: B007
        yield None
    chosen = yield from choosing(result.steps, device, options, measure=options.tune == "now")
    yield None
    return result, Arrangement(result, chosen, device)


def _are_alike(choices: Sequence[Choice], others: Sequence[Choice]) -> bool:
    return [choice.candidate.name for choice in choices] == [other.candidate.name for other in others]


class _Successor(NamedTuple):
    arrangement: Arrangement
    bound: dict[VirtualBuffer, Buffer]  # what the replays were recorded with
    replays: Replays
    versions: dict[Variable, int]  # of the constants, when their preparation began


def _tuning(
    step_list: StepList,
    device: Device,
    options: Options,
    current: Arrangement,
    bound: dict[VirtualBuffer, Buffer],
    versions: dict[Variable, int],
) -> Work[_Successor | None]:
    """It works in the spare memory of the arrangement that goes on running. It must not hold the plan."""
    chosen = yield from choosing(step_list.steps, device, options, measure=True, spare=current.spare)
    if _are_alike(chosen.choices, current.choices):
        return None
    yield None
    arrangement = Arrangement(step_list, chosen, device)
    yield Rest()
    arrangement.allocate(current.spare)
    yield Rest()
    successor = _Successor(arrangement, dict(bound), arrangement.record(bound), dict(versions))
    yield from arrangement.preparing(successor.bound)
    yield Rest()
    device.warm(successor.replays[1].whole)
    return successor


class Plan:
    """Each run computes the tensors from the variables that they read, and stores them."""

    _replays: Replays | None
    _tuning: Paced[_Successor | None] | None

    def __init__(
        self,
        assignments: Mapping[Variable, Tensor],
        device: Device,
        options: Options | None = None,
        arranged: tuple[StepList, Arrangement] | None = None,
    ) -> None:
        self.device, self.options = device, options or Options()
        self._target = _target(device, self.options)
        with interrupts.allowed():
            self._step_list, self._arrangement = arranged or finish(
                arranging(assignments, device, self.options)
            )
        self.reads = cast(Mapping[Variable, Binding], self._step_list.reads)
        self.writes = cast(Mapping[Variable, Binding], self._step_list.writes)
        # A run looks only at the variables that have put themselves into these.
        self._reading = Watch(variable.readers for variable in self.reads)
        self._writing = Watch(variable.writers for variable in self.writes)
        self.is_settled = self._arrangement.is_final  # whether its kernels will stay as they are
        self.run_seconds = 0.0  # measured shortly before tuning starts
        self._runs, self._tunes_at = 0, RUNS_BEFORE_TUNING
        self._unbind()

    @property
    def choices(self) -> list[Choice]:
        return self._arrangement.choices

    def fits_layouts(self) -> bool:
        """Otherwise it is still right, but some inputs go through the host to be converted."""
        image_type = self._target.image_type
        return all(
            variable.layout == layout or variable.port(image_type).layout == layout
            for variable, (_, layout) in self.reads.items()
        )

    def tune(self) -> None:
        """Do now what is left of tuning. It runs nothing on the variables."""
        if self.is_settled:
            return
        self._arrangement.release()  # the trials need the room
        self._unbind()
        with interrupts.allowed():
            chosen = finish(choosing(self._step_list.steps, self.device, self.options, measure=True))
        self._arrangement, self.is_settled = Arrangement(self._step_list, chosen, self.device), True

    def hasten_tuning(self) -> None:
        """For a new plan that takes over from one that has recurred."""
        self._runs = RUNS_BEFORE_TUNING - _RUNS_TIMED - 1

    def postpone_tuning(self) -> None:
        """For a few runs. The steps that have been decided stay so, in the cache."""
        self._tuning, self._tunes_at = None, max(self._tunes_at, self._runs + RUNS_BEFORE_TUNING)

    def _tune_a_little(self, share: float) -> None:
        tuning, self._tuning = self._tuning, None  # an error ends it
        if tuning is None:
            current = self._arrangement, self._bound, self._versions
            tuning = Paced(_tuning(self._step_list, self.device, self.options, *current), self.device)
        try:
            self.is_settled = tuning.advance(self.run_seconds, share)
        except DeviceError as error:
            log.warning(f"Tuning is put off, and the kernels stay as they are for now: {error}")
            self._tunes_at = _PATIENCE_GROWTH * self._runs
            return
        if not self.is_settled:
            self._tuning = tuning
        elif successor := tuning.result:
            replays = successor.replays if successor.bound == self._bound else None
            self._arrangement, self._replays = successor.arrangement, replays
            self._is_prepared = bool(replays) and successor.versions == self._versions

    @property
    def bytes(self) -> int:
        """The memory that the plan has of its own, beside its variables'."""
        return sum(memory.size for memory in set((self._arrangement.memory or {}).values()))

    def _unbind(self) -> None:
        self._bound: dict[VirtualBuffer, Buffer] = {}
        self._replays = self._tuning = None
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

    def release_if_unneeded(self) -> None:
        """If it has run only once, give back its own memory, until it runs again."""
        if self._runs <= 1:
            self._arrangement.release()
            self._unbind()

    def _bind(self, buffer: VirtualBuffer, memory: Buffer) -> None:
        if self._bound.get(buffer) is not memory:
            self._bound[buffer], self._replays = memory, None

    def run(self, share: float = 1.0) -> None:
        """A call that runs several plans tells each its `share` of the time that the call gives to tuning."""
        self._runs += 1
        if not self.is_settled and self._runs >= self._tunes_at and self._bound:
            self._tune_a_little(share)
        interrupts.begun()
        try:
            if 0 < RUNS_BEFORE_TUNING - self._runs <= _RUNS_TIMED and self.options.tune == "recurring":
                self.run_seconds = min(self.run_seconds or math.inf, self.device.time(self._run))
            else:
                self._run()
        except BaseException:
            self._unbind()  # variables were taken off the lists and not dealt with
            raise

    def warming(self) -> Work[None]:
        """Do ahead of the first run all that would slow it down."""
        replay = self.replay(prepares=False)
        yield from self._arrangement.preparing(self._bound)
        self._is_prepared = True
        yield Rest()
        self.device.warm(replay.whole)

    def replay(self, *, prepares: bool = True) -> WatchedReplay:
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
        if self._replays is None:
            self._replays = self._arrangement.record(self._bound)
        if prepares and not self._is_prepared:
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
