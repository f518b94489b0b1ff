"""The calls and constants of the two vendors' libraries, side by side, and their binding with ctypes.

Every call returns a status. A parameter of a POINTER type is a result: it is not passed, but returned.
The tests compare these tables with the vendors' own declarations.
"""

from collections.abc import Callable, Mapping
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    _Pointer,
    c_char_p,
    c_float,
    c_int,
    c_size_t,
    c_uint,
    c_ulonglong,
    c_void_p,
)
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from demitasse.errors import DeviceError

Vendor = Literal["cuda", "hip"]


class Function(NamedTuple):
    cuda: str  # empty where that vendor's is not used
    hip: str
    parameters: list[Any]


class Attribute(NamedTuple):
    cuda: int
    hip: int


# The same in both.
OUT_OF_MEMORY = 2
NO_DEVICE = 100
NOT_READY = 600
STREAM_NON_BLOCKING = 1
EVENT_DISABLE_TIMING = 2
CAPTURE_RELAXED = 2

# CUDA's alone.
PROGRAMMATIC_DEPENDENT_LAUNCH = 6
REPLACE_DEPENDENCIES = 1
DYNAMIC_SHARED_LIMIT = 8
DYNAMIC_SHARED_OF_CARD = 97


class LaunchAttribute(Structure):
    _fields_ = (("id", c_int), ("value", c_ulonglong * 8))


class LaunchSettings(Structure):
    """`sizes` are the grid's three, the block's three, and the bytes of dynamic shared memory."""

    _fields_ = (("sizes", c_uint * 7), ("stream", c_void_p), ("attributes", c_void_p), ("count", c_uint))


_ADDRESS = _HANDLE = c_void_p
_GIVES_INT, _GIVES_SIZE, _GIVES_HANDLE = POINTER(c_int), POINTER(c_size_t), POINTER(c_void_p)
_MAPPED_ARRAY = _ADDRESS, c_int, c_uint, _ADDRESS, _ADDRESS, _ADDRESS

DRIVER = {
    "initialize": Function("cuInit", "hipInit", [c_uint]),
    "version": Function("cuDriverGetVersion", "hipRuntimeGetVersion", [_GIVES_INT]),
    "error_name": Function("cuGetErrorName", "hipDrvGetErrorName", [c_int, POINTER(c_char_p)]),
    # Cards
    "count_cards": Function("cuDeviceGetCount", "hipGetDeviceCount", [_GIVES_INT]),
    "card": Function("cuDeviceGet", "hipDeviceGet", [_GIVES_INT, c_int]),
    "card_name": Function("cuDeviceGetName", "hipDeviceGetName", [c_char_p, c_int, c_int]),
    "card_memory": Function("cuDeviceTotalMem_v2", "hipDeviceTotalMem", [_GIVES_SIZE, c_int]),
    "card_attribute": Function("cuDeviceGetAttribute", "hipDeviceGetAttribute", [_GIVES_INT, c_int, c_int]),
    "card_properties": Function("", "hipGetDevicePropertiesR0600", [_ADDRESS, c_int]),
    "retain_context": Function("cuDevicePrimaryCtxRetain", "", [_GIVES_HANDLE, c_int]),
    "use_context": Function("cuCtxSetCurrent", "", [_HANDLE]),
    "current_context": Function("cuCtxGetCurrent", "", [_GIVES_HANDLE]),
    "current_card": Function("", "hipGetDevice", [_GIVES_INT]),
    "use_card": Function("", "hipSetDevice", [c_int]),
    # Memory
    "allocate": Function("cuMemAlloc_v2", "hipMalloc", [_GIVES_HANDLE, c_size_t]),
    "free": Function("cuMemFree_v2", "hipFree", [_ADDRESS]),
    "free_and_total": Function("cuMemGetInfo_v2", "hipMemGetInfo", [_GIVES_SIZE, _GIVES_SIZE]),
    "allocate_pinned": Function("cuMemHostAlloc", "hipHostMalloc", [_GIVES_HANDLE, c_size_t, c_uint]),
    "upload": Function("cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync", [_ADDRESS, _ADDRESS, c_size_t, _HANDLE]),
    "download": Function(
        "cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", [_ADDRESS, _ADDRESS, c_size_t, _HANDLE]
    ),
    "copy": Function("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync", [_ADDRESS, _ADDRESS, c_size_t, _HANDLE]),
    # Streams and events
    "create_stream": Function("cuStreamCreate", "hipStreamCreateWithFlags", [_GIVES_HANDLE, c_uint]),
    "await_stream": Function("cuStreamSynchronize", "hipStreamSynchronize", [_HANDLE]),
    "query_stream": Function("cuStreamQuery", "hipStreamQuery", [_HANDLE]),
    "create_event": Function("cuEventCreate", "hipEventCreateWithFlags", [_GIVES_HANDLE, c_uint]),
    "record_event": Function("cuEventRecord", "hipEventRecord", [_HANDLE, _HANDLE]),
    "await_event": Function("cuEventSynchronize", "hipEventSynchronize", [_HANDLE]),
    "queue_after_event": Function("cuStreamWaitEvent", "hipStreamWaitEvent", [_HANDLE, _HANDLE, c_uint]),
    # Drivers before CUDA 12.8 lack the second version of this call.
    "milliseconds": Function(
        "cuEventElapsedTime", "hipEventElapsedTime", [POINTER(c_float), _HANDLE, _HANDLE]
    ),
    # Kernels
    "load_module": Function("cuModuleLoadData", "hipModuleLoadData", [_GIVES_HANDLE, c_char_p]),
    "function": Function("cuModuleGetFunction", "hipModuleGetFunction", [_GIVES_HANDLE, _HANDLE, c_char_p]),
    "launch": Function(
        "cuLaunchKernel", "hipModuleLaunchKernel", [_HANDLE, *[c_uint] * 7, _HANDLE, _ADDRESS, _ADDRESS]
    ),
    "launch_with": Function("cuLaunchKernelEx", "", [_ADDRESS, _HANDLE, _ADDRESS, _ADDRESS]),
    "set_function_attribute": Function("cuFuncSetAttribute", "", [_HANDLE, c_int, c_int]),
    "encode_tiled": Function("cuTensorMapEncodeTiled", "", [*_MAPPED_ARRAY, *[_ADDRESS] * 2, *[c_int] * 4]),
    "encode_im2col": Function(
        "cuTensorMapEncodeIm2col",
        "",
        [*_MAPPED_ARRAY, *[_ADDRESS] * 2, c_uint, c_uint, _ADDRESS, *[c_int] * 4],
    ),
    # Graphs
    "begin_capture": Function("cuStreamBeginCapture_v2", "hipStreamBeginCapture", [_HANDLE, c_int]),
    "set_capture_dependencies": Function(
        "cuStreamUpdateCaptureDependencies", "", [_HANDLE, _ADDRESS, c_size_t, c_uint]
    ),
    "end_capture": Function("cuStreamEndCapture", "hipStreamEndCapture", [_HANDLE, _GIVES_HANDLE]),
    "instantiate": Function(
        "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags", [_GIVES_HANDLE, _HANDLE, c_ulonglong]
    ),
    "upload_graph": Function("cuGraphUpload", "hipGraphUpload", [_HANDLE, _HANDLE]),
    "launch_graph": Function("cuGraphLaunch", "hipGraphLaunch", [_HANDLE, _HANDLE]),
    "destroy_capture": Function("cuGraphDestroy", "hipGraphDestroy", [_HANDLE]),
    "destroy_graph": Function("cuGraphExecDestroy", "hipGraphExecDestroy", [_HANDLE]),
}

