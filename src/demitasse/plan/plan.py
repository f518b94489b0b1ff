"""A compiled set of assignments, ready to run again and again."""

from collections.abc import Mapping

from demitasse import interrupts
from demitasse.devices.base import Device, Replay
from demitasse.devices.kernel import Buffer
from demitasse.kernels.region import Slot
from demitasse.ops.tensor import Tensor
from demitasse.plan import inspection, memory
from demitasse.plan.lowering import Binding, Lowering
from demitasse.plan.order import earliest_first
from demitasse.plan.tuning import RUNS_BEFORE_TUNING, Choice, Options, choose
from demitasse.plan.variable import Variable, Watch


class Plan:
    """Each run computes the tensors from the variables that they read, and stores them."""

    def __init__(
        self, assignments: Mapping[Variable, Tensor], device: Device, options: Options | None = None
    ) -> None:
        self.device, self.options = device, options or Options()
        device.require(self.options.precision)
        self._lowering = Lowering(assignments, device.traits, self.options.precision)
        self.reads, self.writes = self._lowering.reads, self._lowering.writes
        # A run looks only at the variables that have put themselves into these.
        self._reading = Watch(variable.readers for variable in self.reads)
        self._writing = Watch(variable.writers for variable in self.writes)
        self._runs = 0
        self.choices: list[Choice] = []
        self._choose(measure=self.options.tune == "now")

    def _choose(self, *, measure: bool) -> None:
        with interrupts.allowed():
            choices = choose(self._lowering.steps, self.device, self.options, measure=measure)
        if self.choices and [c.candidate.name for c in choices] == [c.candidate.name for c in self.choices]:
            return
        self.choices = choices
        homes = {slot: variable for slot, variable, _ in (*self.reads.values(), *self.writes.values())}
        ordered = earliest_first(choices, homes) if self.device.overlaps_calls else choices
        launches, bound = [launch for choice in ordered for launch in choice.launches], set(homes)
        once = memory.steady_launches(launches, self._lowering.steady, bound)
        self._preparation = [launch for number, launch in enumerate(launches) if number in once]
        self._launches = [launch for number, launch in enumerate(launches) if number not in once]
        prepared = {slot for launch in self._preparation for slot in launch.slots} - bound
        kept = dict.fromkeys(slot for launch in self._launches for slot in launch.slots if slot in prepared)
        self._buffers = {slot: memory.own_buffer(self.device, slot) for slot in kept}
        self._buffers |= memory.allocate(self.device, self._preparation + self._launches, bound | set(kept))
        self._unbind()

    @property
    def bytes(self) -> int:
        """The memory that the plan has of its own, beside its variables'."""
        return sum(buffer.size for buffer in set(self._buffers.values()))

    def _unbind(self) -> None:
        self._bound: dict[Slot, Buffer] = {}
        self._replays: tuple[Replay, Replay] | None = None  # the preparation, and the rest
        self._versions: dict[Variable, int] = {}  # of the steady variables, at the last preparation
        self._is_prepared = False
        self._reading.touched.update(self.reads)
        self._writing.touched.update(self.writes)

    def release_outgrown(self) -> None:
        """Let go of the memory that variables have left behind since the last run."""
        bindings = [*self.reads.values(), *self.writes.values()] if self._bound else []
        if not all(variable.holds(self._bound[slot]) for slot, variable, _ in bindings):
            self._unbind()

    def _bind(self, slot: Slot, buffer: Buffer) -> None:
        if self._bound.get(slot) is not buffer:
            self._bound[slot], self._replays = buffer, None

    def run(self) -> None:
        if self._runs + 1 == RUNS_BEFORE_TUNING and self.options.tune == "recurring":
            self._choose(measure=True)
        self._runs += 1
        interrupts.begun()
        try:
            self._run()
        except BaseException:
            self._unbind()  # variables were taken off the lists and not dealt with
            raise

    def warm(self) -> None:
        """Do now what would slow down the first runs, so that they can be timed."""
        self._writing.touched.update(binding.variable for binding in self._bind_touched(warm=True))

    def _bind_touched(self, *, warm: bool = False) -> list[Binding]:
        """Bring the variables' buffers and the replays up to date. Returns the writes to report."""
        device = self.device
        for variable in self._reading.drain():
            slot, _, layout = self.reads[variable]
            self._bind(slot, variable.before_reading(device, layout))
            if slot in self._lowering.steady and self._versions.get(variable) != variable.version:
                self._versions[variable], self._is_prepared = variable.version, False
        written = [self.writes[variable] for variable in self._writing.drain()]
        for slot, variable, layout in written:
            self._bind(slot, variable.buffer(device, layout))
        if self._replays is None:
            buffers = self._buffers | self._bound
            self._replays = (
                inspection.record(device, self.choices, self._preparation, buffers, "prepare"),
                inspection.record(device, self.choices, self._launches, buffers, warm=warm),
            )
        return written

    def _run(self) -> None:
        device, written = self.device, self._bind_touched()
        assert self._replays
        prepare, replay = self._replays
        if not self._is_prepared:
            prepare()
            self._is_prepared = True
        replay()
        for slot, variable, layout in written:
            variable.after_writing(device, layout, self._bound[slot], was_read=variable in self.reads)
            if not variable.is_viewed:  # its own write is no news to this plan
                self._reading.touched.discard(variable)
                self._writing.touched.discard(variable)
