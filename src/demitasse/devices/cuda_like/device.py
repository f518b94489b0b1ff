"""A CUDA or HIP card as a device."""

import contextlib
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.devices import copying
from demitasse.devices.base import Device, GpuTraits, Replay
from demitasse.devices.cuda_like.api import DYNAMIC_SHARED_LIMIT, OUT_OF_MEMORY, CallError
from demitasse.devices.cuda_like.capture import HAS_BRANCHES, Capturable, Capturer
from demitasse.devices.cuda_like.card import Card
from demitasse.devices.cuda_like.compiler import Compiler, translate
from demitasse.devices.cuda_like.memory import Memory, history_of
from demitasse.devices.cuda_like.recording import KernelLaunch, LibraryLaunch, Recording
from demitasse.devices.cuda_like.staging import Staging
from demitasse.devices.cuda_like.stream import Context, History, Queue, Stream
from demitasse.devices.kernel import Buffer, Call, Kernel, Parameter, read_source
from demitasse.errors import CompileError

_DELAY = Kernel(
    "delay",
    read_source("demitasse.devices.cuda_like", "delay.c"),
    (Parameter("result", "float", writable=True),),
    (Parameter("turns", "int"),),
)
_DELAY_TURNS = 30_000  # at about four cycles each, longer than the host takes for three calls
_SUFFIXES = {"cuda": (".cu", ".cubin"), "hip": (".hip", ".hsaco")}
_DLPACK_TYPES = {"cuda": 2, "hip": 10}


class CudaLikeDevice(Device):
    """A buffer's handle is its address on the card."""

    traits: GpuTraits
    timing_kernels = (_DELAY,)

    def __init__(
        self, name: str, card: Card, compiler: Compiler, context: Context, driver_version: str
    ) -> None:
        super().__init__()
        self.name, self.description, self.traits = name, card.name, card.traits
        self.identity = f"{card.name} {driver_version} {compiler.identity}"
        self.source_suffix, self.binary_suffix = _SUFFIXES[card.driver.vendor]
        self.overlaps_calls = HAS_BRANCHES[card.driver.vendor]
        self.card, self.queue = card, Queue(card.driver, f"{name} ({card.name})", context)
        self.dlpack = _DLPACK_TYPES[card.driver.vendor], card.ordinal
        self._driver, self._compiler, self._driver_version = card.driver, compiler, driver_version
        self._memory, self._capturer = Memory(self.queue), Capturer(card.driver)
        self._stagings: dict[Stream, Staging] = {}
        self._stopwatches: dict[Stream, tuple[int, int]] = {}  # two events
        self._images: list[bytes] = []  # HIP goes on reading them after they are loaded
        self.synchronize()  # a card that cannot be used says so now

    @property
    def stream(self) -> int:  # type: ignore[override]
        return self.queue.handle

    def properties(self) -> dict[str, str]:
        return self.card.properties() | {
            "Driver version": self._driver_version,
            "Compiler": self._compiler.identity,
        }

    def allocate(self, size: int) -> Buffer:
        with self.queue:
            return self._memory.allocate(int(size))

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        self.upload_as(buffer, array.ravel("K"), array.dtype)

    def upload_as(self, buffer: Buffer, array: NDArray[Any], dtype: np.dtype) -> None:
        with self.queue:
            self._staging().upload(buffer, array, dtype)

    def _staging(self) -> Staging:
        stream = self.queue.stream
        if stream not in self._stagings:
            self._stagings[stream] = Staging(self._driver, stream, self._memory)
        return self._stagings[stream]

    def download(self, buffer: Buffer, array: NDArray[Any]) -> None:
        with self.queue:
            try:
                if array.nbytes >= copying.LEAST_SHARED:
                    self._staging().download(buffer, array.ravel("K"))
                elif array.nbytes:
                    self.queue.stream.give(history_of(buffer), self._download, buffer, array)
            finally:
                self._wait()  # even after Ctrl-C, as the array may be freed next

    def _download(self, buffer: Buffer, array: NDArray[Any], stream: int) -> None:
        if self.queue.has_several_streams:  # a copy to pageable memory can hold up other threads as it waits
            self._driver.await_stream(stream)
        self._driver.download(array.ctypes.data, buffer.handle, array.nbytes, stream)

    def _wait(self) -> None:
        self.queue.stream.wait()
        self._memory.collect()

    def translate(self, kernel: Kernel) -> str:
        return translate(kernel)

    def build(self, kernel: Kernel, source: str) -> bytes:
        return self._compiler.build(kernel.name, source)

    def load(self, kernel: Kernel, binary: bytes) -> int:
        with self.queue:
            try:
                self._images.append(binary)
                function = self._driver.function(self._driver.load_module(binary), kernel.name.encode())
                if kernel.shared_bytes:
                    self._driver.set_function_attribute(function, DYNAMIC_SHARED_LIMIT, kernel.shared_bytes)
                return int(function)
            except CallError as error:
                if error.status == OUT_OF_MEMORY:
                    raise
                raise CompileError(str(error)) from None

    def _kernel_launch(self, call: Call) -> KernelLaunch:
        function = self.program(call.kernel)
        with (
            self.queue if call.kernel.tensor_maps else contextlib.nullcontext()
        ):  # encoding needs the context
            return KernelLaunch(self._driver, function, call, is_dependent=self.card.has_dependent_launch)

    def _workspace(self, calls: Sequence[Call], history: History) -> Buffer:
        """Recordings that share a history run one after the other, so they can share this too."""
        size = max(self.program(call.kernel).workspace_bytes for call in calls if call.kernel.routine)
        workspace = history.workspace() if history.workspace else None
        if workspace is None or workspace.size < size:
            workspace = self.allocate(size)
            History.merged([history, history_of(workspace)]).workspace = weakref.ref(workspace)
        return workspace

    def record(self, calls: Sequence[Call]) -> Replay:
        history = History.merged([history_of(buffer) for call in calls for buffer in call.buffers])
        workspace = self._workspace(calls, history) if any(call.kernel.routine for call in calls) else None
        launches: list[Capturable] = [
            LibraryLaunch(self.program(call.kernel), call, workspace)
            if workspace and call.kernel.routine
            else self._kernel_launch(call)
            for call in calls
        ]
        return Recording(self.queue, self._memory, self._capturer, launches, history)

    def warm(self, replay: Replay) -> None:
        assert isinstance(replay, Recording)
        with self.queue:
            replay.capture()

    def synchronize(self) -> None:
        with self.queue:
            self._wait()

    @cached_property
    def _delay(self) -> KernelLaunch:
        return self._kernel_launch(Call(_DELAY, (self.allocate(4),), (_DELAY_TURNS,), 1))

    def time(self, replay: Replay) -> float:
        """A recording is timed by the card's own clock.

        It is queued behind a delay. An idle card would stamp the start at once and then wait for the
        launch, which takes the host longer than a small kernel takes the card.
        """
        if not isinstance(replay, Recording):
            return super().time(replay)
        driver, delay, stream = self._driver, self._delay, self.queue.stream
        with self.queue:
            if stream not in self._stopwatches:
                self._stopwatches[stream] = driver.create_event(0), driver.create_event(0)
            start, end = self._stopwatches[stream]

            def enqueue(handle: int) -> None:
                with self.queue.launching:
                    delay.enqueue(handle)
                driver.record_event(start, handle)
                replay.enqueue(handle)
                driver.record_event(end, handle)

            replay.capture()
            stream.give(replay.history, enqueue)
            self._wait()
            return float(driver.milliseconds(start, end)) / 1000
