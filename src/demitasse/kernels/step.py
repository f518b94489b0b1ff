"""What the planner asks of a kernel, and what a kernel answers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from demitasse.devices.kernel import Kernel, Parameter, Routine
from demitasse.devices.precision import Precision
from demitasse.kernels.view import StridedView, VirtualBuffer, merged_shape
from demitasse.ops.formula import COPY, Formula
from demitasse.ops.tensor import Op, Shape, Values
from demitasse.ops.types import FLOAT16, FLOAT32, bfloat16, c_type


def storage(precision: Precision) -> np.dtype:
    """The type in which a GPU, or a CPU with AMX, stores images."""
    return bfloat16() if precision == "bf16" else FLOAT16 if precision == "fp16" else FLOAT32


@dataclass(slots=True)  # it never changes: see view.py
class Step:
    """An op (the anchor) and the elementwise formula (the epilogue) that turns its result into the outputs.

    Without an op the step is a map, and the epilogue reads only the operands. Operands and outputs have the
    step's shape and any strides. An output may be the very view of an operand, so a kernel evaluates the
    epilogue exactly once for each element, and reads before it stores.

    The registry's `Signature` of an op says which types and layouts its inputs have. Operands and outputs may
    be of any type.
    """

    op: Op | None
    inputs: tuple[StridedView, ...]
    shape: Shape
    outputs: tuple[StridedView, ...]
    epilogue: Formula = COPY
    operands: tuple[StridedView, ...] = ()
    precision: Precision = "fp32"  # the least in which products may be taken
    # Launches that read only these buffers, or what follows from them, run once.
    constant_buffers: frozenset[VirtualBuffer] = frozenset()
    # Outputs that no later step reads: they are stored only in case the user looks. A producer's output
    # is among them if nobody else needs it, and then a kernel for both steps does not store it.
    unread: frozenset[VirtualBuffer] = frozenset()
    # A step whose one output is the first input here. It is part of this one.
    producer: Step | None = None
    body: LoopBody | None = None

    @classmethod
    def copy(cls, source: StridedView, target: StridedView) -> Step:
        return cls(None, (), target.shape, (target,), COPY, (source,))

    @property
    def epilogue_views(self) -> tuple[StridedView, ...]:
        return self.outputs + self.operands

    @property
    def sources(self) -> tuple[StridedView, ...]:
        """All that must be there before it runs."""
        inputs = self.producer.sources + self.inputs[1:] if self.producer else self.inputs
        return inputs + self.operands

    @property
    def kept(self) -> tuple[StridedView, ...]:
        """The producer's output, if it must be stored too."""
        return self.inputs[:1] if self.producer and self.inputs[0].buffer not in self.unread else ()

    @property
    def operations(self) -> int:
        shapes = [view.shape for view in self.inputs]
        own = self.op.operations(self.shape, *shapes) if self.op else math.prod(self.shape)
        return own + (self.producer.operations if self.producer else 0)

    def alone(self) -> Step:
        return replace(self, producer=None)

    def transpose(self, order: Sequence[int]) -> Step:
        """The step with the axes of its result in another order. The anchor's inputs stay as they are."""
        return self._with_epilogue_views([view.transpose(order) for view in self.epilogue_views])

    def channels_last(self) -> Step:
        """Likewise with axis 1 moved to the end."""
        return self.transpose([0, *range(2, len(self.shape)), 1])

    def reshape(self, shape: Shape) -> Step | None:
        """Likewise in another shape, or None if the strides of the epilogue do not allow it."""
        views = [view.reshape(shape) for view in self.epilogue_views]
        return self._with_epilogue_views([view for view in views if view]) if all(views) else None

    def at(self, index: int) -> Step:
        """Likewise at one index of the first axis, which is left out."""
        views = [view.slice(0, index, 1) for view in self.epilogue_views]
        return self._with_epilogue_views(
            [replace(r, shape=r.shape[1:], strides=r.strides[1:]) for r in views]
        )

    def simplified(self) -> Step:
        """A map with as few axes as possible, but at least one, in its first output's memory order."""
        order = sorted(range(len(self.shape)), key=lambda axis: -self.outputs[0].strides[axis])
        merged = self.transpose(order).reshape(merged_shape(self.epilogue_views, order) or (1,))
        assert merged
        return merged

    def split(self, result: StridedView) -> tuple[Step, Step]:
        """The anchor alone, which stores to `result`, and the epilogue as a map that reads it."""
        anchor = replace(self, outputs=(result,), epilogue=COPY, operands=())
        return anchor, replace(self, op=None, inputs=(), operands=(result, *self.operands))

    def reference(self, read: Callable[[StridedView], Values]) -> list[Values]:
        first = self.producer.reference(read) if self.producer else []
        inputs = [*first, *map(read, self.inputs[len(first) :])]
        anchor = [self.op.reference(self.shape, *inputs)] if self.op else []
        return self.epilogue.reference(self.shape, *anchor, *map(read, self.operands))

    def _with_epilogue_views(self, views: list[StridedView]) -> Step:
        count = len(self.outputs)
        return Step(
            self.op,
            self.inputs,
            views[0].shape,
            (*views[:count],),
            self.epilogue,
            (*views[count:],),
            self.precision,
            self.constant_buffers,
            self.unread,
            self.producer,
            self.body,
        )


class LoopBody(NamedTuple):
    steps: list[Step]  # on buffers of their own
    in_turn: Callable[[int], list[Step]]  # the same on the rows of one turn


class Launch(NamedTuple):
    """A call on buffers. A buffer that is passed as writable may also be read."""

    kernel: Kernel
    buffers: tuple[VirtualBuffer, ...]
    scalars: tuple[float, ...]
    tasks: int
    scratch: int = 0

    @property
    def reads(self) -> list[VirtualBuffer]:
        return [buffer for buffer, array in zip(self.buffers, self.kernel.arrays) if not array.writable]

    @property
    def writes(self) -> list[VirtualBuffer]:
        return [buffer for buffer, array in zip(self.buffers, self.kernel.arrays) if array.writable]


_parameter = functools.cache(Parameter)


@dataclass(slots=True)
class Arguments:
    """A kernel's arguments by their names in C. A Python int is an int there, and a float a float."""

    reads: dict[str, VirtualBuffer] = field(default_factory=dict)
    writes: dict[str, VirtualBuffer] = field(default_factory=dict)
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
        arrays = [_parameter(key, c_type(buffer.dtype)) for key, buffer in self.reads.items()]
        arrays += [_parameter(key, c_type(buffer.dtype), True) for key, buffer in self.writes.items()]
        scalars = [
            _parameter(key, "float" if isinstance(n, float) else "int") for key, n in self.numbers.items()
        ]
        kernel = Kernel(
            name, source, (*arrays,), (*scalars,), threads, library, shared_bytes, routine, fewest_threads
        )
        buffers = (*self.reads.values(), *self.writes.values())
        return Launch(kernel, buffers, tuple(self.numbers.values()), tasks, scratch)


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
    skips_zeros: bool = False  # so that it is faster in a net than on the random data that it is timed on


class Choice(NamedTuple):
    step: Step
    candidate: Candidate
    launches: list[Launch]
