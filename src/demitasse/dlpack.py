"""Arrays in a GPU's memory, to and from other libraries, by the DLPack protocol.

NumPy already reads and writes DLPack's capsules and manages their lifetimes, but only for host memory. So a
capsule is relabelled on its way, and a NumPy array describes the device's memory. It is never dereferenced.
"""

import ctypes
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from demitasse.devices.base import Device
from demitasse.devices.kernel import Buffer
from demitasse.ops import Shape

HOST = (1, 0)  # DLPack's device type, and the device's number
HOST_TYPES = (1, 3, 11)  # plain memory, and what CUDA and HIP have pinned

_ALIGNMENT = 256  # of the devices' own allocations, which kernels may rely on
_VERSION = (1, 0)
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLManagedTensor."""

    _fields_ = (("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2))


class _VersionedTensor(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        *_Tensor._fields_,
    )


def _place(capsule: object) -> Any:
    """The `device` member of either kind of capsule."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address).device
    if name == b"dltensor_versioned" and _VersionedTensor.from_address(address).version[0] == _VERSION[0]:
        return _VersionedTensor.from_address(address).device
    raise BufferError(
        f"the capsule {name!r} has been used already, or is not of DLPack {_VERSION[0]} or older"
    )


@dataclass
class _Relabelled:
    capsule: object

    def __dlpack__(self, **options: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST


@dataclass(frozen=True, eq=False, repr=False)
class DeviceArray:
    """Memory on a GPU, for `torch.from_dlpack` and its like. `np.asarray` copies it to the host.

    It is marked read-only for consumers of DLPack 1: a write would go unnoticed by the model that owns it.
    """

    _device: Device
    _ghost: NDArray[Any]  # has the address, shape, strides and type, and keeps the memory alive

    @classmethod
    def of(cls, device: Device, buffer: Buffer, shape: Shape, *, channels_last: bool) -> "DeviceArray":
        stored = (shape[0], *shape[2:], shape[1]) if channels_last else shape
        interface = {"data": (buffer.handle, False), "shape": stored, "typestr": "<f4", "version": 3}
        ghost = np.asarray(SimpleNamespace(__array_interface__=interface, buffer=buffer))
        return cls(device, np.moveaxis(ghost, -1, 1) if channels_last else ghost)

    @classmethod
    def taken_from(cls, source: Any, device: Device) -> "DeviceArray":
        """Another library's array on this device. The device's later work waits until it is ready."""
        try:
            capsule = source.__dlpack__(stream=device.stream, max_version=_VERSION)
        except TypeError:  # the protocol's way to tell a producer from before 1.0
            capsule = source.__dlpack__(stream=device.stream)
        place = _place(capsule)
        original, place[:] = place[:], HOST
        try:
            return cls(device, np.from_dlpack(_Relabelled(capsule)))
        finally:
            place[:] = original

    @property
    def shape(self) -> Shape:
        return self._ghost.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._ghost.dtype

    def buffer(self) -> Buffer | None:
        """The array as a kernel's input, if its type, layout and alignment allow that."""
        ghost = self._ghost
        usable = ghost.dtype == np.float32 and ghost.flags.c_contiguous and ghost.size
        aligned = ghost.ctypes.data % _ALIGNMENT == 0
        return Buffer(ghost.nbytes, ghost.ctypes.data, self) if usable and aligned else None

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype}, {self._device.name})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        ghost = self._ghost
        if not ghost.size:
            return np.empty(ghost.shape, dtype or ghost.dtype)
        low, high = np.lib.array_utils.byte_bounds(ghost)
        span = np.empty(high - low, np.uint8)
        self._device.download(Buffer(span.size, low, self), span)
        values: NDArray[Any] = np.ndarray(
            ghost.shape, ghost.dtype, span, ghost.ctypes.data - low, ghost.strides
        )
        return np.asarray(values, dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        assert self._device.dlpack
        return self._device.dlpack

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The values are ready for any stream: the call that made them has waited for the device."""
        if dl_device is not None and tuple(dl_device) == HOST and copy is not False:
            return np.asarray(self).__dlpack__(max_version=max_version)
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"{self!r} can only be shared where it is, or copied to the host")
        ghost = self._ghost.view()
        if max_version is not None and tuple(max_version) >= _VERSION:  # older capsules have no flags
            ghost.flags.writeable = False
        capsule = ghost.__dlpack__(max_version=max_version)
        _place(capsule)[:] = self.__dlpack_device__()
        return capsule
