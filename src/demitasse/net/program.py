"""Work to run again and again: partitions that the device runs as one plan, with host work between them."""

import gc
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from demitasse import interrupts
from demitasse.blob import Blob
from demitasse.devices.base import Device
from demitasse.net import capacity
from demitasse.net.free_sizes import FreePlans
from demitasse.net.node import Tape
from demitasse.ops import Shape
from demitasse.runtime.pacing import Work
from demitasse.runtime.plan import Plan, arranging
from demitasse.runtime.tuning import Options
from demitasse.runtime.variable import Variable, Watch

_PLANS_KEPT = 32  # for each partition: enough for the levels of an image pyramid
_MANY_OBJECTS = 100_000
_BYTES_KEPT = 1 << 30  # of the working memory of the plans that are not in use


class Traced(NamedTuple):
    """Work for the device. All `feed`s of a partition are called on the host before it runs."""

    trace: Callable[[Tape], None]
    feed: Callable[[], None] | None = None
    needs: Collection[Variable] = ()  # of those that may be transient


Action = Traced | Callable[[], None]


def _on_host(action: Callable[[], None]) -> None:
    interrupts.begun()
    with interrupts.allowed():  # it may wait for a disk, or for other ranks
        action()


@contextmanager
def _uncollected() -> Iterator[None]:
    """Planning makes many objects and no cycles. Looking for cycles among them would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count() and gc.get_count()[0] > _MANY_OBJECTS:
                gc.freeze()
                gc.unfreeze()  # they now count as old, without three searches on the way there
            gc.enable()


class _Entry(NamedTuple):
    assumed: dict[Blob, tuple[Shape, Variable, Variable]]
    shaped: dict[Blob, Shape]
    plan: Plan

    def fits(self, device: Device) -> bool:
        return (
            self.plan.device is device
            and all(
                assumed == (blob.shape, blob.values, blob.gradients) for blob, assumed in self.assumed.items()
            )
            and self.plan.fits_layouts()
        )


class _Partition:
    def __init__(self, actions: Iterable[Traced], options: Options, unstored: frozenset[Variable]) -> None:
        self.actions, self.options, self.unstored = list(actions), options, unstored
        self.feeds = [action.feed for action in self.actions if action.feed]
        self.entries: list[_Entry] = []  # the one used last comes first
        self._watch: Watch | None = None  # of the blobs that the first entry was made for
        self._free_plans = FreePlans(options, unstored)
        self.plan: Plan | None = None  # that of the last run, unless it was a free one

    def _find(self, device: Device) -> bool:
        entry = next((entry for entry in self.entries if entry.fits(device)), None)
        if entry:
            for blob, shape in entry.shaped.items():
                blob.reshape(*shape)
            self.entries = [entry, *(other for other in self.entries if other is not entry)]
        self.plan = entry.plan if entry else None
        return entry is not None

    def _plan(self, device: Device) -> None:
        tape = self._traced()
        stored = tape.stored()
        capacity.check(stored, device)
        self._make_room()
        self._add(tape, Plan(stored, device, self.options))

    def _add(self, tape: Tape, plan: Plan) -> None:
        self.plan = plan
        self.entries.insert(0, _Entry(tape.assumed, tape.shaped, plan))

    def _trace(self, tape: Tape) -> None:
        for action in self.actions:
            action.trace(tape)

    def _traced(self) -> Tape:
        self._trace(tape := Tape(self.unstored))
        self._free_plans.note(tape)
        return tape

    def planning(self, device: Device) -> Work[None]:
        tape = self._traced()
        stored = tape.stored()
        yield None
        plan = Plan(stored, device, self.options, (yield from arranging(stored, device, self.options)))
        self._watch = None
        self._add(tape, plan)

    def tune(self, device: Device) -> None:
        with _uncollected():
            self._watch = None
            if not self._find(device):
                self._plan(device)
        self.entries[0].plan.tune()

    def _make_room(self) -> None:
        totals = itertools.accumulate(entry.plan.bytes for entry in self.entries[: _PLANS_KEPT - 1])
        # The last plan stays whatever its size, so that two shapes in turn are not planned each time.
        del self.entries[max(sum(total <= _BYTES_KEPT for total in totals), 1) :]
        for entry in self.entries:
            entry.plan.release_outgrown()

    def _make_room_for_free_plan(self) -> None:
        for entry in self.entries:
            entry.plan.release_if_unneeded()
            entry.plan.release_outgrown()

    def run(self, device: Device, share: float) -> None:
        for feed in self.feeds:
            _on_host(feed)
        if self._watch and not self._watch.touched and self.entries[0].plan.device is device:
            return self.entries[0].plan.run(share)
        with _uncollected():
            self._watch = None
            if not self._find(device):
                if run := self._free_plans.select(self._trace, device, self._make_room_for_free_plan):
                    return run()
                self._plan(device)
            assumed, shaped, plan = self.entries[0]
            variables = {blob.values for blob in (*assumed, *shaped)}.union(plan.reads)
            self._watch = Watch(variable.planners for variable in variables)
            plan.run(share)


class Program:
    def __init__(
        self, actions: Iterable[Action], options: Options, transient: frozenset[Variable] = frozenset()
    ) -> None:
        """A `transient` variable is stored only if a later partition needs it."""
        self._parts: list[_Partition | Callable[[], None]] = []
        backwards = reversed(list(actions))
        for is_traced, group in itertools.groupby(backwards, lambda action: isinstance(action, Traced)):
            run: list[Any] = list(group)[::-1]
            self._parts[:0] = [_Partition(run, options, transient)] if is_traced else run
            if is_traced and transient:
                transient = transient.difference(*(action.needs for action in run))
        self._partitions = [part for part in self._parts if isinstance(part, _Partition)]

    def planning(self, device: Device) -> Work[None]:
        """Plan ahead of the first run."""
        for partition in self._partitions:
            yield from partition.planning(device)

    def tune(self, device: Device) -> None:
        """For the shapes that the blobs have now. Nothing is fed or run."""
        for partition in self._partitions:
            partition.tune(device)

    def run(self, device: Device, share: float = 1.0) -> None:
        """`share` is its part of the time that one of the user's calls gives to tuning."""
        for part in self._parts:
            if isinstance(part, _Partition):
                part.run(device, share / len(self._partitions))
            else:
                _on_host(part)

    @property
    def plans(self) -> list[Plan]:
        """Those of the last run, without the free ones."""
        return [part.plan for part in self._partitions if part.plan]

    @property
    def sole_plan(self) -> Plan | None:
        """The plan, if the host has no part in the work."""
        is_one = len(self._parts) == 1 and isinstance(self._parts[0], _Partition) and not self._parts[0].feeds
        return self.plans[0] if is_one and self.plans else None
