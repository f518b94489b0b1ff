"""bnorm, gnorm and lnorm."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Operand, Shape, Tensor, Values
from demitasse.workloads.benchdnn import attributes, options, post_ops, tags
from demitasse.workloads.benchdnn.case import EXACT, Case, Memory, Stage, Tolerance
from demitasse.workloads.benchdnn.data_types import DataType
from demitasse.workloads.benchdnn.descriptors import Shapes, Sizes, parse_shapes, parse_sizes
from demitasse.workloads.benchdnn.fills import Fill, among

_THRESHOLD = 5e-7
_EPSILON = 1 / 16


class _Statistics(NamedTuple):
    """What the mean and the variance are taken over."""

    shape: Shape  # of the data
    axes: list[int]
    group: int  # so many neighbours on axis 1 share theirs
    memory: Memory

    @property
    def terms(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes) * self.group

    def mean(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Of x, or of x * y."""
        sums = ops.total(x, self.axes) if y is None else ops.dot(x, y, self.axes)
        if self.group > 1:
            sums = ops.total(sums.reshape(sums.size // self.group, self.group), [1])
        return sums / self.terms

    def balanced(self, type: DataType, shape: Shape, generator: np.random.Generator) -> Values:
        """Whole numbers in pairs around a whole mean, so that the statistics are exact in any order."""
        count, pairs, reach = math.prod(shape) // self.terms, self.terms // 2, 6 if type.highest > 8 else 2
        half = generator.integers(0, reach, (count, pairs), np.int8, endpoint=True)
        half[:, 2**23 // reach**2 :] = 0
        rows = generator.permuted(
            np.hstack([half, -half, np.zeros((count, self.terms % 2), np.int8)]), axis=1
        )
        if type.lowest >= 0:
            rows += reach
        elif self.terms < 2**22:
            rows += generator.integers(-2, 2, (count, 1), np.int8, endpoint=True)
        order = [axis for axis in range(len(shape)) if axis not in self.axes] + self.axes
        return rows.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

    def spread(self, values: Tensor) -> Tensor:
        """Ready to broadcast against the data."""
        if self.group > 1:
            values = values.reshape(values.size, 1).broadcast(values.size, self.group)
        return values.reshape(*(1 if axis in self.axes else size for axis, size in enumerate(self.shape)))


class _Normalization:
    """Making one declares the data, the statistics and the scale, which both directions need."""

    def __init__(
        self,
        case: Case,
        memories: tuple[Memory, Memory],
        statistics: _Statistics,
        channel_axis: int,
        epsilon: float,
    ) -> None:
        self._case, self._statistics, self._axis = case, statistics, channel_axis
        self._source, self._target = memories
        self._flags = flags = case.options["flags"].upper()
        role, channels = "scale" if "C" in flags or "H" in flags else "", statistics.shape[channel_axis]
        self._by_channel = case.memory(role, (channels,), case.options.get("ss-dt", "f32"))
        self._centred = self._data = case.input(
            self._source, Fill(design=partial(statistics.balanced, self._source.type))
        )
        if "M" not in flags:
            self._centred = self._data - statistics.spread(self._statistic("MEAN", Fill(-2, 2), self._data))
        # Gradients cancel, so theirs is a variance whose inverse root is exact.
        least = 4.0 ** math.ceil(math.log(16 * max(epsilon, 1), 4))
        fill = Fill(16, 32, design=None if case.is_forward else among(least - epsilon, 4 * least - epsilon))
        variance = self._statistic("VAR", fill, self._centred, self._centred)
        self._inverse = statistics.spread(1 / ops.sqrt(variance + epsilon))
        self._scale: Operand = self._for_each_channel(1, 2) if "C" in flags else 1

    def _for_each_channel(self, low: int, high: int) -> Tensor:
        return self._case.input(self._by_channel, Fill(low, high)).along(self._axis, self._data.rank)

    def _statistic(self, name: str, fill: Fill, x: Tensor, y: Tensor | None = None) -> Tensor:
        case, memory = self._case, self._statistics.memory
        if "G" in self._flags or not case.is_forward:
            return case.input(memory, fill)
        values = self._statistics.mean(x, y)
        if case.direction == "FWD_D":
            case.result(name, memory, values, Tolerance(0, self._statistics.terms))
        return values

    def _forward(self) -> None:
        case, flags = self._case, self._flags
        if self._axis in self._statistics.axes:
            y = self._centred * self._inverse * self._scale
        else:
            y = self._centred * (self._inverse * self._scale)  # one small factor
        stages = attributes.plus(self._for_each_channel(-1, 1) if "H" in flags else 0)
        stages += attributes.plus(case.input(self._source, Fill(-1, 1)) if "A" in flags else 0)
        stages += [Stage(lambda x: ops.maximum(x, 0))] if "R" in flags or "A" in flags else []
        stages += attributes.times(attributes.scale(case, "src", y.shape))
        stages += post_ops.finishing(case, self._target, {"per_oc": 1 << self._axis})
        tolerance = Tolerance(_THRESHOLD, self._statistics.terms)
        case.result("DST", self._target, y, tolerance, stages, over=self._data)

    def _data_gradient(self, given: Tensor) -> Tensor:
        statistics, factor = self._statistics, self._inverse
        if self._axis in statistics.axes or statistics.group > 1:
            given *= self._scale
        else:
            factor *= self._scale  # it is the same for all that a mean is taken over
        if "G" in self._flags:
            return given * factor
        along = statistics.spread(statistics.mean(given, self._centred)) * self._inverse * self._inverse
        mean = 0 if "M" in self._flags else statistics.spread(statistics.mean(given))
        return (given - self._centred * along - mean) * factor

    def _backward(self) -> None:
        case, flags = self._case, self._flags
        given = stored = case.input(self._target, Fill(-2, 2))
        if "R" in flags or "A" in flags:
            given *= case.input(self._target, Fill()) > 0  # stands for the forward pass's result
        if "A" in flags:
            case.result("SRC_ADD", self._source, given, EXACT)
        tolerance = Tolerance(_THRESHOLD, self._statistics.terms, "norm")
        case.result("SRC", self._source, self._data_gradient(given), tolerance, over=stored)
        others, terms = ops.other_axes(given, self._axis), given.size // given.shape[self._axis]
        if case.direction == "BWD_DW" and "C" in flags:
            sums = ops.dot(given, self._centred, [axis for axis in others if axis in self._statistics.axes])
            gradient = ops.total(sums * self._inverse, others)
            case.result("SC", self._by_channel, gradient, Tolerance(_THRESHOLD, terms, "norm"))
        if case.direction == "BWD_DW" and "H" in flags:
            case.result("SH", self._by_channel, ops.total(given, others), Tolerance(0, terms))

    def declare_results(self) -> None:
        if self._case.is_forward:
            self._forward()
        else:
            self._backward()


def _memories(case: Case, shape: Shape, preferred: str) -> tuple[Memory, Memory]:
    types, own = case.each("dt", 2), case.each("tag", 2, tags.ANY)
    strides = case.strides(2)
    source = case.memory("src", shape, types[0], own[0], preferred, strides[0])
    return source, case.memory("dst", shape, types[1], own[1], source.tag, strides[1])


def _batch_normalization(case: Case, problem: Sizes) -> None:
    shape = (problem["mb"], problem["ic"], *problem.inputs)
    memories, axes = _memories(case, shape, tags.CHANNELS_LAST), [0, *range(2, len(shape))]
    statistics = _Statistics(shape, axes, 1, case.memory("", shape[1:2]))
    _Normalization(case, memories, statistics, 1, problem.real("eps")).declare_results()


def _group_normalization(case: Case, problem: Sizes) -> None:
    shape, groups = (problem["mb"], problem["ic"], *problem.inputs), problem["g"]
    if shape[1] % groups:
        raise ModelError(f"{groups} groups do not divide {shape[1]} channels")
    memories, axes = _memories(case, shape, tags.CHANNELS_LAST), list(range(2, len(shape)))
    statistics = _Statistics(shape, axes, shape[1] // groups, case.memory("", (shape[0], groups)))
    _Normalization(case, memories, statistics, 1, problem.real("eps")).declare_results()


def _layer_normalization(case: Case, problem: Shapes) -> None:
    (shape,) = problem.shapes
    memories, last = _memories(case, shape, tags.PLAIN), len(shape) - 1
    kept = case.memory("stats", shape[:-1] or (1,), "f32", case.options["stat-tag"])
    _Normalization(case, memories, _Statistics(shape, [last], 1, kept), last, _EPSILON).declare_results()


def _options(letters: str) -> dict[str, options.Option]:
    flags = options.matching("", f"(?i)[{letters}]*", f"made of the letters {', '.join(letters)}")
    return {
        "dir": options.SCALED_DIRECTIONS,
        **options.ONE_FORMAT,
        "flags": flags,
        "inplace": options.FLAG,
        **options.BATCH,
    }


def _auxiliary(chosen: Mapping[str, str]) -> str:
    return f"flags:{chosen['flags'].upper()}"


BATCH_NORMALIZATION = options.Driver(
    "batch_normalization",
    _options("GCHRA") | options.STRIDES,
    partial(parse_sizes, keys={"mb": 2, "ic": None, "eps": _EPSILON}),
    _batch_normalization,
    _auxiliary,
)
GROUP_NORMALIZATION = options.Driver(
    "group_normalization",
    _options("GCH"),
    partial(parse_sizes, keys={"g": 1, "mb": 2, "ic": None, "eps": _EPSILON}),
    _group_normalization,
    _auxiliary,
)
LAYER_NORMALIZATION = options.Driver(
    "layer_normalization",
    _options("GCHM") | {"stat-tag": options.tag(tags.ANY), "ss-dt": options.data_type()},
    partial(parse_shapes, form="AxBx..."),
    _layer_normalization,
    _auxiliary,
)
