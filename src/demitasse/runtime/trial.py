"""Running one step by itself on random data, to check a candidate and to time it."""

import functools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demitasse.devices.base import Device, Replay
from demitasse.devices.kernel import Buffer
from demitasse.errors import DeviceError
from demitasse.kernels import registry
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.ops.formula import Formula
from demitasse.ops.reduction import Reduce
from demitasse.ops.tensor import Values
from demitasse.passes import allocate

_GUARD = 64  # elements after the end of each written buffer
_PERIOD = 262_147  # a prime. Larger inputs repeat that many values, and are filled by the device
_LEAST_DISTURBED = 1 << 20  # bytes
_MOST_DISTURBED = 1 << 26  # bytes: more than the caches that a core can count on
# From (actual, expected) to the size of their difference, with NaN as infinity, and the size of `expected`.
_COMPARISON = Formula(
    2,
    (math.inf,),
    (("subtract", (0, 1)), ("absolute", (3,)), ("less", (4, 2)), ("where", (5, 4, 2)), ("absolute", (1,))),
    (6, 7),
)

# All plans that are being tuned share one.
_evictions = weakref.WeakValueDictionary[tuple[Device, int], Replay]()


@functools.lru_cache(maxsize=16)
def _random(size: int, dtype: np.dtype, twin: int) -> Values:
    """Bytes take all their values. Twins of one size differ, or a kernel could swap them unseen."""
    random, count = np.random.default_rng([size, twin]), min(size, _PERIOD)
    if dtype.itemsize == 1:
        return random.integers(256, size=count, dtype=np.uint8).view(dtype)
    return random.standard_normal(count, np.float32).astype(dtype)


def _record(device: Device, launches: Sequence[Launch], memory: dict[VirtualBuffer, Buffer]) -> Replay:
    return device.record(allocate.bind(launches, memory | allocate.assign_memory(device, launches, memory)))


def _repeating(device: Device, values: Values, buffer: VirtualBuffer) -> list[Launch]:
    """What fills a buffer with the values, over and over."""
    period, (rows, rest) = VirtualBuffer.holding(values), divmod(buffer.size, values.size)
    copies = [
        Step.copy(StridedView(period, shape, (0, 1), 0), StridedView(buffer, shape, (values.size, 1), offset))
        for shape, offset in (((rows, values.size), 0), ((1, rest), buffer.size - rest))
        if all(shape)
    ]
    return registry.by_guess(*copies, traits=device.traits)


class _Comparison(NamedTuple):
    results: list[VirtualBuffer]
    sizes: list[VirtualBuffer]
    largest: list[VirtualBuffer]  # of each of the sizes
    before: list[Launch]
    after: list[Launch]


