"""Layers that users write in Python. Loading one imports and runs the code that the prototxt names."""

import importlib
from typing import Any

from demitasse.blob import Blob
from demitasse.errors import ModelError, suggestion
from demitasse.formats.schema import Message
from demitasse.layers.custom import CompiledLayer, KernelLayer
from demitasse.layers.layer import MANY, HostLayer, Layer
from demitasse.layers.registry import register


class Parameters(list[Blob]):
    def add_blob(self, *shape: int) -> None:
        """Add a parameter, full of zeros."""
        self.append(Blob(shape, constant=True))


class UserLayer:
    """The base of a Python layer, known to its authors as `caffe.Layer`. `bottom` and `top` list blobs."""

    type = "Python"
    param_str: str
    phase: int

    def __init__(self, spec: Message) -> None:
        self.blobs = Parameters()

    def setup(self, bottom: list[Blob], top: list[Blob]) -> None:
        """Called once, when `param_str` and `phase` are set."""

    def reshape(self, bottom: list[Blob], top: list[Blob]) -> None:
        """Shape the tops. Called after `setup`, and before each forward pass."""

    def forward(self, bottom: list[Blob], top: list[Blob]) -> None:
        raise ModelError(f"{self.__class__.__name__} has no forward method")

    def backward(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        if any(propagate_down):
            raise ModelError(f"{self.__class__.__name__} has no backward method, but a gradient is needed")


class PythonLayer(HostLayer):
    """Calls a `UserLayer`. What that raises reaches the caller unchanged."""

    bottoms = tops = (0, MANY)

    def __init__(self, spec: Message, user_class: type[UserLayer]) -> None:
        super().__init__(spec)
        self.instance = user_class(spec)
        self.instance.param_str, self.instance.phase = spec.python_param.param_str, spec.phase
        self.instance.blobs = vars(self.instance).get("blobs", Parameters())
        self.blobs = self.instance.blobs

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        self.instance.setup(bottom, top)

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        self.ownership.lend_to(self.instance.reshape, bottom, top)

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        self.ownership.lend_to(self.instance.forward, bottom, top)

    def backward_blobs(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        self.ownership.lend_to(self.instance.backward, top, list(propagate_down), bottom)


def _find(module_name: str, class_name: str) -> Any:
    if not all(module_name.split(".")) or not class_name:
        raise ModelError("python_param needs the name of a module, and of a class in it as `layer`")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ModelError(
            f"the module {module_name!r} cannot be imported: {error}. Is its folder on PYTHONPATH?"
        ) from error
    if not hasattr(module, class_name):
        raise ModelError(f"{module_name} has no class {class_name!r}.{suggestion(class_name, dir(module))}")
    return getattr(module, class_name)


@register("Python")
def python_layer(spec: Message) -> Layer:
    """The class that `python_param` names: a `caffe.Layer` on NumPy, or a compiled `KernelLayer`."""
    options = spec.python_param
    found = _find(options.module, options.layer)
    if not isinstance(found, type) or not issubclass(found, KernelLayer | UserLayer):
        raise ModelError(f"{options.module}.{options.layer} is no subclass of caffe.Layer or KernelLayer")
    return CompiledLayer(spec, found) if issubclass(found, KernelLayer) else PythonLayer(spec, found)
