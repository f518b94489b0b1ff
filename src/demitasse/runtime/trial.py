"""Running one step by itself on random data, to check a candidate and to time it."""

import functools
import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from demitasse.devices.base import Device, Replay
from demitasse.devices.kernel import Buffer
from demitasse.errors import DeviceError
from demitasse.kernels import registry
from demitasse.kernels.region import Region, Slot, divide_up
from demitasse.kernels.step import Launch, Step
from demitasse.ops.formula import Formula
from demitasse.ops.reduction import Reduce
from demitasse.ops.tensor import Values
from demitasse.passes import allocate

_GUARD = 64  # elements after the end of each written slot
_PERIOD = 262_147  # a prime. Larger inputs repeat that many values, and are filled by the device
_MOST_DISTURBED = 1 << 26  # bytes: more than the caches that a core can count on
# From (actual, expected) to the size of their difference, with NaN as infinity, and the size of `expected`.
_COMPARISON = Formula(
    2,
    (math.inf,),
    (("subtract", (0, 1)), ("absolute", (3,)), ("less", (4, 2)), ("where", (5, 4, 2)), ("absolute", (1,))),
    (6, 7),
)


@functools.lru_cache(maxsize=16)
def _normal(size: int, dtype: np.dtype) -> Values:
    return np.random.default_rng(size).standard_normal(min(size, _PERIOD), np.float32).astype(dtype)


def _record(device: Device, launches: Sequence[Launch], buffers: dict[Slot, Buffer]) -> Replay:
    return device.record(allocate.bind(launches, buffers | allocate.buffers(device, launches, buffers)))


def _by_guess(device: Device, step: Step, buffers: dict[Slot, Buffer]) -> Replay:
    return _record(device, registry.by_guess(step, traits=device.traits), buffers)


def _repeating(device: Device, values: Values, size: int) -> Buffer:
    period = Region.holding(values)
    if values.size >= size:
        return allocate.own_buffer(device, period.slot)
    target = Region.dense((divide_up(size, values.size), values.size), dtype=values.dtype)
    buffer = allocate.own_buffer(device, target.slot)
    _by_guess(device, Step.copy(period.broadcast(target.shape), target), {target.slot: buffer})()
    return buffer


