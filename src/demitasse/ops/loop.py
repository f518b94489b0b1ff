"""A loop over the first axis of some tensors, as one op. Its body is traced and planned once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demitasse.ops.reference import evaluate
from demitasse.ops.tensor import Constant, Op, Read, Shape, Tensor, Values, View, in_order

_ALIGNMENT = 16  # elements

# From a row of each sequence and the states, to the next states and a row of each further output.
Body = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


@dataclass(frozen=True, eq=False)
class Loop(Op):
    """The inputs are the first states, the sequences, and what stays the same. `Read(i)` is input i's turn.

    The result is flat. Each of the body's results has a section of it, with a row for each turn. A state has
    one row more, for its first value: the first row, or going `backwards` the last.
    """

    results: tuple[Tensor, ...]  # of the body: the next states, and then the other outputs
    states: int
    sequences: int
    turns: int
    backwards: bool

    def rows(self, result: int) -> int:
        return self.turns + (result < self.states)

    @cached_property
    def starts(self) -> list[int]:
        """Of each section, and then the end. None is at 0, where a row could pass for a whole array."""
        starts = [_ALIGNMENT]
        for number, tensor in enumerate(self.results):
            starts.append(starts[-1] + -(-self.rows(number) * tensor.size // _ALIGNMENT) * _ALIGNMENT)
        return starts

    def row_of(self, turn: int) -> int:
        """In the sequences."""
        return self.turns - 1 - turn if self.backwards else turn

    def read_at(self, state: int, turn: int) -> int:
        return self.starts[state] + (self.row_of(turn) + self.backwards) * self.results[state].size

    def written_at(self, result: int, turn: int) -> int:
        if result < self.states:
            return self.read_at(result, turn + 1)
        return self.starts[result] + self.row_of(turn) * self.results[result].size

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        whole, given = np.zeros(shape), list(inputs)
        for state in range(self.states):
            whole[self.read_at(state, 0) :][: inputs[state].size] = inputs[state].ravel()
        for turn in range(self.turns):
            for index in range(self.states, self.states + self.sequences):
                given[index] = inputs[index][self.row_of(turn)]
            results = evaluate(self.results, given.__getitem__)
            given[: self.states] = results[: self.states]
            for number, values in enumerate(results):
                whole[self.written_at(number, turn) :][: values.size] = values.ravel()
        return whole

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        return self.turns * sum(
            tensor.op.operations(tensor.shape, *(item.shape for item in tensor.inputs))
            for tensor in in_order(self.results)
            if tensor.inputs and not isinstance(tensor.op, View)
        )


def _closed(results: Sequence[Tensor], given: list[Tensor], inputs: list[Tensor]) -> tuple[Tensor, ...]:
    """The body with a `Read` for each tensor from outside, which is added to the loop's `inputs`."""
    inside = {tensor: tensor for tensor in given}

    def taken_in(tensor: Tensor) -> Tensor:
        if tensor not in inside and not isinstance(tensor.op, Constant):
            if isinstance(tensor.op, View):  # inside, it costs nothing
                inside[tensor] = tensor.with_inputs([taken_in(tensor.inputs[0])])
            else:
                inside[tensor] = Tensor(Read(len(inputs)), [], tensor.shape)
                inputs.append(tensor)
        return inside.get(tensor, tensor)

    varying = set(given)
    for tensor in in_order(results, since=given[0].serial):
        if not varying.isdisjoint(tensor.inputs):
            varying.add(tensor)
            inside[tensor] = tensor.with_inputs(list(map(taken_in, tensor.inputs)))
    return tuple(map(taken_in, results))


def scan(
    body: Body, sequences: Sequence[Tensor], states: Sequence[Tensor], *, backwards: bool = False
) -> list[Tensor]:
    """All values of each state, the first included, and then each further output, stacked on a first axis."""
    shapes = [*(state.shape for state in states), *(sequence.shape[1:] for sequence in sequences)]
    given = [Tensor(Read(index), [], shape) for index, shape in enumerate(shapes)]
    following, outputs = body(given[len(states) :], given[: len(states)])
    inputs = [*states, *sequences]
    results = _closed([*following, *outputs], given, inputs)
    loop = Loop(results, len(states), len(sequences), sequences[0].shape[0], backwards)
    whole, stacks = Tensor(loop, inputs, [loop.starts[-1]]), []
    for number, tensor in enumerate(results):
        shape, start = (loop.rows(number), *tensor.shape), loop.starts[number]
        stacks.append(whole.slice(0, start, start + math.prod(shape)).reshape(*shape))
    return stacks
