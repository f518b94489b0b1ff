"""Numbers that note what is done with them, so that planning for one size gives a function for many.

A `Symbol` has a sample value and acts like it. Arithmetic on it adds a line to the `Recording`. Whatever
looks at the value, such as a comparison, `max()`, `int()` or `range()`, adds a guard that the answer is the
same. Where the guards hold, the code would have gone the same way, and the lines compute what it would have.

Code need not know of this to be right. Code that does not may add guards that few other sizes pass, or fail,
as hashing a symbol does, and then each size is planned in full. ops/free.py has the ways to avoid both.
"""

import dataclasses
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Value = TypeVar("_Value")

_current: ContextVar["Recording | None"] = ContextVar("recording", default=None)
current = _current.get
_NAME = re.compile(r"\bs\d+")
_NUMBERS = (int, float, bool)


class _Term(NamedTuple):
    """An int as `factor * product of the atoms + addend`. Equal terms are one symbol, and need no guard."""

    factor: int
    atoms: tuple[str, ...] = ()
    addend: int = 0


class Recording:
    _serials = itertools.count()

    def __init__(self) -> None:
        self.serial = next(self._serials)
        self._lines: dict[str, str | None] = {}  # by expression: its name, or None for a guard
        self._results: dict[str | _Term, Any] = {}
        self._constants: dict[int, Any] = {}
        self._sums: dict[str, _Term] = {}  # the atoms that stand for a term with an addend

    def text(self, value: Any) -> str:
        """An expression for a value, which may hold symbols."""
        if type(value) is Symbol:
            return value.name if value.serial == self.serial else self.text(value.value)
        if type(value) is int:
            return repr(value)
        if type(value) is tuple:
            return f"({''.join([self.text(item) + ',' for item in value])})"
        if is_free(value):
            return f"{self.text(type(value))}({','.join(map(self.text, _parts(value)))})"
        self._constants[id(value)] = value
        return f"c{id(value)}"

    def _line(self, expression: str) -> str:
        name = f"s{len(self._lines)}"
        return self._lines.setdefault(expression, name) or name

    def symbol(self, expression: str, value: Any, *, may_change_type: bool = False) -> Any:
        """The value, with a symbol for each number and array in it."""
        if expression not in self._results:
            name = self._line(expression)
            if may_change_type:
                self.guard(f"type({name}) is {self.text(type(value))}")
            if type(value) in (int, float, np.ndarray):
                value = Symbol(value, name, self.serial, _Term(1, (name,)))
                self._results[value.term] = value
            elif isinstance(value, tuple):
                self.guard(f"isinstance({name}, tuple) and len({name}) == {len(value)}")
                value = _like(value, [self.symbol(f"{name}[{i}]", item) for i, item in enumerate(value)])
            elif dataclasses.is_dataclass(value):
                keys = [field.name for field in dataclasses.fields(value)]
                value = _like(value, [self.symbol(f"{name}.{key}", getattr(value, key)) for key in keys])
            else:
                self.guard(f"{name} == {self.text(value)}")
            self._results[expression] = value
        return self._results[expression]

    def of_term(self, term: _Term, value: int) -> Any:
        if not term.factor or not term.atoms:
            return value
        if len(term.atoms) == 1 and (inner := self._sums.get(term.atoms[0])):
            term = _Term(term.factor * inner.factor, inner.atoms, term.factor * inner.addend + term.addend)
        if term not in self._results:
            product = " * ".join([str(term.factor)] * (term.factor != 1) + [*term.atoms])
            name = self._line(f"{product} + {term.addend}" if term.addend else product)
            self._results[term] = Symbol(value, name, self.serial, term)
        return self._results[term]

    def term(self, number: Any) -> _Term:
        if type(number) is Symbol and number.serial == self.serial:
            return number.term
        return _Term(0, (), number.value if type(number) is Symbol else number)

    def as_product(self, number: Any) -> _Term:
        """A symbol's term, with no addend."""
        factor, atoms, addend = term = self.term(number)
        if not addend:
            return term
        common = math.gcd(factor, addend)
        inner = self.of_term(_Term(factor // common, atoms, addend // common), number.value // common)
        self._sums[inner.name] = inner.term
        return _Term(common, (inner.name,))

    def guard(self, condition: str) -> None:
        self._lines.setdefault(condition + " ", None)  # the space keeps it apart from a line with that value

    def read(self, function: Callable[..., _Value], *arguments: Any) -> _Value:
        """What the function returns, now and whenever the recording is evaluated."""
        with suspended():
            value = function(*sample(arguments))
        result: _Value = self.symbol(self.text(function) + self.text(arguments), value, may_change_type=True)
        return result

    def function(self, result: _Value) -> Callable[[], _Value | None]:
        """It gives the result for what is `read` at the time, or None if a guard fails."""
        last = self.text(result)
        guards, rest = [], []  # a failing guard should not wait for what only the result needs
        for_guards, for_result = set[str](), set(_NAME.findall(last))
        for expression, name in reversed(self._lines.items()):
            if name is None or name in for_guards:
                guards.append(f"{name} = {expression}" if name else f"if not ({expression}): return None")
                for_guards.update(_NAME.findall(expression))
            elif name in for_result:
                rest.append(f"{name} = {expression}")
                for_result.update(_NAME.findall(expression))
        names: Any = {f"c{number}": value for number, value in self._constants.items()} | {"math": math}
        exec("\n ".join(["def evaluate():", *reversed(guards), *reversed(rest), f"return {last}"]), names)
        function: Callable[[], _Value | None] = names.pop("evaluate")
        return function


@contextmanager
def _making_current(recording: Recording | None) -> Iterator[Any]:
    token = _current.set(recording)
    try:
        yield recording
    finally:
        _current.reset(token)


def recording() -> Any:
    """A block with a new `Recording`. Outside of it, its symbols are only their sample values."""
    return _making_current(Recording())


def suspended() -> Any:
    """A block that sees only sample values. What it decides must be right for all sizes."""
    return _making_current(None)


def _recording_of(*values: Any) -> Recording | None:
    if now := current():
        for value in values:
            if type(value) is Symbol and value.serial == now.serial:
                return now
    return None


def _sum(now: Recording, left: Any, right: Any, value: int) -> Any:
    a, b = now.term(left), now.term(right)
    if not a.factor or not b.factor or a.atoms == b.atoms:
        return now.of_term(_Term(a.factor + b.factor, a.atoms or b.atoms, a.addend + b.addend), value)
    common = math.gcd(a.factor, a.addend, b.factor, b.addend)  # which says how an offset is aligned
    return now.symbol(f"({left.name} + {right.name}) // {common}", value // common) * common


def _product(now: Recording, left: Any, right: Any, value: int) -> Any:
    a, b = now.term(left), now.term(right)
    if not a.factor or not b.factor:
        term, number = (a, b.addend) if a.factor else (b, a.addend)
        return now.of_term(_Term(term.factor * number, term.atoms, term.addend * number), value)
    a, b = now.as_product(left), now.as_product(right)
    return now.of_term(_Term(a.factor * b.factor, (*sorted(a.atoms + b.atoms),)), value)


def _quotient(now: Recording, left: Any, right: Any) -> _Term | None:
    """If it is exact at all sizes."""
    a, b = now.term(left), now.term(right)
    if not b.factor:
        is_exact = a.factor % b.addend == a.addend % b.addend == 0
        return _Term(a.factor // b.addend, a.atoms, a.addend // b.addend) if is_exact else None
    if not a.factor:
        return None
    a, b = now.as_product(left), now.as_product(right)
    atoms = list(a.atoms)
    for atom in b.atoms:
        if atom not in atoms:
            return None
        atoms.remove(atom)
    now.guard(f"not {right.name} == 0")
    return None if a.factor % b.factor else _Term(a.factor // b.factor, (*atoms,))


def _on_ints(now: Recording, sign: str, left: Any, right: Any, value: int) -> Any:
    """The result in its simplest form, or else None."""
    if sign in ("+", "-"):
        return _sum(now, left, right if sign == "+" else -right, value)
    if sign == "*":
        return _product(now, left, right, value)
    if sign in ("//", "%") and (term := _quotient(now, left, right)):
        return now.of_term(term, value) if sign == "//" else 0
    return None


def _arithmetic(sign: str, function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def forward(left: Any, right: Any) -> Any:
        a = left.value if type(left) is Symbol else left
        b = right.value if type(right) is Symbol else right
        if type(a) not in _NUMBERS or type(b) not in _NUMBERS:
            is_numpy = isinstance(a, np.ndarray | np.generic) or isinstance(b, np.ndarray | np.generic)
            return function(pinned(left), pinned(right)) if is_numpy else NotImplemented
        value = function(a, b)
        if not (now := _recording_of(left, right)):
            return value
        are_ints = type(a) is not float and type(b) is not float
        if type(value) is bool:
            if left is not right or not are_ints:
                now.guard(f"{'' if value else 'not '}{now.text(left)} {sign} {now.text(right)}")
            return value
        if are_ints and (result := _on_ints(now, sign, left, right, value)) is not None:
            return result
        return now.symbol(f"{now.text(left)} {sign} {now.text(right)}", value)

    return forward, lambda right, left: forward(left, right)


def _unary(form: str, function: Callable[[Any], Any]) -> Any:
    def method(self: "Symbol") -> Any:
        now, value = _recording_of(self), function(self.value)
        return now.symbol(form.format(self.name), value) if now else value

    return method


def _on_pinned(function: Callable[..., Any]) -> Any:
    return lambda *given, **named: function(*pinned(given), **named)


class Symbol:
    """It is no subclass of int, whose value Python and NumPy would take without asking."""

    __slots__ = ("name", "serial", "term", "value")
    __array_ufunc__ = None

    def __init__(self, value: Any, name: str, serial: int, term: _Term) -> None:
        self.value, self.name, self.serial, self.term = value, name, serial, term

    __class__ = property(lambda self: type(self.value))  # for `isinstance`
    __add__, __radd__ = _arithmetic("+", operator.add)
    __sub__, __rsub__ = _arithmetic("-", operator.sub)
    __mul__, __rmul__ = _arithmetic("*", operator.mul)
    __truediv__, __rtruediv__ = _arithmetic("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv)
    __mod__, __rmod__ = _arithmetic("%", operator.mod)
    __and__, __rand__ = _arithmetic("&", operator.and_)
    __or__, __ror__ = _arithmetic("|", operator.or_)
    __lshift__, __rlshift__ = _arithmetic("<<", operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(">>", operator.rshift)
    __lt__, __gt__ = _arithmetic("<", operator.lt)[0], _arithmetic(">", operator.gt)[0]
    __le__, __ge__ = _arithmetic("<=", operator.le)[0], _arithmetic(">=", operator.ge)[0]
    __eq__ = _arithmetic("==", operator.eq)[0]
    __abs__ = _unary("abs({})", abs)
    __trunc__ = _unary("int({})", int)
    __floor__ = _unary("math.floor({})", math.floor)
    __ceil__ = _unary("math.ceil({})", math.ceil)
    bit_length = _unary("{}.bit_length()", int.bit_length)
    __index__ = _on_pinned(operator.index)
    __int__ = _on_pinned(int)
    __float__ = _on_pinned(float)
    __round__ = _on_pinned(round)
    __pow__ = _on_pinned(pow)
    __rpow__ = _on_pinned(lambda exponent, base: base**exponent)
    __repr__ = _on_pinned(repr)
    __format__ = _on_pinned(format)
    __array__ = _on_pinned(np.array)

    def __neg__(self) -> Any:
        return self * -1

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        if _recording_of(self):  # no guard could say which other keys it differs from
            raise TypeError("a free size cannot be hashed")
        return hash(self.value)


def _parts(value: Any) -> Any:
    """Of tuples, and of dataclasses that are compared by value."""
    if isinstance(value, tuple):
        return value
    if (parameters := getattr(type(value), "__dataclass_params__", None)) and parameters.eq:
        return [getattr(value, key) for key in value.__match_args__]
    return ()


def _like(value: Any, parts: list[Any]) -> Any:
    return tuple(parts) if type(value) is tuple else type(value)(*parts)


def replaced(value: Any, replace: Callable[[Symbol], Any], like: Any = _like) -> Any:
    if type(value) is Symbol:
        return replace(value)
    if type(value) is int or not (old := _parts(value)):
        return value
    new = [replaced(part, replace, like) for part in old]
    return like(value, new) if any(map(operator.is_not, new, old)) else value


def is_free(value: Any) -> bool:
    """Whether it is or holds a symbol."""
    return type(value) is Symbol or (type(value) is not int and any(map(is_free, _parts(value))))


def sample(value: _Value) -> _Value:
    """With the sample values in place of symbols, and no guard: for a choice that suits any size."""
    result: _Value = replaced(value, operator.attrgetter("value"))
    return result


def _pin(symbol: Symbol) -> Any:
    if now := _recording_of(symbol):
        if type(symbol.value) is np.ndarray:
            raise TypeError("an array that depends on free sizes cannot be looked at")
        now.guard(f"{symbol.name} == {now.text(symbol.value)}")
    return symbol.value


def pinned(value: _Value) -> _Value:
    """Likewise, with guards that they keep those values."""
    result: _Value = replaced(value, _pin)
    return result
