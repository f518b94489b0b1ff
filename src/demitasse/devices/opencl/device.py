"""An OpenCL device, through pyopencl."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from demitasse.devices.base import Device, GpuTraits, Replay
from demitasse.devices.bundles import Member
from demitasse.devices.kernel import Buffer, Call, Kernel
from demitasse.devices.opencl.library import binary_of, launcher
from demitasse.devices.opencl.source import OPTIONS, PRELUDE, translate, with_scalars_in_an_array
from demitasse.devices.queues import Queues, Uses
from demitasse.errors import CompileError, DeviceError

_SCALAR_TYPES: dict[str, type] = {"int": np.int32, "float": np.float32}
_LARGEST_STAGED = 1 << 24  # bytes; a larger upload waits for the device, and saves a copy on the host
_ARGUMENT_BYTES = 8  # the standard counts this much for each, whatever its type
# On a CPU all of a block's private values are on one stack, which may have 2 MB. PoCL takes up to 4 KB each.
_THREADS_ON_A_STACK = 256
# The standard lets threads build at once, but the compilers of these platforms have shared state.
_ONE_BUILD_AT_A_TIME = ("Oclgrind", "Clover")
# These take turns by themselves, and spend much of a build before they come to the kernel.
_BUILD_IN_BUNDLES = ("NVIDIA CUDA", "Portable Computing Language")
# These submit a launch in the caller's thread, unless it must wait. A gate frees a host that is far ahead to
# prepare the next pass meanwhile. For one that waits for each answer, it would only be a delay.
_SUBMIT_AT_ONCE, _FAR_AHEAD = ("NVIDIA CUDA",), 8

# Some drivers chatter about every build that succeeds.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def _mark(queue: Any) -> Any:
    event = cl.enqueue_marker(queue)
    queue.flush()
    return event


class OpenClDevice(Device):
    traits: GpuTraits
    source_suffix, binary_suffix = ".cl", ".bin"
    prelude = PRELUDE

    def __init__(self, name: str, handle: Any) -> None:
        super().__init__()
        self.name, self.description, self._handle = name, handle.name.strip(), handle
        with self._reporting("open the device"):
            self._context = cl.Context([handle])
            self._queues = Queues(partial(cl.CommandQueue, self._context), cl.CommandQueue.finish, _mark)
            self._queues.own()
        threads = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
        if not handle.type & cl.device_type.GPU:
            threads = min(threads, _THREADS_ON_A_STACK)
        self.traits = GpuTraits(threads, handle.local_mem_size, handle.max_compute_units)
        self._options = OPTIONS
        if handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options += " -cl-fp32-correctly-rounded-divide-sqrt"
        versions = handle.platform.version, handle.version, handle.driver_version
        self.identity = " ".join(["opencl", self.description, *versions, self._options])
        self._most_arguments = handle.max_parameter_size // _ARGUMENT_BYTES
        self._compiler = threading.Lock() if handle.platform.name in _ONE_BUILD_AT_A_TIME else nullcontext()
        self.bundle_compilers = int(handle.platform.name in _BUILD_IN_BUNDLES)
        self._may_gate = handle.platform.name in _SUBMIT_AT_ONCE
        # Programs built from source need no loading. Apple's driver for the CPU refuses its own binaries.
        self._built: dict[Kernel, Any] = {}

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
            "Platform": f"{handle.platform.name} ({' '.join(handle.platform.version.split())})",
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
            return Buffer(size, cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(size, 1)), Uses())

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        if not array.nbytes:
            return
        waits = array.nbytes > _LARGEST_STAGED
        source = array if waits else array.copy(order="K")

        def enqueue(queue: Any) -> Any:
            event = cl.enqueue_copy(queue, buffer.handle, source, is_blocking=waits)  # it keeps the source
            queue.flush()  # another thread may wait for the event
            return event

        with self._reporting(f"take {array.nbytes:,} bytes"):
            queue = self._queues.submit(enqueue, [buffer.owner])
            if waits:
                queue.wait()

    def download(self, buffer: Buffer, array: NDArray[Any]) -> None:
        if array.nbytes:
            with self._reporting(f"return {array.nbytes:,} bytes"):
                enqueue = partial(cl.enqueue_copy, dest=array, src=buffer.handle)
                self._queues.submit(enqueue, [buffer.owner]).wait()

    def _takes_scalars(self, kernel: Kernel) -> bool:
        return bool(len(kernel.arrays) + len(kernel.scalars) <= self._most_arguments)

    def translate(self, kernel: Kernel) -> str:
        return translate(kernel if self._takes_scalars(kernel) else with_scalars_in_an_array(kernel))

    def build(self, kernel: Kernel, source: str) -> bytes:
        try:
            with self._compiler:
                program = cl.Program(self._context, source).build(self._options, cache_dir=False)  # type: ignore[arg-type]
                binary = binary_of(program)
        except cl.Error as error:
            raise CompileError(str(error)) from None
        self._built[kernel] = program
        return binary

    def load(self, kernel: Kernel, binary: bytes) -> Any:
        return self.load_member(kernel, binary, Member(kernel, ""))

    def load_member(self, kernel: Kernel, binary: bytes, member: Member) -> Any:
        name = kernel.name + member.suffix
        try:
            with self._compiler:
                program = self._built.get(member.bundle)
                if program is None:
                    program = cl.Program(self._context, [self._handle], [binary]).build(self._options)
                    self._built[member.bundle] = program
            limit = cl.Kernel(program, name).get_work_group_info(
                cl.kernel_work_group_info.WORK_GROUP_SIZE, self._handle
            )
        except cl.Error as error:
            raise CompileError(str(error)) from None
        return (
            (program, name, kernel.threads) if kernel.threads <= limit else self.program(kernel.within(limit))
        )

    def may_turn_down(self, kernel: Kernel) -> bool:
        return (kernel.fewest_threads or kernel.threads) > 1

    def _launch(self, call: Call) -> tuple[Any, int, int, list[Any]]:
        """With a kernel object of the call's own, so that its arguments are set once and for all."""
        program, name, threads = self.program(call.kernel)
        with np.errstate(over="ignore"):  # a constant past float32's range is infinite
            scalars = [_SCALAR_TYPES[s.type](value) for s, value in zip(call.kernel.scalars, call.scalars)]
        if not self._takes_scalars(call.kernel):
            bits = np.array([scalar.view(np.int32) for scalar in scalars])
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            scalars = [cl.Buffer(self._context, flags, hostbuf=bits)]
        bound = cl.Kernel(program, name)
        arguments = [buffer.handle for buffer in call.buffers] + scalars
        for index, value in enumerate(arguments):
            bound.set_arg(index, value)
        # A kernel object does not keep its buffers alive.
        return bound, call.tasks * call.kernel.threads, threads, arguments

    def record(self, calls: Sequence[Call]) -> Replay:
        with self._reporting("prepare a launch"):
            launches = [self._launch(call) for call in calls]
        buffers = [buffer.owner for buffer in {buffer for call in calls for buffer in call.buffers}]
        launch_all = launcher([launch[:3] for launch in launches])

        def enqueue(queue: Any) -> None:
            is_gated = self._may_gate and len(self._queues.own().pending) >= _FAR_AHEAD
            if status := launch_all(queue.int_ptr, self._context.int_ptr if is_gated else None):
                reason = cl.status_code.to_string(status, "error %d")  # type: ignore[operator]
                raise DeviceError(f"{self.name} ({self.description}) could not launch a kernel: {reason}")

        def replay() -> None:
            try:
                if launches:
                    self._queues.submit(enqueue, buffers)
            except cl.Error:
                with self._reporting("launch a kernel"):
                    raise

        return replay

    def synchronize(self) -> None:
        with self._reporting("finish its work"):
            self._queues.own().wait()
