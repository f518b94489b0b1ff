"""Filling a case's inputs, and comparing its results with float64 NumPy."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from demitasse.ops.tensor import Read, Tensor, Values
from demitasse.passes.graph import unplaced
from demitasse.runtime.plan import Plan
from demitasse.workloads.benchdnn.case import EPSILON, TINY, Case, Input, Result, Stage
from demitasse.workloads.benchdnn.fills import LARGEST_FACTOR, Numbers, draw

_INEXACT = 2e-5  # for sums of real numbers, and for Winograd's kernels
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


def _single(values: Values) -> Values:
    return values.astype(np.float32).astype(np.float64)


def _moved(values: Values, sign: int, threshold: float = 0, floor: float = 0) -> Values:
    """By a threshold, and then as far as float32 rounds them, which a fused multiply-add does not."""
    if threshold:
        margin = threshold * np.maximum(np.abs(values), floor)
        values = np.where(np.isfinite(_single(values)), values + sign * margin, values)
    single, outermost = _single(values), np.maximum if sign > 0 else np.minimum
    flushed = np.where(np.abs(values) < _SMALLEST, 0, values)
    return np.where(np.isfinite(single), outermost(outermost(values, single), flushed), single)


def _roundings(stage: Stage, known: Known) -> Iterator[Known]:
    yield known
    for operand in stage.rounded:
        known = known | {operand: _single(_evaluate(operand, known.copy()))}
        yield known


def _sums_exactly(factor: Values, terms: int) -> bool:
    return bool((factor % 1 == 0).all() and np.abs(factor).max() * LARGEST_FACTOR * terms <= 2**24)


def _is_near_in_norm(is_within: Callable[[float], Values], threshold: float, sizes: Values) -> Values:
    """The errors' norm is at most `threshold` times the result's, and no error more than that of the largest.

    Post-ops and rounding hide the primitive's own errors, so each counts as the allowance that it needs.
    """
    even, most = (threshold * max(size, TINY) for size in (math.sqrt(np.mean(sizes**2)), sizes.max()))
    errors = np.full(sizes.shape, allowance := even / 2)
    while not (is_near := is_within(allowance)).all() and allowance < most:
        errors[~is_near] = allowance = min(2 * allowance, most)
    return is_near if np.mean((errors / even) ** 2) <= 1 else is_within(even)


class _Range(NamedTuple):
    """What each element may be."""

    low: Values
    high: Values
    is_open: Values | bool = False  # where it lies across a pole or the edge of a domain

    def through(self, stage: Stage, known: Known, numbers: Numbers) -> "_Range":
        """A stage need not be smooth, so it is applied to both ends, and to its turning points."""
        argument = _argument(self.low.shape)
        applied, points = stage.apply(argument), [self.low, self.high]
        for given in stage.turning:
            turning = _evaluate(given, known) if isinstance(given, Tensor) else given
            if ((self.low < turning) & (turning < self.high)).any():
                points.append(np.clip(turning, self.low, self.high))
        outcomes = (
            _evaluate(applied, own | {argument: point})
            for own in _roundings(stage, known)
            for point in points
        )
        low = high = next(outcomes)
        is_finite, is_open = np.isfinite(low.astype(np.float32)), self.is_open
        for values in outcomes:
            low, high = np.fmin(low, values), np.fmax(high, values)
            is_open = is_open | (np.isfinite(values.astype(np.float32)) != is_finite)
        error = stage.threshold, stage.floors[numbers == "real"]
        return _Range(_moved(low, -1, *error), _moved(high, 1, *error), is_open)


class Sample:
    """One filling of a case. It is the same on every run and device, and serves every kernel."""

    def __init__(self, case: Case, numbers: Numbers) -> None:
        self._case, self._numbers = case, numbers

    def _drawn(self, item: Input, generator: np.random.Generator) -> Values:
        _, memory, fill, decoded = item
        values = draw(decoded.size, fill, memory.type, self._numbers, generator)
        # A timing gets no designs: their zeros and tiny results would change its speed.
        if fill.design and self._numbers == "integer" and self._case.is_checked:
            argument = _argument(values.shape)
            places = _evaluate(memory.format.load(argument), {argument: np.arange(values.size)})
            designed = np.clip(fill.design(memory.shape, generator), memory.type.lowest, memory.type.highest)
            values[places] = memory.type.nearest(designed)
        return values

    @cached_property
    def _values(self) -> list[Values]:
        generator = np.random.default_rng(0)
        return [self._drawn(item, generator) for item in self._case.inputs.values()]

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

    def _is_near(self, result: Result, actual: Values, known: Known, winograd: bool) -> Values:
        threshold, terms, scale, floor, factor = result.tolerance
        sizes = np.nan_to_num(np.abs(known[result.anchor]), posinf=0)
        is_within = partial(self._is_within, result, actual, known)
        if terms and self._numbers == "real":
            return is_within(max(_INEXACT, EPSILON * math.sqrt(terms)) * sizes.max(initial=floor))
        if terms and (winograd or (factor is not None and not _sums_exactly(known[factor], terms))):
            return _is_near_in_norm(is_within, _INEXACT, sizes)
        if scale == "norm":
            return _is_near_in_norm(is_within, threshold, sizes)
        return is_within(threshold * np.maximum(sizes, 1 if scale == "one" else min(floor, TINY)))

    def _is_within(self, result: Result, actual: Values, known: Known, allowance: Values | float) -> Values:
        """The allowance is that of the primitive's own result. A type of fewer bits may only round it."""
        anchor, type = known[result.anchor], result.memory.type
        allowed = _Range(_moved(anchor - allowance, -1), _moved(anchor + allowance, 1))
        for stage in result.stages:
            allowed = allowed.through(stage, known, self._numbers)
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
