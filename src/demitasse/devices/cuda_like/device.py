"""A CUDA or HIP card as a device."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from demitasse.devices.base import Device, GpuTraits, Replay
from demitasse.devices.cuda_like.api import DYNAMIC_SHARED_LIMIT, OUT_OF_MEMORY, CallError
from demitasse.devices.cuda_like.card import Card
from demitasse.devices.cuda_like.compiler import Compiler, translate
from demitasse.devices.cuda_like.memory import Pool, Staging
from demitasse.devices.cuda_like.recording import KernelLaunch, Launch, LibraryLaunch, Recording
from demitasse.devices.cuda_like.stream import Stream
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
    overlaps_calls = True

    def __init__(
        self, name: str, card: Card, compiler: Compiler, activate: Callable[[], object], driver_version: str
    ) -> None:
        """`activate` makes the card the calling thread's current one."""
        super().__init__()
        self.name, self.description, self.traits = name, card.name, card.traits
        self.identity = f"{card.name} {driver_version} {compiler.identity}"
        self.source_suffix, self.binary_suffix = _SUFFIXES[card.driver.vendor]
        self.card, self.queue = card, Stream(card.driver, f"{name} ({card.name})", activate)
        self.dlpack, self.stream = (_DLPACK_TYPES[card.driver.vendor], card.ordinal), self.queue.handle
        self._driver, self._compiler, self._driver_version = card.driver, compiler, driver_version
        self._pool = Pool(card.driver, self.queue.handle)
        self._staging = Staging(self.queue, self._pool)
        self._workspace = self.allocate(0)  # of the vendor's libraries; it grows as they need
        self._events = card.driver.create_event(0), card.driver.create_event(0)

    def properties(self) -> dict[str, str]:
        return self.card.properties() | {
            "Driver version": self._driver_version,
            "Compiler": self._compiler.identity,
        }

    def allocate(self, size: int) -> Buffer:
        with self.queue:
            return self._pool.allocate(int(size))

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        with self.queue:
            self._staging.upload(buffer.handle, array.ctypes.data, array.nbytes)

    def download(self, buffer: Buffer, array: NDArray[Any]) -> None:
        with self.queue:
            if array.nbytes:
                self._driver.download(array.ctypes.data, buffer.handle, array.nbytes, self.queue.handle)
            self.queue.wait()

    def translate(self, kernel: Kernel) -> str:
        return translate(kernel)

    def build(self, kernel: Kernel, source: str) -> bytes:
        return self._compiler.build(kernel.name, source)

    def load(self, kernel: Kernel, binary: bytes) -> tuple[int, bytes]:
        with self.queue:
            try:
                function = self._driver.function(self._driver.load_module(binary), kernel.name.encode())
                if kernel.shared_bytes:
                    self._driver.set_function_attribute(function, DYNAMIC_SHARED_LIMIT, kernel.shared_bytes)
                return function, binary  # HIP goes on reading the image after it is loaded
            except CallError as error:
                if error.status == OUT_OF_MEMORY:
                    raise
                raise CompileError(str(error)) from None

    def _launch(self, call: Call) -> Launch:
        program = self.program(call.kernel)
        if not call.kernel.routine:
            return KernelLaunch(self._driver, program[0], call, starts_early=self.card.starts_early)
        if program.workspace_bytes > self._workspace.size:
            self._workspace = self.allocate(program.workspace_bytes)
        return LibraryLaunch(program, call, self._workspace)

    def record(self, calls: Sequence[Call]) -> Replay:
        return Recording(self.queue, [self._launch(call) for call in calls])

    def warm(self, replay: Replay) -> None:
        assert isinstance(replay, Recording)
        with self.queue:
            replay.capture()

    def synchronize(self) -> None:
        with self.queue:
            self.queue.wait()

    @cached_property
    def _delay(self) -> Launch:
        return self._launch(Call(_DELAY, (self.allocate(4),), (_DELAY_TURNS,), 1))

    def time(self, replay: Replay) -> float:
        """A recording is timed by the card's own clock.

        It is queued behind a delay. An idle card would stamp the start at once and then wait for the
        launch, which takes the host longer than a small kernel takes the card.
        """
        if not isinstance(replay, Recording):
            return super().time(replay)
        driver, delay, (start, end) = self._driver, self._delay, self._events
        with self.queue:
            replay.capture()
            delay.enqueue(self.queue.handle)
            driver.record_event(start, self.queue.handle)
            replay.enqueue()
            driver.record_event(end, self.queue.handle)
            self.queue.wait()
            return float(driver.milliseconds(start, end)) / 1000
