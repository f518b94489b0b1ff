"""The formulas of layers, as arithmetic on the sizes that the graph sees when it runs."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from demitasse.export.builder import BOOL, END, FLOAT, INT64, Builder, Value
from demitasse.export.site import Site
from demitasse.layers.imported import formulas

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "min": "Min", "max": "Max", "pow": "Pow"}
_COMPARISONS = {"==": "Equal", "<": "Less", "<=": "LessOrEqual"}


class _Term(NamedTuple):
    """One number that is not known yet, on one axis."""

    value: Value
    is_whole: bool


def _is_whole(term: _Term | float) -> bool:
    return term.is_whole if isinstance(term, _Term) else isinstance(term, int)


def _typed(graph: Builder, term: _Term | float, whole: bool) -> Value:
    if not isinstance(term, _Term):
        return graph.constant([min(max(int(term), -END), END) if whole else float(term)])
    return term.value if term.is_whole == whole else term.value.cast(INT64 if whole else FLOAT)


def _apply(graph: Builder, name: str, *terms: Any) -> Any:
    if not any(isinstance(term, _Term) for term in terms):
        return formulas.ARITHMETIC[name](*terms)
    whole = all(map(_is_whole, terms)) and name not in ("/", "pow", "float")
    first, *others = (_typed(graph, term, whole) for term in terms)
    if name in _OPERATORS:
        return _Term(first.op(_OPERATORS[name], *others), whole)
    if name in _COMPARISONS:
        return _Term(first.op(_COMPARISONS[name], *others).cast(INT64), True)
    if name in ("//", "%"):
        rest = first.op("Mod", *others) if whole else first - (first / others[0]).op("Floor") * others[0]
        return _Term(rest if name == "%" else (first - rest) / others[0], whole)
    if name == "where":
        return _Term(first.cast(BOOL).op("Where", *others), whole)
    if name == "float" or whole:
        return _Term(first, whole)
    return _Term((first if name == "int" else first.op(name.title())).cast(INT64), True)


def _joined(site: Site, texts: Iterable[str], bottom: Sequence[Value], whole: bool) -> Value:
    graph = site.graph
    arithmetic = {name: partial(_apply, graph, name) for name in formulas.ARITHMETIC}

    def size(index: int, axis: int) -> _Term:
        return _Term(bottom[index].sizes(axis, axis + 1), True)

    terms = [formulas.evaluate(text, size, arithmetic) for text in texts]
    if any(isinstance(term, _Term) for term in terms):
        return graph.op("Concat", *(_typed(graph, term, whole) for term in terms), axis=0)
    if whole:
        return graph.constant(np.array([min(max(int(term), -END), END) for term in terms], np.int64))
    return graph.constant(np.array(terms, float))


def integers(site: Site, texts: Iterable[str], bottom: Sequence[Value]) -> Value:
    return _joined(site, texts, bottom, True)


def floats(site: Site, texts: Iterable[str], bottom: Sequence[Value]) -> Value:
    return _joined(site, texts, bottom, False)
