"""Finding the layers whose parameters hold nothing that an answer may come from."""

from collections.abc import Iterable

from demitasse.formats.schema import Message
from demitasse.net.net import Net
from demitasse.net.node import Node


def _needed(net: Net, outputs: Iterable[str]) -> list[Node]:
    wanted, nodes = {net.blob(name).values for name in outputs}, []
    for node in reversed(net.nodes):
        if any(top.values in wanted for top in node.tops):
            wanted.update(bottom.values for bottom in node.bottoms)
            nodes.append(node)
    return nodes[::-1]


def _fillers(spec: Message) -> dict[str, Message]:
    """Those that the prototxt spells out, by their fields' names."""
    return {
        field.name: filler
        for group, options in spec.ListFields()
        if group.name.endswith("_param")
        for field, filler in options.ListFields()
        if field.name.endswith("filler")
    }


def _is_fixed(node: Node) -> bool:
    """Whether the prototxt itself gives the layer's lasting values, as for bilinear upsampling.

    Frozen is not enough: fine-tuning freezes trained layers too, and leaves them any filler.
    """
    spec = node.layer.spec
    if node.layer.statistics or not spec.param or spec.param[0].lr_mult:
        return False
    if node.layer.runs_user_code:  # its code sets them
        return len(spec.param) == len(node.layer.blobs) and not any(entry.lr_mult for entry in spec.param)
    fillers = _fillers(spec)
    if any(filler.type not in ("constant", "bilinear") for filler in fillers.values()):
        return False
    bias = fillers.pop("bias_filler", None)
    if spec.type == "Scale":  # a scale that changes nothing is where training starts
        return bool(bias and bias.value) or any(filler.value != 1 for filler in fillers.values())
    return any(filler.type == "bilinear" or filler.value for filler in fillers.values())


def untrained_layers(net: Net, outputs: Iterable[str]) -> list[str]:
    """The names of the layers that these blobs depend on, and that are still as their fillers left them."""
    known = net.loaded | {blob.values for node in net.nodes if _is_fixed(node) for blob in node.layer.blobs}
    return [
        node.name for node in _needed(net, outputs) if any(b.values not in known for b in node.layer.blobs)
    ]
