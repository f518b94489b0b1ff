"""Layer types by the name that a prototxt gives them."""

import functools
import importlib
import pkgutil
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import TypeVar

from demitasse import layers
from demitasse.errors import ModelError
from demitasse.formats import unknown
from demitasse.formats.schema import Message
from demitasse.layers.layer import Layer

Factory = TypeVar("Factory", bound=Callable[[Message], Layer])
_types: dict[str, Callable[[Message], Layer]] = {}
bound: dict[str, Callable[[Message], Layer]] = {}  # by users. These come before our own


def register(*names: str) -> Callable[[Factory], Factory]:
    """A decorator for a layer class, or for a function that picks one from a LayerParameter."""

    def decorate(factory: Factory) -> Factory:
        _types.update(dict.fromkeys(names, factory))
        return factory

    return decorate


@functools.cache
def _built_in() -> dict[str, Callable[[Message], Layer]]:
    for module in pkgutil.walk_packages(layers.__path__, "demitasse.layers."):
        importlib.import_module(module.name)
    return _types


def types() -> Mapping[str, Callable[[Message], Layer]]:
    return ChainMap(bound, _built_in())


def create(spec: Message) -> Layer:
    if spec.type not in types():
        raise ModelError(unknown.about_type(spec.type, types()))
    return types()[spec.type](spec)
