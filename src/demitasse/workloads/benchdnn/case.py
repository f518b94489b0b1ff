"""One problem under one set of options: its inputs, its results, and how close they must be."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from demitasse.devices.precision import Precision
from demitasse.errors import ModelError
from demitasse.ops.tensor import MAX_ELEMENTS, Operand, Read, Shape, Tensor, View, in_order
from demitasse.passes.graph import unshaped
from demitasse.runtime.variable import Variable
from demitasse.system import memory_bytes
from demitasse.workloads.benchdnn import data_types, tags
from demitasse.workloads.benchdnn.data_types import DataType
from demitasse.workloads.benchdnn.fills import Fill
from demitasse.workloads.benchdnn.outcome import NotRun, invalid

EPSILON = 2.0**-23
TINY = 1e-5  # benchdnn asks for no relative accuracy below this


class Tolerance(NamedTuple):
    """In the first filling, an element may be off by `threshold` times what `scale` names.

    That is its own magnitude, or the same but at least 1. With "norm", the errors are taken together.
    """

    threshold: float
    terms: int  # in the longest sum; 0 if nothing is rounded
    scale: Literal["element", "one", "norm"] = "element"
    floor: float = 1.0  # the least that the largest element counts as, with real numbers
    factor: Tensor | None = None  # an earlier result in its sums, which are exact only if that is whole


EXACT = Tolerance(0, 0)


class Stage(NamedTuple):
    """An elementwise function after the primitive, and the error that it may add to that of rounding."""

    apply: Callable[[Tensor], Tensor]
    threshold: float = 0.0
    floors: tuple[float, float] = (0, 0)  # the least that a value counts as, in each of the two fillings
    turning: Sequence[Operand] = ()  # the arguments at which it may have a peak or a pole
    rounded: Sequence[Tensor] = ()  # its operands, in order, that a kernel may round or keep exact


class Memory(NamedTuple):
    """What oneDNN calls a memory descriptor."""

    role: str  # as in a verbose line
    shape: Shape
    type: DataType
    format: tags.Format | tags.Strided
    tag: str
    is_chosen: bool  # by us, because the option said `any`

    @property
    def stored_size(self) -> int:
        return self.type.stored_size(self.format.size)


class Input(NamedTuple):
    variable: Variable
    memory: Memory
    fill: Fill
    decoded: Tensor  # its values in the order of memory


@dataclass(frozen=True, eq=False)
class Result:
    name: str
    variable: Variable
    memory: Memory
    anchor: Tensor
    tolerance: Tolerance
    stages: Sequence[Stage]


class Case:
    """A driver declares memories and inputs, computes with ops, and declares results."""

    def __init__(self, options: Mapping[str, str], *, checked: bool) -> None:
        self.options, self.is_checked = options, checked
        self.inputs: dict[Tensor, Input] = {}
        self.results: list[Result] = []
        self.reread: dict[Result, Tensor] = {}  # the values of those that later results are computed from
        self.assignments: dict[Variable, Tensor] = {}
        self.operations = 0  # as benchdnn counts them: only for convolutions and products
        self.precision: Precision = "fp32"  # the least in which its products are still exact
        # Stands in for a post-op's operand of one value, given its fill and type.
        self.common_operand: Callable[[Fill, str], Tensor] | None = None
        # For the verbose line: the primitive's own memories, and each attribute's entries that were applied.
        self.memories: list[Memory] = []
        self.applied: dict[str, dict[str, str]] = defaultdict(dict)

    @property
    def direction(self) -> str:
        return self.options.get("dir") or self.options.get("prop", "FWD_D")

    @property
    def is_forward(self) -> bool:
        return self.direction.startswith("FWD")

    def each(self, option: str, count: int, default: str = "") -> list[str]:
        """An option's value for each of several tensors. Without a default, one value serves them all."""
        parts = self.options[option].split(":")
        if len(parts) == 1:
            parts += [default or parts[0]] * (count - 1)
        if len(parts) != count:
            raise ModelError(f"--{option} needs one value or {count}, not {len(parts)}")
        return parts

    def strides(self, count: int) -> list[str]:
        return self.each("strides", count) if self.options.get("strides", "").strip(":") else [""] * count

    def memory(
        self,
        role: str,
        shape: Shape,
        type: str = "f32",
        tag: str = tags.PLAIN,
        preferred: str = tags.PLAIN,
        strides: str = "",
    ) -> Memory:
        """One without a role is not part of the primitive's description."""
        data_type, is_chosen = data_types.named(type), tag in tags.FREE and not strides
        if not all(shape):
            raise NotRun("SKIPPED", "there is nothing to compute")
        tag = preferred if tag in tags.FREE else tag
        format = tags.Strided.of(strides, shape) if strides else tags.Format.of(tag, shape)
        memory = Memory(role, shape, data_type, format, format.tag, is_chosen)
        if max(format.size, memory.stored_size) > MAX_ELEMENTS:
            raise NotRun("SKIPPED", f"Too large: a tensor is limited to {MAX_ELEMENTS:,} values")
        if role:
            self.memories.append(memory)
        return memory

    def input(self, memory: Memory, fill: Fill, *, constant: bool = False) -> Tensor:
        variable = Variable(memory.stored_size, memory.type.storage, constant=constant)
        stored = Tensor(Read(variable), [], [variable.size], variable.dtype)
        decoded = memory.type.decode(stored, memory.format.size)
        tensor = memory.format.load(decoded)
        self.inputs[tensor] = Input(variable, memory, fill, decoded)
        return tensor

    def array(self, shape: Shape, fill: Fill, type: str = "f32") -> Tensor:
        return self.input(self.memory("", shape, type), fill)

    def result(
        self,
        name: str,
        memory: Memory,
        anchor: Tensor,
        tolerance: Tolerance,
        stages: Sequence[Stage] = (),
        over: Tensor | None = None,
    ) -> Result:
        """With --inplace=true the result replaces the input `over`."""
        if over is not None and self.options["inplace"] == "true":
            variable, replaced, *_ = self.inputs[over]
            if (replaced.type, replaced.format) != (memory.type, memory.format):
                raise invalid("in place, the source and the destination must be alike")
        else:
            # The planner may give a variable a layout of its own choice, unless it is constant.
            variable = Variable(memory.stored_size, memory.type.storage, constant=True)
        tensor = anchor = anchor.reshape(*memory.shape)
        for stage in stages:
            tensor = stage.apply(tensor)
        self.assignments[variable] = memory.type.encode(memory.format.store(memory.type.convert(tensor)))
        self.results.append(Result(name, variable, memory, anchor, tolerance, stages))
        self.check_memory(*self.assignments.values())
        return self.results[-1]

    def read(self, result: Result) -> Tensor:
        """A result as it was stored. What follows is checked against that, whichever way it was rounded."""
        stored, memory = self.assignments[result.variable], result.memory
        loaded = memory.format.load(memory.type.decode(stored, memory.format.size))
        self.reread[result] = unshaped(loaded)  # a later reshape would pass over this one
        return loaded

    def check_memory(self, *results: Tensor) -> None:
        """A check keeps every tensor in float64, and several copies of the inputs and results."""
        given, made = sum(item.decoded.size for item in self.inputs.values()), sum(t.size for t in results)
        needed = 12 * (given + made)
        if self.is_checked:
            between = sum(tensor.size for tensor in in_order(results) if not isinstance(tensor.op, View))
            needed = 32 * given + 80 * made + 8 * between
        if needed > memory_bytes():
            raise NotRun("SKIPPED", f"Not enough RAM: {needed / 2**30:.1f} GiB are needed")
