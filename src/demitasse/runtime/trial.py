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
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops.formula import Formula
from demitasse.ops.reduction import Reduce
from demitasse.ops.tensor import Values
from demitasse.passes import allocate

_GUARD = 64  # elements after the end of each written buffer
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


def _record(device: Device, launches: Sequence[Launch], memory: dict[VirtualBuffer, Buffer]) -> Replay:
    return device.record(allocate.bind(launches, memory | allocate.assign_memory(device, launches, memory)))


def _by_guess(device: Device, step: Step, memory: dict[VirtualBuffer, Buffer]) -> Replay:
    return _record(device, registry.by_guess(step, traits=device.traits), memory)


def _repeating(device: Device, values: Values, size: int) -> Buffer:
    period = StridedView.holding(values)
    if values.size >= size:
        return allocate.own_memory(device, period.buffer)
    target = StridedView.dense((divide_up(size, values.size), values.size), dtype=values.dtype)
    memory = allocate.own_memory(device, target.buffer)
    _by_guess(device, Step.copy(period.broadcast(target.shape), target), {target.buffer: memory})()
    return memory


class Trial:
    def __init__(self, step: Step, device: Device) -> None:
        self.step, self.device = step, device
        self._periods = {
            buffer: _normal(buffer.size, buffer.dtype) if buffer.contents is None else buffer.contents.ravel()
            for buffer in (view.buffer for view in step.sources)
        }
        self.inputs = {
            buffer: _repeating(device, values, buffer.size) for buffer, values in self._periods.items()
        }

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
        _record(self.device, launches, self.inputs | memory)()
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

    def difference(self, launches: Sequence[Launch], others: Sequence[Launch]) -> float:
        """The `relative_error` of the one output against that of the others, found on the device."""
        device, (output,) = self.device, self.step.outputs
        results, memory = [], {}
        for own in (launches, others):
            twin = VirtualBuffer(output.buffer.size, output.buffer.dtype)
            memory[twin] = _repeating(device, np.full(1024, np.nan, twin.dtype), twin.size)
            _record(device, own, self.inputs | {output.buffer: memory[twin]})()
            results.append(StridedView(twin, output.shape, output.strides, output.offset))
        sizes = [StridedView.dense(output.shape, channels_last=output.has_channels_last) for _ in range(2)]
        memory |= {view.buffer: allocate.own_memory(device, view.buffer) for view in sizes}
        _by_guess(device, Step(None, (), output.shape, (*sizes,), _COMPARISON, (*results,)), memory)()
        largest, found = StridedView.dense((1,)), np.empty((2, 1), np.float32)
        memory[largest.buffer] = allocate.own_memory(device, largest.buffer)
        for view, value in zip(sizes, found):
            flat = StridedView.dense((view.size,), view.buffer)
            _by_guess(device, Step(Reduce("max", (0,)), (flat,), (1,), (largest,)), memory)()
            device.download(memory[largest.buffer], value)
        return float(found[0, 0]) / max(float(found[1, 0]), 1e-30)

    def replay(self, launches: Sequence[Launch]) -> Replay:
        """What a plan would run each time. What follows from constant inputs alone is done here, once."""
        buffers = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
        memory = self.inputs | self._outputs
        memory |= {
            buffer: allocate.own_memory(self.device, buffer) for buffer in buffers if buffer not in memory
        }
        self.device.record(allocate.bind(launches, memory))()
        _, rest = allocate.split_launches(
            launches, self.step.constant_buffers, [*self.inputs, *self._outputs]
        )
        return self.device.record(allocate.bind(rest, memory))

    @cached_property
    def _outputs(self) -> dict[VirtualBuffer, Buffer]:
        return {view.buffer: allocate.own_memory(self.device, view.buffer) for view in self.step.outputs}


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
    def _evict(self) -> Replay:
        other = StridedView.holding(np.ones(self.bytes // 4, np.float32))
        return _by_guess(
            self.device, Step(Reduce("sum", (0,)), (other,), (1,), (StridedView.dense((1,)),)), {}
        )

    def before(self, trial: Trial) -> Callable[[Replay], None]:
        """What comes before a candidate's run in a plan: its own last run, then other memory passing through
        the caches, and then the writing of its inputs."""
        if self.bytes < 1 << 20:
            return lambda candidate: candidate()
        changing = {
            view.buffer for view in (trial.step.producer or trial.step).inputs
        } - trial.step.constant_buffers
        copies = [Step.copy(*[StridedView.dense((buffer.size,), buffer)] * 2) for buffer in changing]
        replays = [self._evict, *(_by_guess(self.device, copy, trial.inputs) for copy in copies)]

        def disturb(candidate: Replay) -> None:
            if self.bytes < _MOST_DISTURBED:  # otherwise nothing of that run would be left
                candidate()
            for replay in replays:
                replay()

        return disturb
