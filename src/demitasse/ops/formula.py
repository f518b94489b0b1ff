"""Several elementwise functions fused into one straight-line program."""

from dataclasses import dataclass

import numpy as np

from demitasse.ops.tensor import Elementwise, Shape, Values


@dataclass(frozen=True)
class Formula:
    """Values are numbered: first the inputs, then the constants, then one for each instruction.

    As the epilogue of an op, input 0 is that op's result.
    """

    inputs: int
    constants: tuple[float, ...] = ()
    instructions: tuple[tuple[str, tuple[int, ...]], ...] = ()
    outputs: tuple[int, ...] = (0,)

    def reference(self, shape: Shape, *inputs: Values) -> list[Values]:
        values = [*inputs, *map(np.array, self.constants)]
        for function, operands in self.instructions:
            values.append(Elementwise(function).reference(shape, *(values[index] for index in operands)))
        return [np.broadcast_to(values[index], shape) for index in self.outputs]


COPY = Formula(inputs=1)
