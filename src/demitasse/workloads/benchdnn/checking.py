"""Filling a case's inputs, and comparing its results with float64 NumPy."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from demitasse.ops.reference import evaluate
from demitasse.ops.tensor import Read, Tensor, Values
from demitasse.runtime.plan import Plan
from demitasse.runtime.variable import Variable
from demitasse.workloads.benchdnn.case import EPSILON, Case, Fill, Result

# Whole numbers make sums exact, so that one wrong term shows. Real ones show a loss of precision.
Numbers = Literal["integer", "real"]

_NORMWISE = 2e-5  # of the largest element, for real numbers and for Winograd's kernels


class Comparison(NamedTuple):
    """One result's elements in the order of memory."""

    label: str
    expected: Values
    actual: Values
    wrong: Values

    @property
    def proves_nothing(self) -> bool:
        return not (np.abs(self.expected) > 0).any()

    def statistics(self) -> str:
        with np.errstate(invalid="ignore"):
            largest = np.fmax.reduce(np.abs(self.actual - self.expected), initial=0)
        zeros = 100 * np.count_nonzero(self.expected == 0) / self.expected.size
        return (
            f"[COMPARE_STATS]{self.label} errors:{self.wrong.sum()} max_diff:{largest:g} zeros:{zeros:.0f}%"
        )

    def lines(self, places: Values) -> Iterator[str]:
        for place in places:
            expected, actual = float(self.expected[place]), float(self.actual[place])
            yield f"[{place:4}]{self.label} exp:{expected:12g} got:{actual:12g} diff:{actual - expected:g}"


def _draw(size: int, fill: Fill, numbers: Numbers, generator: np.random.Generator) -> Values:
    if numbers == "integer":
        return generator.integers(fill.low, fill.high, size, np.int8, endpoint=True).astype(np.float32)
    values = generator.random(size, np.float32)
    values *= (fill.high - fill.low) * fill.gain
    values += fill.low * fill.gain
    return values


class Sample:
    """One filling of a case. It is the same on every run and device, and serves every kernel."""

    def __init__(self, case: Case, numbers: Numbers) -> None:
        self._case, self._numbers = case, numbers

    @cached_property
    def _values(self) -> dict[Variable, Values]:
        generator = np.random.default_rng(0)
        return {
            item: _draw(item.size, fill, self._numbers, generator) for item, fill in self._case.inputs.items()
        }

    @cached_property
    def _anchors(self) -> list[Values]:
        with np.errstate(all="ignore"):
            return evaluate([result.anchor for result in self._case.results], self._values.__getitem__)

    def write(self) -> None:
        for variable, values in self._values.items():
            variable.write(values)

    def run(self, plan: Plan) -> list[Values]:
        """The results, where an element that no kernel stored is NaN. The plan must have run before."""
        for result in self._case.results:
            result.variable.write(np.nan)
            result.variable.before_reading(plan.device, result.variable.layout)
        self.write()
        plan.run()
        return [result.variable.read().copy() for result in self._case.results]

    def _allowance(self, result: Result, anchor: Values, winograd: bool) -> Values | float:
        """How far the primitive's own result may be off."""
        threshold, terms, floor = result.tolerance
        allowance: Values | float = threshold * np.maximum(np.abs(anchor), floor) if threshold else 0.0
        if terms and (self._numbers == "real" or winograd):
            largest = np.abs(anchor[np.isfinite(anchor)]).max(initial=floor)
            allowance = max(_NORMWISE, EPSILON * math.sqrt(terms)) * largest
        # The stages round their own terms, which shows where those cancel or meet a threshold.
        return allowance + 2 * EPSILON * np.abs(anchor) if result.stages else allowance

    def _compare(self, result: Result, anchor: Values, actual: Values, winograd: bool) -> Comparison:
        """The stages need not be smooth, so they are applied to both ends of what the anchor may be."""
        finished = result.finish(Tensor(Read(result), [], anchor.shape))

        def finish(values: Values) -> Values:
            return evaluate([finished], lambda item: values if item is result else self._values[item])[
                0
            ].ravel()

        allowance = self._allowance(result, anchor, winograd)
        expected = finish(anchor)
        right = (actual == expected.astype(np.float32)) | (np.isnan(actual) & np.isnan(expected))
        if not right.all():
            below, above = finish(anchor - allowance), finish(anchor + allowance)
            low, high = np.fmin(np.fmin(below, above), expected), np.fmax(np.fmax(below, above), expected)
            if threshold := sum(stage.threshold for stage in result.stages):
                low -= threshold * np.maximum(np.abs(low), 1)
                high += threshold * np.maximum(np.abs(high), 1)
            right |= (low.astype(np.float32) <= actual) & (actual <= high.astype(np.float32))
            right |= np.isnan(actual) & (np.isnan(below) | np.isnan(above))
        return Comparison(f"[{result.name}][{self._numbers}]", expected, actual, ~right)

    def check(self, plan: Plan) -> list[Comparison]:
        winograd = any(choice.candidate.kind == "winograd" for choice in plan.choices)
        triples = zip(self._case.results, self._anchors, self.run(plan))
        with np.errstate(all="ignore"):
            return [self._compare(*triple, winograd) for triple in triples]
