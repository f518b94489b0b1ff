"""Operators that leave no layers of their own: branches, loops of a fixed length, sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demitasse.errors import ModelError
from demitasse.importing.operators.shapes import expand, reshaped, unsqueeze
from demitasse.importing.reading import onnx
from demitasse.importing.site import Site, converts
from demitasse.importing.values import Value, axis_of, constants, known

_MOST_TURNS = 1024


@converts("Identity", folds=False)
def identity(site: Site, x: Value) -> Value:
    return (
        x.view() if isinstance(x, np.ndarray) else x
    )  # PyTorch writes this for weights that are merely equal


@converts("Dropout", folds=False)
def dropout(
    site: Site, x: Value, ratio: Any = None, training_mode: Value | None = None, seed: int = 0
) -> Value | tuple[Value, Value]:
    if any(constants(training_mode, "training_mode")):
        raise ModelError("it is in training mode. Export the model after calling its eval()")
    return x if site.count == 1 else (x, expand(site, np.array(True), known(x.shape)))


@converts("If", folds=False)
def branch(site: Site, condition: Value, then_branch: Any, else_branch: Any) -> tuple[Any, ...]:
    return tuple(site.run(then_branch if constants(condition, "condition")[0] else else_branch, []))


@converts("Scan", folds=False)
def scan(
    site: Site,
    *inputs: Value,
    body: Any,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    if any([*scan_input_axes, *scan_input_directions, *scan_output_axes, *scan_output_directions]):
        raise ModelError("it can only go forwards along the first axis")
    states, sequences, rows = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:], []
    turns = site.builder.noted.get(sequences[0].shape[0], sequences[0].shape[0])
    if not isinstance(turns, int) or not 0 < turns <= _MOST_TURNS:
        raise ModelError(f"its number of turns must be fixed, and from 1 to {_MOST_TURNS}")
    sequences = tuple(
        reshaped(site, x, (turns, *x.shape[1:])) for x in sequences
    )  # which refuses other lengths
    for turn in range(turns):
        results = site.run(body, [*states, *(site.op("Gather", x, known(turn)) for x in sequences)])
        states = results[: len(states)]
        rows.append(results[len(states) :])
    return (*states, *(concat_sequence(site, list(column), 0, 1) for column in zip(*rows)))


@converts("SequenceConstruct", folds=False)
def sequence(site: Site, *items: Value) -> list[Value]:
    return list(items)


@converts("SequenceAt", folds=False)
def sequence_at(site: Site, items: list[Value], position: Value) -> Value:
    return items[constants(position, "position")[0]]


@converts("ConcatFromSequence", folds=False)
def concat_sequence(site: Site, items: list[Value], axis: int, new_axis: int = 0) -> Value:
    axis = axis_of(axis, items[0].ndim + new_axis)
    return site.op("Concat", *(unsqueeze(site, x, [axis]) if new_axis else x for x in items), axis=axis)


@converts("Attention", "RotaryEmbedding", folds=False)
def by_definition(site: Site, *inputs: Value | None, **attributes: Any) -> tuple[Any, ...]:
    """The standard spells these out in other operators."""
    helper, schema = onnx.helper, onnx.defs.get_schema(site.kind, site.opset)
    names = [item.name * (value is not None) for item, value in zip(schema.inputs, inputs)]
    node = helper.make_node(
        site.kind, names, [item.name for item in schema.outputs[: site.count]], **attributes
    )
    types = [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
        if x is not None
        else onnx.TypeProto()
        for x in inputs
    ]
    body = schema.get_context_dependent_function(
        node.SerializeToString(), [x.SerializeToString() for x in types]
    )
    ends = (
        list(map(helper.make_empty_tensor_value_info, filter(None, side))) for side in (names, node.output)
    )
    graph = helper.make_graph(onnx.FunctionProto.FromString(body).node, site.kind, *ends)
    return tuple(site.run(graph, [value for value in inputs if value is not None]))
