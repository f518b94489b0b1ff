"""The calls into OpenCL that pyopencl lacks, or makes without releasing the GIL."""

import ctypes
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

from demitasse import system
from demitasse.devices import cache
from demitasse.devices.cpu.compiler import SYSTEM_HEADER, Compiler
from demitasse.devices.cpu.loading import load_library
from demitasse.devices.kernel import read_source

_PROGRAM_BINARY_SIZES, _PROGRAM_BINARIES = 0x1165, 0x1166
_LAUNCHING = (
    "clEnqueueNDRangeKernel",
    "clFlush",
    "clCreateUserEvent",
    "clSetUserEventStatus",
    "clReleaseEvent",
)


@functools.cache
def _function(name: str) -> Any:
    """From the loader that pyopencl uses, which may be a copy of its own."""
    module = importlib.import_module("pyopencl._cl")
    return ctypes.CDLL("OpenCL.dll" if system.WINDOWS else module.__file__)[name]


def _query(name: str) -> Any:
    function = _function(name)
    function.argtypes = [ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p]
    return function


@functools.cache
def _launch_all() -> Any:
    compiler, source = Compiler([]), SYSTEM_HEADER + read_source("demitasse.devices.opencl", "launch.c")
    binary = cache.binary("OpenCL's launcher", (compiler.identity, source), lambda: compiler.build(source))
    function = load_library("launch", binary).launch_all
    function.argtypes = [ctypes.c_void_p] * 3
    return function


def launcher(launches: Sequence[tuple[Any, int, int]]) -> Callable[[int, int | None], int]:
    """From a queue's address to the status of giving it these kernels, with their sizes and their blocks'.

    It asks for no event, which would cost as much as a launch. It does not keep the kernels alive.
    The second argument may be the context's address: see launch.c.
    """
    calls = [ctypes.cast(_function(name), ctypes.c_void_p) for name in _LAUNCHING]
    words: list[Any] = [*(call.value for call in calls), len(launches)]
    words += [word for kernel, size, block in launches for word in (kernel.int_ptr, size, block)]
    return functools.partial(_launch_all(), (ctypes.c_size_t * len(words))(*words))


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
