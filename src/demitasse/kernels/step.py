"""What the planner asks of a kernel, and what a kernel answers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from demitasse.devices.kernel import Kernel, Parameter, Routine
from demitasse.devices.precision import Precision
from demitasse.kernels.region import Region, Slot, merged_shape
from demitasse.ops.formula import COPY, Formula
from demitasse.ops.tensor import Op, Shape, Values
from demitasse.ops.types import BFLOAT16, C_TYPES, FLOAT16, FLOAT32

# The type in which a GPU stores images.
STORAGE = {"fp32": FLOAT32, "tf32": FLOAT32, "bf16": BFLOAT16, "fp16": FLOAT16}


@dataclass(frozen=True)
class Step:
    """An op (the head) and the elementwise formula (the tail) that turns its result into the outputs.

    Without an op the step is a map, and the tail reads only the operands. Operands and outputs have the
    step's shape and any strides. An output may be the very region of an operand, so a kernel evaluates the
    tail exactly once for each element, and reads before it stores.

    The registry's `Signature` of an op says which types and layouts its inputs have. Operands and outputs may
    be of any type.
    """

    op: Op | None
    inputs: tuple[Region, ...]
    shape: Shape
    outputs: tuple[Region, ...]
    tail: Formula = COPY
    operands: tuple[Region, ...] = ()
    precision: Precision = "fp32"  # the least in which products may be taken
    # Launches that read only these slots, or what follows from them, run once.
    steady: frozenset[Slot] = frozenset()
    # Outputs that no later step reads: they are stored only in case the user looks.
    unread: frozenset[Slot] = frozenset()
    # A step whose one output is the first input here, and is needed nowhere else. It is part of this one.
    producer: Step | None = None

    @classmethod
    def copy(cls, source: Region, target: Region) -> Step:
        return cls(None, (), target.shape, (target,), COPY, (source,))

    @property
    def tail_regions(self) -> tuple[Region, ...]:
        return self.outputs + self.operands

    @property
    def sources(self) -> tuple[Region, ...]:
        """All that must be there before it runs."""
        inputs = self.producer.sources + self.inputs[1:] if self.producer else self.inputs
        return inputs + self.operands

    @property
    def operations(self) -> int:
        shapes = [region.shape for region in self.inputs]
        own = self.op.operations(self.shape, *shapes) if self.op else math.prod(self.shape)
        return own + (self.producer.operations if self.producer else 0)

    def alone(self) -> Step:
        return replace(self, producer=None)

    def transpose(self, order: Sequence[int]) -> Step:
        """The step with the axes of its result in another order. The head's inputs stay as they are."""
        return self._with_tail_regions([region.transpose(order) for region in self.tail_regions])

    def reshape(self, shape: Shape) -> Step | None:
        """Likewise in another shape, or None if the strides of the tail do not allow it."""
        regions = [region.reshape(shape) for region in self.tail_regions]
        return self._with_tail_regions([region for region in regions if region]) if all(regions) else None

    def at(self, index: int) -> Step:
        """Likewise at one index of the first axis, which is left out."""
        regions = [region.slice(0, index, 1) for region in self.tail_regions]
        return self._with_tail_regions(
            [replace(r, shape=r.shape[1:], strides=r.strides[1:]) for r in regions]
        )

    def simplified(self) -> Step:
        """A map with as few axes as possible, but at least one, in its first output's memory order."""
        order = sorted(range(len(self.shape)), key=lambda axis: -self.outputs[0].strides[axis])
        merged = self.transpose(order).reshape(merged_shape(self.tail_regions, order) or (1,))
        assert merged
        return merged

    def split(self, result: Region) -> tuple[Step, Step]:
        """The head alone, which stores to `result`, and the tail as a map that reads it."""
        head = replace(self, outputs=(result,), tail=COPY, operands=())
        return head, replace(self, op=None, inputs=(), operands=(result, *self.operands))

    def reference(self, read: Callable[[Region], Values]) -> list[Values]:
        first = self.producer.reference(read) if self.producer else []
        inputs = [*first, *map(read, self.inputs[len(first) :])]
        head = [self.op.reference(self.shape, *inputs)] if self.op else []
        return self.tail.reference(self.shape, *head, *map(read, self.operands))

    def _with_tail_regions(self, regions: list[Region]) -> Step:
        count = len(self.outputs)
        return replace(
            self, shape=regions[0].shape, outputs=(*regions[:count],), operands=(*regions[count:],)
        )


class Launch(NamedTuple):
    """A call on slots. A slot that is passed as writable may also be read."""

    kernel: Kernel
    slots: tuple[Slot, ...]
    scalars: tuple[float, ...]
    tasks: int
    scratch: int = 0

    @property
    def reads(self) -> list[Slot]:
        return [slot for slot, array in zip(self.slots, self.kernel.arrays) if not array.writable]

    @property
    def writes(self) -> list[Slot]:
        return [slot for slot, array in zip(self.slots, self.kernel.arrays) if array.writable]


@dataclass
class Arguments:
    """A kernel's arguments by their names in C. A Python int is an int there, and a float a float."""

    reads: dict[str, Slot] = field(default_factory=dict)
    writes: dict[str, Slot] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)

    def __or__(self, other: Arguments) -> Arguments:
        return Arguments(self.reads | other.reads, self.writes | other.writes, self.numbers | other.numbers)

    def launch(
        self,
        name: str,
        source: str,
        tasks: int,
        *,
        scratch: int = 0,
        threads: int = 1,
        library: Kernel | None = None,
        shared_bytes: int = 0,
        routine: Routine | None = None,
        fewest_threads: int | None = None,
    ) -> Launch:
        arrays = [Parameter(key, C_TYPES[slot.dtype]) for key, slot in self.reads.items()]
        arrays += [Parameter(key, C_TYPES[slot.dtype], True) for key, slot in self.writes.items()]
        scalars = [
            Parameter(key, "float" if isinstance(n, float) else "int") for key, n in self.numbers.items()
        ]
        kernel = Kernel(
            name, source, (*arrays,), (*scalars,), threads, library, shared_bytes, routine, fewest_threads
        )
        slots = (*self.reads.values(), *self.writes.values())
        return Launch(kernel, slots, tuple(self.numbers.values()), tasks, scratch)


def defines(**values: int | str) -> str:
    """Compile-time parameters, to put in front of a template."""
    return "".join(f"#define {name} {value}\n" for name, value in values.items())


Kind = Literal["portable", "direct", "gemm", "implicit_gemm", "winograd", "fft"]


class Candidate(NamedTuple):
    """One way to run a step. Listing candidates is cheap; `build` does the work."""

    name: str  # unique among those of one step
    kind: Kind
    build: Callable[[], list[Launch]]
    contends: bool = True  # otherwise it is never timed: it runs on request, or if the others fail to build
    is_vendors: bool = False
    is_doubtful: bool = False  # for a pair of steps: running them apart is the better guess


class Choice(NamedTuple):
    step: Step
    candidate: Candidate
    launches: list[Launch]
