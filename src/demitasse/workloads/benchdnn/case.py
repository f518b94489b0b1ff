"""One problem under one set of options: its inputs, its results, and how close they must be."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from demitasse.ops.tensor import Read, Shape, Tensor, View, in_order
from demitasse.runtime.variable import Variable
from demitasse.system import memory_bytes
from demitasse.workloads.benchdnn import tags
from demitasse.workloads.benchdnn.outcome import NotRun

EPSILON = 2.0**-23


class Fill(NamedTuple):
    """Whole numbers from `low` to `high`, or real ones between the two, times `gain`."""

    low: int = -8
    high: int = 8
    gain: float = 1.0


def factor_fills(terms: int) -> tuple[Fill, Fill]:
    """Sums of whole products stay below 2^24, so every order is exact. Real ones come to about 1."""
    terms = max(terms, 1)
    bound = max(1, min(32, math.isqrt((2**24 - 8) // terms)))
    gain = math.sqrt(3) / bound
    return Fill(-bound, bound, gain), Fill(-bound, bound, gain / math.sqrt(terms))


class Tolerance(NamedTuple):
    """With whole numbers, an element may be off by `threshold` times its magnitude or, if larger, `floor`."""

    threshold: float
    terms: int  # in the longest sum; 0 if nothing is rounded
    floor: float = 1.0


class Stage(NamedTuple):
    """An elementwise function after the primitive, and the relative error that it may add."""

    apply: Callable[[Tensor], Tensor]
    threshold: float


@dataclass(frozen=True, eq=False)
class Result:
    name: str
    variable: Variable
    anchor: Tensor
    tolerance: Tolerance
    stages: Sequence[Stage]
    format: tags.Format | None

    def finish(self, anchor: Tensor) -> Tensor:
        """What the variable holds, given the primitive's own result."""
        for stage in self.stages:
            anchor = stage.apply(anchor)
        return self.format.store(anchor) if self.format else anchor


class Case:
    """A driver declares inputs, computes with ops, and declares results."""

    def __init__(self, options: Mapping[str, str], *, checked: bool) -> None:
        self.options, self._checked = options, checked
        self.inputs: dict[Variable, Fill] = {}
        self.results: list[Result] = []
        self.assignments: dict[Variable, Tensor] = {}
        self.operations = 0  # as benchdnn counts them: only for convolutions and products
        self._variables: dict[Tensor, Variable] = {}

    @property
    def direction(self) -> str:
        return self.options.get("dir", "FWD_D")

    @property
    def is_forward(self) -> bool:
        return self.direction.startswith("FWD")

    def tag(self, option: str, preferred: str = tags.PLAIN) -> str:
        return preferred if self.options[option] == tags.ANY else self.options[option]

    def input(self, shape: Shape, fill: Fill, tag: str = tags.PLAIN, *, constant: bool = False) -> Tensor:
        if not all(shape):
            raise NotRun("SKIPPED", "there is nothing to compute")
        layout = tags.Format.of(tag, shape)
        variable = Variable(math.prod(layout.stored_shape), constant=constant)
        tensor = layout.load(Tensor(Read(variable), [], layout.stored_shape))
        self.inputs[variable], self._variables[tensor] = fill, variable
        return tensor

    def result(
        self,
        name: str,
        anchor: Tensor,
        tolerance: Tolerance,
        tag: str = tags.PLAIN,
        stages: Sequence[Stage] = (),
        over: Tensor | None = None,
    ) -> None:
        """With --inplace=true the result replaces the input `over`, which must have the same tag."""
        layout = None if tag == tags.ANY else tags.Format.of(tag, anchor.shape)
        if over is not None and self.options["inplace"] == "true":
            variable = self._variables[over]
        else:
            # The planner may give a variable a layout of its own choice, unless it is constant.
            variable = Variable(
                math.prod(layout.stored_shape) if layout else anchor.size, constant=bool(layout)
            )
        self.results.append(Result(name, variable, anchor, tolerance, stages, layout))
        self.assignments[variable] = self.results[-1].finish(anchor)
        self.check_memory(*self.assignments.values())

    def check_memory(self, *results: Tensor) -> None:
        """A check keeps every tensor in float64, and several copies of the inputs and results."""
        ends = sum(item.size for item in self.inputs) + sum(item.size for item in results)
        needed = 12 * ends
        if self._checked:
            needed = 32 * ends + 8 * sum(t.size for t in in_order(results) if not isinstance(t.op, View))
        if needed > memory_bytes():
            raise NotRun("SKIPPED", f"Not enough RAM: {needed / 2**30:.1f} GiB are needed")