class Trial:
    def __init__(self, step: Step, device: Device) -> None:
        self.step, self.device = step, device
        self._periods = {
            slot: _normal(slot.size, slot.dtype) if slot.contents is None else slot.contents.ravel()
            for slot in (region.slot for region in step.sources)
        }
        self.inputs = {slot: _repeating(device, values, slot.size) for slot, values in self._periods.items()}

    def expected(self) -> list[Values]:
        values = {
            slot: np.resize(period.astype(np.float64), slot.size) for slot, period in self._periods.items()
        }
        return self.step.reference(lambda region: region.view(values[region.slot]))

    def run(self, launches: Sequence[Launch]) -> list[Values]:
        """The outputs. Other memory starts as NaN, and a write outside the outputs is an error."""
        written = dict.fromkeys(slot for launch in launches for slot in launch.writes)
        blank = {slot: np.full(slot.bytes + 4 * _GUARD, 255, np.uint8) for slot in written}
        buffers = {
            slot: allocate.own_buffer(self.device, Slot.holding(values)) for slot, values in blank.items()
        }
        _record(self.device, launches, self.inputs | buffers)()
        for slot, values in blank.items():
            self.device.download(buffers[slot], values)
        views = [region.view(blank[region.slot].view(region.slot.dtype)) for region in self.step.outputs]
        outputs = [view.astype(np.float32) for view in views]
        for view in views:
            view.view(f"i{view.itemsize}")[...] = -1
        targets = {region.slot for region in self.step.outputs}
        if any(
            (values[0 if slot in targets else slot.bytes :] != 255).any() for slot, values in blank.items()
        ):
            raise DeviceError(
                f"one of {[launch.kernel.name for launch in launches]} wrote outside its output"
            )
        return outputs

    def difference(self, launches: Sequence[Launch], others: Sequence[Launch]) -> float:
        """The `relative_error` of the one output against that of the others, found on the device."""
        device, (output,) = self.device, self.step.outputs
        results, buffers = [], {}
        for own in (launches, others):
            twin = Slot(output.slot.size, output.slot.dtype)
            buffers[twin] = _repeating(device, np.full(1024, np.nan, twin.dtype), twin.size)
            _record(device, own, self.inputs | {output.slot: buffers[twin]})()
            results.append(Region(twin, output.shape, output.strides, output.offset))
        sizes = [Region.dense(output.shape, channels_last=output.has_channels_last) for _ in range(2)]
        buffers |= {region.slot: allocate.own_buffer(device, region.slot) for region in sizes}
        _by_guess(device, Step(None, (), output.shape, (*sizes,), _COMPARISON, (*results,)), buffers)()
        largest, found = Region.dense((1,)), np.empty((2, 1), np.float32)
        buffers[largest.slot] = allocate.own_buffer(device, largest.slot)
        for region, value in zip(sizes, found):
            flat = Region.dense((region.size,), region.slot)
            _by_guess(device, Step(Reduce("max", (0,)), (flat,), (1,), (largest,)), buffers)()
            device.download(buffers[largest.slot], value)
        return float(found[0, 0]) / max(float(found[1, 0]), 1e-30)

    def replay(self, launches: Sequence[Launch]) -> Replay:
        """What a plan would run each time. What follows from steady inputs alone is done here, once."""
        slots = dict.fromkeys(slot for launch in launches for slot in launch.slots)
        buffers = self.inputs | self._outputs
        buffers |= {slot: allocate.own_buffer(self.device, slot) for slot in slots if slot not in buffers}
        self.device.record(allocate.bind(launches, buffers))()
        once = allocate.steady_launches(launches, self.step.steady, [*self.inputs, *self._outputs])
        return self.device.record(
            allocate.bind([item for n, item in enumerate(launches) if n not in once], buffers)
        )

    @cached_property
    def _outputs(self) -> dict[Slot, Buffer]:
        return {region.slot: allocate.own_buffer(self.device, region.slot) for region in self.step.outputs}


class Neighbours:
    """What the other steps of a plan do to the caches. Timed alone, a step would find all its weights in
    them, and kernels that trade arithmetic for larger weights would win where they should not."""

    def __init__(self, steps: Sequence[Step], device: Device) -> None:
        self.device, self.bytes = device, 0
        if len(steps) > 1:
            slots = {region.slot for step in steps for region in step.sources + step.outputs}
            # Few sizes, so that similar plans share their timings.
            self.bytes = min(4 ** (sum(slot.bytes for slot in slots).bit_length() // 2), _MOST_DISTURBED)

    @cached_property
    def _evict(self) -> Replay:
        other = Region.holding(np.ones(self.bytes // 4, np.float32))
        return _by_guess(self.device, Step(Reduce("sum", (0,)), (other,), (1,), (Region.dense((1,)),)), {})

    def before(self, trial: Trial) -> Callable[[Replay], None]:
        """What comes before a candidate's run in a plan: its own last run, then other memory passing through
        the caches, and then the writing of its inputs."""
        if self.bytes < 1 << 20:
            return lambda candidate: candidate()
        changing = {region.slot for region in (trial.step.producer or trial.step).inputs} - trial.step.steady
        copies = [Step.copy(*[Region.dense((slot.size,), slot)] * 2) for slot in changing]
        replays = [self._evict, *(_by_guess(self.device, copy, trial.inputs) for copy in copies)]

        def disturb(candidate: Replay) -> None:
            if self.bytes < _MOST_DISTURBED:  # otherwise nothing of that run would be left
                candidate()
            for replay in replays:
                replay()

        return disturb
