"""Moving parameters between nets and files. Layers are matched by name."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.blob import Blob
from demitasse.errors import ModelError, concerning, listing
from demitasse.formats.files import FilePath
from demitasse.formats.weights import SavedLayer, StoredLayer, read_weights, write_weights
from demitasse.log import log
from demitasse.net import classes
from demitasse.net.net import Net
from demitasse.net.node import Node
from demitasse.net.untrained import untrained_layers
from demitasse.ops import describe
from demitasse.runtime.variable import Variable

StandIns = Mapping[Variable, Blob]  # blobs to use in place of some parameters' values, such as their averages
_NO_STAND_INS: StandIns = {}


class WeightsFile(NamedTuple):
    path: FilePath
    layers: list[StoredLayer]


class _Named(Protocol):
    name: str


_Source = TypeVar("_Source", bound=_Named)


def _by_name(items: Iterable[_Source]) -> dict[str, list[_Source]]:
    groups = defaultdict(list)
    for item in items:
        groups[item.name].append(item)
    return groups


def _pairs(net: Net, sources: Iterable[_Source]) -> Iterator[tuple[Node, _Source]]:
    """Each layer with its namesake among `sources`. Layers that have the same name pair up in order."""
    offers = _by_name(sources)
    for name, nodes in _by_name(net.nodes).items():
        if name not in offers:
            continue
        takers = [node for node in nodes if node.layer.blobs] or nodes[:1]
        if len(takers) != len(offers[name]):
            raise ModelError(
                f"the name {name!r} is ambiguous: it has weights for {len(offers[name])} layer(s) of that "
                f"name, and the net has {len(takers)}. Give each layer a name of its own."
            )
        if len(takers) > 1:
            log.warning("%d layers are named %r, so their weights are taken in order", len(takers), name)
        yield from zip(takers, offers[name])


def _with_scales_apart(net: Net, layers: list[StoredLayer]) -> Iterator[StoredLayer]:
    """Intel's fork drops the Scale after a BatchNorm, and saves its blobs after the three statistics."""
    places = {node.name: place for place, node in enumerate(net.nodes) if node.layer.spec.type == "BatchNorm"}
    names = {layer.name for layer in layers}
    for stored in layers:
        place = places.get(stored.name)
        if place is None or len(net.nodes[place].layer.blobs) != 3 or len(stored.blobs) not in (4, 5):
            yield stored
            continue
        node = net.nodes[place]
        reader = next((other for other in net.nodes[place + 1 :] if node.tops[0] in other.bottoms), None)
        if not reader or reader.layer.spec.type != "Scale" or len(reader.bottoms) > 1 or reader.name in names:
            with node.blamed():
                raise ModelError(
                    f"the file has {len(stored.blobs)} blobs for it, not 3, as forks that scale within "
                    "BatchNorm save them. Put a Scale with a new name after it, to take the others."
                )
        yield StoredLayer(node.name, "BatchNorm", stored.blobs[:3], stored.legacy[:3])
        yield StoredLayer(reader.name, "Scale", stored.blobs[3:], stored.legacy[3:])


def _assignments(net: Net, file: WeightsFile) -> Iterator[tuple[Blob, NDArray[Any]]]:
    owned = {parameter.blob for parameter in net.parameters}
    for node, stored in _pairs(net, _with_scales_apart(net, [x for x in file.layers if x.blobs])):
        with node.blamed():
            blobs = node.layer.blobs
            arrays = stored.blobs + [None] * (len(blobs) - len(stored.blobs))
            # HDF5 files leave out the parameters that belong to another layer.
            if len(arrays) > len(blobs) or any(a is None and b in owned for a, b in zip(arrays, blobs)):
                count = sum(array is not None for array in arrays)
                raise ModelError(f"it has {len(blobs)} parameter blob(s), but the file has {count} for it")
            for index, (blob, array) in enumerate(zip(blobs, arrays)):
                if array is None:
                    continue
                if not stored.fits(index, blob.shape):
                    raise ModelError(
                        f"parameter {index} is {describe(blob.shape)}, but {describe(array.shape)} in the "
                        "file. To learn this layer from scratch, rename it."
                    )
                yield blob, array


def _unused(net: Net, files: Sequence[WeightsFile]) -> str:
    """A sentence that names the files' weights that no layer took, which is often the clue."""
    names = {node.name for node in net.nodes}
    unused = [x.name for file in files for x in file.layers if x.blobs and x.name not in names]
    return f" The weights of {listing(unused)} there are not used." if unused else ""