class Trial:
    """It takes memory when it first runs. What it can, it takes from the `spare` blocks, which others may
    overwrite between any two of its methods."""

    def __init__(self, step: Step, device: Device, spare: Sequence[Buffer] = ()) -> None:
        self.step, self.device, self._spare = step, device, list(spare)
        self._periods: dict[VirtualBuffer, Values] = {}
        for buffer in dict.fromkeys(view.buffer for view in step.sources):
            if buffer.contents is None:
                twin = sum(other.size == buffer.size for other in self._periods)
                self._periods[buffer] = _random(buffer.size, buffer.dtype, twin)
            else:
                self._periods[buffer] = buffer.contents.ravel()
        self._fillings = {
            buffer: _repeating(device, values, buffer)
            for buffer, values in self._periods.items()
            if values.size < buffer.size
        }
        self._refills: list[Replay] = []

    def helpers(self, *, comparing: bool = False) -> list[Launch]:
        """What it runs beside the candidates, for those who want that compiled beforehand."""
        launches = [launch for own in self._fillings.values() for launch in own]
        return launches + self._comparison.before + self._comparison.after if comparing else launches

    def _placed(self, buffers: Iterable[VirtualBuffer], spare: list[Buffer]) -> dict[VirtualBuffer, Buffer]:
        return {
            buffer: (buffer.contents is None and allocate.take_block(spare, buffer.bytes))
            or allocate.own_memory(self.device, buffer)
            for buffer in buffers
        }

    @cached_property
    def inputs(self) -> dict[VirtualBuffer, Buffer]:
        device, memory = self.device, {}
        for buffer, values in self._periods.items():
            if buffer not in self._fillings:
                memory[buffer] = allocate.own_memory(device, VirtualBuffer.holding(values))
                continue
            is_constant = buffer in self.step.constant_buffers
            lent = None if is_constant else allocate.take_block(self._spare, buffer.bytes)
            memory[buffer] = lent or allocate.own_memory(device, buffer)
            fill = _record(device, self._fillings[buffer], {buffer: memory[buffer]})
            if lent:
                self._refills.append(fill)
            else:
                fill()
        return memory

    def filled(self) -> dict[VirtualBuffer, Buffer]:
        """The inputs, with their values."""
        inputs = self.inputs
        for refill in self._refills:
            refill()
        return inputs

    def expected(self) -> list[Values]:
        values = {
            buffer: np.resize(period.astype(np.float64), buffer.size)
            for buffer, period in self._periods.items()
        }
        return self.step.reference(lambda view: view.within(values[view.buffer]))

    def run(self, launches: Sequence[Launch]) -> list[Values]:
        """The outputs. Other memory starts as NaN, and a write outside the outputs is an error."""
        written = dict.fromkeys(buffer for launch in launches for buffer in launch.writes)
        blank = {buffer: np.full(buffer.bytes + 4 * _GUARD, 255, np.uint8) for buffer in written}
        memory = {
            buffer: allocate.own_memory(self.device, VirtualBuffer.holding(values))
            for buffer, values in blank.items()
        }
        _record(self.device, launches, self.filled() | memory)()
        for buffer, values in blank.items():
            self.device.download(memory[buffer], values)
        arrays = [view.within(blank[view.buffer].view(view.buffer.dtype)) for view in self.step.outputs]
        outputs = [array.astype(np.float32) for array in arrays]
        for array in arrays:
            array.view(f"i{array.itemsize}")[...] = -1
        targets = {view.buffer for view in self.step.outputs}
        if any(
            (values[0 if buffer in targets else buffer.bytes :] != 255).any()
            for buffer, values in blank.items()
        ):
            raise DeviceError(
                f"one of {[launch.kernel.name for launch in launches]} wrote outside its output"
            )
        return outputs

    @cached_property
    def _comparison(self) -> _Comparison:
        device, (output,) = self.device, self.step.outputs
        twins = [VirtualBuffer(output.buffer.size, output.buffer.dtype) for _ in range(2)]
        results = [StridedView(twin, output.shape, output.strides, output.offset) for twin in twins]
        sizes = [StridedView.dense(output.shape, channels_last=output.has_channels_last) for _ in range(2)]
        largest = [StridedView.dense((1,)) for _ in range(2)]
        steps = [Step(None, (), output.shape, (*sizes,), _COMPARISON, (*results,))]
        for view, result in zip(sizes, largest):
            flat = StridedView.dense((view.size,), view.buffer)
            steps.append(Step(Reduce("max", (0,)), (flat,), (1,), (result,)))
        blank = np.full(1024, np.nan, output.buffer.dtype)
        return _Comparison(
            twins,
            [view.buffer for view in sizes],
            [view.buffer for view in largest],
            [launch for twin in twins for launch in _repeating(device, blank, twin)],
            registry.by_guess(*steps, traits=device.traits),
        )

    def difference(self, launches: Sequence[Launch], others: Sequence[Launch]) -> float:
        """The `relative_error` of the one output against that of the others, found on the device."""
        device, (output,), comparison = self.device, self.step.outputs, self._comparison
        inputs, spare = self.filled(), list(self._spare)
        memory = self._placed(comparison.results, spare)
        _record(device, comparison.before, memory)()
        for own, twin in zip((launches, others), comparison.results):
            _record(device, own, self._with_scratch(own, inputs | {output.buffer: memory[twin]}, spare))()
        memory |= self._placed(comparison.sizes + comparison.largest, spare)
        _record(device, comparison.after, memory)()
        found = np.empty((2, 1), np.float32)
        for buffer, value in zip(comparison.largest, found):
            device.download(memory[buffer], value)
        return float(found[0, 0]) / max(float(found[1, 0]), 1e-30)

    def _with_scratch(
        self, launches: Sequence[Launch], memory: dict[VirtualBuffer, Buffer], spare: Sequence[Buffer]
    ) -> dict[VirtualBuffer, Buffer]:
        """Candidates run in turn, so they share the spare blocks."""
        lacking = dict.fromkeys(item for launch in launches for item in launch.buffers if item not in memory)
        return memory | self._placed(lacking, list(spare))

    def bytes_to_fill(self, launches: Sequence[Launch]) -> int:
        """At most, by `replay`."""
        written = {buffer for launch in launches for buffer in launch.writes}
        return sum(buffer.bytes for buffer in written.difference(view.buffer for view in self.step.outputs))

    def replay(self, launches: Sequence[Launch]) -> Replay:
        """What a plan would run each time. What follows from constant inputs alone is done here, once."""
        memory = self.filled() | self._outputs
        preparation, each_time = allocate.split_launches(launches, self.step.constant_buffers, memory)
        memory = self._with_scratch(each_time, self._with_scratch(preparation, memory, ()), self._spare)
        self.device.record(allocate.bind(launches, memory))()
        return self.device.record(allocate.bind(each_time, memory))

    @cached_property
    def _outputs(self) -> dict[VirtualBuffer, Buffer]:
        return self._placed(dict.fromkeys(view.buffer for view in self.step.outputs), self._spare)


