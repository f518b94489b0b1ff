"""A whole net as an ONNX model."""

from typing import Any, NamedTuple

import demitasse.export.layers  # noqa: F401 (it fills `converters`)
from demitasse.errors import ModelError
from demitasse.export.builder import Builder, Value, onnx
from demitasse.export.freedom import Freedom
from demitasse.export.quantization import rounded
from demitasse.export.site import Site, converters
from demitasse.formats.model_folder import Metadata, to_properties
from demitasse.formats.schema import Message
from demitasse.layers import registry
from demitasse.net import unknown
from demitasse.net.net import Net
from demitasse.net.wiring import layer_specs
from demitasse.ops import describe
from demitasse.version import __version__

OPSET, IR_VERSION = 17, 8  # those of ONNX 1.12, which every current runtime reads
MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes
_TRAINING_TYPES = ("HDF5Output", "MarginInnerProduct")  # besides those whose names say so


class Exported(NamedTuple):
    model: Any  # the ModelProto
    freedom: Freedom
    names: dict[str, str]  # the model's name for each blob


def _refuse(problems: list[str]) -> None:
    if problems:
        raise ModelError("\n  ".join([f"ONNX cannot express {len(problems)} layer(s):", *problems]))


def _reason(spec: Message) -> str:
    if spec.type == "Python" or spec.type in registry.bound:
        return "it runs Python code"
    if spec.type.endswith(("Data", "Loss", "OHEM", "Accuracy", "Evaluate")) or spec.type in _TRAINING_TYPES:
        return "it belongs to training, so export the deploy net"
    return "this type has no ONNX form"


def check_types(definition: Message) -> None:
    """Name all the layers without an ONNX form, before a net opens their databases or runs their code."""
    unknown.check(definition)
    known = {*converters, "Input"} - registry.bound.keys()
    others = [spec for spec in layer_specs(definition) if spec.type not in known]
    _refuse([f"{spec.name!r} ({spec.type}): {_reason(spec)}" for spec in others])


def _express(net: Net, graph: Builder) -> dict[str, Value]:
    """The last value of each blob. It has the blob's name, unless that belongs to an input."""
    declared = {spec.name for spec in net.definition.layer}
    last_writers = {top: node for node in net.nodes for top in node.layer.spec.top}
    values = {name: Value(graph, name) for name in net.inputs}
    problems = []
    for node in net.nodes:
        spec, graph.scope = node.layer.spec, node.name
        if spec.type == "Input":
            continue
        bottoms = [values[name] for name in spec.bottom]
        if node.layer.grids and not node.layer.integer_filters:
            bottoms = list(map(rounded, bottoms, node.layer.grids))
        try:
            tops = converters[spec.type](Site(graph, node), *bottoms)
        except ModelError as error:
            problems.append(f"{spec.name!r} ({spec.type}): {error}")
            tops = [Value(graph, name) for name in spec.top]
        for name, value in zip(spec.top, [tops] if isinstance(tops, Value) else tops):
            is_named = (
                name and name not in net.inputs and last_writers[name] is node and spec.name in declared
            )
            values[name] = graph.named(value, name) if is_named else value
    _refuse(problems)
    return values


def export(net: Net, metadata: Metadata | None = None, *, fixed: bool = False) -> Exported:
    """With `fixed`, the inputs keep the sizes that they have now. Else each size that can be is free."""
    check_types(net.definition)
    _refuse([f"{node.name!r}: it runs Python code" for node in net.nodes if node.layer.runs_user_code])
    if not net.outputs:
        raise ModelError("the net has no outputs, and an ONNX graph needs one")
    if "" in net.inputs:
        raise ModelError("an ONNX graph needs a name for each input")
    freedom, graph = Freedom(net), Builder(net.blobs)
    if not fixed:
        freedom.explore()
    values = _express(net, graph)
    if graph.bytes > MAX_BYTES:
        raise ModelError(
            f"the weights take {graph.bytes / 2**30:.2f} GiB, and an ONNX file holds less than 2"
        )
    names = {blob: value.name for blob, value in values.items()}
    whole = graph.finish(
        net.name or "net",
        {blob: freedom.input_sizes(blob) for blob in net.inputs},
        {names[blob]: sizes for blob, sizes in freedom.output_sizes().items()},
    )
    for item in whole.input:  # an import declares these sizes again
        item.doc_string = f"Declared as {describe(freedom.declared[item.name])}"
    model = onnx.helper.make_model(
        whole,
        ir_version=IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        producer_name="demitasse",
        producer_version=__version__,
    )
    onnx.helper.set_model_props(model, to_properties(metadata or Metadata()))
    return Exported(model, freedom, names)
