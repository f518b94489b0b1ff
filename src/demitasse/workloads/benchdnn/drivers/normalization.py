"""bnorm, gnorm and lnorm."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Operand, Shape, Tensor
from demitasse.workloads.benchdnn import attributes, options, post_ops, tags
from demitasse.workloads.benchdnn.case import EXACT, Case, Memory, Stage, Tolerance
from demitasse.workloads.benchdnn.descriptors import Shapes, Sizes, parse_shapes, parse_sizes
from demitasse.workloads.benchdnn.fills import Fill

_THRESHOLD = 5e-6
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

    def spread(self, values: Tensor) -> Tensor:
        """Ready to broadcast against the data."""
        if self.group > 1:
            values = values.reshape(values.size, 1).broadcast(values.size, self.group)
        return values.reshape(*(1 if axis in self.axes else size for axis, size in enumerate(self.shape)))


def _normalize(
    case: Case, memories: tuple[Memory, Memory], statistics: _Statistics, channel_axis: int, epsilon: float
) -> None:
    (source, target), flags, shape = memories, case.options["flags"].upper(), statistics.shape
    tolerance, rectified = Tolerance(_THRESHOLD, statistics.terms), "R" in flags or "A" in flags
    by_channel = case.memory(
        "scale" * ("C" in flags or "H" in flags), (shape[channel_axis],), case.options.get("ss-dt", "f32")
    )

    def for_each_channel(low: int, high: int) -> Tensor:
        return case.input(by_channel, Fill(low, high)).along(channel_axis, len(shape))

    def statistic(name: str, fill: Fill, x: Tensor, y: Tensor | None) -> Tensor:
        if "G" in flags or not case.is_forward:
            return case.input(statistics.memory, fill)
        values = statistics.mean(x, y)
        if case.direction == "FWD_D":
            case.result(name, statistics.memory, values, tolerance)
        return values

    centred = data = case.input(source, Fill())
    if "M" not in flags:
        centred = data - statistics.spread(statistic("MEAN", Fill(-2, 2), data, None))
    variance = statistic("VAR", Fill(16, 32), centred, centred)
    inverse = statistics.spread(1 / ops.sqrt(variance + epsilon))
    # Where the scale is the same along the statistics' axes, the two become one small factor.
    scale: Operand = for_each_channel(1, 2) if "C" in flags else 1
    inside, factor = (
        (scale, inverse) if channel_axis in statistics.axes or statistics.group > 1 else (1, inverse * scale)
    )

    if case.is_forward:
        normalized = (
            centred * inverse * scale if channel_axis in statistics.axes else centred * (inverse * scale)
        )
        normalized += for_each_channel(-1, 1) if "H" in flags else 0
        normalized += case.input(source, Fill(-1, 1)) if "A" in flags else 0
        stages = [Stage(lambda x: ops.maximum(x, 0))] * rectified + attributes.times(
            attributes.scale(case, "src", shape)
        )
        stages += post_ops.finishing(case, target, {"per_oc": 1 << channel_axis})
        case.result("DST", target, normalized, tolerance, stages, over=data)
        return
    given = stored = case.input(target, Fill(-2, 2))
    if rectified:
        given *= case.input(target, Fill()) > 0  # stands for the forward pass's result
    if "A" in flags:
        case.result("SRC_ADD", source, given, EXACT)
    gradient = scaled = given * inside
    if "G" not in flags:
        gradient -= centred * (statistics.spread(statistics.mean(scaled, centred)) * inverse * inverse)
        gradient -= 0 if "M" in flags else statistics.spread(statistics.mean(scaled))
    case.result("SRC", source, gradient * factor, tolerance, over=stored)
    others = ops.other_axes(given, channel_axis)
    tolerance = Tolerance(_THRESHOLD, given.size // shape[channel_axis], is_whole=False)
    if case.direction == "BWD_DW" and "C" in flags:
        along = [axis for axis in others if axis in statistics.axes]
        case.result("SC", by_channel, ops.total(ops.dot(given, centred, along) * inverse, others), tolerance)
    if case.direction == "BWD_DW" and "H" in flags:
        case.result(
            "SH", by_channel, ops.total(given, others), tolerance._replace(threshold=0, is_whole=True)
        )


def _memories(case: Case, shape: Shape, preferred: str) -> tuple[Memory, Memory]:
    types, own = case.each("dt", 2), case.each("tag", 2, tags.ANY)
    strides = case.strides(2)
    source = case.memory("src", shape, types[0], own[0], preferred, strides[0])
    return source, case.memory("dst", shape, types[1], own[1], source.tag, strides[1])


def _batch_normalization(case: Case, problem: Sizes) -> None:
    shape = (problem["mb"], problem["ic"], *problem.inputs)
    memories, axes = _memories(case, shape, tags.CHANNELS_LAST), [0, *range(2, len(shape))]
    _normalize(
        case, memories, _Statistics(shape, axes, 1, case.memory("", shape[1:2])), 1, problem.real("eps")
    )


def _group_normalization(case: Case, problem: Sizes) -> None:
    shape, groups = (problem["mb"], problem["ic"], *problem.inputs), problem["g"]
    if shape[1] % groups:
        raise ModelError(f"{groups} groups do not divide {shape[1]} channels")
    memories, axes = _memories(case, shape, tags.CHANNELS_LAST), list(range(2, len(shape)))
    statistics = _Statistics(shape, axes, shape[1] // groups, case.memory("", (shape[0], groups)))
    _normalize(case, memories, statistics, 1, problem.real("eps"))


def _layer_normalization(case: Case, problem: Shapes) -> None:
    (shape,) = problem.shapes
    memories, last = _memories(case, shape, tags.PLAIN), len(shape) - 1
    kept = case.memory("stats", shape[:-1] or (1,), "f32", case.options["stat-tag"])
    _normalize(case, memories, _Statistics(shape, [last], 1, kept), last, _EPSILON)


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
