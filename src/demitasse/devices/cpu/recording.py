"""Lists of calls, laid out for the thread pool."""

import struct
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from demitasse.devices import overlap
from demitasse.devices.kernel import Call
from demitasse.errors import DeviceError

_ARGUMENT_FORMATS = {"int": "i4x", "float": "f4x"}  # the members of Argument in dialect.h
_WIDEST_STAGE = 8  # calls
_FEWEST_THREADS = 4  # fewer are kept busy by one call, and the planner's order is better for their caches


def _pack_arguments(call: Call) -> NDArray[np.uint64]:
    layout = "=" + "Q" * len(call.buffers) + "".join(_ARGUMENT_FORMATS[s.type] for s in call.kernel.scalars)
    packed = struct.pack(layout, *(buffer.handle for buffer in call.buffers), *call.scalars)
    return np.frombuffer(packed, np.uint64).copy()


def _accesses(calls: Sequence[Call]) -> Iterator[list[overlap.Access]]:
    """Buffers that overlap count as one memory."""
    memories, first, reach = {}, 0, 0
    for start, size in sorted({(buffer.handle, buffer.size) for call in calls for buffer in call.buffers}):
        first = first if start < reach else start
        memories[start], reach = first, max(reach, start + size)
    for call in calls:
        values = call.values or [object() for _ in call.buffers]
        yield [
            overlap.Access(memories[buffer.handle], array.writable, value)
            for buffer, array, value in zip(call.buffers, call.kernel.arrays, values)
        ]


class Recording:
    """Runs call after call the first time, which may be the only time, and in stages from then on."""

    def __init__(
        self, run: Callable[[bytes, int], int], calls: Sequence[tuple[int, Call]], threads: int
    ) -> None:
        """Each call comes with the address of its function."""
        self._run, self._calls = run, calls
        self._blocks = [_pack_arguments(call) for _, call in calls]
        self._table = self._laid_out([[number] for number in range(len(calls))])
        self._runs_until_stages = 1 if threads >= _FEWEST_THREADS else -1

    def _laid_out(self, stages: list[list[int]]) -> bytes:
        rows = []
        for stage in stages:
            for number in stage:
                (function, call), block = self._calls[number], self._blocks[number].ctypes.data
                rows.append(
                    struct.pack("=QQqqq", function, block, call.tasks, call.scratch, number != stage[0])
                )
        return b"".join(rows)

    def __call__(self) -> None:
        if not self._runs_until_stages:
            accesses = _accesses([call for _, call in self._calls])
            self._table = self._laid_out(overlap.stages(accesses, _WIDEST_STAGE))
        self._runs_until_stages -= 1
        if not self._run(self._table, len(self._calls)):
            raise DeviceError("the host is out of memory: a kernel's scratch could not be allocated")
