"""An OpenCL device, through pyopencl."""

import threading
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from demitasse.devices.base import Device, GpuTraits, Replay
from demitasse.devices.kernel import Buffer, Call, Kernel
from demitasse.devices.opencl.source import OPTIONS, translate
from demitasse.errors import CompileError, DeviceError

_SCALAR_TYPES: dict[str, type] = {"int": np.int32, "float": np.float32}
_UPLOADS_IN_FLIGHT = 8
_LARGEST_STAGED = 1 << 24  # bytes; a larger upload waits for the device, and saves a copy on the host

# Some drivers chatter about every build that succeeds.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


class OpenClDevice(Device):
    traits: GpuTraits
    source_suffix, binary_suffix = ".cl", ".bin"

    def __init__(self, name: str, handle: Any) -> None:
        super().__init__()
        self.name, self.description, self._handle = name, handle.name.strip(), handle
        with self._reporting("open the device"):
            self._context = cl.Context([handle])
            self._queue = cl.CommandQueue(self._context)
        self.traits = GpuTraits(
            min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
            handle.local_mem_size,
            handle.max_compute_units,
        )
        self._options = OPTIONS
        if handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options += " -cl-fp32-correctly-rounded-divide-sqrt"
        versions = handle.platform.version, handle.version, handle.driver_version
        self.identity = " ".join(["opencl", self.description, *versions, self._options])
        # Each event keeps its host array alive, and waits for the transfer when it is dropped.
        self._uploads: deque[Any] = deque(maxlen=_UPLOADS_IN_FLIGHT)
        self._compiler = threading.Lock()  # not every driver's compiler survives being called in parallel

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            # Drivers may put off an allocation until the buffer is first used.
            trouble = "is out of memory and " if isinstance(error, cl.MemoryError) else ""
            raise DeviceError(
                f"{self.name} ({self.description}) {trouble}could not {action}: {error}"
            ) from None

    def properties(self) -> dict[str, str]:
        handle = self._handle
        return super().properties() | {
            "Platform": handle.platform.name,
            "Driver version": handle.driver_version,
            "Language": handle.opencl_c_version,
            "Total global memory": str(handle.global_mem_size),
            "Largest allocation": str(handle.max_mem_alloc_size),
            "Total shared memory per block": str(self.traits.shared_bytes),
            "Maximum threads per block": str(self.traits.threads),
            "Number of multiprocessors": str(self.traits.multiprocessors),
        }

    def allocate(self, size: int) -> Buffer:
        if size > self._handle.max_mem_alloc_size:
            raise DeviceError(
                f"{self.name} ({self.description}) is out of memory: {size:,} bytes were asked for, "
                f"and it allows {self._handle.max_mem_alloc_size:,} in one allocation"
            )
        with self._reporting(f"allocate {size:,} bytes"):
            return Buffer(size, cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(size, 1)))

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        if not array.nbytes:
            return
        with self._reporting(f"take {array.nbytes:,} bytes"):
            if array.nbytes > _LARGEST_STAGED:
                cl.enqueue_copy(self._queue, buffer.handle, array)
            else:
                staged = array.copy(order="K")
                self._uploads.append(cl.enqueue_copy(self._queue, buffer.handle, staged, is_blocking=False))

    def download(self, buffer: Buffer, array: NDArray[Any]) -> None:
        if array.nbytes:
            with self._reporting(f"return {array.nbytes:,} bytes"):
                cl.enqueue_copy(self._queue, array, buffer.handle)

    def translate(self, kernel: Kernel) -> str:
        return translate(kernel)

    def build(self, kernel: Kernel, source: str) -> bytes:
        try:
            with self._compiler:
                program = cl.Program(self._context, source).build(self._options, cache_dir=False)  # type: ignore[arg-type]
                return bytes(program.binaries[0])
        except cl.Error as error:
            raise CompileError(str(error)) from None

    def load(self, kernel: Kernel, binary: bytes) -> Any:
        try:
            with self._compiler:
                program = cl.Program(self._context, [self._handle], [binary]).build(self._options)
            limit = cl.Kernel(program, kernel.name).get_work_group_info(
                cl.kernel_work_group_info.WORK_GROUP_SIZE, self._handle
            )
        except cl.Error as error:
            raise CompileError(str(error)) from None
        return (program, kernel.threads) if kernel.threads <= limit else self.program(kernel.within(limit))

    def may_turn_down(self, kernel: Kernel) -> bool:
        return (kernel.fewest_threads or kernel.threads) > 1

    def _launch(self, call: Call) -> tuple[Any, tuple[int], tuple[int], Call]:
        """A kernel object of the call's own, so that its arguments are set once and for all."""
        program, threads = self.program(call.kernel)
        bound = cl.Kernel(program, call.kernel.name)
        with np.errstate(over="ignore"):  # a constant past float32's range is infinite
            scalars = [_SCALAR_TYPES[s.type](value) for s, value in zip(call.kernel.scalars, call.scalars)]
        for index, value in enumerate([*(buffer.handle for buffer in call.buffers), *scalars]):
            bound.set_arg(index, value)
        # A kernel object does not keep its buffers alive, but the call does.
        return bound, (call.tasks * call.kernel.threads,), (threads,), call

    def record(self, calls: Sequence[Call]) -> Replay:
        with self._reporting("prepare a launch"):
            launches = [self._launch(call) for call in calls]
        queue, enqueue = self._queue, cl.enqueue_nd_range_kernel

        def replay() -> None:
            with self._reporting("launch a kernel"):
                for bound, size, block, _ in launches:
                    enqueue(queue, bound, size, block)
                queue.flush()

        return replay

    def synchronize(self) -> None:
        with self._reporting("finish its work"):
            self._queue.finish()
        self._uploads.clear()
