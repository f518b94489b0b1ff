"""ONNX files as nets. A prototxt declares every size, so those that the file leaves free need a value."""

import itertools
from contextlib import suppress
from typing import TYPE_CHECKING

from demitasse.errors import ModelError, concerning
from demitasse.formats import roles
from demitasse.net.graph import NetGraph
from demitasse.ownership import Ownership

if TYPE_CHECKING:
    from demitasse.importing.model import Imported

# Some nets take only multiples of a patch or of a stride, and some only the size of their export.
_SIDES = (224, 256, 448, 384, 640, 512, 320, 288, 240, 192, 160, 128, 112, 96, 64, 32, 299, 300, 518, 1024, 1)


def is_onnx(path: str) -> bool:
    return path.lower().endswith(".onnx") or roles.role_of(path) == roles.ONNX


def _declare(imported: "Imported", channels: int, height: int, width: int) -> None:
    for spec in (spec for spec in imported.definition.layer if spec.type == "Input"):
        sizes = spec.input_param.shape[0].dim
        for axis in filter(None, imported.free_axes[spec.top[0]]):
            sizes[axis] = channels if axis == 1 and len(sizes) > 3 else width if axis == 3 else height


def _choose_sizes(imported: "Imported") -> None:
    """The first that the layers take. A free batch size stays 1."""
    preparation, supplied = imported.metadata.preparation, {layer.name for layer in imported.weights}
    sides = [*([preparation.size] if preparation else []), *zip(_SIDES, _SIDES)]
    for (height, width), channels in itertools.product(sides, (3, 1)):
        _declare(imported, channels, height, width)
        with suppress(ModelError):
            graph = NetGraph(imported.definition, Ownership(), supplied, trains=False)
            made = {node.name: [blob.shape for blob in node.layer.blobs] for node in graph.nodes}
            if all(
                made[x.name] == [getattr(blob, "shape", ()) for blob in x.blobs] for x in imported.weights
            ):
                return
    _declare(imported, 3, *sides[0])  # building the net will say what is wrong


def read(path: str) -> "Imported":
    with concerning(path):
        from demitasse.importing import model  # it needs an extra

    imported = model.read(path)
    if any(any(axes) for axes in imported.free_axes.values()):
        _choose_sizes(imported)
    return imported
