"""ip and matmul."""

import math
from functools import partial

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Shape, Tensor, common_shape, describe
from demitasse.workloads.benchdnn import options, post_ops, tags
from demitasse.workloads.benchdnn.case import Case, Fill, Tolerance, factor_fills
from demitasse.workloads.benchdnn.descriptors import Shapes, Sizes, parse_shapes, parse_sizes

_BIAS = Fill(gain=1 / 8)


def _weights(case: Case, shape: Shape, fill: Fill) -> Tensor:
    """As in oneDNN, packing weights of any format is not timed."""
    return case.input(shape, fill, case.tag("wtag"), constant=case.options["wtag"] == tags.ANY)


def _inner_product(case: Case, problem: Sizes) -> None:
    batch, outputs, item = problem["mb"], problem["oc"], (problem["ic"], *problem.inputs)
    depth = math.prod(item)
    case.operations = 2 * batch * outputs * depth
    terms = depth if case.is_forward else outputs if case.direction == "BWD_D" else batch
    first, second = factor_fills(terms)
    tolerance = Tolerance(0, terms)

    def source() -> Tensor:
        return case.input((batch, *item), first, case.tag("stag")).reshape(batch, depth)

    def weights() -> Tensor:
        return _weights(case, (outputs, *item), second).reshape(outputs, depth)

    if case.is_forward:
        target = ops.matmul(source(), weights().transpose(1, 0))
        if options.has_bias(case):
            target += case.input((outputs,), _BIAS)
        stages = post_ops.stages(case, target.shape, case.tag("dtag"))
        case.result("DST", target, tolerance, case.tag("dtag"), stages)
    elif case.direction == "BWD_D":
        given = case.input((batch, outputs), first, case.tag("dtag"))
        case.result("SRC", ops.matmul(given, weights()).reshape(batch, *item), tolerance, case.tag("stag"))
    else:
        given = case.input((batch, outputs), second, case.tag("dtag"))
        gradient = ops.matmul(given.transpose(1, 0), source())
        case.result("WEI", gradient.reshape(outputs, *item), tolerance, case.tag("wtag"))
        if options.has_bias(case):
            case.result("BIA", ops.total(given, [0]), tolerance)


def _matrix_product(case: Case, problem: Shapes) -> None:
    left_shape, right_shape, *stated = problem.shapes
    if len(left_shape) < 2 or left_shape[-1] != right_shape[-2]:
        raise ModelError(f"{describe(left_shape)} cannot be multiplied by {describe(right_shape)}")
    batches = common_shape(left_shape[:-2], right_shape[:-2])
    (rows, depth), columns = left_shape[-2:], right_shape[-1]
    shape = (*batches, rows, columns)
    if stated not in ([], [shape]):
        raise ModelError(f"the product is {describe(shape)}, not {describe(stated[0])}")
    case.operations = 2 * math.prod(shape) * depth
    first, second = factor_fills(depth)

    def stacked(x: Tensor) -> Tensor:
        return (
            x.broadcast(*batches, *x.shape[-2:]).reshape(math.prod(batches), *x.shape[-2:]) if batches else x
        )

    left, right = case.input(left_shape, first, case.tag("stag")), _weights(case, right_shape, second)
    target = ops.matmul(stacked(left), stacked(right)).reshape(*shape)
    if options.has_bias(case):
        target += case.input(post_ops.masked(shape, int(case.options["bia-mask"])), _BIAS)
    stages = post_ops.stages(case, shape, case.tag("dtag"), channel_axis=len(shape) - 1)
    case.result("DST", target, Tolerance(0, depth), case.tag("dtag"), stages)


INNER_PRODUCT = options.Driver(
    {"dir": options.WEIGHTED_DIRECTIONS, **options.WEIGHTED, **options.BATCH},
    partial(parse_sizes, keys={"mb": 2, "ic": None, "oc": None}),
    _inner_product,
)
MATRIX_PRODUCT = options.Driver(
    {**options.WEIGHTED, "bia-mask": options.whole_number(2)},
    partial(parse_shapes, form="[Bx]MxK:[Bx]KxN[:[Bx]MxN]"),
    _matrix_product,
)
