"""Lists of launches, replayed as graphs."""

import contextlib
import ctypes
from collections.abc import Sequence
from typing import Any

from demitasse.devices import overlap
from demitasse.devices.cuda_like import tensor_maps
from demitasse.devices.cuda_like.api import PROGRAMMATIC_DEPENDENT_LAUNCH, LaunchAttribute, LaunchSettings
from demitasse.devices.cuda_like.capture import Capturable, Capturer
from demitasse.devices.cuda_like.memory import Lease, Memory, Resource
from demitasse.devices.cuda_like.stream import History, Queue
from demitasse.devices.kernel import Buffer, Call, StreamCall

_SCALAR_TYPES: dict[str, type] = {"int": ctypes.c_int, "float": ctypes.c_float}
_DEPENDENT_LAUNCH = LaunchAttribute(PROGRAMMATIC_DEPENDENT_LAUNCH, (1,))


def _accesses(call: Call) -> list[overlap.Access]:
    values = call.values or [object() for _ in call.buffers]
    return [
        overlap.Access(buffer.handle, array.writable, value)
        for buffer, array, value in zip(call.buffers, call.kernel.arrays, values)
    ]


class KernelLaunch:
    """A call with its arguments laid out as the driver takes them: an array of pointers to the values.

    A programmatic dependent launch is set up while the kernel before it runs: see `await_inputs` in nvidia.h.
    """

    def __init__(self, driver: Any, function: int, call: Call, *, is_dependent: bool) -> None:
        self._driver, self._function, self._call, self._is_dependent = driver, function, call, is_dependent
        self._values: list[Any] = [ctypes.c_void_p(buffer.handle) for buffer in call.buffers]
        self._values += [_SCALAR_TYPES[s.type](value) for s, value in zip(call.kernel.scalars, call.scalars)]
        if call.kernel.tensor_maps:
            named = {
                item.name: own.value
                for item, own in zip(call.kernel.arrays + call.kernel.scalars, self._values)
            }
            self._values += [
                tensor_maps.encode(driver, item, named[item.array], named) for item in call.kernel.tensor_maps
            ]
        self._pointers = (ctypes.c_void_p * len(self._values))(*map(ctypes.addressof, self._values))

    def accesses(self) -> list[overlap.Access]:
        return _accesses(self._call)

    def enqueue(self, stream: int, *, early: bool = True) -> None:
        kernel = self._call.kernel
        sizes = self._call.tasks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes
        if self._is_dependent and early:
            settings = LaunchSettings(sizes, stream, ctypes.addressof(_DEPENDENT_LAUNCH), 1)
            self._driver.launch_with(ctypes.byref(settings), self._function, self._pointers, None)
        else:
            self._driver.launch(self._function, *sizes, stream, self._pointers, None)


class LibraryLaunch:
    """All those of a recording write its workspace, so no two of them use a library at once."""

    def __init__(self, prepared: StreamCall, call: Call, workspace: Buffer) -> None:
        self._prepared, self._call, self._workspace = prepared, call, workspace

    def accesses(self) -> list[overlap.Access]:
        return [*_accesses(self._call), overlap.Access("workspace", True, object())]

    def enqueue(self, stream: int, *, early: bool = True) -> None:
        self._prepared.run(stream, *(buffer.handle for buffer in self._call.buffers), self._workspace.handle)


class Recording:
    """Launches one by one the first time, which may be the only time, and as one graph from then on."""

    def __init__(
        self,
        queue: Queue,
        memory: Memory,
        capturer: Capturer,
        launches: Sequence[Capturable],
        history: History,
    ) -> None:
        self._queue, self._memory, self._capturer = queue, memory, capturer
        self._graph: Lease | None = None
        self._launches, self.history = launches, history
        self._has_run = False
        # To launch a graph, ROCm before 6.2 writes the arguments into kernels that all threads share.
        self._graph_lock = queue.launching if queue.driver.vendor == "hip" else contextlib.nullcontext()

    def __call__(self) -> None:
        with self._queue:
            if self._has_run:
                self.capture()
            self._queue.stream.give(self.history, self.enqueue)

    def enqueue(self, stream: int) -> None:
        self._has_run = True
        if self._graph:
            with self._graph_lock:
                self._queue.driver.launch_graph(self._graph.resource.handle, stream)
        else:
            for launch in self._launches:
                with self._queue.launching:
                    launch.enqueue(stream)

    def capture(self) -> None:
        if self._graph or not self._launches:
            return
        driver = self._queue.driver
        try:
            with self._queue.launching, self._memory.undisturbed:
                if self._graph:
                    return
                graph = self._capturer.graph(self._launches)
                self._graph = Lease(self._memory, Resource(graph, driver.destroy_graph, self.history))
        finally:
            self._memory.collect()
        self._queue.stream.give(self.history, driver.upload_graph, graph)
