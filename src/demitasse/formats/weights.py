"""Trained weights: .caffemodel files of every age, and HDF5.

Only names, types, blobs and our names of classes are read. Forks reuse the numbers of other fields, so the
rest may not parse.
"""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import FileError, ModelError, concerning, import_extra
from demitasse.formats import blobs, files, hdf5, roles, schema, upgrade, wire
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message

MAX_BINARY_BYTES = 2**31 - 1  # protobuf, and so Caffe, reads no longer message

_MAX_BLOBS = 4096  # in one layer
_LAYER, _V1_LAYER, _V0_LAYER = 100, 2, 1  # the first two are fields of a net, the last of a V1 layer
_NAME_TYPE_BLOBS = {_LAYER: (1, 2, 7), _V1_LAYER: (4, 5, 6), _V0_LAYER: (1, 2, 50)}
_CLASS_NAME = schema.LayerParameter.DESCRIPTOR.fields_by_name["class_name"].number


@dataclass
class StoredLayer:
    """`blobs` may be read-only views of the file. HDF5 has no types, and None for a shared parameter."""

    name: str = ""
    type: str = ""
    blobs: list[NDArray[Any] | None] = field(default_factory=list)
    legacy: list[bool] = field(default_factory=list)  # whether a shape is num, channels, height and width
    classes: list[str] = field(default_factory=list)  # what the labels of a Data layer stood for

    def fits(self, index: int, shape: Sequence[int]) -> bool:
        """Whether Caffe would load a blob into a parameter of this shape."""
        values = self.blobs[index]
        return values is not None and blobs.fits(blobs.StoredBlob(values, self.legacy[index]), shape)


class SavedLayer(NamedTuple):
    """A layer to write. Blobs inside `spec`, its LayerParameter, are left out."""

    spec: Message
    blobs: Sequence[NDArray[Any]]
    diffs: Sequence[NDArray[Any]] = ()
    borrowed: frozenset[int] = frozenset()  # the blobs that an earlier layer owns, which HDF5 leaves out
    steps: NDArray[Any] | None = (
        None  # for a .caffemodel: the first blob is int8, and stands for itself times these
    )


def _upgrade_batch_norm(layer: StoredLayer) -> None:
    """NVIDIA's fork stores plain statistics, at times with a weight of 0, which Caffe takes to mean none."""
    arrays = [array for array in layer.blobs if array is not None]
    if len(arrays) == 5 and arrays[4].size == 1 < arrays[2].size:
        # Up to 0.15: scale, shift, mean, variance, and a number that is not used.
        arrays = [arrays[2], arrays[3], np.ones(1), arrays[0], arrays[1]]
    elif len(arrays) in (3, 5) and arrays[2].size == 1 and not arrays[2].any() and arrays[1].any():
        arrays[2] = np.ones(1)
    elif len(arrays) != 5:
        return
    layer.blobs, layer.legacy = [array.reshape(-1) for array in arrays], [False] * len(arrays)


def _decode_layer(encoded: memoryview, form: int) -> StoredLayer:
    name_field, type_field, blobs_field = _NAME_TYPE_BLOBS[form]
    layer, encoded_blobs = StoredLayer(), []
    for number, kind, value in wire.fields(encoded):
        if kind == wire.VARINT and (form, number) == (_V1_LAYER, type_field):
            layer.type = upgrade.v1_type(value)
        elif kind != wire.BYTES:
            continue
        elif (form, number) == (_V1_LAYER, _V0_LAYER):
            return _decode_layer(value, _V0_LAYER)
        elif number == name_field:
            layer.name = str(value, "utf-8", "backslashreplace")
        elif number == type_field:
            layer.type = str(value, "utf-8", "backslashreplace")
        elif number == blobs_field:
            encoded_blobs.append(value)
        elif (form, number) == (_LAYER, _CLASS_NAME):
            layer.classes.append(str(value, "utf-8", "backslashreplace"))
    if form == _V0_LAYER:
        layer.type = upgrade.V0_TYPES.get(layer.type, layer.type)
    for index, value in enumerate(encoded_blobs):
        with concerning(f"blob {index} of layer {layer.name!r}"):
            values, legacy = blobs.decode_blob(value)
        layer.blobs.append(values)
        layer.legacy.append(legacy)
    if layer.type == "BatchNorm":
        _upgrade_batch_norm(layer)
    return layer


def _read_caffemodel(path: FilePath) -> list[StoredLayer]:
    content, layers = files.read_bytes(path), []
    with concerning(str(path)):
        for number, kind, value in wire.fields(content):
            if number == 1 and kind != wire.BYTES:
                raise FileError("it is damaged, or not a .caffemodel")
            if number in (_LAYER, _V1_LAYER) and kind == wire.BYTES:
                layers.append(_decode_layer(value, number))
                upgrade.check_layer_count(len(layers))
        if not layers:
            raise FileError("it holds no layers")
    return layers


