"""ip."""

import math
from functools import partial

from demitasse import ops
from demitasse.ops.tensor import Tensor
from demitasse.workloads.benchdnn import attributes, options, post_ops, tags
from demitasse.workloads.benchdnn.case import EXACT, Case, Tolerance
from demitasse.workloads.benchdnn.descriptors import Sizes, parse_sizes
from demitasse.workloads.benchdnn.drivers import factors
from demitasse.workloads.benchdnn.drivers.factors import Factor, Memories
from demitasse.workloads.benchdnn.fills import factor_fills


def _inner_product(case: Case, problem: Sizes) -> None:
    batch, outputs, item = problem["mb"], problem["oc"], (problem["ic"], *problem.inputs)
    shapes = (batch, *item), (outputs, *item), (outputs,), (batch, outputs)
    source, weights, bias, target = Memories.of(case, *shapes, tags.PLAIN)
    depth = math.prod(item)
    case.operations = 2 * batch * outputs * depth

    def rows(x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], depth)

    if case.is_forward:
        (first, second), summed = factors.fills(case, depth, target), range(1, len(item) + 1)
        left = Factor.of(case, "src", case.input(source, first), summed, {})
        right = Factor.of(case, "wei", factors.weights(case, weights, second), summed, {"per_oc": 1})
        if left.is_bare and right.is_bare:
            factors.choose_precision(case, source, weights)
        if integers := factors.as_bytes(left, right, depth):
            sums, tolerance = (
                factors.integer_product(rows(integers[0]), rows(right.values), integers[1]),
                EXACT,
            )
        else:
            sums, tolerance = (
                ops.matmul(rows(left.real()), rows(right.real()).transpose(1, 0)),
                Tolerance(0, depth),
            )
        stages = []
        for axis, scale in enumerate((left.late_scale, right.late_scale)):
            stages += attributes.times(
                scale.reshape(scale.size).along(axis, 2) if isinstance(scale, Tensor) else scale
            )
        stages += attributes.plus(case.input(bias, factors.BIAS)) if bias else []
        case.result("DST", target, sums, tolerance, stages + post_ops.finishing(case, target))
    elif case.direction == "BWD_D":
        first, second = factor_fills(outputs, source.type)
        factors.choose_precision(case, target, weights)
        gradient = ops.matmul(case.input(target, first), rows(factors.weights(case, weights, second)))
        case.result("SRC", source, gradient, Tolerance(0, outputs))
    else:
        first, second = factor_fills(batch, weights.type)
        factors.choose_precision(case, source, target)
        given = case.input(target, second)
        gradient = ops.matmul(given.transpose(1, 0), rows(case.input(source, first)))
        case.result("WEI", weights, gradient, Tolerance(0, batch))
        if bias:
            case.result("BIA", bias, ops.total(given, [0]), Tolerance(0, batch))


INNER_PRODUCT = options.Driver(
    "inner_product",
    {"dir": options.WEIGHTED_DIRECTIONS, **options.WEIGHTED, **options.BATCH},
    partial(parse_sizes, keys={"mb": 2, "ic": None, "oc": None}),
    _inner_product,
)