class Neighbours:
    """What the other steps of a plan do to the caches. Timed alone, a step would find all its weights in
    them, and kernels that trade arithmetic for larger weights would win where they should not."""

    def __init__(self, steps: Sequence[Step], device: Device) -> None:
        self.device, self.bytes = device, 0
        if len(steps) > 1:
            buffers = {view.buffer for step in steps for view in step.sources + step.outputs}
            # Few sizes, so that similar plans share their timings.
            self.bytes = min(
                4 ** (sum(buffer.bytes for buffer in buffers).bit_length() // 2), _MOST_DISTURBED
            )

    @cached_property
    def _eviction(self) -> tuple[VirtualBuffer, list[Launch], list[Launch]]:
        """Other memory, what fills it, and what reads it."""
        other = StridedView.dense((self.bytes // 4,))
        total = Step(Reduce("sum", (0,)), (other,), (1,), (StridedView.dense((1,)),))
        filling = _repeating(self.device, np.ones(1024, np.float32), other.buffer)
        return other.buffer, filling, registry.by_guess(total, traits=self.device.traits)

    @cached_property
    def _evict(self) -> Replay:
        if (shared := _evictions.get((self.device, self.bytes))) is None:
            other, filling, reading = self._eviction
            memory = {other: allocate.own_memory(self.device, other)}
            _record(self.device, filling, memory)()
            shared = _evictions[self.device, self.bytes] = _record(self.device, reading, memory)
        return shared

    def bytes_to_fill(self) -> int:
        """By `before`."""
        return 0 if (self.device, self.bytes) in _evictions else self.bytes

    def _copies(self, step: Step) -> list[Launch]:
        changing = {view.buffer for view in (step.producer or step).inputs} - step.constant_buffers
        copies = [Step.copy(*[StridedView.dense((buffer.size,), buffer)] * 2) for buffer in changing]
        return registry.by_guess(*copies, traits=self.device.traits)

    def helpers(self, step: Step) -> list[Launch]:
        """What `before` runs, for those who want that compiled beforehand."""
        return (
            self._eviction[1] + self._eviction[2] + self._copies(step)
            if self.bytes >= _LEAST_DISTURBED
            else []
        )

    def before(self, trial: Trial) -> Callable[[Replay], None]:
        """What comes before a candidate's run in a plan: its own last run, then other memory passing through
        the caches, and then the writing of its inputs."""
        if self.bytes < _LEAST_DISTURBED:
            return lambda candidate: candidate()
        replays = [self._evict, _record(self.device, self._copies(trial.step), trial.inputs)]

        def disturb(candidate: Replay) -> None:
            if self.bytes < _MOST_DISTURBED:  # otherwise nothing of that run would be left
                candidate()
            for replay in replays:
                replay()

        return disturb
