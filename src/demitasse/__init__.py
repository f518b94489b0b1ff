"""Caffe for today: the same files, commands and Python API, on any device."""

import importlib
from typing import TYPE_CHECKING, Any

from demitasse.version import __version__ as __version__

if TYPE_CHECKING:
    from demitasse.dlpack import DeviceArray
    from demitasse.errors import (
        CompileError,
        DataError,
        DeviceError,
        Error,
        FileError,
        MissingExtraError,
        ModelError,
    )
    from demitasse.layers.custom import KernelLayer, compute
    from demitasse.layers.python import register_layer, unregister_layer
    from demitasse.model import Model, load
    from demitasse.ops import Array
    from demitasse.runtime.inspection import profile

__all__ = [
    "Array",
    "CompileError",
    "DataError",
    "DeviceArray",
    "DeviceError",
    "Error",
    "FileError",
    "KernelLayer",
    "MissingExtraError",
    "Model",
    "ModelError",
    "compute",
    "load",
    "profile",
    "register_layer",
    "unregister_layer",
]

# Each name is imported on first use, so that commands start quickly. Those not listed are errors.
_HOMES = {
    "Array": "ops",
    "compute": "layers.custom",
    "DeviceArray": "dlpack",
    "KernelLayer": "layers.custom",
    "load": "model",
    "Model": "model",
    "profile": "runtime.inspection",
    "register_layer": "layers.python",
    "unregister_layer": "layers.python",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'demitasse' has no attribute {name!r}")
    return getattr(importlib.import_module(f"demitasse.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
