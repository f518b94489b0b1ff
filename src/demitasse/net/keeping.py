"""Which values a net can do without, when it is told to keep only some blobs."""

from collections.abc import Iterable, Sequence

from demitasse.blob import Blob
from demitasse.errors import ModelError
from demitasse.layers.layer import HostLayer
from demitasse.net.node import Node
from demitasse.runtime.variable import Variable


def transient_variables(nodes: Sequence[Node], kept: Iterable[Blob]) -> frozenset[Variable]:
    """Those that only the device's own later work needs: not the user, the host's layers or the loss."""
    blobs, lasting = set[Blob](), {blob.values for blob in kept}
    for node in nodes:
        own = {*node.bottoms, *node.tops, *node.saved.values(), *node.saved_activations().values()}
        blobs |= own
        if isinstance(node.layer, HostLayer):
            lasting.update(blob.values for blob in own)
        lasting.update(blob.values for blob, weight in zip(node.tops, node.loss_weights) if weight)
    lasting.update([blob.gradients for blob in blobs if blob.values in lasting])
    return frozenset({variable for blob in blobs for variable in (blob.values, blob.gradients)} - lasting)


def check_start(nodes: Sequence[Node], transient: frozenset[Variable]) -> None:
    """Refuse to run these layers alone if they need a value that was not stored."""
    made: set[Variable] = set()
    for node in nodes:
        for name, blob in zip(node.layer.spec.bottom, node.bottoms):
            if blob.values in transient and blob.values not in made:
                raise ModelError(f"a pass that starts at {nodes[0].name!r} needs {name!r}: add it to `keep`")
        made.update(blob.values for blob in node.tops)
