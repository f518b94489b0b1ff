"""One step of each kind of recurrent cell. Weights have their gates side by side, in oneDNN's order."""

from collections.abc import Callable
from typing import NamedTuple

from demitasse import ops
from demitasse.ops.tensor import Tensor

Activation = Callable[[Tensor], Tensor]

GATES = {
    "VANILLA_RNN": 1,
    "VANILLA_LSTM": 4,
    "VANILLA_GRU": 3,
    "LBR_GRU": 3,
    "VANILLA_AUGRU": 3,
    "LBR_AUGRU": 3,
}


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[1] // count
    return [x.slice(1, gate * width, (gate + 1) * width) for gate in range(count)]


class Cell(NamedTuple):
    """`given` is what a step gets from its layer's input, with the bias."""

    weights: Tensor
    gate: Activation
    activation: Activation
    peephole: Tensor | None = None
    projection: Tensor | None = None
    inner_bias: Tensor | None = None  # of a GRU that is linear before its reset gate

    def plain(self, given: Tensor, state: Tensor) -> Tensor:
        return self.activation(given + ops.matmul(state, self.weights))

    def lstm(self, given: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        admit, keep, new, show = _gates(given + ops.matmul(state, self.weights), 4)
        peepholes = [] if self.peephole is None else _gates(self.peephole, 3)
        if peepholes:
            admit, keep = admit + peepholes[0] * memory, keep + peepholes[1] * memory
        memory = self.gate(keep) * memory + self.gate(admit) * self.activation(new)
        state = self.gate(show + peepholes[2] * memory if peepholes else show) * self.activation(memory)
        return state if self.projection is None else ops.matmul(state, self.projection), memory

    def gru(self, given: Tensor, state: Tensor, attention: Tensor | None) -> Tensor:
        update, reset, new = _gates(given, 3)
        if self.inner_bias is None:
            end = 2 * state.shape[1]
            own = _gates(ops.matmul(state, self.weights.slice(1, 0, end)), 2)
            new += ops.matmul(
                self.gate(reset + own[1]) * state, self.weights.slice(1, end, self.weights.shape[1])
            )
        else:
            own = _gates(ops.matmul(state, self.weights), 3)
            new += self.gate(reset + own[1]) * (own[2] + self.inner_bias)
        update = self.gate(update + own[0])
        update = update if attention is None else (1 - attention) * update
        return update * state + (1 - update) * self.activation(new)
