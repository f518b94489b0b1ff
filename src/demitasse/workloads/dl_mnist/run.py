"""The whole benchmark: create, iterate, time and check."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demitasse.devices.base import Device
from demitasse.kernels.step import Kind
from demitasse.ops.tensor import Shape, Values
from demitasse.workloads.dl_mnist import nets
from demitasse.workloads.dl_mnist.chain import Chain, Layer, Tracer

TOLERANCE = 1e-4
_FEWEST_TUNED = 10  # iterations; as in a net, a short run does not pay for timing the kernels of one kind


@dataclass(frozen=True)
class Settings:
    images: Path
    kind: Kind | None  # None searches all kinds
    iterations: int
    dry_run: bool
    preallocate: bool
    tracer: Tracer


@dataclass(frozen=True)
class LayerResult:
    input: Shape
    output: Shape
    kernel: str
    kind: Kind
    operations: int
    milliseconds: float  # the mean of one run
    gflops: float


@dataclass(frozen=True)
class NetResult:
    name: str
    output_sum: float
    relative_error: float
    passed: bool
    layers: list[LayerResult]


@dataclass(frozen=True)
class Results:
    nets: list[NetResult]
    convolution_seconds: float
    io_seconds: float
    compute_seconds: float  # creation, searches and dry runs included


def _layer_result(layer: Layer) -> LayerResult:
    step, candidate, _ = layer.choice
    operations, seconds = step.operations, max(layer.seconds / layer.runs, 1e-12)
    shapes = step.inputs[0].shape[1:], step.shape[1:]
    rate = operations / seconds / 1e9
    return LayerResult(*shapes, candidate.name, candidate.kind, operations, 1e3 * seconds, rate)


class Benchmark:
    def __init__(self, settings: Settings, device: Device) -> None:
        self._settings, self._device = settings, device
        self._io_seconds = self._convolution_seconds = 0.0

    def _read_image(self) -> Values:
        start = time.perf_counter()
        image = nets.first_image(self._settings.images)
        seconds = time.perf_counter() - start
        self._io_seconds += seconds
        self._settings.tracer.time(0, "read image", seconds)
        return image

    def _iterate(self, chain: Chain, count: int) -> Values:
        """The last iteration's output. The layers' times start again from zero."""
        for layer in chain.layers:
            layer.runs, layer.seconds = 0, 0.0
        for _ in range(count - 1):
            chain.iterate(self._read_image(), preallocate=self._settings.preallocate)
        output = chain.iterate(self._read_image(), preallocate=self._settings.preallocate)
        self._convolution_seconds += sum(layer.seconds for layer in chain.layers)
        return chain.download(output)

    def _create(self, net: nets.Architecture) -> Chain:
        settings = self._settings
        measure = settings.kind is None or settings.iterations >= _FEWEST_TUNED
        chain = Chain(net, self._device, settings.kind, settings.tracer, measure=measure)
        if settings.dry_run:
            self._iterate(chain, 1)
        return chain

    def run(self) -> Results:
        """The check comes after the clock has stopped."""
        image = nets.first_image(self._settings.images)
        start = time.perf_counter()
        outputs = {}
        for group in nets.GROUPS:
            for chain in [self._create(net) for net in group]:
                outputs[chain] = self._iterate(chain, self._settings.iterations)
        compute_seconds = time.perf_counter() - start - self._io_seconds
        checked = []
        for chain, output in outputs.items():
            error, layers = chain.error(image, output), list(map(_layer_result, chain.layers))
            total = float(output.sum(dtype=np.float64))
            checked.append(NetResult(chain.name, total, error, error <= TOLERANCE, layers))
        return Results(checked, self._convolution_seconds, self._io_seconds, compute_seconds)
