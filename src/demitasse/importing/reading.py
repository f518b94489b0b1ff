"""Reading an ONNX file, and the weights that it keeps beside it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from demitasse.errors import FileError, ModelError, concerning, import_extra
from demitasse.formats import blobs, files, roles

onnx = import_extra("onnx", "onnx")

OLDEST_OPSET = 11
DOMAINS = ("", "ai.onnx")
_ROI_NOTE = "Same as MaxRoiPool "


def inner_graphs(node: Any) -> list[Any]:
    return [graph for item in node.attribute for graph in (*[item.g] * item.HasField("g"), *item.graphs)]


def _tensors(graph: Any) -> Iterator[Any]:
    """Wherever they are, so that the library never looks for a file by itself."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    sparse = [
        *graph.sparse_initializer,
        *(x for item in attributes for x in (item.sparse_tensor, *item.sparse_tensors)),
    ]
    yield from graph.initializer
    yield from (tensor for item in attributes for tensor in (item.t, *item.tensors))
    yield from (tensor for item in sparse for tensor in (item.values, item.indices))
    yield from (tensor for node in graph.node for inner in inner_graphs(node) for tensor in _tensors(inner))


def _inside(folder: Path, location: str) -> Path:
    """Links are followed first, so they cannot lead outside either."""
    path = Path(os.path.realpath(folder / location.replace("\0", "")))
    if not path.is_relative_to(folder):
        raise FileError(f"its weights are said to be in {location!r}, which is outside the model's folder")
    if not path.is_file():
        raise FileError(f"its weights are in {location!r}, which is missing. Keep that file beside the model")
    return path


def _load_external(model: Any, folder: Path) -> None:
    contents: dict[str, memoryview] = {}
    for tensor in _tensors(model.graph):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        fields = {entry.key: str(entry.value) for entry in tensor.external_data}
        location, offset, length = fields.get("location", ""), fields.get("offset", "0"), fields.get("length")
        if location not in contents:
            contents[location] = files.read_bytes(_inside(folder, location))
        if not all(number.isdecimal() and len(number) < 20 for number in (offset, length or "0")):
            raise FileError(f"the tensor {tensor.name!r} has no valid offset and length")
        whole, start = contents[location], int(offset)
        stop = start + int(length) if length else max(len(whole), start)
        if stop > len(whole):
            raise FileError(f"{location!r} is cut short: it has {len(whole):,} bytes, and needs {stop:,}")
        tensor.raw_data, tensor.data_location = bytes(whole[start:stop]), onnx.TensorProto.DEFAULT


def array_of(tensor: Any) -> NDArray[Any]:
    with concerning(f"the tensor {tensor.name!r}"):
        blobs.check_shape(tensor.dims)
        try:
            return onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise FileError(f"it is damaged: {error}") from None


def opset_of(model: Any) -> int:
    version = max((entry.version for entry in model.opset_import if entry.domain in DOMAINS), default=None)
    if version is not None and version < OLDEST_OPSET:
        raise ModelError(
            f"it uses operator set {version}, and the oldest that can be read is {OLDEST_OPSET}. "
            "Export it again, or convert it with onnx.version_converter"
        )
    return version or OLDEST_OPSET


def _inlined(model: Any) -> Any:
    try:
        return import_extra("onnx.inliner", "onnx").inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ModelError(f"its functions cannot be expanded: {error}") from None


def _restore_roi_pooling(node: Any) -> None:
    """Our exports spell it out for OpenCV, and note on the last node what that stands for."""
    try:
        images, regions, rows, columns, scale = json.loads(node.doc_string.removeprefix(_ROI_NOTE))
        options = {"pooled_shape": [int(rows), int(columns)], "spatial_scale": float(scale)}
        whole = onnx.helper.make_node("MaxRoiPool", [images, regions], node.output, node.name, **options)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise FileError(f"it is damaged: the note on {node.name!r} cannot be read ({error})") from None
    node.CopyFrom(whole)


def read(path: str) -> Any:
    """The ModelProto, with no functions and with all of its weights inside."""
    content = files.read_bytes(path)
    with roles.expecting(path, roles.ONNX), concerning(path):
        model = blobs.parse(onnx.ModelProto, content)
        if not model.graph.output or not model.opset_import:
            raise FileError("it is damaged, or not an ONNX model: it has no outputs or no operator set")
        model = _inlined(model) if model.functions else model
        for node in model.graph.node:
            if node.doc_string[: len(_ROI_NOTE)] == _ROI_NOTE:
                _restore_roi_pooling(node)
        _load_external(model, Path(os.path.realpath(os.path.dirname(path))))
    return model
