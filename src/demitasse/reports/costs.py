"""What a net's layers cost: arithmetic, memory, and time beside the best that the device allows."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from demitasse import ops
from demitasse.blob import Blob
from demitasse.devices.base import CpuTraits, Device
from demitasse.layers.layer import HostLayer
from demitasse.net.net import Net
from demitasse.net.node import Node, Tape
from demitasse.ops.tensor import Concatenate, Constant, Read, Table, Tensor, View, in_order
from demitasse.runtime.plan import Plan
from demitasse.runtime.tuning import Options

_ROUNDS, _SECONDS = 5, 0.5  # at least so many, and for so long


class Ceiling(NamedTuple):
    operations: float  # per second, in a large matrix product
    bytes: float  # per second, read and written in a large copy


class Timing(NamedTuple):
    kernels: list[str]
    seconds: float
    share: float | None  # of the ceiling; None for work on the host


def operations(node: Node) -> int:
    """In a forward pass done the plain way. A multiplication and an addition are two."""
    if isinstance(node.layer, HostLayer):
        return 0
    tape = Tape()
    node.trace_forward(tape)
    tops = [tape.assignments[top.values] for top in node.tops if top.values in tape.assignments]
    return sum(
        tensor.op.operations(tensor.shape, *(item.shape for item in tensor.inputs))
        for tensor in in_order(tops)
        if not isinstance(tensor.op, Read | Constant | Table | View | Concatenate)
    )


def stored_bytes(blobs: Sequence[Blob]) -> int:
    """Blobs that share their values count once."""
    return 4 * sum({blob.values: blob.count for blob in blobs}.values())


def median_seconds(device: Device, runs: Sequence[Callable[[], None]]) -> list[float]:
    """Of each, when all run in turn."""
    for run in [*runs, *runs]:  # the second run meets the layouts that the first one left
        run()
    samples: list[list[float]] = []
    end = time.monotonic() + _SECONDS
    while len(samples) < _ROUNDS or time.monotonic() < end:
        samples.append([device.time(run) for run in runs])
    return list(map(statistics.median, zip(*samples)))


def _seconds(device: Device, function: Callable[..., Tensor], *shapes: ops.Shape) -> float:
    blobs = [Blob(shape, constant=index > 0) for index, shape in enumerate(shapes)]
    for blob in blobs:
        blob.values.write(np.random.default_rng(0).random(blob.count, np.float32))
    tape = Tape()
    tape.set_values(Blob(), function(*map(tape.values, blobs)))
    return median_seconds(device, [Plan(tape.assignments, device, Options("now")).run])[0]


def measure_ceiling(device: Device) -> Ceiling:
    is_small = isinstance(device.traits, CpuTraits) or device.traits.multiprocessors < 8
    side, count = (1536 if is_small else 4096), 1 << 25
    product = _seconds(device, ops.matmul, (side, side), (side, side))
    return Ceiling(2 * side**3 / product, 8 * count / _seconds(device, lambda x: x + 1, (count,)))


def _chains(nodes: Sequence[Node]) -> list[range]:
    """Each layer, with those after it that only change its top in place or rename it."""
    starts = [
        index
        for index, node in enumerate(nodes)
        if not index or not (node.layer.shares_values or node.tops == node.bottoms == nodes[index - 1].tops)
    ]
    return list(map(range, starts, [*starts[1:], len(nodes)]))


def time_layers(net: Net, ceiling: Ceiling) -> dict[int, Timing]:
    """By the place of each chain's first layer. Chains run apart, so a whole pass takes less."""
    chains = _chains(net.nodes)
    programs = [net.program("forward", chain.start, chain.stop) for chain in chains]
    times = median_seconds(net.device, [partial(program.run, net.device) for program in programs])
    timings = {}
    for chain, program, seconds in zip(chains, programs, times):
        nodes = net.nodes[chain.start : chain.stop]
        choices = [choice for plan in program.plans for choice in plan.choices if choice.launches]
        kernels = [choice.candidate.name for choice in [c for c in choices if c.step.op] or choices]
        moved = stored_bytes(
            [blob for node in nodes for blob in (*node.bottoms, *node.tops, *node.layer.blobs)]
        )
        least = max(sum(map(operations, nodes)) / ceiling.operations, moved / ceiling.bytes)
        if kernels:
            timings[chain.start] = Timing(list(dict.fromkeys(kernels)), seconds, least / seconds)
        elif isinstance(nodes[0].layer, HostLayer) and nodes[0].layer.type != "Input":
            timings[chain.start] = Timing(["on the host"], seconds, None)
    return timings


def with_prefix(value: float, unit: str = "") -> str:
    """Three digits, as in 25.6 M or 1.2 GB."""
    rounded = float(f"{value:.3g}")
    power = min(int(math.log10(max(rounded, 1))) // 3, 4)
    return f"{rounded / 1000**power:g} {' kMGT'[power].strip()}{unit}".rstrip()
