"""Sizes that follow from other sizes, written as Python expressions such as `(bottom0[2] + 1) // 2`."""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.layer import MANY, Layer, Trace
from demitasse.ops import Shape, Tensor, describe

MAX_LENGTH = 10_000

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "number": lambda value: value,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": lambda left, right: int(left == right),
    "<": lambda left, right: int(left < right),
    "<=": lambda left, right: int(left <= right),
    "min": min,
    "max": max,
    "floor": math.floor,
    "ceil": math.ceil,
    "int": int,
    "float": lambda value: float(np.float32(value)),
    "pow": math.pow,
    "where": lambda condition, then, otherwise: then if condition else otherwise,
}
_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//"}
_SYMBOLS |= {ast.Mod: "%", ast.Eq: "==", ast.Lt: "<", ast.LtE: "<="}
_ARGUMENTS = {"min": 2, "max": 2, "floor": 1, "ceil": 1, "int": 1, "float": 1, "pow": 2, "where": 3}


@functools.lru_cache(4096)
def _parsed(formula: str) -> ast.expr:
    if len(formula) > MAX_LENGTH:
        raise ModelError(f"a formula has at most {MAX_LENGTH:,} characters, not {len(formula):,}")
    try:
        return ast.parse(formula.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ModelError(f"{formula!r} is not a formula, such as 'bottom0[2] // 2'") from None


def evaluate(
    formula: str, size: Callable[[int, int], Any], arithmetic: Mapping[str, Callable[..., Any]] = ARITHMETIC
) -> Any:
    """`size` gives that of a bottom on an axis."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number) | float(number)):
                return arithmetic["number"](number)
            case ast.UnaryOp(ast.USub(), operand):
                return arithmetic["-"](arithmetic["number"](0), value(operand))
            case ast.Subscript(ast.Name(name), ast.Constant(int(axis))) if re.fullmatch("bottom[0-9]+", name):
                return size(int(name.removeprefix("bottom")), axis)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
                return arithmetic[_SYMBOLS[type(op)]](value(left), value(right))
            case ast.Call(ast.Name(name), operands, []) if _ARGUMENTS.get(name) == len(operands):
                return arithmetic[name](*map(value, operands))
        raise ModelError(f"a formula cannot hold {ast.unparse(node)!r}")

    try:
        return value(_parsed(formula))
    except ModelError:
        raise
    except (ArithmeticError, ValueError, RecursionError) as error:
        raise ModelError(f"the formula {formula!r} has no value: {error}") from None


class WithFormulas(Layer):
    """A layer whose further bottoms only lend their sizes to its formulas."""

    bottoms = (1, MANY)
    in_place = False

    def _bottoms(self, trace: Trace) -> list[Tensor]:
        return [trace.bottom(index) for index in range(len(self.spec.bottom))]

    def numbers(self, trace: Trace, formulas: Iterable[str]) -> list[float]:
        return numbers(formulas, [x.shape for x in self._bottoms(trace)])

    def integers(self, trace: Trace, formulas: Iterable[str]) -> list[int]:
        return integers(formulas, [x.shape for x in self._bottoms(trace)])

    def gradient(self, trace: Trace, diff: Tensor) -> Tensor | None:
        """That of the first bottom, if its values matter."""
        return None

    def backward(self, trace: Trace, diff: Tensor, *_: Tensor) -> list[Tensor]:
        gradients = [ops.full(x.shape, 0) for x in self._bottoms(trace)]
        first = self.gradient(trace, diff)
        return gradients if first is None else [first, *gradients[1:]]


def numbers(formulas: Iterable[str], shapes: list[Shape]) -> list[float]:
    def size(bottom: int, axis: int) -> int:
        if bottom >= len(shapes) or axis >= len(shapes[bottom]):
            given = ", ".join(map(describe, shapes)) or "none"
            raise ModelError(f"a formula names bottom{bottom}[{axis}], but the bottoms are {given}")
        return shapes[bottom][axis]

    return [evaluate(formula, size) for formula in formulas]


def integers(formulas: Iterable[str], shapes: list[Shape]) -> list[int]:
    values = numbers(formulas, shapes)
    if broken := [value for value in values if value % 1]:
        raise ModelError(f"a formula gives {broken[0]:g} where a whole number is needed")
    return list(map(int, values))