def _read_hdf5(path: FilePath) -> list[StoredLayer]:
    h5py = import_extra("h5py", "hdf5")
    with hdf5.reading(path) as file:
        if not isinstance(file.get("data"), h5py.Group):
            raise FileError("it has no group named 'data'")
        # A slash in a layer's name nests its group.
        items: dict[str, Any] = {}
        file["data"].visititems(items.__setitem__)
        layers = []
        for key, group in items.items():
            if isinstance(group, h5py.Group):
                names = {
                    name for name in map(str, group) if isinstance(items.get(f"{key}/{name}"), h5py.Dataset)
                }
                count = max((int(name) + 1 for name in names if name.isdecimal()), default=0)
                if count > _MAX_BLOBS:
                    raise FileError(f"layer {key!r} has {count} blobs, past the limit of {_MAX_BLOBS}")
                arrays = [
                    hdf5.read_array(group, name) if name in names else None for name in map(str, range(count))
                ]
                if count or not len(group):
                    layers.append(StoredLayer(str(group.attrs.get("name", key)), "", arrays, [False] * count))
        for name, classes in json.loads(file.attrs.get("classes", "[]")):
            layers.append(StoredLayer(str(name), "Data", classes=list(map(str, classes))))
        return layers


def read_weights(path: FilePath) -> list[StoredLayer]:
    """The layers of a .caffemodel or an HDF5 file, which are told apart by their contents."""
    with roles.expecting(path, roles.WEIGHTS):
        return _read_hdf5(path) if hdf5.is_hdf5(path) else _read_caffemodel(path)


def _nested(number: int, pieces: list[wire.Buffer]) -> list[wire.Buffer]:
    return [wire.header(number, sum(map(len, pieces))), *pieces]


def _write_caffemodel(path: FilePath, name: str, layers: Iterable[SavedLayer]) -> None:
    content: list[wire.Buffer] = [schema.NetParameter(name=name).SerializeToString()]
    for layer in layers:
        spec = schema.LayerParameter.FromString(layer.spec.SerializePartialToString())
        spec.ClearField("blobs")
        pieces = [spec.SerializePartialToString()]
        for values, diff in itertools.zip_longest(layer.blobs, layer.diffs):
            if layer.steps is not None and values is layer.blobs[0]:
                encoded = blobs.encode_bytes(values, layer.steps)
            else:
                encoded = blobs.encode_blob(values, diff)
            pieces += _nested(_NAME_TYPE_BLOBS[_LAYER][2], encoded)
        content += _nested(_LAYER, pieces)
    if (size := sum(map(len, content))) > MAX_BINARY_BYTES:
        raise ModelError(
            f"{path}: the weights take {size:,} bytes, but Caffe reads no .caffemodel of more than "
            f"{MAX_BINARY_BYTES:,}. Use HDF5: save_hdf5, a name that ends in .h5, or snapshot_format: HDF5"
        )
    with files.atomic_write(path) as file:
        file.writelines(content)


def _add_group(parent: Any, name: str, arrays: dict[int, NDArray[Any]]) -> None:
    parts = name.split("/")
    if {"", "."} & set(parts) or any(part.isdecimal() for part in parts[1:]) or "\0" in name:
        # HDF5 would read this name as another path, or as a blob's.
        group = parent.create_group(f"layer {name.encode().hex()}")
        group.attrs["name"] = name.replace("\0", "")
    else:
        group = parent.require_group(name)
    for index, values in arrays.items():
        group.create_dataset(str(index), data=values, dtype="<f4")


def _write_hdf5(path: FilePath, layers: Sequence[SavedLayer]) -> None:
    with hdf5.writing(path) as file:
        file.create_group("data")
        if any(layer.spec.class_name for layer in layers):
            sources = [layer.spec for layer in layers if layer.spec.type == "Data"]
            file.attrs["classes"] = json.dumps([(spec.name, list(spec.class_name)) for spec in sources])
        seen = set()
        for layer in (layer for layer in layers if layer.blobs):
            name = layer.spec.name
            if name in seen:
                raise ModelError(f"{path}: HDF5 cannot hold two layers named {name!r}. Rename one.")
            seen.add(name)
            owned = {index: values for index, values in enumerate(layer.blobs) if index not in layer.borrowed}
            _add_group(file["data"], name, owned)
            if layer.diffs:
                _add_group(file.require_group("diff"), name, dict(enumerate(layer.diffs)))


def write_weights(path: FilePath, name: str, layers: Iterable[SavedLayer], *, as_hdf5: bool = False) -> None:
    """Write the net `name`, atomically and durably."""
    if as_hdf5:
        _write_hdf5(path, list(layers))
    else:
        _write_caffemodel(path, name, layers)
