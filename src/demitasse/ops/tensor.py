"""Lazy tensors. Arithmetic on them computes nothing: it builds the graph that the planner compiles."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.errors import ModelError
from demitasse.ops import free, symbols
from demitasse.ops.functions import FUNCTIONS
from demitasse.ops.types import FLOAT32

Shape = tuple[int, ...]
Values = NDArray[Any]

MAX_ELEMENTS = 2**31 - 1  # kernels index with 32-bit integers

_serials = itertools.count()


def describe(shape: tuple[int | str, ...]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def check_size(shape: Shape) -> None:
    count = 1
    for size in shape:
        if size < 0:
            raise ModelError(f"the shape {describe(shape)} has a negative size")
        count *= size or 1
    if count > MAX_ELEMENTS:
        raise ModelError(f"the shape {describe(shape)} is past the limit of {MAX_ELEMENTS:,} values")


class Op:
    """A primitive operation. Subclasses are frozen dataclasses."""

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        """The result, of the given shape, in float64 NumPy. Every kernel is checked against this."""
        raise NotImplementedError

    def operations(self, shape: Shape, *inputs: Shape) -> int:
        """The arithmetic needed, counted as for a plain loop nest."""
        return math.prod(shape)


@dataclass(frozen=True)
class Read(Op):
    """The value that `source` holds when the plan starts."""

    source: Hashable


@dataclass(frozen=True)
class Constant(Op):
    """A number inside a formula."""

    value: float

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return np.array(self.value)


_ZERO = Constant(0)


@dataclass(frozen=True, eq=False)
class Table(Op):
    """An array that is known when the plan is made."""

    values: Values

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return self.values.astype(np.float64)


@dataclass(frozen=True)
class Elementwise(Op):
    """One of `FUNCTIONS`, with NumPy's broadcasting."""

    function: str

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        with np.errstate(all="ignore"):
            return np.broadcast_to(np.asarray(FUNCTIONS[self.function](*inputs), np.float64), shape)


_ELEMENTWISE = {function: Elementwise(function) for function in FUNCTIONS}


@dataclass(frozen=True)
class Cast(Elementwise):
    """The same values in the result's type. For a type of integers, they are whole and within its range."""

    function: str = "copy"


class View(Op):
    """An op that only changes how elements are addressed."""


@dataclass(frozen=True)
class Saved(View):
    """A tensor of the forward pass, as the backward pass asks for it. It may be kept, or computed again."""

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return inputs[0]


@dataclass(frozen=True)
class Reshape(View):
    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return inputs[0].reshape(shape)


_RESHAPE = Reshape()


@dataclass(frozen=True)
class Transpose(View):
    order: tuple[int, ...]

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return inputs[0].transpose(self.order)


@dataclass(frozen=True)
class Slice(View):
    axis: int
    start: int
    step: int = 1

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return inputs[0].take(self.start + self.step * np.arange(shape[self.axis]), self.axis)


@dataclass(frozen=True)
class Broadcast(View):
    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return np.broadcast_to(inputs[0], shape)


@dataclass(frozen=True)
class Concatenate(Op):
    axis: int

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return np.concatenate(inputs, self.axis)


