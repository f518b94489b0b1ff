"""The LSTM of CTPN, and of the readers of text that came after it."""

import math

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.lstm_cell import Cell
from demitasse.layers.ranges import within
from demitasse.layers.recurrent import MOST_STEPS, project, project_back
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe

_INPUT_WEIGHTS, _HIDDEN_WEIGHTS, _BIAS = range(3)


def _cell(memory: Tensor, gates: Tensor) -> Cell:
    return Cell(memory, gates, ops.full(memory.shape, 1))


@register("Lstm")
class Lstm(Layer):
    """An LSTM over time x streams x inputs, which starts from zeros in each pass. From CTPN.

    `clipping_threshold` limits the gradients of its gates.
    """

    in_place = False

    def setup(self, bottom: Shape) -> None:
        options = self.spec.lstm_param
        self.width, self.inputs = int(within(options, "num_output", 1)), math.prod(bottom[2:])
        self.limit = within(options, "clipping_threshold", 0)
        for size in self.inputs, self.width:
            self.add_parameter((4 * self.width, size), options.weight_filler)
        self.add_parameter((4 * self.width,), options.bias_filler)

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        if x.rank < 3 or not 1 <= x.shape[0] <= MOST_STEPS or x.count(2) != self.inputs:
            raise ModelError(
                f"the bottom must be time (1 to {MOST_STEPS:,}) x streams x "
                f"{self.inputs if x.rank > 2 else 'inputs'}, not {describe(x.shape)}"
            )
        count, streams = x.shape[:2]
        given = project(trace, _INPUT_WEIGHTS, x.reshape(count * streams, self.inputs))
        given += trace.parameter(_BIAS)

        def turn(rows: list[Tensor], state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            gates = project(trace, _HIDDEN_WEIGHTS, state[0]) + rows[0]
            cell = _cell(state[1], gates)
            return [cell.hidden, cell.memory], [gates]

        zeros = [ops.full((streams, self.width), 0)] * 2
        history = ops.scan(turn, [given.reshape(count, streams, 4 * self.width)], zeros)
        for name, sequence in zip(("hidden", "memory", "gates"), history):
            trace.save(name, sequence)
        return history[0].slice(0, 1, count + 1)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        count, streams, width = diff.shape
        hidden, memory = (trace.saved(name).slice(0, 0, count) for name in ("hidden", "memory"))

        def turn(rows: list[Tensor], diffs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            given, memory, gates = rows
            of_memory, of_gates = _cell(memory, gates).gradients(diffs[1], diffs[0] + given)
            if self.limit:
                of_gates = ops.minimum(ops.maximum(of_gates, -self.limit), self.limit)
            return [ops.matmul(of_gates, trace.parameter(_HIDDEN_WEIGHTS)), of_memory], [of_gates]

        zeros, rows = [ops.full((streams, width), 0)] * 2, count * streams
        history = ops.scan(turn, [diff, memory, trace.saved("gates")], zeros, backwards=True)
        of_gates = history[-1].reshape(rows, 4 * width)
        project_back(trace, _HIDDEN_WEIGHTS, hidden.reshape(rows, width), of_gates)
        trace.add_gradient(_BIAS, ops.total(of_gates, [0]))
        return project_back(trace, _INPUT_WEIGHTS, trace.bottom().reshape(rows, self.inputs), of_gates)
