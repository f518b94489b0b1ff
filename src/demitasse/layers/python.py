"""Layers that users write in Python. Loading one imports and runs the code that the prototxt names."""

import enum
import functools
import importlib
from typing import Any

from demitasse.blob import Blob
from demitasse.errors import ModelError, suggestion
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.formats.unknown import layer_parameters
from demitasse.layers import registry
from demitasse.layers.custom import CompiledLayer, KernelLayer
from demitasse.layers.layer import MANY, HostLayer, Layer
from demitasse.layers.registry import register


class Phase(enum.IntEnum):
    """A number, as in Caffe. As text it is its name, as in Fast R-CNN's fork."""

    TRAIN, TEST = schema.TRAIN, schema.TEST

    def __str__(self) -> str:
        return self.name


class Parameters(list[Blob]):
    def add_blob(self, *shape: int) -> None:
        """Add a parameter, full of zeros."""
        self.append(Blob(shape, constant=True))


class UserLayer:
    """The base of a Python layer, known to its authors as `caffe.Layer`. `bottom` and `top` list blobs."""

    type = "Python"
    param_str: str
    param_str_: str  # its name in Fast R-CNN's fork
    params: dict[str, Any]  # after `register_layer`: the fields of the layer's blocks that end in _param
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
    runs_user_code = True

    def __init__(self, spec: Message, user_class: type[UserLayer]) -> None:
        super().__init__(spec)
        self.instance = user_class(spec)
        self.instance.param_str = self.instance.param_str_ = spec.python_param.param_str
        self.instance.phase = Phase(spec.phase)
        if spec.type != "Python":  # a class for python_param may have its own use for the name
            self.instance.params = layer_parameters(spec)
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


def _checked(found: Any, name: str) -> Any:
    if not isinstance(found, type) or not issubclass(found, KernelLayer | UserLayer):
        raise ModelError(f"{name} is no subclass of caffe.Layer or KernelLayer")
    return found


def _adapted(found: Any, spec: Message) -> Layer:
    return CompiledLayer(spec, found) if issubclass(found, KernelLayer) else PythonLayer(spec, found)


@register("Python")
def python_layer(spec: Message) -> Layer:
    """The class that `python_param` names: a `caffe.Layer` on NumPy, or a compiled `KernelLayer`."""
    options = spec.python_param
    return _adapted(_checked(_find(options.module, options.layer), f"{options.module}.{options.layer}"), spec)


def register_layer(type_name: str, layer_class: type[KernelLayer | UserLayer]) -> None:
    """Let a subclass of `caffe.Layer` or `KernelLayer` run the layers of a type, in nets loaded from now on.

    It finds the layer's own parameters in `self.params`. It may take the place of a type of ours.
    """
    if not isinstance(type_name, str) or type_name in ("", "Input", "Python", "Split"):
        raise ModelError(f"no class can be bound to the type {type_name!r}")
    registry.bound[type_name] = functools.partial(_adapted, _checked(layer_class, repr(layer_class)))


def unregister_layer(type_name: str) -> None:
    """Undo `register_layer`. Nets that are loaded keep their layers."""
    if not registry.bound.pop(type_name, None):
        raise ModelError(
            f"no class is bound to the type {type_name!r}.{suggestion(type_name, registry.bound)}"
        )
