"""Collecting layers, and putting those that the outputs need into a net."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from demitasse.formats import schema, upgrade
from demitasse.formats.schema import Message
from demitasse.formats.weights import StoredLayer
from demitasse.importing.sizes import Size
from demitasse.importing.values import Array, Sizes, Top

_LARGEST_UNTIED = 1024


class _Layer(NamedTuple):
    spec: Message  # without its bottoms and tops
    bottoms: list[Top]
    tops: list[Top]
    weights: Sequence[Array]


class _Names:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken, self._counts = set(reserved), Counter[str]()

    def unique(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._counts[wish] += 1
            name = f"{wish}_{self._counts[wish]}"
        self._taken.add(name)
        return name


class Builder:
    def __init__(self) -> None:
        self._layers: list[_Layer] = []
        self.noted: dict[Size | int, int] = {}  # the values that the file gives for free sizes
        # By their ids, the constants that were bytes, and what 1 stood for in them.
        self.steps: dict[int, tuple[Array, Array]] = {}
        self._free: list[tuple[Top, int]] = []  # where each free size is first seen

    def blob(self, name: str, shape: Sizes, dtype: np.dtype) -> Top:
        top, sizes = Top(name, (), dtype), list(shape)
        for axis, size in enumerate(shape):
            if size is None or (isinstance(size, Size) and not size.is_polynomial):
                sizes[axis] = Size.free(len(self._free))
                self._free.append((top, axis))
        top.shape = tuple(sizes)
        return top

    def _place(self, number: int, bottoms: list[Top]) -> str:
        """A free size, as that of a bottom. If none has it, another bottom lends it."""
        size = Size.free(number)
        for index, bottom in enumerate(bottoms):
            if size in bottom.shape:
                return f"bottom{index}[{bottom.shape.index(size)}]"
        bottoms.append(self._free[number][0])
        return self._place(number, bottoms)

    def _spelt(self, value: Any, bottoms: list[Top]) -> Any:
        if isinstance(value, str):
            return re.sub(r"<(\d+)>", lambda match: self._place(int(match[1]), bottoms), value)
        if isinstance(value, dict):
            return {key: self._spelt(item, bottoms) for key, item in value.items()}
        return [self._spelt(item, bottoms) for item in value] if isinstance(value, list) else value

    def add(
        self,
        name: str,
        kind: str,
        bottoms: Sequence[Top],
        tops: Sequence[Top],
        weights: Sequence[Array] = (),
        **fields: Any,
    ) -> None:
        """`fields` are those of the LayerParameter, with dictionaries for messages."""
        upgrade.check_layer_count(len(self._layers) + 1)
        bottoms = list(bottoms)
        spec = schema.LayerParameter(name=name, type=kind, **self._spelt(fields, bottoms))
        self._layers.append(_Layer(spec, bottoms, list(tops), weights))

    def _needed(self, outputs: Iterable[Top]) -> list[_Layer]:
        wanted, layers = set(outputs), []
        for layer in reversed(self._layers):
            if layer.spec.type == "Input" or not wanted.isdisjoint(layer.tops):
                wanted.update(layer.bottoms)
                layers.append(layer)
        return layers[::-1]

    def _tie(self, layers: Sequence[_Layer]) -> None:
        """Layers that use one large array share it. Exporters also merge small ones that are merely equal."""
        users: dict[int, list[tuple[Message, int]]] = defaultdict(list)
        for layer in layers:
            for index, array in enumerate(layer.weights):
                users[id(array)] += [(layer.spec, index)] * (array.size > _LARGEST_UNTIED)
        for number, places in enumerate(places for places in users.values() if len(places) > 1):
            for spec, index in places:
                spec.param.extend(schema.ParamSpec() for _ in range(index + 1 - len(spec.param)))
                spec.param[index].name = f"shared_{number}"

    def finish(self, name: str, outputs: Mapping[str, Top]) -> tuple[Message, list[StoredLayer]]:
        """The NetParameter and its weights. An output is a blob of its own that no layer reads."""
        layers = self._needed(outputs.values())
        self._tie(layers)
        names = {top: top.name for layer in layers if layer.spec.type == "Input" for top in layer.tops}
        read, ends = {bottom for layer in layers for bottom in layer.bottoms}, []
        blob_names, layer_names = _Names(names.values()), _Names()
        shared = {top for top, count in Counter(outputs.values()).items() if count > 1}
        for wish, top in outputs.items():
            if top in read or top in names or top in shared:
                read.add(top)
                source, top = top, Top(wish, top.shape, top.dtype)
                layers.append(_Layer(schema.LayerParameter(name=wish, type="Split"), [source], [top], ()))
            names[top] = blob_names.unique(wish)
            ends.append(top)
        if unread := [top for layer in layers for top in layer.tops if top not in read and top not in ends]:
            layers.append(_Layer(schema.LayerParameter(name="unused", type="Silence"), unread, [], ()))
        net, stored = schema.NetParameter(name=name, output=[names[top] for top in ends]), []
        for spec, bottoms, tops, weights in layers:
            names.update({top: blob_names.unique(top.name) for top in tops if top not in names})
            spec.name = layer_names.unique(spec.name)
            spec.bottom.extend(names[bottom] for bottom in bottoms)
            spec.top.extend(names[top] for top in tops)
            net.layer.append(spec)
            if weights:
                arrays: list[Array | None] = [np.asarray(array, np.float32) for array in weights]
                stored.append(StoredLayer(spec.name, spec.type, arrays, [False] * len(arrays)))
        return net, stored
