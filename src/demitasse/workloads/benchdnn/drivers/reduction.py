"""reduction and softmax."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Shape, Tensor, Values, describe
from demitasse.workloads.benchdnn import attributes, options, post_ops, tags
from demitasse.workloads.benchdnn.case import EPSILON, EXACT, Case, Tolerance
from demitasse.workloads.benchdnn.descriptors import Shapes, parse_shapes, single
from demitasse.workloads.benchdnn.fills import Fill, among, factor_fills
from demitasse.workloads.benchdnn.outcome import invalid

_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_SOFTMAXES = {"SOFTMAX": "accurate", "LOGSOFTMAX": "log", "SOFTMAX_INF_AS_ZERO": "accurate_inf_as_zero"}


def _product(x: Tensor, axes: Sequence[int]) -> Tensor:
    """No op takes products, so halves are multiplied until one element is left."""
    for axis in axes:
        odd = []
        while (size := x.shape[axis]) > 1:
            odd += [x.slice(axis, size - 1, size)] * (size % 2)
            x = x.slice(axis, 0, size // 2) * x.slice(axis, size // 2, size // 2 * 2)
        x = math.prod(odd, start=x)
    return x


def _norm(case: Case, x: Tensor, axes: Sequence[int]) -> Tensor:
    algorithm, power, epsilon = case.options["alg"], single(case.options["p"]), single(case.options["eps"])
    if power < 1:
        raise invalid("a norm needs a p of at least 1")
    sums = ops.dot(x, x, axes) if power == 2 else ops.total(abs(x) ** power, axes)
    sums = ops.maximum(sums, epsilon) if algorithm.endswith("max") else sums + epsilon
    return sums if "power" in algorithm else ops.sqrt(sums) if power == 2 else sums ** (1 / power)


def _reduction(case: Case, problem: Shapes) -> None:
    (source_shape, shape), algorithm = problem.shapes, case.options["alg"]
    axes = [axis for axis, size in enumerate(shape) if size != source_shape[axis]]
    if any(shape[axis] != 1 for axis in axes):
        raise ModelError(f"{describe(source_shape)} cannot be reduced to {describe(shape)}")
    source = case.memory("src", source_shape, case.options["sdt"], case.options["stag"])
    target = case.memory("dst", shape, case.options["ddt"], case.options["dtag"], source.tag)
    terms = math.prod(source_shape[axis] for axis in axes)
    if algorithm == "mul":
        fill = Fill(-1, 1, density=min(1, 6 / terms), kind="signed powers")
        reduced, tolerance = _product(case.input(source, fill), axes), EXACT
    elif algorithm in ("max", "min"):
        x = case.input(source, Fill(-32, 32))
        reduced, tolerance = ops.largest(x, axes) if algorithm == "max" else -ops.largest(-x, axes), EXACT
    elif algorithm == "mean":
        reduced = ops.total(case.input(source, Fill(-32, 32)), axes) / terms
        tolerance = Tolerance(EPSILON, terms, floor=1 / terms)
    else:
        first, second = factor_fills(terms, target.type)
        if algorithm != "sum" and case.options["p"] not in ("1", "2"):
            first = first._replace(density=min(1, 4 / terms))  # other powers are not summed exactly
        x = case.input(source, first._replace(gain=second.gain))
        reduced = ops.total(x, axes) if algorithm == "sum" else _norm(case, x, axes)
        tolerance = Tolerance(0 if algorithm == "sum" else 5 * EPSILON, terms)
    case.result("DST", target, reduced, tolerance, post_ops.finishing(case, target))


def _scores(axis: int, is_signed: bool, shape: Shape, generator: np.random.Generator) -> Values:
    """Some rows overflow unless their peak is taken away. It comes twice, so that no logarithm is near 0."""
    rows = generator.integers(0, 16, shape, endpoint=True).swapaxes(axis, -1)
    second = (rows.argmax(-1, keepdims=True) + 1) % shape[axis]
    np.put_along_axis(rows, second, rows.max(-1, keepdims=True), -1)
    offsets = generator.choice([-8, -8, -120, 100] if is_signed else [0, 100], second.shape)
    return np.swapaxes(rows + offsets, axis, -1)


def _softmax(case: Case, problem: Shapes) -> None:
    (shape,), axis = problem.shapes, int(case.options["axis"])
    if axis >= len(shape):
        raise ModelError(f"there is no axis {axis} among {len(shape)}")
    preferred = tags.PLAIN if case.options["dtag"] in tags.FREE else case.options["dtag"]
    source = case.memory("src", shape, case.options["sdt"], case.options["stag"], preferred)
    target = case.memory("dst", shape, case.options["ddt"], case.options["dtag"], source.tag)
    logarithmic = case.options["alg"] == "LOGSOFTMAX"
    threshold = 10 * EPSILON * (5 if logarithmic else 1) * (1 if case.is_forward else 4)
    tolerance = Tolerance(threshold, shape[axis])
    if case.is_forward:
        x = case.input(source, Fill(design=partial(_scores, axis, source.type.lowest < 0)))
        if logarithmic:
            shifted = x - ops.largest(x, [axis])
            y = shifted - ops.log(ops.total(ops.exp(shifted), [axis]))
        else:
            y, tolerance = ops.softmax(x, axis), tolerance._replace(floor=0)
        stages = attributes.times(attributes.scale(case, "src", shape)) + post_ops.finishing(case, target)
        case.result("DST", target, y, tolerance, stages, over=x)
        return
    # Any values do for the forward pass's result.
    if logarithmic:
        y = case.input(target, Fill(-4, 0, design=among(1, 2, 3)))  # with these, nothing cancels
        given = case.input(target, Fill(-2, 2, design=among(1, 2, 3)))
        gradient = given - ops.exp(y) * ops.total(given, [axis])
    else:
        y, given = case.input(target, Fill(0, 2, 1 / math.sqrt(shape[axis]))), case.input(target, Fill(-2, 2))
        gradient = y * (given - ops.dot(y, given, [axis]))
    case.result("SRC", source, gradient, tolerance, attributes.dropout(case, source), over=given)


REDUCTION = options.Driver(
    "reduction",
    {
        **options.TWO_FORMATS,
        "alg": options.one_of("sum", "mean", "max", "min", "mul", *_NORMS, prefix="reduction_"),
        "p": options.real_number(1),
        "eps": options.real_number(0),
    },
    partial(parse_shapes, form="AxBx...:Ax1x..."),
    _reduction,
    "alg:reduction_{alg} p:{p} eps:{eps}".format_map,
)
SOFTMAX = options.Driver(
    "softmax",
    {
        "dir": options.DATA_DIRECTIONS,
        **options.TWO_FORMATS,
        "alg": options.spelt_out(_SOFTMAXES, "softmax_"),
        "axis": options.whole_number(1),
        "inplace": options.FLAG,
        **options.BATCH,
    },
    partial(parse_shapes, form="AxBx..."),
    _softmax,
    lambda chosen: f"alg:softmax_{_SOFTMAXES[chosen['alg']]} axis:{chosen['axis']}",
)
