"""RNN and LSTM. ONNX's own ops cannot restart a stream in mid-sequence, so each is a Scan over time."""

import numpy as np

from demitasse.export.builder import Value
from demitasse.export.site import Site, converts


def _rnn_step(total: Value) -> list[Value]:
    return [total.op("Tanh")]


def _lstm_step(total: Value, cell: Value) -> list[Value]:
    *gates, candidate = total.graph.ops("Split", 4, total, axis=-1)
    admit, forget, emit = (gate.op("Sigmoid") for gate in gates)
    cell = forget * cell + admit * candidate.op("Tanh")
    return [emit * cell.op("Tanh"), cell]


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
    outputs = [value.name for value in (*new, new[0].op("Identity"))]
    loop = body.finish("step", dict.fromkeys(value.name for value in inputs), dict.fromkeys(outputs))
    *last, y = graph.ops(
        "Scan", count + 1, *first, driven, goes_on.with_axes([2]), body=loop, num_scan_inputs=2
    )

    if site.spec.type == "RNN":
        y = (times(y, -2) + site.parameter(-1, "bias")).op("Tanh")
    return [y, *(state.with_axes([0]) for state in last if options.expose_hidden)]


@converts("Lstm")
def plain_lstm(site: Site, x: Value) -> Value:
    """No stream restarts, so ONNX's op serves. It has the output gate before the forget gate."""
    graph, width = site.graph, site.layer.width
    inputs, hidden, bias = (
        site.values(index).reshape(4, width, -1)[[0, 2, 1, 3]].reshape(1, 4 * width, -1) for index in range(3)
    )
    biases = np.concatenate([bias, np.zeros_like(bias)], 1)[..., 0]
    weights = (graph.constant(values, "weights") for values in (inputs, hidden, biases))
    return x.reshape(0, 0, -1).op("LSTM", *weights, hidden_size=width).reshape(0, -1, width)


@converts("LSTMUnit")
def lstm_unit(site: Site, cell: Value, total: Value, goes_on: Value) -> list[Value]:
    return _lstm_step(total, cell * goes_on.with_axes([2]))[::-1]
