"""Giving a test net's labels the numbers that their classes had in training.

Each database that is made from folders numbers its own classes. The numbers that count are those of the net
whose weights the test net shares, or else those stored with its weights, or else those of its TRAIN phase.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from demitasse.data import class_names
from demitasse.data.paths import located
from demitasse.errors import DataError, listing, suggestion
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.formats.weights import StoredLayer
from demitasse.layers.data import Data
from demitasse.log import log
from demitasse.net.net import Net
from demitasse.net.node import Node
from demitasse.net.wiring import layer_specs

Trained = Mapping[str, Sequence[str]]  # the classes of each Data layer in training, or none if unnamed


def _sources(net: Net) -> Iterator[tuple[Node, Data]]:
    for node in net.nodes:
        if isinstance(node.layer, Data) and len(node.tops) > 1:
            yield node, node.layer


def _tested(net: Net) -> Iterator[tuple[Node, Data]]:
    return _sources(net) if net.definition.state.phase == schema.TEST else iter(())


def _readers(net: Net, source: Node) -> Iterator[Node]:
    """The layers that use a Data layer's labels."""
    labels = {source.tops[1]}
    for node in net.nodes:
        if labels.intersection(node.bottoms):
            if node.layer.type == "Split":
                labels.update(node.tops)
            elif node.layer.type != "Silence":
                yield node


def _renumber(net: Net, node: Node, layer: Data, trained: Sequence[str], where: str) -> None:
    if not trained or not layer.classes or list(trained) == layer.classes:
        layer.number_classes(layer.classes)
        return
    source = layer.spec.data_param.source
    if unknown := layer.classes_outside(trained):
        fault = f"{source} has images of {listing(unknown)}, but the classes {where} are {listing(trained)}."
        if any(_readers(net, node)):
            with node.blamed():
                raise DataError(
                    f"{fault}{suggestion(unknown[0], trained)} Classes are matched by their folders' names: "
                    "rename or remove these folders, or train on them too"
                )
        log.warning(f"{fault} Its labels keep their own numbers.")
        trained = layer.classes
    else:
        log.info(f"The classes of {source} are matched by name with those {where}.")
    layer.number_classes(trained)


def _follow(net: Net, node: Node, layer: Data, trained: Trained, where: str) -> None:
    """A net for several tasks has several lists of classes. Take the namesake's, or else the closest."""
    own = set(layer.classes)
    closest = max(trained.values(), key=lambda names: (len(own.intersection(names)), -len(names)))
    names = trained.get(node.name, closest)
    if bool(names) != bool(own):
        log.warning(
            f"Either {layer.spec.data_param.source} or the training data has no {class_names.FILE}, so their "
            "classes cannot be matched by name. They must have the same numbers."
        )
    _renumber(net, node, layer, names, where)


def follow_net(net: Net, source: Net) -> None:
    """For a net that shares the weights of `source`."""
    trained = {node.name: list(layer.spec.class_name) for node, layer in _sources(source)}
    for node, layer in _tested(net):
        layer.numbered_by = "net"
        if trained:
            _follow(net, node, layer, trained, "in training")


def follow_weights(net: Net, stored: Iterable[StoredLayer]) -> None:
    """For a net that has loaded these layers. If it has a layer that is new, they do not know its classes."""
    trained = {layer.name: layer.classes for layer in stored if layer.type == "Data"}
    if not any(trained.values()) or not all(p.blob.values in net.loaded for p in net.parameters):
        return
    for node, layer in _tested(net):
        if layer.numbered_by != "net":
            layer.numbered_by = "weights"
            _follow(net, node, layer, trained, "of the weights")


def _in_training_phase(definition: Message) -> Trained:
    sources = [spec for spec in definition.layer if spec.type == "Data" and not spec.bottom]
    training = schema.NetParameter(layer=sources, state=definition.state)
    training.state.phase = schema.TRAIN
    labelled = [spec for spec in layer_specs(training) if spec.type == "Data" and len(spec.top) > 1]
    return {spec.name: class_names.read(located(spec.data_param.source)) for spec in labelled}


def follow_definition(net: Net) -> None:
    """For a net that is new. Batches that it joins into one must agree on their classes too."""
    for node, layer in _tested(net):
        if not layer.numbered_by and any((trained := _in_training_phase(net.definition)).values()):
            _follow(net, node, layer, trained, "in training")
    firsts: dict[Node, Data] = {}
    for node, layer in _sources(net):
        for reader in _readers(net, node):
            options = reader.layer.spec.concat_param
            if reader.layer.type == "Concat" and 0 in (options.axis, options.concat_dim) and layer.classes:
                first = firsts.setdefault(reader, layer)
                if first is not layer:
                    _renumber(net, node, layer, first.spec.class_name, f"of {first.spec.data_param.source}")
