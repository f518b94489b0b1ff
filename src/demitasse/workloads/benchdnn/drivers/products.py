"""ip and matmul."""

import math
from functools import partial

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Tensor, common_shape, describe
from demitasse.workloads.benchdnn import attributes, options, post_ops, tags
from demitasse.workloads.benchdnn.case import EXACT, Case, Tolerance
from demitasse.workloads.benchdnn.descriptors import WHOLE, Shapes, Sizes, parse_shapes, parse_sizes
from demitasse.workloads.benchdnn.drivers import factors
from demitasse.workloads.benchdnn.drivers.factors import Factor, Memories
from demitasse.workloads.benchdnn.fills import factor_fills

_POINT = ops.Window((1,), (1,), (0,), (1,))


def _integer_product(rows: Tensor, columns: Tensor, zero_point: int) -> Tensor:
    """(M, K) by (N, K), as a convolution."""
    images, filters = rows.reshape(*rows.shape, 1), columns.reshape(*columns.shape, 1)
    return ops.convolve_integers(images, filters, zero_point, _POINT, (1,)).reshape(
        rows.shape[0], columns.shape[0]
    )


def _inner_product(case: Case, problem: Sizes) -> None:
    batch, outputs, item = problem["mb"], problem["oc"], (problem["ic"], *problem.inputs)
    shapes = (batch, *item), (outputs, *item), (outputs,), (batch, outputs)
    source, weights, bias, target = Memories.of(case, *shapes, tags.PLAIN)
    depth = math.prod(item)
    case.operations = 2 * batch * outputs * depth

    def rows(x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], depth)

    if case.is_forward:
        (first, second), summed = factor_fills(depth, target.type), range(1, len(item) + 1)
        left = Factor.of(case, "src", case.input(source, first), summed, {})
        right = Factor.of(case, "wei", factors.weights(case, weights, second), summed, {"per_oc": 1})
        if left.is_bare and right.is_bare:
            factors.choose_precision(case, source, weights)
        if integers := factors.as_bytes(left, right, depth):
            sums, tolerance = _integer_product(rows(integers[0]), rows(right.values), integers[1]), EXACT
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


def _batched(left: Factor, right: Factor) -> tuple[Tensor, Tolerance]:
    (*_, depth, columns), batches = (
        right.values.shape,
        common_shape(left.values.shape[:-2], right.values.shape[:-2]),
    )

    def rows(x: Tensor) -> Tensor:
        return x.reshape(x.size // depth, depth)

    def stacked(x: Tensor) -> Tensor:
        return x.broadcast(*batches, *x.shape[-2:]).reshape(math.prod(batches), *x.shape[-2:])

    if right.values.size > depth * columns:
        return ops.matmul(stacked(left.real()), stacked(right.real())), Tolerance(0, depth)
    if integers := factors.as_bytes(left, right, depth):
        filters = right.values.reshape(depth, columns).transpose(1, 0)
        return _integer_product(rows(integers[0]), filters, integers[1]), EXACT
    return ops.matmul(rows(left.real()), right.real().reshape(depth, columns)), Tolerance(0, depth)


def _matrix_product(case: Case, problem: Shapes) -> None:
    options.require_default(case, "encoding")
    options.require_default(case, "grouped")
    left_shape, right_shape, *stated = problem.shapes
    if len(left_shape) < 2 or left_shape[-1] != right_shape[-2]:
        raise ModelError(f"{describe(left_shape)} cannot be multiplied by {describe(right_shape)}")
    shape = (*common_shape(left_shape[:-2], right_shape[:-2]), left_shape[-2], right_shape[-1])
    if stated not in ([], [shape]):
        raise ModelError(f"the product is {describe(shape)}, not {describe(stated[0])}")
    bias_shape, last = attributes.masked(shape, int(case.options["bia-mask"])), len(shape) - 1
    source, weights, bias, target = Memories.of(case, left_shape, right_shape, bias_shape, shape, tags.PLAIN)
    case.operations = 2 * math.prod(shape) * left_shape[-1]
    first, second = factor_fills(left_shape[-1], target.type)
    masks = {"per_oc": 1 << last, "per_ocic": 3 << last - 1}
    left = Factor.of(case, "src", case.input(source, first), [last], masks)
    right = Factor.of(case, "wei", factors.weights(case, weights, second), [last - 1], masks)
    if left.is_bare and right.is_bare:
        factors.choose_precision(case, source, weights)
    stages = attributes.times(left.late_scale) + attributes.times(right.late_scale)
    stages += attributes.plus(case.input(bias, factors.BIAS)) if bias else []
    case.result("DST", target, *_batched(left, right), stages + post_ops.finishing(case, target, masks))


INNER_PRODUCT = options.Driver(
    "inner_product",
    {"dir": options.WEIGHTED_DIRECTIONS, **options.WEIGHTED, **options.BATCH},
    partial(parse_sizes, keys={"mb": 2, "ic": None, "oc": None}),
    _inner_product,
)
MATRIX_PRODUCT = options.Driver(
    "matmul",
    {
        **options.WEIGHTED,
        "bia-mask": options.whole_number(2),
        # A first guess takes all of its sizes at run time anyway.
        "runtime-dims-masks": options.matching("", f"({WHOLE})?(:({WHOLE})?)?", "two masks, such as 1:0"),
        "encoding": options.Option(""),
        "grouped": options.Option(""),
    },
    partial(parse_shapes, form="[Bx]MxK:[Bx]KxN[:[Bx]MxN]"),
    _matrix_product,
)
