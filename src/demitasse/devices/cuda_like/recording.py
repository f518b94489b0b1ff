"""Lists of launches, replayed as graphs whose independent branches overlap."""

import ctypes
from collections.abc import Sequence
from typing import Any, Protocol

from demitasse.devices import overlap
from demitasse.devices.cuda_like.api import CAPTURE_RELAXED, EARLY_START, LaunchAttribute, LaunchSettings
from demitasse.devices.cuda_like.stream import Stream
from demitasse.devices.kernel import Buffer, Call, StreamCall

_SCALAR_TYPES: dict[str, type] = {"int": ctypes.c_int, "float": ctypes.c_float}
_STARTS_EARLY = LaunchAttribute(EARLY_START, (1,))


class Launch(Protocol):
    def accesses(self) -> list[overlap.Access]: ...

    def enqueue(self, stream: int) -> None: ...


def _accesses(call: Call) -> list[overlap.Access]:
    values = call.values or [object() for _ in call.buffers]
    return [
        overlap.Access(buffer.handle, array.writable, value)
        for buffer, array, value in zip(call.buffers, call.kernel.arrays, values)
    ]


class KernelLaunch:
    """A call with its arguments laid out as the driver takes them: an array of pointers to the values.

    One that `starts_early` is set up while the kernel before it still runs: see `await_inputs` in nvidia.h.
    """

    def __init__(self, driver: Any, function: int, call: Call, *, starts_early: bool) -> None:
        self._driver, self._function, self._call, self._starts_early = driver, function, call, starts_early
        self._values: list[Any] = [ctypes.c_void_p(buffer.handle) for buffer in call.buffers]
        self._values += [_SCALAR_TYPES[s.type](value) for s, value in zip(call.kernel.scalars, call.scalars)]
        self._pointers = (ctypes.c_void_p * len(self._values))(*map(ctypes.addressof, self._values))

    def accesses(self) -> list[overlap.Access]:
        return _accesses(self._call)

    def enqueue(self, stream: int) -> None:
        kernel = self._call.kernel
        sizes = self._call.tasks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes
        if self._starts_early:
            settings = LaunchSettings(sizes, stream, ctypes.addressof(_STARTS_EARLY), 1)
            self._driver.launch_with(ctypes.byref(settings), self._function, self._pointers, None)
        else:
            self._driver.launch(self._function, *sizes, stream, self._pointers, None)


class LibraryLaunch:
    """All of these write the workspace, so no two use a library at once."""

    def __init__(self, prepared: StreamCall, call: Call, workspace: Buffer) -> None:
        self._prepared, self._call, self._workspace = prepared, call, workspace

    def accesses(self) -> list[overlap.Access]:
        return [*_accesses(self._call), overlap.Access("workspace", True, object())]

    def enqueue(self, stream: int) -> None:
        self._prepared.run(stream, *(buffer.handle for buffer in self._call.buffers), self._workspace.handle)


class Recording:
    """Launches one by one the first time, which may be the only time, and as one graph from then on."""

    def __init__(self, stream: Stream, launches: Sequence[Launch]) -> None:
        self._stream, self._launches = stream, launches
        self._graph: int | None = None
        self._has_run = False

    def __call__(self) -> None:
        with self._stream:
            if self._has_run:
                self.capture()
            self.enqueue()

    def enqueue(self) -> None:
        self._has_run = True
        if self._graph:
            self._stream.driver.launch_graph(self._graph, self._stream.handle)
        else:
            for launch in self._launches:
                launch.enqueue(self._stream.handle)

    def _enqueue_on_lanes(self, handles: Sequence[int]) -> None:
        stream = self._stream
        placements = overlap.place([launch.accesses() for launch in self._launches], len(handles))
        awaited = {number for placement in placements for number in placement.awaited}
        branches = [handles[lane] for lane in {placement.lane for placement in placements} if lane]
        events: dict[int, int] = {}
        for branch in branches:
            stream.order(stream.handle, branch)
        for number, (launch, placement) in enumerate(zip(self._launches, placements)):
            handle = handles[placement.lane]
            for other in placement.awaited:
                stream.driver.queue_after_event(handle, events[other], 0)
            launch.enqueue(handle)
            if number in awaited:
                events[number] = stream.mark(handle, 1 + len(events))
        for branch in branches:
            stream.order(branch, stream.handle)

    def capture(self) -> None:
        if self._graph or not self._launches:
            return
        driver, handles = self._stream.driver, self._stream.lanes
        # Other modes forbid some calls to the rest of the process.
        driver.begin_capture(handles[0], CAPTURE_RELAXED)
        try:
            self._enqueue_on_lanes(handles)
        finally:
            captured = driver.end_capture(handles[0])
        try:
            self._graph = driver.instantiate(captured, 0)
        finally:
            driver.destroy_capture(captured)
        driver.upload_graph(self._graph, handles[0])

    def __del__(self) -> None:
        if self._graph:
            self._stream.retired.append(self._graph)
