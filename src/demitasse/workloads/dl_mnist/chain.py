"""One net on a device. The planner picks its kernels, but memory is managed here: that is under test."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from demitasse.devices.base import Device
from demitasse.devices.kernel import Buffer
from demitasse.kernels.step import Candidate, Choice, Kind, Step
from demitasse.ops.reference import evaluate, relative_error
from demitasse.ops.tensor import Read, Tensor, Values
from demitasse.passes import allocate
from demitasse.passes.graph import Target
from demitasse.runtime import inspection, tuning
from demitasse.runtime.description import describe_step
from demitasse.runtime.plan import lower
from demitasse.runtime.variable import Variable
from demitasse.workloads.dl_mnist import nets
from demitasse.workloads.onednn import verbose


@dataclass
class Tracer:
    """Prints the original's traces: any of "func", "mem" and "conv", and oneDNN's verbose lines."""

    wanted: frozenset[str] = frozenset()
    log: verbose.Log = field(default_factory=verbose.Log)

    @contextmanager
    def function(self, name: str) -> Iterator[None]:
        if "func" in self.wanted:
            print(f"BEGIN FUNC - {name}")
        yield
        if "func" in self.wanted:
            print(f"END FUNC   - {name}")

    def memory(self, layer: int, purpose: str, size: int) -> None:
        if "mem" in self.wanted:
            print(f"MEM_SIZE - Layer: {layer}, {purpose}: {size} bytes")

    def time(self, layer: int, operation: str, seconds: float) -> None:
        if "conv" in self.wanted:
            print(f"TIMER -  exec_time: {seconds:.6f}, Layer: {layer}, OP: {operation}")

    def convolution(self, number: int, layer: "Layer", seconds: float) -> None:
        step, candidate, _ = layer.choice
        self.time(number, candidate.name, seconds)
        if self.log.events:
            tags = {"src": "acdb", "wei": "abcd", "dst": "acdb"}
            primitive = verbose.Primitive(
                "convolution",
                candidate.name,
                "forward_inference",
                " ".join(verbose.memory(role, "f32", tag) for role, tag in tags.items()),
                "",
                f"alg:convolution_{'winograd' if candidate.kind == 'winograd' else 'direct'}",
                describe_step(step).descriptor,
            )
            self.log.say("exec", layer.device, primitive, seconds)


class Layer:
    """Making one uploads its weights and brings them into the form that its kernel wants."""

    def __init__(self, choice: Choice, device: Device) -> None:
        self.choice, self.device = choice, device
        self.source, self.filters = (view.buffer for view in choice.step.inputs)
        self.target = choice.step.outputs[0].buffer
        self.runs, self.seconds = 0, 0.0
        ends = [self.source, self.target]
        preparation, self._launches = allocate.split_launches(
            choice.launches, choice.step.constant_buffers, ends
        )
        buffers = dict.fromkeys(
            buffer for launch in choice.launches for buffer in launch.buffers if buffer not in ends
        )
        memory = {buffer: allocate.own_memory(device, buffer) for buffer in buffers}
        inspection.WatchedReplay(device, [choice], preparation, memory, "prepare")()
        device.synchronize()
        used = {buffer for launch in self._launches for buffer in launch.buffers}
        self._memory = {buffer: own for buffer, own in memory.items() if buffer in used}
        scratch = {
            buffer for launch in self._launches for buffer in launch.writes if buffer is not self.target
        }
        self.workspace_bytes = sum(buffer.bytes for buffer in scratch)

    def convolve(self, source: Buffer, target: Buffer) -> float:
        """Run and wait. Returns the seconds."""
        memory = self._memory | {self.source: source, self.target: target}
        seconds = self.device.time(
            inspection.WatchedReplay(self.device, [self.choice], self._launches, memory)
        )
        self.runs, self.seconds = self.runs + 1, self.seconds + seconds
        return seconds


def _of_kind(kind: Kind | None, step: Step, candidates: list[Candidate]) -> list[Candidate]:
    """The others stay as fallbacks, since a vendor's library may turn a layer down."""
    wanted = [candidate for candidate in candidates if candidate.kind == kind]
    others = [
        candidate._replace(contends=not wanted and candidate.contends)
        for candidate in candidates
        if candidate.kind != kind
    ]
    return wanted + others


class Chain:
    """A layer that no kernel of `kind` can run gets another. `measure` times those that are left."""

    def __init__(
        self, net: nets.Architecture, device: Device, kind: Kind | None, tracer: Tracer, *, measure: bool
    ) -> None:
        self.name, self._device, self._tracer = net.name, device, tracer
        with tracer.function(f"create {self.name}"):
            image = Tensor(Read(Variable(int(np.prod(nets.IMAGE_SHAPE)))), [], nets.IMAGE_SHAPE)
            self._result = nets.forward(net, image)
            steps = lower({Variable(self._result.size): self._result}, Target(device.traits)).steps
            options = tuning.Options(choose=partial(_of_kind, kind))
            choices = tuning.choose(steps, device, options, measure=measure)
            self.layers = [Layer(choice, device) for choice in choices]
            for number, layer in enumerate(self.layers):
                tracer.memory(number, "filter", layer.filters.bytes)
                tracer.memory(number, "workspace", layer.workspace_bytes)

    def _allocate(self, number: int) -> Buffer:
        self._tracer.memory(number, "output", self.layers[number].target.bytes)
        return self._device.allocate(self.layers[number].target.bytes)

    def iterate(self, image: Values, *, preallocate: bool) -> Buffer:
        """Allocate and compute every layer's output anew, and return the last. Dropping one frees it."""
        with self._tracer.function(f"iterate {self.name}"):
            outputs = [self._allocate(number) for number in range(len(self.layers))] if preallocate else []
            source = self._device.allocate(image.nbytes)
            self._device.upload(source, image)
            for number, layer in enumerate(self.layers):
                target = outputs[number] if preallocate else self._allocate(number)
                self._tracer.convolution(number, layer, layer.convolve(source, target))
                source = target
        return source

    def download(self, output: Buffer) -> Values:
        values = np.empty(self._result.size, np.float32)
        self._device.download(output, values)
        return self.layers[-1].choice.step.outputs[0].within(values)

    def error(self, image: Values, output: Values) -> float:
        """The largest difference from float64 NumPy, as a share of the largest element."""
        return relative_error(output, evaluate([self._result], lambda _: image)[0])