class Tensor:
    """The result of an op. It never changes. Comparisons give 1 where they hold and 0 elsewhere."""

    __slots__ = ("dtype", "inputs", "op", "serial", "shape", "size")
    __array_ufunc__ = None  # a NumPy scalar on the left must defer to our operators

    def __init__(
        self, op: Op, inputs: Sequence[Tensor], shape: Iterable[int] | Tensor, dtype: np.dtype = FLOAT32
    ) -> None:
        """A tensor may stand for its shape, which then need not be checked again."""
        if isinstance(shape, Tensor):
            size, shape = shape.size, shape.shape
        else:
            is_recording = symbols.current()
            shape = tuple(map(free.as_int if is_recording else int, shape))
            size = math.prod(shape)
            if is_recording or not 0 < size <= MAX_ELEMENTS or (shape and min(shape) < 0):
                check_size(shape)
        self.op: Final = op
        self.inputs: Final = tuple(inputs)
        self.shape: Final[Shape] = shape
        self.size: Final[int] = size
        self.dtype: Final = dtype
        self.serial: Final = next(_serials)  # a graph starts out in the order in which its tensors were made

    def with_inputs(self, inputs: Sequence[Tensor]) -> Tensor:
        return Tensor(self.op, inputs, self, self.dtype)

    def __repr__(self) -> str:
        return f"Tensor({type(self.op).__name__}, {describe(self.shape)}, {self.dtype})"

    def __bool__(self) -> bool:
        raise TypeError("a lazy tensor has no truth value: use where()")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_zeros(self) -> bool:
        return self.op is _ELEMENTWISE["copy"] and self.inputs[0].op == _ZERO

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, counted from the start."""
        if not -self.rank <= axis < self.rank:
            raise ModelError(f"axis {axis} is out of range for the shape {describe(self.shape)}")
        return axis % self.rank

    def count(self, start: int, stop: int | None = None) -> int:
        """The product of the sizes of a range of axes."""
        return math.prod(self.shape[start:stop])

    def reshape(self, *shape: int) -> Tensor:
        if shape == self.shape:
            return self
        if math.prod(shape) != self.size:
            raise ModelError(f"{describe(self.shape)} cannot be reshaped to {describe(shape)}")
        source = self.inputs[0] if isinstance(self.op, Reshape) else self
        return source if shape == source.shape else Tensor(_RESHAPE, [source], shape, self.dtype)

    def transpose(self, *order: int) -> Tensor:
        if (rising := sorted(order)) != list(range(len(self.shape))):
            raise ModelError(f"{list(order)} is not an order of the axes of {describe(self.shape)}")
        if list(order) == rising:
            return self
        return Tensor(Transpose(order), [self], [self.shape[axis] for axis in order], self.dtype)

    def slice(self, axis: int, start: int, stop: int) -> Tensor:
        axis = self.axis(axis)
        if not 0 <= start <= stop <= self.shape[axis]:
            raise ModelError(f"{start}:{stop} is outside axis {axis} of {describe(self.shape)}")
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self if shape == self.shape else Tensor(Slice(axis, start), [self], shape, self.dtype)

    def broadcast(self, *shape: int) -> Tensor:
        if common_shape(self.shape, shape) != shape:
            raise ModelError(f"{describe(self.shape)} cannot be broadcast to {describe(shape)}")
        return self if shape == self.shape else Tensor(Broadcast(), [self], shape, self.dtype)

    def along(self, axis: int, rank: int) -> Tensor:
        """Pad the shape with ones so that it lines up, from `axis` on, with a tensor of the given rank."""
        return self.reshape(*[1] * axis, *self.shape, *[1] * (rank - axis - self.rank))

    def __add__(self, other: Operand) -> Tensor:
        if self.is_zeros and isinstance(other, Tensor) and other.shape == self.shape:
            return other
        return self if _is_number(other, 0) else apply("add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self if _is_number(other, 0) else apply("subtract", self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return self if _is_number(other, 1) else apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self if _is_number(other, 1) else apply("divide", self, other)

    def __pow__(self, other: Operand) -> Tensor:
        return self if _is_number(other, 1) else apply("power", self, other)

    def __radd__(self, other: float) -> Tensor:
        return self + other

    def __rmul__(self, other: float) -> Tensor:
        return self * other

    def __rsub__(self, other: float) -> Tensor:
        return apply("subtract", other, self)

    def __rtruediv__(self, other: float) -> Tensor:
        return apply("divide", other, self)

    def __neg__(self) -> Tensor:
        return apply("negate", self)

    def __abs__(self) -> Tensor:
        return apply("absolute", self)

    def __lt__(self, other: Operand) -> Tensor:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return apply("less_equal", other, self)


Operand = Tensor | float


def _is_number(operand: Operand, value: float) -> bool:
    return not isinstance(operand, Tensor) and operand == value


def common_shape(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched = [size for size in sizes if size != 1] or [1]
        if stretched.count(stretched[0]) < len(stretched):
            raise ModelError(f"the shapes {' and '.join(map(describe, shapes))} do not match")
        result.append(stretched[0])
    return tuple(reversed(result))


@functools.lru_cache(1024)
def _constant(value: float, sign: float) -> Tensor:
    """The sign tells the two zeros apart."""
    return Tensor(Constant(float(value)), [], ())


def _as_tensor(value: float) -> Tensor:
    if type(value) is symbols.Symbol:
        return Tensor(Constant(free.as_float(value)), [], ())
    return _constant(value, math.copysign(1, value))


def apply(function: str, *operands: Operand) -> Tensor:
    inputs = [operand if isinstance(operand, Tensor) else _as_tensor(operand) for operand in operands]
    largest = inputs[0]
    for tensor in inputs:
        if not largest.shape:
            largest = tensor
        elif tensor.shape and tensor.shape != largest.shape:
            return Tensor(_ELEMENTWISE[function], inputs, common_shape(*[item.shape for item in inputs]))
    return Tensor(_ELEMENTWISE[function], inputs, largest)


def full(shape: Shape, value: float) -> Tensor:
    return Tensor(_ELEMENTWISE["copy"], [_as_tensor(value)], shape)


@free.computed
def _tabled(values: ArrayLike) -> tuple[Values, Shape]:
    array = np.array(values, np.float32, order="C")
    return array, array.shape


def table(values: ArrayLike, shape: Shape | None = None) -> Tensor:
    """Where sizes may be free, giving the values' shape tells the planner how it follows from them."""
    array, own = _tabled(values)
    if shape is not None and shape != own:
        raise ModelError(f"a table of {describe(own)} is not {describe(shape)}")
    return Tensor(Table(array), [], own if shape is None else shape)


_counting = free.computed(np.arange)


def positions(shape: Shape, axis: int) -> Tensor:
    """0, 1, 2, ... along one axis, ready to broadcast against `shape`."""
    return table(_counting(shape[axis]), (shape[axis],)).along(axis, len(shape))


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    first = tensors[0]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for tensor in tensors:
        if tensor.rank != first.rank or (tensor.shape[:axis], tensor.shape[axis + 1 :]) != (before, after):
            raise ModelError(
                f"{describe(first.shape)} and {describe(tensor.shape)} may differ only on axis {axis}"
            )
    total = sum(tensor.shape[axis] for tensor in tensors)
    dtype = first.dtype if all(tensor.dtype == first.dtype for tensor in tensors) else FLOAT32
    return first if len(tensors) == 1 else Tensor(Concatenate(axis), tensors, (*before, total, *after), dtype)


def pad(tensor: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Zeros on both sides of one axis."""

    def zeros(size: int) -> list[Tensor]:
        return [full((*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]), 0)] if size else []

    return concatenate([*zeros(before), tensor, *zeros(after)], axis)


def in_order(results: Iterable[Tensor], since: int = 0) -> list[Tensor]:
    """The results and all that they depend on, from the serial `since` on, each after its inputs."""
    found = set(results)
    waiting = list(found)
    while waiting:
        for tensor in waiting.pop().inputs:
            if tensor not in found and tensor.serial >= since:
                found.add(tensor)
                waiting.append(tensor)
    return sorted(found, key=operator.attrgetter("serial"))
