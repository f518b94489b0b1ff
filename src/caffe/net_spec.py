"""Writing nets in Python: `layers.Type(*bottoms, **fields)` makes a layer, and a NetSpec names the tops."""

from __future__ import annotations

import functools
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from caffe.proto import caffe_pb2
from demitasse.errors import ModelError, concerning, suggestion
from demitasse.formats.schema import Message

__all__ = [
    "Function", "Layers", "NetSpec", "Parameters", "Top", "assign_proto", "layers", "param_name_dict",
    "params", "to_proto",
]  # fmt: skip


@functools.cache
def param_name_dict() -> dict[str, str]:
    """For each layer type, the stem of its field in LayerParameter: "InnerProduct" has "inner_product"."""
    fields = [field for field in caffe_pb2.LayerParameter.DESCRIPTOR.fields if field.name.endswith("_param")]
    return {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in reversed(fields)
    }


def assign_proto(proto: Message, name: str, val: Any) -> None:
    """Set a field. A dict fills a message, and a repeated field takes a list or a single item."""
    known = proto.DESCRIPTOR.fields_by_name
    if name not in known:
        raise ModelError(f"{proto.DESCRIPTOR.name} has no field {name!r}.{suggestion(name, known)}")
    field, target = known[name], getattr(proto, name)
    repeated = hasattr(target, "extend")
    for item in val if repeated and isinstance(val, list | tuple | range | np.ndarray) else [val]:
        if field.message_type and isinstance(item, Mapping):
            message = target.add() if repeated else target
            for key, value in item.items():
                assign_proto(message, key, value)
            continue
        try:
            if repeated:
                target.append(item)
            elif field.message_type:
                target.CopyFrom(item)
            else:
                setattr(proto, name, item)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{name} cannot be {item!r}: {error}") from None


class Top:
    """The `n`th top of the layer `fn`."""

    def __init__(self, fn: Function, n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> Message:
        return to_proto(self)


class Function:
    """A layer: its type, the tops that it reads, and its fields."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: Mapping[str, Any]) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), dict(params)
        for index, top in enumerate(self.inputs):
            if not isinstance(top, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(top)})")
        self.ntop: int = self.params.pop("ntop", 1)
        self.in_place: bool = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))

    def _fill(self, layer: Message) -> None:
        stem = param_name_dict().get(self.type_name)
        own = getattr(layer, f"{stem}_param") if stem else layer
        for name, value in self.params.items():
            is_general = name in layer.DESCRIPTOR.fields_by_name and name not in own.DESCRIPTOR.fields_by_name
            assign_proto(layer if is_general else own, name, value)


def _in_order(ends: Iterable[Top | Function]) -> Iterator[Function]:
    """Each layer after those that it reads. A deep net would be too much for recursion."""
    done: set[Function] = set()
    waiting = [end.fn if isinstance(end, Top) else end for end in ends][::-1]
    while waiting:
        missing = [top.fn for top in waiting[-1].inputs if top.fn not in done]
        if missing:
            waiting += reversed(missing)
        elif (function := waiting.pop()) not in done:
            done.add(function)
            yield function


def _net(ends: Iterable[Top | Function], names: dict[Top | Function, str]) -> Message:
    counts: Counter[str] = Counter()

    def name_of(item: Top | Function, type_name: str) -> str:
        if item not in names:
            counts[type_name] += 1
            names[item] = f"{type_name}{counts[type_name]}"
        return names[item]

    net = caffe_pb2.NetParameter()
    written: dict[Function, Any] = {}
    for function in _in_order(ends):
        kind = function.type_name
        bottoms = [written[top.fn].top[top.n] for top in function.inputs]
        tops = bottoms if function.in_place else [name_of(top, kind) for top in function.tops]
        name = name_of(function.tops[0] if function.tops else function, kind)
        layer = written[function] = net.layer.add(name=name, type=kind, bottom=bottoms, top=tops)
        with concerning(f"layer {name!r} ({kind})"):
            function._fill(layer)
    return net


def to_proto(*tops: Top) -> Message:
    """The NetParameter of the layers that these tops need, with made-up names."""
    return _net(tops, {})


_SSD_METHODS: dict[str, Callable[..., Any]] = {
    "keys": list,
    "vals": lambda tops: list(tops.values()),
    "update": lambda tops, name, fields: tops[name].fn.params.update(fields),
}


class NetSpec:
    """Tops that are assigned to it, as attributes or items, get those names."""

    tops: OrderedDict[str, Any]

    def __init__(self) -> None:
        super().__setattr__("tops", OrderedDict())

    def __setitem__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def __getattr__(self, name: str) -> Any:
        tops = vars(self).get("tops", {})
        if name not in tops and name in _SSD_METHODS:  # a top of that name goes first
            return functools.partial(_SSD_METHODS[name], tops)
        if name not in tops:
            raise AttributeError(f"the NetSpec has no top {name!r}.{suggestion(name, tops)}")
        return tops[name]

    def __setattr__(self, name: str, top: Top | Function) -> None:
        self[name] = top

    def __delattr__(self, name: str) -> None:
        del self[name]

    def to_proto(self) -> Message:
        """The NetParameter. `str` of it is the prototxt."""
        for name, top in self.tops.items():
            if not isinstance(top, Top | Function):
                raise TypeError(f"{name!r} must be one top of a layer, not {type(top).__name__}")
        return _net(self.tops.values(), {top: name for name, top in self.tops.items()})


class Layers:
    """`layers.Convolution(bottom, kernel_size=3)` returns the top, or a tuple of `ntop` tops."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("_"):
            raise AttributeError(type_name)

        def make(*bottoms: Top, **fields: Any) -> Any:
            function = Function(type_name, bottoms, fields)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return make


class Parameters:
    """`params.Pooling.MAX` is that constant of PoolingParameter."""

    def __getattr__(self, type_name: str) -> Any:
        return getattr(caffe_pb2, f"{type_name}Parameter")


layers = Layers()
params = Parameters()
