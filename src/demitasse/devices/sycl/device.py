"""A SYCL device, through dpctl: in-order queues, device allocations of USM, and kernels in OpenCL C."""

import atexit
import contextlib
import ctypes
from collections.abc import Sequence
from functools import partial
from typing import Any

import dpctl
import numpy as np
from dpctl.memory import MemoryUSMDevice, USMAllocationError
from numpy.typing import NDArray

from demitasse.devices import opencl
from demitasse.devices.base import Device, GpuTraits, Replay
from demitasse.devices.kernel import Buffer, Call, Kernel
from demitasse.devices.opencl.source import OPTIONS, translate
from demitasse.devices.queues import Queues, Uses
from demitasse.devices.sycl.program import compiled
from demitasse.errors import CompileError, DeviceError, Error

_SCALAR_TYPES: dict[str, type] = {"int": ctypes.c_int, "float": ctypes.c_float}
_ALIGNMENT = 64
_LARGEST_STAGED = 1 << 24  # bytes; a larger upload waits for the device, and saves a copy on the host


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


class _Uses(Uses):
    """USM is freed at once, even under a running kernel, so queued work holds on to what it uses.

    Waiting for that work when a buffer goes lets its memory go with it.
    """

    def __del__(self) -> None:
        for queue, ticket in self.items():
            queue.wait_for(ticket)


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
            self._context = dpctl.SyclContext(handle)
            create = partial(dpctl.SyclQueue, self._context, handle, property="in_order")
            self._queues = Queues(create, dpctl.SyclQueue.wait)
            self.allocate(1)  # some drivers claim USM and have none
        except (dpctl.SyclContextCreationError, dpctl.SyclQueueCreationError) as error:
            raise DeviceError(str(error)) from None
        atexit.register(self._queues.wait_for_all)

    def properties(self) -> dict[str, str]:
        handle = self._handle
        return super().properties() | {
            "Platform": handle.sycl_platform.name,
            "Driver version": handle.driver_version,
            "Total global memory": str(handle.global_mem_size),
            "Largest allocation": str(handle.max_mem_alloc_size),
            "Total shared memory per block": str(self.traits.shared_bytes),
            "Maximum threads per block": str(self.traits.threads),
            "Number of multiprocessors": str(self.traits.multiprocessors),
        }

    def allocate(self, size: int) -> Buffer:
        try:
            memory = MemoryUSMDevice(max(size, 1), alignment=_ALIGNMENT, queue=self._queues.own().handle)
        except USMAllocationError:
            raise DeviceError(
                f"{self.name} ({self.description}) is out of memory: {size:,} bytes were asked for; it has "
                f"{self._handle.global_mem_size:,}, and allows {self._handle.max_mem_alloc_size:,} at once"
            ) from None
        return Buffer(size, memory, _Uses())

    def _copy(self, target: Any, source: Any, size: int, buffer: Buffer, *, wait: bool) -> None:
        def enqueue(queue: Any) -> Any:
            event = queue.memcpy_async(target, source, size)
            if wait:  # here, not even Ctrl-C leaves a copy running on the caller's array
                event.wait()
            return event

        queue = self._queues.submit(enqueue, [buffer.owner], (target, source))
        if wait:
            queue.wait()

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        if array.nbytes:
            wait = array.nbytes > _LARGEST_STAGED
            source = _bytes_of(array) if wait else _bytes_of(array).copy()
            self._copy(buffer.handle, source, array.nbytes, buffer, wait=wait)

    def download(self, buffer: Buffer, array: NDArray[Any]) -> None:
        if array.nbytes:
            self._copy(_bytes_of(array), buffer.handle, array.nbytes, buffer, wait=True)

    def translate(self, kernel: Kernel) -> str:
        return translate(kernel)

    def build(self, kernel: Kernel, source: str) -> bytes:
        """dpctl neither gives nor takes a native binary, so `load` compiles."""
        return source.encode()

    def load(self, kernel: Kernel, binary: bytes) -> Any:
        program = compiled(self._context, self._handle, binary, OPTIONS)
        if program is None:
            raise CompileError(self._log(kernel))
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
        buffers = [buffer.owner for buffer in {buffer for call in calls for buffer in call.buffers}]

        def enqueue(queue: Any) -> Any:
            return [queue.submit_async(*launch) for launch in launches][-1]

        def replay() -> None:
            try:
                if launches:
                    self._queues.submit(enqueue, buffers, launches)
            except dpctl.SyclKernelSubmitError as error:
                raise DeviceError(f"{self.name} ({self.description}) refused a kernel: {error}") from None

        return replay

    def synchronize(self) -> None:
        self._queues.own().wait()
