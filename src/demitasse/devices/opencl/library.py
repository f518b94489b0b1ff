"""The calls into OpenCL that pyopencl lacks, or makes without releasing the GIL."""

import ctypes
import functools
import importlib
from collections.abc import Iterable
from typing import Any

from demitasse import system

_PROGRAM_BINARY_SIZES, _PROGRAM_BINARIES = 0x1165, 0x1166


@functools.cache
def _function(name: str) -> Any:
    """From the loader that pyopencl uses, which may be a copy of its own."""
    module = importlib.import_module("pyopencl._cl")
    return ctypes.CDLL("OpenCL.dll" if system.WINDOWS else module.__file__)[name]


def _query(name: str) -> Any:
    function = _function(name)
    function.argtypes = [ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p]
    return function


def launch_arguments(kernel: Any, size: int, block: int) -> tuple[object, ...]:
    """Those of clEnqueueNDRangeKernel after the queue, converted once."""
    sizes = [ctypes.byref(ctypes.c_size_t(number)) for number in (size, block)]
    return ctypes.c_void_p.from_param(kernel.int_ptr), 1, None, *sizes, 0, None, None


def launch_all(queue: Any, launches: Iterable[tuple[object, ...]]) -> int:
    """Without the event that pyopencl asks for, which costs as much as the launch. Returns the status."""
    enqueue, handle = _function("clEnqueueNDRangeKernel"), ctypes.c_void_p.from_param(queue.int_ptr)
    for arguments in launches:
        if status := enqueue(handle, *arguments):
            return int(status)
    return 0


def device_info(device: Any, code: int, size: int) -> bytes | None:
    """None if the driver does not know the query."""
    answer = ctypes.create_string_buffer(size)
    return None if _query("clGetDeviceInfo")(device.int_ptr, code, size, answer, None) else answer.raw


def binary_of(program: Any) -> bytes:
    """Empty if the driver gives none. PoCL does most of its compiling here."""
    query, size = _query("clGetProgramInfo"), ctypes.c_size_t()
    if query(program.int_ptr, _PROGRAM_BINARY_SIZES, ctypes.sizeof(size), ctypes.byref(size), None):
        return b""
    binary = ctypes.create_string_buffer(size.value)
    address = ctypes.c_void_p(ctypes.addressof(binary))
    failed = query(program.int_ptr, _PROGRAM_BINARIES, ctypes.sizeof(address), ctypes.byref(address), None)
    return b"" if failed else binary.raw
