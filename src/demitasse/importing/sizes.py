"""Numbers that follow from free sizes. Sums and products are kept in a normal form, so that they cancel."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from demitasse.errors import ModelError
from demitasse.layers.imported.formulas import ARITHMETIC, MAX_LENGTH

_MOST_TERMS = 64


class _Factor(NamedTuple):
    text: str  # a formula, in which <3> stands for the free size of that number
    is_natural: bool  # never negative


_Terms = Mapping[tuple[_Factor, ...], int]  # the coefficient of each product


@dataclass(frozen=True)
class Size:
    terms: tuple[tuple[tuple[_Factor, ...], int], ...]
    is_whole: bool = True

    @classmethod
    def free(cls, number: int) -> Size:
        return cls((((_Factor(f"<{number}>", True),), 1),))

    @property
    def is_polynomial(self) -> bool:
        """Whether it is made of free sizes by addition and multiplication alone."""
        return all(factor.text.startswith("<") for factors, _ in self.terms for factor in factors)

    def __add__(self, other: Number) -> Number:
        return apply("+", self, other)

    def __sub__(self, other: Number) -> Number:
        return apply("-", self, other)

    def __rsub__(self, other: Number) -> Number:
        return apply("-", other, self)

    def __mul__(self, other: Number) -> Number:
        return apply("*", self, other)

    def __floordiv__(self, other: Number) -> Number:
        return apply("//", self, other)

    def __rfloordiv__(self, other: Number) -> Number:
        return apply("//", other, self)

    __radd__, __rmul__ = __add__, __mul__


Number = int | float | Size


def formula(number: Number) -> str:
    if not isinstance(number, Size):
        return repr(number).replace("inf", "1e999")
    products = [
        " * ".join([*[str(times)] * (times != 1 or not factors), *(factor.text for factor in factors)])
        for factors, times in reversed(number.terms)
    ]
    return " + ".join(products).replace("+ -", "- ")


def formulas(numbers: Iterable[Number]) -> list[str]:
    return list(map(formula, numbers))


def product(numbers: Iterable[Number]) -> Number:
    return math.prod(numbers)


def _is_whole(number: Number) -> bool:
    return number.is_whole if isinstance(number, Size) else isinstance(number, int)


def is_natural(number: Number) -> bool:
    if not isinstance(number, Size):
        return number >= 0
    return all(times > 0 and all(item.is_natural for item in factors) for factors, times in number.terms)


def _terms(number: Number) -> _Terms:
    return dict(number.terms) if isinstance(number, Size) else {(): int(number)}


def _number(terms: Iterable[tuple[Iterable[_Factor], int]]) -> Number:
    total = Counter[tuple[_Factor, ...]]()
    for factors, times in terms:
        total[tuple(sorted(factors))] += times
    kept = sorted((factors, times) for factors, times in total.items() if times)
    if len(kept) > _MOST_TERMS or any(len(factors) > _MOST_TERMS for factors, _ in kept):
        raise ModelError("its arithmetic on free sizes is too long")
    return Size(tuple(kept)) if any(factors for factors, _ in kept) else total[()]


def _quotient(dividend: _Terms, divisor: _Terms) -> Number | None:
    """If it is exact."""
    (below, by), *others = divisor.items()
    taken = Counter(below)
    if others or not by or any(times % by or taken - Counter(above) for above, times in dividend.items()):
        return None
    return _number(((Counter(above) - taken).elements(), times // by) for above, times in dividend.items())


def _simplified(name: str, left: Number, right: Number) -> Number | None:
    first, second = _terms(left), _terms(right)
    if name in ("+", "-"):
        sign = 1 if name == "+" else -1
        return _number([*first.items(), *((factors, sign * times) for factors, times in second.items())])
    if name == "*":
        return _number((a + b, m * n) for a, m in first.items() for b, n in second.items())
    if name == "//":
        return 1 if left == right else _quotient(first, second)
    if name == "%":
        return None if _quotient(first, second) is None else 0
    if name not in ("==", "<", "<=", "min", "max"):
        return None
    if not isinstance(right - left, Size):
        order = 0, right - left
    elif is_natural(right - left - 1) or is_natural(left - right - 1):
        order = (0, 1) if is_natural(right - left - 1) else (1, 0)
    else:
        return None
    result = ARITHMETIC[name](*order)
    return (left, right)[order.index(result)] if name in ("min", "max") else result


def _enclosed(number: Number) -> str:
    text = formula(number)
    is_single = not isinstance(number, Size) or (len(number.terms), len(number.terms[0][0])) == (1, 1)
    return text if is_single and not (isinstance(number, Size) and number.terms[0][1] != 1) else f"({text})"


def apply(name: str, *operands: Number) -> Number:
    """One of the operations of a formula."""
    if not any(isinstance(operand, Size) for operand in operands):
        return ARITHMETIC[name](*operands)
    if name == "where" and not isinstance(operands[0], Size):
        return operands[1] if operands[0] else operands[2]
    is_whole = all(map(_is_whole, operands))
    if is_whole and name in ("floor", "ceil", "int"):
        return operands[0]
    if is_whole and len(operands) == 2 and (simple := _simplified(name, *operands)) is not None:
        return simple
    if name.isalpha():
        text = f"{name}({', '.join(map(formula, operands))})"
    else:
        text = f"({f' {name} '.join(map(_enclosed, operands))})"
    if len(text) > MAX_LENGTH:
        raise ModelError("its arithmetic on free sizes is too long")
    is_test = name in ("==", "<", "<=")
    is_whole = is_test or name in ("floor", "ceil", "int") or (is_whole and name not in ("/", "float", "pow"))
    factor = _Factor(text, is_test or (name != "-" and all(map(is_natural, operands))))
    return Size((((factor,), 1),), is_whole)
