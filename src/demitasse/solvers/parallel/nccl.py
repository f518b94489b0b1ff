"""Ranks that each have a CUDA card of their own, on NVIDIA's NCCL 2."""

import ctypes
import functools
import json
import socket
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.devices.base import Device
from demitasse.devices.cuda_like.api import STREAM_NON_BLOCKING
from demitasse.errors import DeviceError, MissingExtraError, import_extra
from demitasse.runtime.variable import Variable
from demitasse.solvers.parallel.communicator import Communicator

_SUM = 0  # ncclSum
_TYPES = {"uint8": 1, "float32": 7, "float64": 8}  # ncclDataType_t


class _UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_ubyte * 128)]


_PARAMETERS: dict[str, list[Any]] = {
    "ncclGetUniqueId": [POINTER(_UniqueId)],
    "ncclCommInitRank": [POINTER(c_void_p), c_int, _UniqueId, c_int],  # the communicator, ranks, id, rank
    "ncclAllReduce": [c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p],
}


def _library_path() -> str:
    pathfinder = import_extra("cuda.pathfinder", "cuda")
    try:
        return str(pathfinder.load_nvidia_dynamic_lib("nccl").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise MissingExtraError("NCCL was not found: pip install nvidia-nccl-cu13") from None


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(_library_path())
    library.ncclGetErrorString.restype = c_char_p
    for name, parameters in _PARAMETERS.items():
        getattr(library, name).argtypes = parameters
    return library


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        reason = _library().ncclGetErrorString(status).decode()
        raise DeviceError(f"{name} failed: {reason}. NCCL_DEBUG=WARN shows more")


def is_installed() -> bool:
    try:
        return bool(_library())
    except MissingExtraError:
        return False


def card_of(device: Any) -> str | None:
    """A name for a CUDA device's card that is the same in every process. None for other devices."""
    return f"{socket.gethostname()} {device.card.address}" if device.name.startswith("cuda:") else None


def new_session() -> bytes:
    """What one rank makes, and all ranks need to meet."""
    session = _UniqueId()
    _call("ncclGetUniqueId", session)
    return bytes(session)


class NcclCommunicator(Communicator):
    """Sums run on a stream of their own, beside the backward pass. The host never waits for gradients."""

    def __init__(self, session: bytes, rank: int, size: int, device: Any) -> None:
        self.rank, self.size = rank, size
        self._device, self._stream = device, device.queue
        self._communicator = c_void_p()
        with self._stream:
            _call("ncclCommInitRank", self._communicator, size, _UniqueId.from_buffer_copy(session), rank)
            self._side = self._stream.driver.create_stream(STREAM_NON_BLOCKING)

    def start_sum(self, variable: Variable, device: Device) -> None:
        buffer = variable.before_reading(device, None)
        kind = _TYPES[variable.dtype.name]
        with self._stream:
            self._stream.order(self._stream.handle, self._side)
            place = buffer.handle
            _call("ncclAllReduce", place, place, variable.size, kind, _SUM, self._communicator, self._side)
        variable.after_writing(device, None, buffer)

    def finish_sums(self) -> None:
        with self._stream:
            self._stream.order(self._side, self._stream.handle)

    def sum(self, array: NDArray[Any]) -> None:
        variable = Variable(array.size, array.dtype)
        variable.write(array)
        self.start_sum(variable, self._device)
        self.finish_sums()
        array[...] = variable.read().reshape(array.shape)

    # The rest is rare, and is made of sums in which the other ranks give zeros.

    def broadcast(self, array: NDArray[Any]) -> None:
        if self.rank:
            array.fill(0)
        self.sum(array.reshape(-1).view(np.uint8))

    def gather(self, value: Any) -> list[Any]:
        text = json.dumps(value).encode()
        sizes = np.zeros(self.size, np.float64)
        sizes[self.rank] = len(text)
        self.sum(sizes)
        texts = np.zeros((self.size, int(sizes.max())), np.uint8)
        texts[self.rank, : len(text)] = np.frombuffer(text, np.uint8)
        self.sum(texts)
        return [json.loads(row.tobytes().rstrip(b"\0")) for row in texts]
