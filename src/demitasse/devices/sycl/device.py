"""A SYCL device, through dpctl: an in-order queue, device allocations of USM, and kernels in OpenCL C."""

import atexit
import contextlib
import ctypes
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import dpctl
import numpy as np
from dpctl.memory import MemoryUSMDevice, USMAllocationError
from dpctl.program import SyclProgramCompilationError, create_program_from_source
from numpy.typing import NDArray

from demitasse.devices import opencl
from demitasse.devices.base import Device, GpuTraits, Replay
from demitasse.devices.kernel import Buffer, Call, Kernel
from demitasse.devices.opencl.source import OPTIONS, translate
from demitasse.errors import CompileError, DeviceError, Error

_SCALAR_TYPES: dict[str, type] = {"int": ctypes.c_int, "float": ctypes.c_float}
_ALIGNMENT = 64
_IN_FLIGHT = 16  # uploads and replays that the host may be ahead by
_LARGEST_STAGED = 1 << 24  # bytes; a larger upload waits for the device, and saves a copy on the host


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


class SyclDevice(Device):
    traits: GpuTraits
    source_suffix = binary_suffix = ".cl"

    def __init__(self, name: str, handle: Any) -> None:
        super().__init__()
        self.name, self.description, self._handle = name, handle.name.strip(), handle
        self.traits = GpuTraits(
            min(handle.max_work_group_size, *handle.max_work_item_sizes1d),
            handle.local_mem_size,
            handle.max_compute_units,
        )
        self.identity = f"sycl {self.description} {handle.driver_version} {OPTIONS}"
        try:
            self._queue = dpctl.SyclQueue(handle, property="in_order")
        except (dpctl.SyclContextCreationError, dpctl.SyclQueueCreationError) as error:
            raise DeviceError(str(error)) from None
        # USM is freed at once, even under a running kernel, so queued work holds on to what it uses.
        self._in_flight: deque[tuple[Any, Any]] = deque()
        self._lock = threading.Lock()
        self.allocate(1)  # some drivers claim USM and have none
        atexit.register(self.synchronize)

    def properties(self) -> dict[str, str]:
        handle = self._handle
        return super().properties() | {
            "Platform": handle.sycl_platform.name,
            "Driver version": handle.driver_version,
            "dpctl version": dpctl.__version__,
            "Total global memory": str(handle.global_mem_size),
            "Largest allocation": str(handle.max_mem_alloc_size),
            "Total shared memory per block": str(self.traits.shared_bytes),
            "Maximum threads per block": str(self.traits.threads),
            "Number of multiprocessors": str(self.traits.multiprocessors),
        }

    def allocate(self, size: int) -> Buffer:
        try:
            return Buffer(size, MemoryUSMDevice(max(size, 1), alignment=_ALIGNMENT, queue=self._queue))
        except USMAllocationError:
            raise DeviceError(
                f"{self.name} ({self.description}) is out of memory: {size:,} bytes were asked for; it has "
                f"{self._handle.global_mem_size:,}, and allows {self._handle.max_mem_alloc_size:,} at once"
            ) from None

    def _hold(self, event: Any, used: object) -> None:
        with self._lock:
            self._in_flight.append((event, used))
            if len(self._in_flight) > _IN_FLIGHT:
                self._in_flight[0][0].wait()
                self._in_flight.popleft()

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        if array.nbytes > _LARGEST_STAGED:
            self._queue.memcpy(buffer.handle, _bytes_of(array), array.nbytes)
        elif array.nbytes:
            staged = _bytes_of(array).copy()
            self._hold(self._queue.memcpy_async(buffer.handle, staged, array.nbytes), (buffer, staged))

    def download(self, buffer: Buffer, array: NDArray[Any]) -> None:
        if array.nbytes:
            self._queue.memcpy(_bytes_of(array), buffer.handle, array.nbytes)

    def translate(self, kernel: Kernel) -> str:
        return translate(kernel)

    def build(self, kernel: Kernel, source: str) -> bytes:
        """dpctl neither gives nor takes a native binary, so `load` compiles."""
        return source.encode()

    def load(self, kernel: Kernel, binary: bytes) -> Any:
        try:
            program = create_program_from_source(self._queue, binary.decode(), OPTIONS)
        except SyclProgramCompilationError:
            raise CompileError(self._log(kernel)) from None
        function = program.get_sycl_kernel(kernel.name)
        limit = function.work_group_size
        return (function, kernel.threads) if kernel.threads <= limit else self.program(kernel.within(limit))

    def may_turn_down(self, kernel: Kernel) -> bool:
        return (kernel.fewest_threads or kernel.threads) > 1

    def _log(self, kernel: Kernel) -> str:
        """dpctl drops the compiler's log, so the same driver is asked again, through OpenCL."""
        with contextlib.suppress(Error):
            for entry in opencl.discover():
                if entry.description == self.description and self._handle.driver_version in entry.driver:
                    try:
                        entry.open(self.name).build(kernel, translate(kernel))
                    except CompileError as error:
                        return str(error)
        return "the compiler gave no log"

    def _launch(self, call: Call) -> tuple[Any, list[Any], list[int], list[int]]:
        function, threads = self.program(call.kernel)
        scalars = [_SCALAR_TYPES[s.type](value) for s, value in zip(call.kernel.scalars, call.scalars)]
        arguments = [buffer.handle for buffer in call.buffers] + scalars
        return function, arguments, [call.tasks * call.kernel.threads], [threads]

    def record(self, calls: Sequence[Call]) -> Replay:
        launches = [self._launch(call) for call in calls]

        def replay() -> None:
            try:
                events = [self._queue.submit_async(*launch) for launch in launches]
            except dpctl.SyclKernelSubmitError as error:
                self.synchronize()
                raise DeviceError(f"{self.name} ({self.description}) refused a kernel: {error}") from None
            if events:
                self._hold(events[-1], launches)

        return replay

    def synchronize(self) -> None:
        with self._lock:
            self._queue.wait()
            self._in_flight.clear()
