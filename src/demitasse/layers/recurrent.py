"""Recurrent layers, as loops over time.

The bottoms are the input (time x streams x ...), flags that are 0 where a sequence begins (time x streams),
optionally a static input (streams x ...), and with `expose_hidden` the first state (1 x streams x width).
Inside, sequences are matrices with a row for each step of each stream.
"""

import contextlib
import math
from typing import Any

import numpy as np

from demitasse import ops
from demitasse.blob import Blob
from demitasse.errors import ModelError
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.lstm_cell import Cell
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe

MOST_STEPS = 10_000  # each adds launches to the plan
_INPUT_WEIGHTS, _INPUT_BIAS, _STATIC_WEIGHTS = range(3)


def project(trace: Trace, weights: int, rows: Tensor) -> Tensor:
    return ops.matmul(rows, trace.parameter(weights).transpose(1, 0))


def project_back(trace: Trace, weights: int, rows: Tensor, diff: Tensor) -> Tensor:
    """The gradient of the rows. That of the weights is added."""
    gradient = ops.matmul(diff, trace.parameter(weights))
    trace.add_gradient(weights, ops.matmul(diff.transpose(1, 0), rows))
    return gradient


class _Recurrent(Layer):
    """Without `expose_hidden`, the state goes on from one pass to the next. No gradient flows through it."""

    in_place = False
    states: int  # how many matrices the state has, the hidden output first
    gates: int  # how many values of the input's projection each unit takes

    def setup(self, *bottom: Shape) -> None:
        self.options = options = self.spec.recurrent_param
        self.width = options.num_output
        if self.width < 1:
            raise ModelError("num_output must be given, and positive")
        exposed = self.states if options.expose_hidden else 0
        if len(bottom) - exposed not in (2, 3) or len(self.spec.top) != 1 + exposed:
            raise ModelError(
                f"with expose_hidden: {str(options.expose_hidden).lower()} it takes "
                f"{2 + exposed} or {3 + exposed} bottoms and {1 + exposed} top(s)"
            )
        self.has_static = len(bottom) - exposed == 3
        self.carried = [Blob() for _ in range(self.states - exposed)]
        self._add_weights(math.prod(bottom[0][2:]), bias=True)
        if self.has_static:
            self._add_weights(math.prod(bottom[2][1:]), bias=False)
        self.hidden_weights = len(self.blobs)
        self._add_weights(self.width, bias=False)

    def _add_weights(self, inputs: int, *, bias: bool) -> None:
        self.add_parameter((self.gates * self.width, inputs), self.options.weight_filler)
        if bias:
            self.add_parameter((self.gates * self.width,), self.options.bias_filler)

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom != 1

    def progress(self) -> Any:
        return [blob.values.read().tolist() for blob in self.carried] or None

    def resume(self, progress: Any) -> None:
        # A state that does not fit is from before the net was edited: the streams then start anew.
        with contextlib.suppress(TypeError, ValueError):
            for blob, values in zip(self.carried, progress):
                blob.values.write(np.array(values, np.float32).reshape(blob.count))

    def _step(self, gates: Tensor, state: list[Tensor], goes_on: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def _step_back(
        self, gates: Tensor, state: list[Tensor], goes_on: Tensor, diffs: list[Tensor]
    ) -> list[Tensor]:
        """From the next state's diffs, the gradients of the gates and of the state but its first part."""
        raise NotImplementedError

    def _output(self, trace: Trace, hidden: Tensor) -> Tensor:
        return hidden

    def _output_back(self, trace: Trace, diff: Tensor) -> Tensor:
        return diff

    def _rows(self, trace: Trace, bottom: int, weights: int, leading: Shape) -> Tensor:
        x, inputs = trace.bottom(bottom), self.blobs[weights].shape[1]
        if x.shape[: len(leading)] != leading or x.count(len(leading)) != inputs:
            raise ModelError(
                f"the bottom {self.spec.bottom[bottom]!r} must be {describe((*leading, inputs))}, "
                f"not {describe(x.shape)}"
            )
        return x.reshape(math.prod(leading), inputs)

    def _first_state(self, trace: Trace, streams: int) -> list[Tensor]:
        shape = (1, streams, self.width)
        for blob in self.carried:
            if blob.shape != shape:
                blob.reshape(*shape)
                blob.values.write(0)
        state = list(map(trace.read, self.carried)) or [trace.bottom(at) for at in range(-self.states, 0)]
        for part in state:
            if part.shape != shape:
                raise ModelError(f"the first state must be {describe(shape)}, not {describe(part.shape)}")
        return [part.reshape(streams, self.width) for part in state]

    def forward(self, trace: Trace, x: Tensor, flags: Tensor, *_: Tensor) -> list[Tensor]:
        if flags.rank != 2 or not 1 <= flags.shape[0] <= MOST_STEPS:
            raise ModelError(
                f"the second bottom must be time (1 to {MOST_STEPS:,}) x streams, not {describe(flags.shape)}"
            )
        count, streams = flags.shape
        inputs = project(trace, _INPUT_WEIGHTS, self._rows(trace, 0, _INPUT_WEIGHTS, flags.shape))
        inputs += trace.parameter(_INPUT_BIAS)
        static: Tensor | float = 0
        if self.has_static:
            static = project(trace, _STATIC_WEIGHTS, self._rows(trace, 2, _STATIC_WEIGHTS, (streams,)))

        def turn(rows: list[Tensor], state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            given, goes_on = rows
            gates = project(trace, self.hidden_weights, state[0]) * goes_on + given + static
            return self._step(gates, state, goes_on), [gates]

        sequences = inputs.reshape(count, streams, inputs.shape[1]), flags.reshape(count, streams, 1)
        history = ops.scan(turn, sequences, self._first_state(trace, streams))
        for index, sequence in enumerate(history):
            trace.save(f"history {index}", sequence)
        last = [sequence.slice(0, count, count + 1) for sequence in history[: self.states]]
        for blob, part in zip(self.carried, last):
            trace.write(blob, part)
        y = self._output(trace, history[0].slice(0, 1, count + 1).reshape(flags.size, self.width))
        return [y.reshape(count, streams, self.width), *last]

    def backward(self, trace: Trace, diff: Tensor, *exposed: Tensor) -> list[Tensor | None]:
        flags = trace.bottom(1)
        count, streams = flags.shape
        *states, gates = (trace.saved(f"history {index}") for index in range(self.states + 1))
        states, goes_on = [state.slice(0, 0, count) for state in states], flags.reshape(count, streams, 1)
        diff = self._output_back(trace, diff.reshape(flags.size, self.width))

        def turn(rows: list[Tensor], diffs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            given, goes_on, gates, *state = rows
            of_gates, *rest = self._step_back(gates, state, goes_on, [diffs[0] + given, *diffs[1:]])
            return [ops.matmul(of_gates, trace.parameter(self.hidden_weights)) * goes_on, *rest], [of_gates]

        sequences = diff.reshape(count, streams, self.width), goes_on, gates, *states
        zeros = [ops.full((streams, self.width), 0)] * self.states
        of_gates = ops.scan(turn, sequences, zeros, backwards=True)[-1].reshape(flags.size, gates.shape[2])
        hidden = (states[0] * goes_on).reshape(flags.size, self.width)
        project_back(trace, self.hidden_weights, hidden, of_gates)
        trace.add_gradient(_INPUT_BIAS, ops.total(of_gates, [0]))
        rows = self._rows(trace, 0, _INPUT_WEIGHTS, flags.shape)
        gradients = [project_back(trace, _INPUT_WEIGHTS, rows, of_gates), None]
        if self.has_static:
            width = of_gates.shape[1]
            total = ops.total(of_gates.reshape(count, streams, width), [0]).reshape(streams, width)
            rows = self._rows(trace, 2, _STATIC_WEIGHTS, (streams,))
            gradients.append(project_back(trace, _STATIC_WEIGHTS, rows, total))
        return gradients + [ops.full(part.shape, 0) for part in exposed]


@register("RNN")
class RNN(_Recurrent):
    """A simple recurrent net: a tanh hidden state, and a tanh output layer on top of it."""

    bottoms, tops = (2, 4), (1, 2)
    states = gates = 1

    def setup(self, *bottom: Shape) -> None:
        super().setup(*bottom)
        self.output_weights = len(self.blobs)
        self._add_weights(self.width, bias=True)

    def _step(self, gates: Tensor, state: list[Tensor], goes_on: Tensor) -> list[Tensor]:
        return [ops.tanh(gates)]

    def _step_back(
        self, gates: Tensor, state: list[Tensor], goes_on: Tensor, diffs: list[Tensor]
    ) -> list[Tensor]:
        hidden = ops.tanh(gates)
        return [diffs[0] * (1 - hidden * hidden)]

    def _output(self, trace: Trace, hidden: Tensor) -> Tensor:
        trace.save("hidden", hidden)
        return ops.tanh(
            project(trace, self.output_weights, hidden) + trace.parameter(self.output_weights + 1)
        )

    def _output_back(self, trace: Trace, diff: Tensor) -> Tensor:
        y = trace.top().reshape(*diff.shape)
        diff *= 1 - y * y
        trace.add_gradient(self.output_weights + 1, ops.total(diff, [0]))
        return project_back(trace, self.output_weights, trace.saved("hidden"), diff)


@register("LSTM")
class LSTM(_Recurrent):
    """Long short-term memory. Its state is the hidden output and the memory."""

    bottoms, tops = (2, 5), (1, 3)
    states, gates = 2, 4

    def _step(self, gates: Tensor, state: list[Tensor], goes_on: Tensor) -> list[Tensor]:
        cell = Cell(state[1], gates, goes_on)
        return [cell.hidden, cell.memory]

    def _step_back(
        self, gates: Tensor, state: list[Tensor], goes_on: Tensor, diffs: list[Tensor]
    ) -> list[Tensor]:
        of_memory, of_gates = Cell(state[1], gates, goes_on).gradients(diffs[1], diffs[0])
        return [of_gates, of_memory]
