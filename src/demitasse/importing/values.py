"""What a value of the graph is while it is imported: an array, a formula of free sizes, or a blob."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import ModelError
from demitasse.importing.sizes import Number, Size

Array = NDArray[Any]
Sizes = Sequence[Any]  # each an int or a Size. For a new blob, None is a free size of its own


class Origin(NamedTuple):
    kind: str
    inputs: Sequence[Any]


@dataclass(eq=False)
class Top:
    """A blob. It holds float32, whatever the `dtype` that the graph means."""

    name: str  # as wished for: names are made unique at the end
    shape: tuple[Any, ...]
    dtype: np.dtype
    origin: Origin | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(eq=False)
class Symbolic:
    """A small array of which some numbers follow from free sizes."""

    numbers: Array  # of objects
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    @property
    def ndim(self) -> int:
        return self.numbers.ndim


Value = Array | Symbolic | Top


def known(numbers: Any, dtype: Any = np.int64) -> Array | Symbolic:
    array = np.array(numbers, object)
    is_free = any(isinstance(number, Size) for number in array.flat)
    return Symbolic(array, np.dtype(dtype)) if is_free else array.astype(dtype)


def is_real(dtype: np.dtype) -> bool:
    return "float" in dtype.name


def as_objects(value: Array | Symbolic) -> Array:
    if isinstance(value, Symbolic):
        return value.numbers
    return value.astype(float if is_real(value.dtype) else np.int64).astype(object)


def numbers(value: Value | Sequence[Number] | None, what: str) -> list[Any]:
    """Of an input or an attribute. They may follow from free sizes."""
    if isinstance(value, Top):
        raise ModelError(f"its {what} must not depend on the values of the model's inputs")
    return list(as_objects(value).flat) if isinstance(value, np.ndarray | Symbolic) else list(value or ())


def constants(value: Value | Sequence[Number] | None, what: str) -> list[Any]:
    if isinstance(value, Top | Symbolic):
        raise ModelError(f"its {what} must be constant")
    return numbers(value, what)


def constant(value: Value, what: str) -> Array:
    if not isinstance(value, np.ndarray):
        raise ModelError(f"its {what} must be constant")
    return value


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def replaced(shape: Sizes, axis: int, *sizes: Any) -> tuple[Any, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(*shapes: Sizes) -> tuple[Any, ...]:
    """The layers check that the sizes match."""
    rank, result = max(map(len, shapes)), []
    for sizes in zip(*((*[1] * (rank - len(shape)), *shape) for shape in shapes)):
        long = set(sizes) - {1} or {1}
        fixed = [size for size in long if isinstance(size, int)]
        result.append(fixed[0] if fixed else long.pop() if len(long) == 1 else None)
    return tuple(result)
