"""Ops written in the kernel language: a Python function that returns one element of the result."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from demitasse.errors import ModelError
from demitasse.ops.tensor import Op, Operand, Shape, Tensor, Values

INTEGERS = range(-(2**31), 2**31)  # of the kernel language
_SEARCHED = 32  # the elements in which one call looks for a fault


class Array(Protocol):
    """A tensor as a kernel sees it: read-only, indexed with one integer for each axis."""

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, index: int | tuple[int, ...]) -> float: ...


def uniform(key: int, index: int) -> float:
    """The number in [0, 1) at place `index` of the random sequence `key`, the same on every device."""
    bits = key & 0xFFFFFFFF
    for addend in (0x9E3779B9, index):
        bits = (bits + addend * 0x9E3779B1) & 0xFFFFFFFF
        bits = (bits ^ bits >> 16) * 0x7FEB352D & 0xFFFFFFFF
        bits = (bits ^ bits >> 15) * 0x846CA68B & 0xFFFFFFFF
        bits ^= bits >> 16
    return (bits >> 8) / 2**24


@dataclass(frozen=True)
class Custom(Op):
    """`arguments` holds the function's numbers in their places, and None for each input tensor."""

    function: Callable[..., float]
    arguments: tuple[float | None, ...]

    def bind(self, inputs: tuple[object, ...]) -> list[object]:
        remaining = iter(inputs)
        return [next(remaining) if argument is None else argument for argument in self.arguments]

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        arguments = self.bind(inputs)
        return np.array([self.function(*at, *arguments) for at in np.ndindex(shape)], float).reshape(shape)


def _numbers(arguments: tuple[Operand, ...]) -> tuple[float | None, ...]:
    return tuple(None if isinstance(argument, Tensor) else argument for argument in arguments)


def compute(function: Callable[..., float], shape: Shape, *arguments: Operand) -> Tensor:
    """The tensor whose element at (i, j, ...) is `function(i, j, ..., *arguments)`. Nothing is checked."""
    expected = function.__code__.co_argcount
    if len(shape) + len(arguments) != expected:
        raise ModelError(
            f"{function.__name__} takes {expected} arguments, but is given {len(shape)} indices "
            f"and {len(arguments)} more"
        )
    inputs = [item for item in arguments if isinstance(item, Tensor)]
    return Tensor(Custom(function, _numbers(arguments)), inputs, shape)


@dataclass(frozen=True)
class Checked:
    """A user's function. Where Python would raise, its kernel gives a NaN that holds the fault's number."""

    function: Callable[..., float]

    @property
    def __name__(self) -> str:
        return self.function.__name__

    def __call__(self, *arguments: object) -> float:
        return self.function(*arguments)


def compute_checked(function: Callable[..., float], shape: Shape, *arguments: Operand) -> Tensor:
    """The tensor whose element at (i, j, ...) is `function(i, j, ..., *arguments)`.

    Indices and arithmetic mean what they mean in Python. Where Python would raise, the pass does.
    """
    if not hasattr(function, "__code__") or hasattr(function, "__wrapped__"):
        raise ModelError(f"a kernel must be a plain function, not {function!r}")
    for name, value in zip(function.__code__.co_varnames[len(shape) :], arguments):
        if isinstance(value, Tensor):
            continue
        given = f"{function.__name__} is given {value!r} for {name}"
        if not isinstance(value, numbers.Real | np.bool_):
            raise ModelError(f"{given}, which is neither a tensor nor a number")
        is_whole = function.__annotations__.get(name) in (int, bool, "int", "bool")
        if is_whole and not (INTEGERS[0] <= value <= INTEGERS[-1] and value == int(value)):
            raise ModelError(f"{given}, which is no integer of 32 bits")
    plain = compute(function, shape, *arguments)
    return Tensor(Custom(Checked(function), _numbers(arguments)), plain.inputs, shape)


def fault_in(value: float) -> int:
    """The number of the fault that a result of a `Checked` function holds, or 0."""
    return int(np.float32(value).view(np.int32)) & 0x3FFFFF if np.isnan(value) else 0


def _fault_in_part(part: int, results: Array) -> int:
    fault, start = 0, part * _SEARCHED
    for at in range(min(_SEARCHED, results.shape[0] - start)):
        fault = max(fault, fault_in(results[start + at]))
    return fault


def faults_in(result: Tensor) -> Tensor:
    """For each of some parts of a checked result, the number of a fault in it, or 0."""
    parts = -(-result.size // _SEARCHED)
    return compute(_fault_in_part, (parts,), result.reshape(result.size))


def _noise(index: int, key: Array) -> float:
    return uniform(int(key[0]) * 32768 + int(key[1]), index)


def noise(shape: Shape, key: Tensor) -> Tensor:
    """Uniform numbers in [0, 1). `key` holds two whole numbers below 32768, which choose the sequence."""
    return compute(_noise, (math.prod(shape),), key).reshape(*shape)
