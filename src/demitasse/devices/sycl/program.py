"""Compiling OpenCL C for a SYCL device. dpctl's function holds the GIL, so this goes through its C API."""

import ctypes
import importlib
from ctypes import c_char_p, c_void_p, py_object
from typing import Any

from demitasse import system

_module = importlib.import_module("dpctl.program._program")
_library = ctypes.CDLL("DPCTLSyclInterface.dll" if system.WINDOWS else _module.__file__)
_create = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_char_p, c_char_p)(
    ("DPCTLKernelBundle_CreateFromOCLSource", _library)
)
_delete = ctypes.CFUNCTYPE(None, c_void_p)(("DPCTLKernelBundle_Delete", _library))

_capsule = _module.__pyx_capi__["SyclProgram_Make"]
_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_copy_as_program = ctypes.PYFUNCTYPE(py_object, c_void_p)(_pointer(_capsule, _name(_capsule)))


def compiled(context: Any, device: Any, source: bytes, options: str) -> Any:
    """A dpctl.program.SyclProgram, or None if the source does not build."""
    bundle = _create(context.addressof_ref(), device.addressof_ref(), source, options.encode())
    if not bundle:
        return None
    try:
        return _copy_as_program(bundle)
    finally:
        _delete(bundle)
