"""RNN and LSTM. ONNX's own ops cannot restart a stream in mid-sequence, so each is a Scan over time."""

from typing import Any

from demitasse.export.builder import Value
from demitasse.export.site import Site, converts


def _rnn_step(total: Value) -> list[Value]:
    return [total.op("Tanh")]


def _lstm_step(total: Value, cell: Value) -> list[Value]:
    *gates, candidate = total.graph.ops("Split", 4, total, axis=-1)
    admit, forget, emit = (gate.op("Sigmoid") for gate in gates)
    cell = forget * cell + admit * candidate.op("Tanh")
    return [emit * cell.op("Tanh"), cell]


def _loop(inputs: list[Value], state: list[Value]) -> Any:
    """A Scan's body, which also gives out the first part of the new state."""
    outputs = [value.name for value in (*state, state[0].op("Identity"))]
    return inputs[0].graph.finish("step", dict.fromkeys(x.name for x in inputs), dict.fromkeys(outputs))


@converts("RNN", "LSTM")
def recurrent(site: Site, x: Value, goes_on: Value, *more: Value) -> list[Value]:
    """Without `expose_hidden`, each run starts from a state of zeros."""
    graph, options = site.graph, site.spec.recurrent_param
    step, count = (_lstm_step, 2) if site.spec.type == "LSTM" else (_rnn_step, 1)
    has_static = site.layer.has_static

    def times(values: Value, index: int) -> Value:
        return values.op("MatMul", graph.constant(site.values(index).T, "weights"))

    driven = times(x.reshape(0, 0, -1), 0) + site.parameter(1, "bias")
    if has_static:
        driven += times(more[0].op("Flatten"), 2)
    if options.expose_hidden:
        first = [state.reshape(-1, options.num_output) for state in more[has_static:]]
    else:
        first = [graph.full(graph.join(x.sizes(1, 2), options.num_output), 0.0)] * count

    body = graph.part()
    *old, now, kept = inputs = [Value(body, body.unique("step")) for _ in range(count + 2)]
    old = [state * kept for state in old]
    new = step(now + times(old[0], site.layer.hidden_weights), *old[1:])
    loop = _loop(inputs, new)
    *last, y = graph.ops(
        "Scan", count + 1, *first, driven, goes_on.with_axes([2]), body=loop, num_scan_inputs=2
    )

    if site.spec.type == "RNN":
        y = (times(y, -2) + site.parameter(-1, "bias")).op("Tanh")
    return [y, *(state.with_axes([0]) for state in last if options.expose_hidden)]


@converts("Lstm")
def plain_lstm(site: Site, x: Value) -> Value:
    graph = site.graph
    of_inputs, of_hidden = (graph.constant(site.values(index).T, "weights") for index in range(2))
    driven = x.reshape(0, 0, -1).op("MatMul", of_inputs) + site.parameter(2, "bias")
    zeros = graph.full(graph.join(x.sizes(1, 2), site.layer.width), 0.0)
    body = graph.part()
    hidden, cell, now = inputs = [Value(body, body.unique("step")) for _ in range(3)]
    loop = _loop(inputs, _lstm_step(now + hidden.op("MatMul", of_hidden), cell))
    return graph.ops("Scan", 3, zeros, zeros, driven, body=loop, num_scan_inputs=1)[-1]


@converts("LSTMUnit")
def lstm_unit(site: Site, cell: Value, total: Value, goes_on: Value) -> list[Value]:
    return _lstm_step(total, cell * goes_on.with_axes([2]))[::-1]
