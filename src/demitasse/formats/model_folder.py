"""A model folder: a deploy net, its weights, the names of its classes, and how pictures are prepared."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from demitasse.errors import FileError, concerning
from demitasse.formats import files, preparation, prototxt, schema
from demitasse.formats.files import FilePath
from demitasse.formats.preparation import Preparation
from demitasse.formats.schema import Message
from demitasse.formats.weights import SavedLayer, write_weights

VERSION = 1
DEPLOY, WEIGHTS, LABELS, MANIFEST = "deploy.prototxt", "weights.caffemodel", "labels.txt", "model.json"
_VERSION_KEY = "demitasse_metadata_version"


class Metadata(NamedTuple):
    """What a model knows of itself, beyond its layers and weights."""

    classes: Sequence[str] = ()
    preparation: Preparation | None = None


class ModelFolder(NamedTuple):
    deploy: Path
    weights: Path
    metadata: Metadata


def _read_classes(path: Path) -> list[str]:
    """Each line is a name as it stands, even one such as `2 cats`."""
    lines = dict(files.read_lines(path)) if path.exists() else {}
    for number, line in lines.items():
        if re.search("[\ud800-\udfff]", line):
            raise FileError(f"{path}:{number}: this is not UTF-8 text")
    return list(lines.values())


def _check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise FileError(f'it has no "version", such as {VERSION}')
    if version > VERSION:
        raise FileError(
            f"it is of version {version}, and this release reads up to {VERSION}. Upgrade demitasse"
        )


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"it is not JSON: {error}") from None


def _read_preparation(path: Path) -> Preparation | None:
    content = bytes(files.read_bytes(path))
    with concerning(str(path)):
        manifest = _parsed(content)
        _check_version(manifest.get("version") if isinstance(manifest, dict) else None)
        stored = manifest.get("preparation")
        return None if stored is None else preparation.from_json(stored)


def read(path: FilePath) -> ModelFolder:
    folder = Path(path)
    if missing := [name for name in (DEPLOY, WEIGHTS, MANIFEST) if not os.path.exists(folder / name)]:
        raise FileError(
            f"{path} is not a whole model folder: it has no {' and no '.join(missing)}. "
            "Give a folder that `import`, `finetune` or `quantize` has finished, or a net's own file"
        )
    stored = _read_preparation(folder / MANIFEST)
    return ModelFolder(folder / DEPLOY, folder / WEIGHTS, Metadata(_read_classes(folder / LABELS), stored))


def fill(folder: Path, deploy: Message, layers: Iterable[SavedLayer], metadata: Metadata) -> None:
    """Write the files into a folder that may hold others. model.json comes last: then it is whole."""
    bare = schema.NetParameter()
    bare.CopyFrom(deploy)
    bare.ClearField("state")
    for spec in bare.layer:
        spec.ClearField("blobs")
    prototxt.write(folder / DEPLOY, bare)
    # A file with no layers is taken for damaged, so a net without parameters stores its first layer.
    write_weights(folder / WEIGHTS, deploy.name, list(layers) or [SavedLayer(x, []) for x in bare.layer[:1]])
    if metadata.classes:
        names = (" ".join(name.split()) or f"class {number}" for number, name in enumerate(metadata.classes))
        with files.atomic_write(folder / LABELS) as file:
            file.write("".join(f"{name}\n" for name in names).encode(errors="backslashreplace"))
    stored = metadata.preparation.to_json() if metadata.preparation else {}
    lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(value)}" for name, value in stored.items())
    text = f"{{\n{lines}\n  }}" if stored else "null"
    with files.atomic_write(folder / MANIFEST) as file:
        file.write(f'{{\n  "version": {VERSION},\n  "preparation": {text}\n}}\n'.encode())


def write(path: FilePath, deploy: Message, layers: Iterable[SavedLayer], metadata: Metadata) -> None:
    """A new folder, which appears whole or not at all. Blobs inside `deploy` are left out: give `layers`."""
    with files.atomic_folder(path) as folder:
        fill(folder, deploy, layers, metadata)


def to_properties(metadata: Metadata) -> dict[str, str]:
    """The keys and values for an ONNX file's metadata_props. Each value is JSON."""
    stored = metadata.preparation and metadata.preparation.to_json()
    known = {"classes": list(metadata.classes), "preparation": stored}
    properties = {key: json.dumps(value) for key, value in known.items() if value}
    return properties and properties | {_VERSION_KEY: str(VERSION)}


def from_properties(properties: Mapping[str, str]) -> Metadata:
    """Other programs use the same keys in their own ways, so only what has our version counts."""
    if _VERSION_KEY not in properties:
        return Metadata()
    with concerning("its metadata"):
        _check_version(_parsed(properties[_VERSION_KEY]))
        classes, stored = (
            _parsed(properties.get("classes", "[]")),
            _parsed(properties.get("preparation", "null")),
        )
        if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
            raise FileError('"classes" is not a list of names')
        return Metadata(classes, None if stored is None else preparation.from_json(stored))
