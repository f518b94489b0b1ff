"""A whole ONNX model as a net and its weights."""

import re
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import demitasse.importing.operators  # noqa: F401 (it fills `converters`)
from demitasse.errors import FileError, ModelError, concerning, listing
from demitasse.formats import blobs, model_folder
from demitasse.formats.model_folder import Metadata
from demitasse.formats.schema import Message
from demitasse.formats.weights import StoredLayer
from demitasse.importing import reading
from demitasse.importing.builder import Builder
from demitasse.importing.reading import onnx
from demitasse.importing.site import MissingOperator, Site, converters
from demitasse.importing.sizes import Size
from demitasse.importing.values import Top

_MOST_NODES = 1_000_000  # with loops unrolled
_MOST_PROBLEMS = 8
_UNKNOWN = object()  # the result of a node that cannot be imported
# What NumPy and the library raise when a node is given the wrong inputs.
_MISFITS = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)

Scope = MutableMapping[str, Any]


class Imported(NamedTuple):
    definition: Message  # each input has an Input layer, in which the `free_axes` are declared as 1
    weights: list[StoredLayer]
    free_axes: dict[str, list[int]]  # of each input, unless the file says which sizes to declare
    metadata: Metadata


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for what is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _attribute(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return _text(value) if isinstance(value, bytes) else value


def _kind(node: Any) -> str:
    return (
        _text(node.op_type)
        if node.domain in reading.DOMAINS
        else f"{_text(node.domain)}.{_text(node.op_type)}"
    )


def _kinds(node: Any) -> set[str]:
    """With those in its branches or its body."""
    return {_kind(node)}.union(
        *(_kinds(inner) for graph in reading.inner_graphs(node) for inner in graph.node)
    )


def _noted_sizes(item: Any) -> list[int]:
    """Those that an input of one of our exports had in its net."""
    note = re.fullmatch(r"Declared as (\d{1,10}( x \d{1,10})*)", _text(item.doc_string))
    sizes = list(map(int, note[1].split(" x "))) if note else []
    return sizes if len(sizes) == len(item.type.tensor_type.shape.dim) else []


def _needed(graph: Any) -> tuple[list[Any], set[str]]:
    """The nodes that lead to the outputs, and the names that they read."""
    wanted, nodes = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if not wanted.isdisjoint(filter(None, node.output)):
            nodes.append(node)
            wanted.update(node.input, *(_needed(inner)[1] for inner in reading.inner_graphs(node)))
    return nodes[::-1], wanted


class _Importer:
    def __init__(self, opset: int) -> None:
        self.builder, self.opset = Builder(), opset
        self.missing: set[str] = set()
        self.problems: list[str] = []
        self.free_axes: dict[str, list[int]] = {}
        self._nodes = 0

    def _read(self, scope: Scope, name: str) -> Any:
        if name not in scope:
            raise FileError(f"it is damaged: {name!r} is read before any node makes it")
        return scope[name]

    def _results(self, node: Any, scope: Scope, inputs: list[Any], count: int) -> Sequence[Any]:
        kind, output = _kind(node), _text(node.output[0])
        name = _text(node.name) or output
        if any(value is _UNKNOWN for value in inputs):
            self.missing.update(_kinds(node) - converters.keys())
            return []
        site = Site(self.builder, self.opset, name, output, partial(self.run, scope=scope))
        try:
            results = site.ops(kind, count, inputs, {item.name: _attribute(item) for item in node.attribute})
            if len(results) < count:
                raise ModelError(f"only its first {len(results)} output(s) can be computed")
            return results
        except MissingOperator as error:
            self.missing.add(str(error))
        except _MISFITS as error:
            reason = str(error) if isinstance(error, ModelError) else f"it does not fit its inputs ({error})"
            self.problems.append(f"{name!r} ({kind}): {reason}")
        self.missing.update(_kinds(node) - {kind} - converters.keys())
        return []

    def run(self, graph: Any, inputs: Sequence[Any], scope: Scope) -> list[Any]:
        """The graph's outputs. `scope` has the values of the graphs around it."""
        scope = ChainMap({tensor.name: reading.array_of(tensor) for tensor in graph.initializer}, scope)
        scope.update(zip([item.name for item in graph.input if item.name not in scope.maps[0]], inputs))
        nodes, wanted = _needed(graph)
        self._nodes += len(nodes) + 1
        if self._nodes > _MOST_NODES:
            raise FileError(f"it has more than the limit of {_MOST_NODES:,} nodes")
        for node in nodes:
            values = [self._read(scope, name) if name else None for name in node.input]
            while values and values[-1] is None:
                values.pop()
            count = max(place for place, name in enumerate(node.output, 1) if name and name in wanted)
            is_known = not any(isinstance(item, Top) for item in values)
            if node.op_type == "Split" or (is_known and node.op_type != "BatchNormalization"):
                count = len(node.output)  # their number may have a meaning
            scope.update(dict.fromkeys(node.output, _UNKNOWN))
            for name, result in zip(node.output, self._results(node, scope, values, count)):
                scope[name] = result
                if isinstance(result, Top) and result.name == f"{_text(node.output[0])}_part":
                    result.name = _text(name) or result.name
        return [self._read(scope, output.name) for output in graph.output]

    def declare(self, item: Any) -> Top:
        name, described = _text(item.name), item.type.tensor_type
        if not described.HasField("shape") or described.elem_type not in onnx.helper.get_all_tensor_dtypes():
            raise ModelError(f"the input {name!r} must be a tensor with a known type and number of axes")
        sizes = [
            x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else None for x in described.shape.dim
        ]
        noted = _noted_sizes(item) or [1] * len(sizes)
        declared = [note if size is None else size for size, note in zip(sizes, noted)]
        with concerning(f"the input {name!r}"):
            blobs.check_shape(declared)
        top = self.builder.blob(
            name, sizes, np.dtype(onnx.helper.tensor_dtype_to_np_dtype(described.elem_type))
        )
        self.free_axes[name] = [
            at for at, size in enumerate(sizes) if size is None and not _noted_sizes(item)
        ]
        self.builder.noted |= {
            x: note for x, note in zip(top.shape, _noted_sizes(item)) if isinstance(x, Size)
        }
        # Exporters write what follows from a fixed size into the graph. Only the batch is safe to change.
        fixed = [axis for axis, size in enumerate(sizes) if axis and size is not None]
        self.builder.add(
            name, "Input", [], [top], input_param={"shape": [{"dim": declared}], "fixed_axis": fixed}
        )
        return top

    def refuse(self) -> None:
        lines = self.problems[:_MOST_PROBLEMS]
        if more := self.problems[_MOST_PROBLEMS:]:
            lines.append(f"and {len(more)} more nodes")
        if self.missing:
            names = sorted(self.missing)
            lines.insert(0, f"it needs {len(names)} operator(s) that demitasse lacks: {listing(names, 200)}")
        if lines:
            raise ModelError("\n  ".join(["it cannot be imported:", *lines]))


def convert(model: Any) -> Imported:
    """From a ModelProto."""
    graph, importer = model.graph, _Importer(reading.opset_of(model))
    if graph.sparse_initializer:
        raise ModelError("it has sparse weights, which cannot be imported")
    given = {tensor.name for tensor in graph.initializer}
    inputs = [importer.declare(item) for item in graph.input if item.name not in given]
    results = importer.run(graph, inputs, {})
    importer.refuse()
    outputs = {}
    for name, result in zip((_text(item.name) for item in graph.output), results):
        if isinstance(result, list):
            raise ModelError(f"the output {name!r} is a sequence, and only tensors can be outputs")
        outputs[name] = Site(
            importer.builder, importer.opset, name, name, partial(importer.run, scope={})
        ).top(result)
    metadata = model_folder.from_properties({entry.key: entry.value for entry in model.metadata_props})
    return Imported(*importer.builder.finish(_text(graph.name), outputs), importer.free_axes, metadata)


def read(path: str) -> Imported:
    model = reading.read(path)
    with concerning(path):
        return convert(model)
