"""reorder, concat, shuffle and resampling."""

import math
from functools import partial

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.workloads.benchdnn import attributes, options, post_ops, tags
from demitasse.workloads.benchdnn.case import EPSILON, EXACT, Case, Tolerance
from demitasse.workloads.benchdnn.descriptors import Shapes, Sizes, parse_shapes, parse_sizes
from demitasse.workloads.benchdnn.fills import Fill

_WIDE = Fill(-300, 300)  # past the range of bytes, and past the whole numbers of bf16
_COMPENSATIONS = {"s8s8_comp": -128, "zp_comp": -1}  # what the sums of the destination are multiplied by


def _reorder(case: Case, problem: Shapes) -> None:
    options.require_default(case, "cross-engine", "none")
    (shape,), strides, chosen = problem.shapes, case.strides(2), case.options
    source = case.memory("src", shape, chosen["sdt"], chosen["stag"], tags.PLAIN, strides[0])
    target = case.memory("dst", shape, chosen["ddt"], chosen["dtag"], source.tag, strides[1])
    bound = int(min(_WIDE.high, 2 * target.type.highest))
    x, zero_point = case.input(source, Fill(-bound, bound)), attributes.zero_point(case, "dst", shape)
    stages = attributes.plus(-attributes.zero_point(case, "src", shape))
    stages += attributes.times(attributes.scale(case, "src", shape))
    stages += post_ops.stages(case, target, post_ops.parse(chosen[post_ops.OPTION]), {}, zero_point)
    stages += attributes.over(attributes.scale(case, "dst", shape)) + attributes.plus(zero_point)
    result = case.result("DST", target, x, EXACT, stages)
    flags = attributes.split(chosen["oflag"])
    stored = case.read(result) if flags else x
    for flag, mask in flags:
        sums = ops.total(stored, [axis for axis in range(x.rank) if not int(mask) >> axis & 1])
        memory = case.memory("", sums.shape, "s32")
        case.result(flag.upper(), memory, sums * _COMPENSATIONS[flag], Tolerance(0, x.size // sums.size))


def _concat(case: Case, problem: Shapes) -> None:
    axis, chosen = int(case.options["axis"]), case.options
    if axis >= len(problem.shapes[0]):
        raise ModelError(f"there is no axis {axis} among {len(problem.shapes[0])}")
    parts, preferred = [], ""
    for number, (shape, tag) in enumerate(zip(problem.shapes, case.each("stag", len(problem.shapes)))):
        scale = attributes.scale(case, f"msrc{number}", shape)
        if shape[axis] or not any(other[axis] for other in problem.shapes):
            memory = case.memory("src", shape, chosen["sdt"], tag)
            parts.append(case.input(memory, _WIDE) * scale)
            preferred = preferred or memory.tag
    joined = ops.concatenate(parts, axis)
    target = case.memory("dst", joined.shape, chosen["ddt"], chosen["dtag"], preferred)
    case.result("DST", target, joined, EXACT, post_ops.finishing(case, target))


def _shuffle(case: Case, problem: Shapes) -> None:
    (shape,), axis, group = problem.shapes, int(case.options["axis"]), int(case.options["group"])
    if axis >= len(shape) or not group or shape[axis] % group:
        raise ModelError(f"{ops.describe(shape)} has no axis {axis} that groups of {group} divide")
    data = case.memory("data", shape, case.options["dt"], case.options["tag"])
    x = case.input(data, _WIDE)
    case.check_memory(x)  # before the table is made
    order = np.arange(shape[axis]).reshape((-1, group) if case.is_forward else (group, -1)).T
    case.result(
        "DST" if case.is_forward else "SRC", data, ops.resample(x, axis, ops.Taps.picking(order)), EXACT
    )


def _taps(algorithm: str, inputs: int, outputs: int) -> ops.Taps:
    """Both images cover the same span, and each pixel stands for its centre."""
    doubled = (2 * np.arange(outputs) + 1) * inputs
    if algorithm == "nearest":
        return ops.Taps.picking(doubled // (2 * outputs))
    left, rest = np.divmod(doubled - outputs, 2 * outputs)
    share = rest / (2 * outputs)
    return ops.Taps(np.stack([left, left + 1], 1).clip(0, inputs - 1), np.stack([1 - share, share], 1))


def _resampling(case: Case, problem: Sizes) -> None:
    chosen, leading = case.options, (problem["mb"], problem["ic"])
    source = case.memory("src", (*leading, *problem.inputs), chosen["sdt"], chosen["tag"], tags.CHANNELS_LAST)
    target = case.memory(
        "dst", (*leading, *problem.outputs), chosen["ddt"], chosen["tag"], tags.CHANNELS_LAST
    )
    x = case.input(source if case.is_forward else target, Fill(1, 32))  # positive, so that no sum cancels
    case.check_memory(ops.full(source.shape, 0), ops.full(target.shape, 0))  # before the tables are made
    for number, axis in enumerate(problem.axes, 2):
        taps = _taps(chosen["alg"], axis.input, axis.output)
        x = (
            ops.resample(x, number, taps)
            if case.is_forward
            else ops.resample_gradient(x, number, taps, axis.input)
        )
    threshold = 7 * EPSILON * (chosen["alg"] == "linear")
    if case.is_forward:
        case.result("DST", target, x, Tolerance(threshold, 0), post_ops.finishing(case, target))
    else:
        terms = math.prod(-(-2 * axis.output // axis.input) for axis in problem.axes)
        case.result("SRC", source, x, Tolerance(threshold, terms))


REORDER = options.Driver(
    "reorder",
    {
        **options.TWO_FORMATS,
        "dtag": options.tag(tags.PLAIN),
        **options.STRIDES,
        "oflag": options.matching("", r"((s8s8|zp)_comp:[0-9]{1,4}(\+|$))+", "like s8s8_comp:1+zp_comp:1"),
        "runtime-dim-mask": options.whole_number(0),  # the kernels take all sizes at run time anyway
        "cross-engine": options.one_of("none", "cpu2gpu", "gpu2cpu"),
    },
    partial(parse_shapes, form="AxBx..."),
    _reorder,
)
CONCAT = options.Driver(
    "concat",
    {**options.TWO_FORMATS, "dtag": options.tag("undef"), "axis": options.whole_number(1)},
    partial(parse_shapes, form="AxBx...[:...]"),
    _concat,
    "axis:{axis}".format_map,
)
SHUFFLE = options.Driver(
    "shuffle",
    {
        "dir": options.DATA_DIRECTIONS,
        **options.ONE_FORMAT,
        "axis": options.whole_number(1),
        "group": options.whole_number(1),
    },
    partial(parse_shapes, form="AxBx..."),
    _shuffle,
    "axis:{axis} group:{group}".format_map,
)
RESAMPLING = options.Driver(
    "resampling",
    {
        "dir": options.DATA_DIRECTIONS,
        "sdt": options.data_type(),
        "ddt": options.data_type(),
        "tag": options.tag(tags.PLAIN),
        "alg": options.one_of("nearest", "linear", prefix="resampling_"),
        **options.BATCH,
    },
    partial(parse_sizes, keys={"mb": 2, "ic": None}, fields=("input", "output")),
    _resampling,
    "alg:resampling_{alg}".format_map,
)
