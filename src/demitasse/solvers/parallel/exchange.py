"""Averaging gradients over the ranks, a bucket at a time, while the backward pass goes on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from demitasse import ops
from demitasse.blob import Blob
from demitasse.net.graph import Parameter
from demitasse.net.net import Net
from demitasse.net.node import Tape
from demitasse.net.program import Action, Traced
from demitasse.ops.tensor import MAX_ELEMENTS
from demitasse.solvers.parallel.communicator import Communicator

BUCKET_VALUES = 1 << 21  # a bucket is sent once it has 8 MiB: much less is all latency


@dataclass
class _Bucket:
    members: list[Blob] = field(default_factory=list)
    count: int = 0
    layer: int = 0  # its gradients are complete after this layer's backward pass
    packed: Blob = field(default_factory=Blob)

    def trace_packing(self, tape: Tape) -> None:
        parts = [tape.gradients(blob).reshape(blob.count) for blob in self.members]
        tape.set_values(self.packed, ops.concatenate(parts, 0))

    def trace_unpacking(self, ranks: int, tape: Tape) -> None:
        packed, start = tape.values(self.packed), 0
        for blob in self.members:
            tape.set_gradients(blob, packed.slice(0, start, start + blob.count) * (1 / ranks))
            start += blob.count


def _buckets(net: Net, parameters: Sequence[Parameter], enough: float) -> list[_Bucket]:
    """In the order of the backward pass. A shared parameter waits for the lowest layer that has it."""
    lowest = {
        blob.gradients: index
        for index, node in reversed(list(enumerate(net.nodes)))
        for blob in node.layer.blobs
    }
    buckets: list[_Bucket] = []
    for blob in sorted((p.blob for p in parameters), key=lambda blob: -lowest[blob.gradients]):
        if not buckets or buckets[-1].count >= enough or buckets[-1].count + blob.count > MAX_ELEMENTS:
            buckets.append(_Bucket())
        bucket = buckets[-1]
        bucket.members.append(blob)
        bucket.count += blob.count
        bucket.layer = lowest[blob.gradients]
    return buckets


class Exchange:
    def __init__(
        self, net: Net, parameters: Sequence[Parameter], communicator: Communicator, *, overlap: bool
    ) -> None:
        self._net = net
        self._communicator = communicator.for_gradients(net.device)
        self._buckets = _buckets(net, parameters, BUCKET_VALUES if overlap else math.inf)

    def _start(self, bucket: _Bucket) -> None:
        self._communicator.start_sum(bucket.packed.values, self._net.device)

    def _sending(self, bucket: _Bucket) -> list[Action]:
        return [Traced(bucket.trace_packing), partial(self._start, bucket)]

    def _receiving(self) -> Iterator[Action]:
        yield self._communicator.finish_sums
        for bucket in self._buckets:
            yield Traced(partial(bucket.trace_unpacking, self._communicator.size))

    def backward_actions(self) -> Iterator[Action]:
        """The net's backward pass, after which the gradients are the mean of all ranks'."""
        stop = len(self._net.nodes)
        for bucket in self._buckets:
            start = 0 if bucket is self._buckets[-1] else bucket.layer
            yield from self._net.backward_actions(start, stop)
            yield from self._sending(bucket)
            stop = start
        yield from self._net.backward_actions(0, stop)
        yield from self._receiving()

    def actions(self) -> Iterator[Action]:
        """The same for gradients that are complete already."""
        for bucket in self._buckets:
            yield from self._sending(bucket)
        yield from self._receiving()
