"""Recognising the layers that exporters spell out in several operators."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from demitasse.importing.values import Top, Value


def inputs_of(value: Any, kind: str) -> list[Any]:
    """Those of the operator that made a value, if it is of this kind."""
    is_kind = isinstance(value, Top) and value.origin and value.origin.kind == kind
    return list(value.origin.inputs) if is_kind else []


def both_ways(pair: list[Any]) -> Iterator[list[Any]]:
    if pair:
        yield from (pair, pair[::-1])


def _is_number(value: Any, number: float) -> bool:
    is_single = isinstance(value, np.ndarray) and value.size == 1 and value.ndim <= 1
    return is_single and math.isclose(value.item(), number, rel_tol=2e-7)


def _without(value: Any, kind: str, number: float) -> Any:
    """x, if the value is x plus or times this number."""
    pairs = both_ways(inputs_of(value, kind))
    return next((x for x, other in pairs if _is_number(other, number) and x.ndim), None)


def _gated(gate: Any) -> Any:
    """x, if the gate is 1 + erf(x / sqrt(2))."""
    for scaled in inputs_of(_without(gate, "Add", 1), "Erf"):
        if (quotient := inputs_of(scaled, "Div")) and _is_number(quotient[1], math.sqrt(2)):
            return quotient[0]
        return _without(scaled, "Mul", math.sqrt(0.5))
    return None


def gelu_input(left: Value, right: Value) -> Top | None:
    """x, if the product is GELU(x), with its three factors in any order."""
    for first, second in both_ways([left, right]):
        pairs = [(first, _without(second, "Mul", 0.5)), (_without(first, "Mul", 0.5), second)]
        pairs += both_ways(inputs_of(first, "Mul")) if _is_number(second, 0.5) else []  # type: ignore[arg-type]
        for x, gate in pairs:
            if isinstance(x, Top) and x.ndim and _gated(gate) is x:
                return x
    return None


def swish_input(left: Value, right: Value) -> Top | None:
    pairs = both_ways([left, right])
    return next((x for x, gate in pairs if any(item is x for item in inputs_of(gate, "Sigmoid"))), None)