COMPILER = {
    "version": Function("nvrtcVersion", "hiprtcVersion", [_GIVES_INT, _GIVES_INT]),
    "count_targets": Function("nvrtcGetNumSupportedArchs", "", [_GIVES_INT]),
    "targets": Function("nvrtcGetSupportedArchs", "", [_ADDRESS]),
    "create": Function(
        "nvrtcCreateProgram",
        "hiprtcCreateProgram",
        [_GIVES_HANDLE, c_char_p, c_char_p, c_int, _ADDRESS, _ADDRESS],
    ),
    "compile": Function("nvrtcCompileProgram", "hiprtcCompileProgram", [_HANDLE, c_int, _ADDRESS]),
    "log_size": Function("nvrtcGetProgramLogSize", "hiprtcGetProgramLogSize", [_HANDLE, _GIVES_SIZE]),
    "log": Function("nvrtcGetProgramLog", "hiprtcGetProgramLog", [_HANDLE, c_char_p]),
    "binary_size": Function("nvrtcGetCUBINSize", "hiprtcGetCodeSize", [_HANDLE, _GIVES_SIZE]),
    "binary": Function("nvrtcGetCUBIN", "hiprtcGetCode", [_HANDLE, c_char_p]),
    "destroy": Function("nvrtcDestroyProgram", "hiprtcDestroyProgram", [_ADDRESS]),
}

ATTRIBUTES = {
    "major": Attribute(75, 23),
    "minor": Attribute(76, 61),
    "shared_bytes": Attribute(8, 74),
    "registers": Attribute(12, 71),
    "warp": Attribute(10, 87),
    "pitch": Attribute(11, 58),
    "threads": Attribute(1, 56),
    "block_x": Attribute(2, 26),
    "block_y": Attribute(3, 27),
    "block_z": Attribute(4, 28),
    "grid_x": Attribute(5, 29),
    "grid_y": Attribute(6, 30),
    "grid_z": Attribute(7, 31),
    "clock": Attribute(13, 5),
    "constant_bytes": Attribute(9, 83),
    "texture_alignment": Attribute(14, 81),
    "copy_engines": Attribute(40, 2),
    "multiprocessors": Attribute(16, 63),
    "timeout": Attribute(17, 18),
    "pci_domain": Attribute(50, 69),
    "pci_bus": Attribute(33, 67),
    "pci_device": Attribute(34, 68),
}


class CallError(DeviceError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def _bind(library: CDLL, vendor: Vendor, table: Mapping[str, Function], explain: Callable[[int], str]) -> Any:
    def check(status: int, function: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if status:
            raise CallError(f"{function.__name__} failed with {explain(status)}", status)
        return arguments  # which tells ctypes to go on and return the results

    functions = {}
    for role, entry in table.items():
        if symbol := getattr(entry, vendor):
            if not hasattr(library, symbol):
                raise DeviceError(f"{library._name} is too old: it lacks {symbol}")
            directions = tuple((2 if issubclass(kind, _Pointer) else 1,) for kind in entry.parameters)
            function: Any = CFUNCTYPE(c_int, *entry.parameters)((symbol, library), directions)
            function.__name__, function.errcheck = symbol, check
            functions[role] = function
    return SimpleNamespace(vendor=vendor, **functions)


def bind_driver(library: CDLL, vendor: Vendor) -> Any:
    """An object with the keys of DRIVER as its functions, which raise CallError."""
    plain = _bind(library, vendor, {"error_name": DRIVER["error_name"]}, str)

    def explain(status: int) -> str:
        try:
            return str(plain.error_name(status).decode())
        except CallError:
            return f"error {status}"

    return _bind(library, vendor, DRIVER, explain)


def bind_compiler(library: CDLL, vendor: Vendor) -> Any:
    """Likewise for COMPILER."""
    return _bind(library, vendor, COMPILER, "error {}".format)
