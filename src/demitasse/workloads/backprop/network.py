"""The network and its training step.

Unit 0 of every layer is the constant 1. Its error term, u(1 - u) times something, is therefore 0, and the
weights that lead to it stay as they were drawn. Matrices have a row for each unit that they lead to, so
that vectors run along the long axis. The C program stores them the other way round.
"""

from collections.abc import Iterator

import numpy as np

from demitasse import ops
from demitasse.devices.base import Device
from demitasse.ops.tensor import Read, Shape, Tensor, Values, check_size
from demitasse.runtime.plan import Plan
from demitasse.runtime.tuning import Options
from demitasse.runtime.variable import Variable
from demitasse.workloads.backprop.draws import draws

RATE, MOMENTUM, TARGET = 0.3, 0.3, 0.1
_DUMP_PIECE = 1 << 20


def _read(variable: Variable, shape: Shape) -> Tensor:
    return Tensor(Read(variable), [], shape)


class _Layer:
    def __init__(self, inputs: int, units: int, padding: int = 0) -> None:
        self.shape, self._padding = (units + 1, inputs + 1 + padding), padding
        check_size(self.shape)
        self.size = (units + 1) * (inputs + 1)
        self.weights, self.changes = (Variable(self.shape[0] * self.shape[1]) for _ in range(2))

    def start(self, seed: int, skipped: int) -> dict[Variable, Tensor]:
        drawn = draws(self.shape[0], self.shape[1] - self._padding, seed, skipped)
        return {self.weights: ops.pad(drawn, 1, 0, self._padding), self.changes: ops.full(self.shape, 0)}

    def forward(self, row: Tensor) -> Tensor:
        """From a row of inputs to a column of units."""
        units = ops.sigmoid(ops.dot(_read(self.weights, self.shape), row, [1]))
        return ops.where(ops.positions(units.shape, 0), units, 1)

    def backward(self, errors: Tensor) -> Tensor:
        """From a column of errors to a row."""
        return ops.dot(_read(self.weights, self.shape), errors, [0])

    def update(self, errors: Tensor, row: Tensor) -> dict[Variable, Tensor]:
        """The planner fuses this into one pass over both matrices, in place."""
        changes = (RATE * errors).reshape(self.shape[0], 1) * row + MOMENTUM * _read(self.changes, self.shape)
        return {self.changes: changes, self.weights: _read(self.weights, self.shape) + changes}


class Network:
    """Making one draws its weights and its sample on the device, and compiles `step`."""

    def __init__(self, inputs: int, hidden: int, outputs: int, seed: int, device: Device) -> None:
        padding = -(inputs + 1) % 4  # inputs of zero, so that each long row starts at a multiple of 16 bytes
        self.layers = first, second = _Layer(inputs, hidden, padding), _Layer(hidden, outputs)
        self.sample = sample = Variable(first.shape[1])
        drawn = draws(1, inputs, seed, first.size + second.size + 1)
        start = first.start(seed, 0) | second.start(seed, first.size)
        start[sample] = ops.concatenate([ops.table([[1]]), ops.pad(drawn, 1, 0, padding)], 1)
        Plan(start, device, Options("never")).run()

        sample_row = _read(sample, (1, sample.size))
        hiddens = first.forward(sample_row)
        hidden_row = hiddens.reshape(1, hidden + 1)
        results = second.forward(hidden_row)
        result_errors = results * (1 - results) * (TARGET - results)
        hidden_errors = hidden_row * (1 - hidden_row) * second.backward(result_errors)
        updates = second.update(result_errors, hidden_row) | first.update(hidden_errors, sample_row)
        plan = Plan(updates, device, Options("never"))
        device.warm(plan.replay().whole)
        self.step = plan.run

    @property
    def bytes_per_step(self) -> int:
        """A step reads the weights twice and the changes once, and writes both."""
        return sum(5 * 4 * layer.size for layer in self.layers)

    def dump(self, gap: int) -> Iterator[Values]:
        """Every `gap`th weight of each layer, in the C program's order, a piece at a time."""
        for layer in self.layers:
            weights = layer.weights.read().reshape(layer.shape)
            stride = min(gap, layer.size)
            for start in range(0, layer.size, stride * _DUMP_PIECE):
                places = np.arange(start, min(start + stride * _DUMP_PIECE, layer.size), stride)
                yield weights[places % layer.shape[0], places // layer.shape[0]]
