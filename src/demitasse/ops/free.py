"""Ways to work with sizes that may be free (see symbols.py), and add no guards. On ints they do nothing.

A decorated function takes its arguments by position. Symbols may be in tuples and dataclasses, not in lists.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from demitasse.ops.symbols import Symbol, current, is_free, replaced, sample, suspended

_Function = TypeVar("_Function", bound=Callable[..., Any])


def computed(function: _Function) -> _Function:
    """For a pure function that gives numbers or arrays, alone or in tuples. It is called for each size."""
    plain = inspect.unwrap(function)  # sizes that come once would only push others out of a cache

    @functools.wraps(function)
    def call(*given: Any) -> Any:
        recording = current()
        return recording.read(plain, *given) if recording and is_free(given) else function(*given)

    return cast(_Function, call)


def guessed(function: _Function) -> _Function:
    """For a function whose answer matters only to speed. That for the sample stands for similar sizes."""

    @functools.wraps(function)
    def call(*given: Any) -> Any:
        if current() is None:
            return function(*given)
        with suspended():
            return function(*sample(given))

    return cast(_Function, call)


def remembered(function: _Function) -> _Function:
    """Around a `functools` cache, which symbols go past."""
    plain = inspect.unwrap(function)

    @functools.wraps(function)
    def call(*given: Any) -> Any:
        return plain(*given) if current() and is_free(given) else function(*given)

    return cast(_Function, call)


def key(value: Hashable) -> Hashable:
    """For finding work that was done before. Keys with symbols are equal only if they are so at all sizes."""
    if current() is None:
        return value
    result: Hashable = replaced(value, operator.attrgetter("name"), lambda old, new: (type(old), *new))
    return result


def as_int(number: Any) -> int:
    if type(number) is not Symbol:
        return int(number)
    return cast(int, number if type(number.value) is int else math.trunc(number))


def as_float(number: Any) -> float:
    return cast(float, number * 1.0) if type(number) is Symbol else float(number)


def is_multiple(number: Any, factor: int) -> bool:
    """At all sizes. For a shortcut that may as well be left out, as it would come and go with the size."""
    if type(number) is Symbol and (recording := current()):
        term = recording.term(number)
        return term.factor % factor == term.addend % factor == 0
    return bool(number % factor == 0)


@computed
def largest(*numbers: int) -> int:
    return max(numbers)


@computed
def smallest(*numbers: int) -> int:
    return min(numbers)
