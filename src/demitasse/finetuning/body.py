"""A trained net without its classifier: the part that turns a picture into features."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.formats.weights import SavedLayer, StoredLayer
from demitasse.net.loading import StoredModel
from demitasse.net.net import Net
from demitasse.net.node import Node
from demitasse.net.weights import WeightsFile
from demitasse.net.wiring import is_included
from demitasse.ops import Shape

_GLOBAL_AVERAGE = {"pool": "AVE", "global_pooling": True}


class Part(NamedTuple):
    """A layer, and for each of its blobs the values and whether they may be learned."""

    spec: Message
    blobs: Sequence[NDArray[Any]] = ()
    learns: Sequence[bool] = ()


class Body(NamedTuple):
    name: str
    source: str  # the input blob
    batch: int  # as declared, which is the only one that some nets take
    parts: list[Part]
    features: str  # the output blob

    def unused(self, name: str) -> str:
        """For a new layer or blob."""
        taken = {self.source, *(word for part in self.parts for word in (part.spec.name, *part.spec.top))}
        while name in taken:
            name = f"new_{name}"
        return name

    def extended(self, name: str, kind: str, *blobs: NDArray[Any], **fields: Any) -> "Body":
        name = self.unused(name)
        spec = schema.LayerParameter(name=name, type=kind, bottom=[self.features], top=[name], **fields)
        return self._replace(parts=[*self.parts, Part(spec, blobs, [True] * len(blobs))], features=name)

    def definition(self, shape: Shape) -> Message:
        net = schema.NetParameter(name=self.name)
        net.layer.add(
            name=self.source, type="Input", top=[self.source], input_param={"shape": [{"dim": shape}]}
        )
        net.layer.extend(part.spec for part in self.parts)
        return net

    def saved(self) -> list[SavedLayer]:
        return [SavedLayer(part.spec, part.blobs) for part in self.parts if part.blobs]

    def stored(self, path: str, shape: Shape) -> StoredModel:
        layers = [
            StoredLayer(spec.name, spec.type, list(blobs), [False] * len(blobs))
            for spec, blobs, _ in self.parts
        ]
        return StoredModel(path, self.definition(shape), [WeightsFile(path, layers)])


def _declared(net: Net) -> Iterator[tuple[Message, Node]]:
    """The layers as they were written, which leaves out the automatic splits."""
    nodes = iter(net.nodes)
    for spec in net.definition.layer:
        if is_included(net.definition.state, spec):
            yield spec, next(node for node in nodes if node.name == spec.name)


def _is_vector(shape: Shape) -> bool:
    return sum(size > 1 for size in shape[1:]) <= 1


def _part(written: Message, node: Node) -> Part:
    spec = copy.deepcopy(written)
    for field in "blobs", "include", "exclude", "phase", "loss_weight":
        spec.ClearField(field)
    options = spec.pooling_param
    if spec.type == "Pooling" and node.tops[0].shape[2:] == (1, 1) and not options.global_pooling:
        window = node.layer.window(node.bottoms[0].shape)  # type: ignore[attr-defined]
        if window.size == node.bottoms[0].shape[2:] and not any(window.pad):  # so any size of picture fits
            options.CopyFrom(type(options)(pool=options.pool, global_pooling=True))
    return Part(spec, [blob.values.read().reshape(blob.shape) for blob in node.layer.blobs], node.learns)


def _writer(layers: Sequence[tuple[Message, Node]], blob: str, before: int) -> int:
    return max(index for index, (spec, _) in enumerate(layers[:before]) if blob in spec.top)


def _classifier(layers: Sequence[tuple[Message, Node]]) -> int | None:
    """The place of the last layer with weights, if it gives the scores and nothing else joins them."""
    index = len(layers) - 1
    while True:
        spec, node = layers[index]
        if spec.type in ("InnerProduct", "Convolution"):
            return index
        if not spec.bottom or (len(spec.bottom) > 1 and not node.layer.shares_values):
            return None
        if node.layer.blobs and spec.type != "Bias":
            return None
        index = _writer(layers, spec.bottom[0], index)


def _needed(layers: Sequence[tuple[Message, Node]], blob: str) -> list[Part]:
    wanted, parts = {blob}, []
    for spec, node in reversed(layers):
        if wanted.intersection(spec.top) and spec.type != "Input":
            wanted.update(spec.bottom)
            parts.append(_part(spec, node))
    return parts[::-1]


def body_of(net: Net) -> Body:
    """A net that has no classifier, such as one that gives embeddings, stays whole."""
    layers = list(_declared(net))
    last, node = layers[-1]
    if not node.tops or not _is_vector(node.tops[0].shape) or last.type == "DetectionOutput":
        raise ModelError(
            f"its last layer, {last.name!r}, gives no score for each class. Start from a classifier"
        )
    features, shape, is_map = last.top[0], node.tops[0].shape, False
    if (index := _classifier(layers)) is not None:
        last, node = layers[index]
        layers, features, shape = layers[:index], last.bottom[0], node.bottoms[0].shape
        is_map = last.type == "Convolution"
    source = net.inputs[0]
    body = Body(net.name, source, net.blobs[source].shape[0], _needed(layers, features), features)
    if is_map:
        return body.extended("features", "Pooling", pooling_param=_GLOBAL_AVERAGE)
    return body if _is_vector(shape) else body.extended("features", "Flatten")