def warn_of_unloaded(net: Net, files: Sequence[WeightsFile]) -> None:
    unloaded = [node.name for node in net.nodes if any(b.values not in net.loaded for b in node.layer.blobs)]
    if unloaded and files:
        paths = ", ".join(str(file.path) for file in files)
        log.warning(
            "No weights for %s in %s: left as initialised.%s", listing(unloaded), paths, _unused(net, files)
        )


def require_trained(net: Net, files: Sequence[WeightsFile], outputs: Iterable[str]) -> None:
    """Refuse a net whose `outputs` depend on weights that none of the files gave it."""
    if not (untrained := untrained_layers(net, outputs)):
        return
    where = f"are in {', '.join(str(file.path) for file in files)}" if files else "were given"
    raise ModelError(
        f"no weights for {listing(untrained)} {where}, so the answers would be those of an untrained net."
        + _unused(net, files)
        + (" Layers are matched by name." if files else "")
    )


def read(path: FilePath) -> WeightsFile:
    return WeightsFile(path, read_weights(path))


def of_arrays(by_layer: Mapping[str, Sequence[ArrayLike]]) -> WeightsFile:
    """As if they were from a file."""
    layers = []
    for name, given in by_layer.items():
        arrays = list(map(np.asarray, given)) if isinstance(given, list | tuple) else []
        if not arrays or any(array.dtype.kind not in "biuf" for array in arrays):
            raise ModelError(
                f"the weights of {name!r} must be a list of arrays of numbers, one for each blob"
            )
        layers.append(StoredLayer(name, "", [a.astype(np.float32) for a in arrays], [False] * len(arrays)))
    return WeightsFile("the given arrays", layers)


def copy(net: Net, files: Sequence[WeightsFile]) -> None:
    """Load files that were read. If any layer does not fit, the net stays as it was."""
    assignments: list[tuple[Blob, NDArray[Any]]] = []
    for file in files:
        with concerning(str(file.path)):
            assignments += _assignments(net, file)
    with net.ownership.taken():
        for blob, array in assignments:
            blob.values.write(array.reshape(-1))
            net.loaded.add(blob.values)
        classes.follow_weights(net, [layer for file in files for layer in file.layers])


def load(net: Net, *paths: FilePath) -> None:
    """Load .caffemodel or HDF5 files. Later ones override earlier ones."""
    files = [read(path) for path in paths]
    copy(net, files)
    warn_of_unloaded(net, files)


def share(net: Net, source: Net, stand_ins: StandIns = _NO_STAND_INS) -> None:
    """From now on use the source's parameter values, in the layers that both have."""
    owners: dict[Blob, Blob] = {}
    for node, other in _pairs(net, (node for node in source.nodes if node.layer.blobs)):
        shapes, offered = ([describe(blob.shape) for blob in n.layer.blobs] for n in (node, other))
        if shapes != offered:
            with node.blamed():
                raise ModelError(f"its parameters are {shapes}, so it cannot share the other net's {offered}")
        owners.update(zip(node.layer.blobs, other.layer.blobs))
    if owners:
        net.ownership.join(source.ownership)
    with net.ownership.taken():
        # A layer that only this net has goes along with the layers that it shares a parameter with.
        by_values = {blob.values: owner for blob, owner in owners.items()}
        for blob in (blob for node in net.nodes for blob in node.layer.blobs):
            if owner := owners.get(blob) or by_values.get(blob.values):
                blob.share(stand_ins.get(owner.values, owner))
                net.loaded.add(blob.values)
        classes.follow_net(net, source)


def save(
    net: Net,
    path: FilePath,
    *,
    hdf5: bool | None = None,
    diffs: bool = False,
    stand_ins: StandIns = _NO_STAND_INS,
) -> None:
    """Write the layers and their parameters, atomically. The format is HDF5 if the name ends in .h5."""
    owned = {parameter.blob for parameter in net.parameters}
    with net.ownership.taken():
        layers = [
            SavedLayer(
                node.layer.spec,
                [
                    stand_ins.get(blob.values, blob).values.read().reshape(blob.shape)
                    for blob in node.layer.blobs
                ],
                [blob.gradients.read().reshape(blob.shape) for blob in node.layer.blobs if diffs],
                frozenset(index for index, blob in enumerate(node.layer.blobs) if blob not in owned),
            )
            for node in net.nodes
        ]
        write_weights(
            path, net.name, layers, as_hdf5=os.fspath(path).endswith(".h5") if hdf5 is None else hdf5
        )
