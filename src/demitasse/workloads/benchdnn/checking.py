"""Filling a case's inputs, and comparing its results with float64 NumPy."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demitasse.ops.tensor import Read, Tensor, Values
from demitasse.passes.graph import unplaced
from demitasse.runtime.plan import Plan
from demitasse.workloads.benchdnn.case import EPSILON, Case, Result, Stage
from demitasse.workloads.benchdnn.fills import Numbers, draw

_NORMWISE = 2e-5  # of the largest element, for real numbers and for Winograd's kernels
_SMALLEST = 2.0**-126  # devices may take anything less for zero

Known = dict[Tensor, Values]


class Comparison(NamedTuple):
    """One result's elements, row-major."""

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


def _evaluate(tensor: Tensor, known: Known) -> Values:
    """Adds to `known`."""
    for item in unplaced(tensor, dict.fromkeys(known)):
        known[item] = item.op.reference(item.shape, *(known[given] for given in item.inputs))
    return known[tensor]


def _argument(shape: tuple[int, ...]) -> Tensor:
    return Tensor(Read(None), [], shape)


def _moved(values: Values, sign: int, stage: Stage) -> Values:
    """By as much as float32 may round them, and by the stage's own error."""
    single = values.astype(np.float32)
    margin = np.where(single == values, 0, EPSILON * np.abs(values) + _SMALLEST)
    if stage.threshold:
        margin += stage.threshold * np.maximum(np.abs(values), stage.floor)
    return np.where(np.isfinite(single), values + sign * margin, single)


class _Range(NamedTuple):
    """What each element may be."""

    low: Values
    high: Values
    is_open: Values | bool = False  # where it lies across a pole or the edge of a domain

    def through(self, stage: Stage, known: Known) -> "_Range":
        """A stage need not be smooth, so it is applied to both ends, and to its turning points."""
        argument = _argument(self.low.shape)
        applied, points = stage.apply(argument), [self.low, self.high]
        for given in stage.turning:
            turning = _evaluate(given, known) if isinstance(given, Tensor) else given
            if ((self.low < turning) & (turning < self.high)).any():
                points.append(np.clip(turning, self.low, self.high))
        low = high = _evaluate(applied, known | {argument: points[0]})
        is_finite, is_open = np.isfinite(low.astype(np.float32)), self.is_open
        for point in points[1:]:
            values = _evaluate(applied, known | {argument: point})
            low, high = np.fmin(low, values), np.fmax(high, values)
            is_open = is_open | (np.isfinite(values.astype(np.float32)) != is_finite)
        return _Range(_moved(low, -1, stage), _moved(high, 1, stage), is_open)


class Sample:
    """One filling of a case. It is the same on every run and device, and serves every kernel."""

    def __init__(self, case: Case, numbers: Numbers) -> None:
        self._case, self._numbers = case, numbers

    @cached_property
    def _values(self) -> list[Values]:
        generator = np.random.default_rng(0)
        return [
            draw(decoded.size, fill, memory.type, self._numbers, generator)
            for _, memory, fill, decoded in self._case.inputs.values()
        ]

    @cached_property
    def _known(self) -> Known:
        inputs = zip(self._case.inputs.values(), self._values)
        return {item.decoded: values.astype(np.float64) for item, values in inputs}

    def write(self) -> None:
        for item, values in zip(self._case.inputs.values(), self._values):
            item.variable.write(item.memory.type.stored(values))

    def run(self, plan: Plan) -> list[Values]:
        """The results' memory. What no kernel stored has all bits set, which is a NaN if there is one."""
        for variable in self._case.assignments:
            variable.write(
                np.full(variable.size * variable.dtype.itemsize, 255, np.uint8).view(variable.dtype)
            )
            variable.before_reading(plan.device, None)
        self.write()
        plan.run()
        return [result.variable.read().copy() for result in self._case.results]

    def _allowance(self, result: Result, anchor: Values, winograd: bool) -> Values | float:
        """How far the primitive's own result may be off."""
        threshold, terms, floor, is_whole = result.tolerance
        if terms and (self._numbers == "real" or winograd or not is_whole):
            largest = np.abs(anchor[np.isfinite(anchor)]).max(initial=floor)
            return float(max(_NORMWISE, EPSILON * math.sqrt(terms)) * largest)
        return threshold * np.nan_to_num(np.maximum(np.abs(anchor), floor), posinf=0) if threshold else 0.0

    def _is_near(self, result: Result, actual: Values, known: Known, winograd: bool) -> Values:
        """A type of fewer bits is allowed no more than to round what float32 is allowed."""
        anchor, type = known[result.anchor], result.memory.type
        allowance = self._allowance(result, anchor, winograd)
        allowed = _Range(anchor - allowance, anchor + allowance)
        for stage in result.stages:
            allowed = allowed.through(stage, known)
        low, high = type.nearest(allowed.low), type.nearest(allowed.high)
        is_between = ~(actual < low) & ~(actual > high) & ~(np.isnan(low) & np.isnan(high))
        is_near = np.where(np.isnan(actual), np.isnan(low) | np.isnan(high), is_between) | allowed.is_open
        return is_near if type.has_nan else is_near | np.isnan(allowed.low)

    def _compare(self, result: Result, stored: Values, known: Known, winograd: bool) -> Comparison:
        memory, argument = result.memory, _argument(stored.shape)
        actual, expected = (
            _evaluate(memory.format.load(argument), {argument: stored}),
            _evaluate(result.anchor, known),
        )
        for stage in result.stages:
            argument = _argument(memory.shape)
            expected = _evaluate(stage.apply(argument), known | {argument: expected})
        expected = memory.type.nearest(expected)
        right = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        if not right.all():
            right |= self._is_near(result, actual, known, winograd)
        if np.count_nonzero(stored) != np.count_nonzero(actual):  # the padding must be zeros
            right[...] = False
        return Comparison(
            f"[{result.name}][{self._numbers}]", expected.ravel(), actual.ravel(), ~right.ravel()
        )

    def check(self, plan: Plan, *, winograd: bool) -> list[Comparison]:
        case, comparisons = self._case, []
        known = self._known.copy() if case.reread else self._known  # which then depends on the kernels
        with np.errstate(all="ignore"):
            for result, contents in zip(case.results, self.run(plan)):
                stored = result.memory.type.values(contents, result.memory.format.size)
                comparisons.append(self._compare(result, stored, known, winograd))
                if result in case.reread:
                    known[case.reread[result]] = (
                        comparisons[-1].actual.reshape(case.reread[result].shape).astype(np.float64)
                    )
        return comparisons
