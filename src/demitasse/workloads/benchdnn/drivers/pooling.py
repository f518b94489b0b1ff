"""pool and lrn."""

import math
from functools import partial

from demitasse import ops
from demitasse.ops.tensor import Tensor
from demitasse.workloads.benchdnn import options, post_ops, tags
from demitasse.workloads.benchdnn.case import EPSILON, EXACT, Case, Tolerance
from demitasse.workloads.benchdnn.descriptors import Axis, Sizes, parse_sizes
from demitasse.workloads.benchdnn.drivers.geometry import Geometry
from demitasse.workloads.benchdnn.fills import GRADIENT, Fill, among
from demitasse.workloads.benchdnn.outcome import invalid

_POOLINGS = {"max": "max", "avg_np": "avg_exclude_padding", "avg_p": "avg_include_padding"}
_RESPONSES = {"ACROSS": "across_channels", "WITHIN": "within_channel"}


def _pooling(case: Case, problem: Sizes) -> None:
    geometry, algorithm = Geometry(problem.axes), case.options["alg"]
    source, target = (
        case.memory(
            role, (problem["mb"], problem["ic"], *sizes), type, case.options["tag"], tags.CHANNELS_LAST
        )
        for role, sizes, type in zip(("src", "dst"), (problem.inputs, problem.outputs), case.each("dt", 2))
    )
    case.check_memory(ops.full(target.shape, 0))  # before any table of the windows is made
    window, blind = geometry.window, geometry.blind()
    if algorithm == "avg_np" and blind.any():
        raise invalid("a window that lies wholly on the padding has no average")
    tolerance = Tolerance(0 if algorithm == "max" else 10 * EPSILON, window.taps)

    def images() -> Tensor:
        return geometry.met(case.input(source, Fill(-32, 32)))

    def averaged(sums: Tensor) -> Tensor:
        if algorithm == "avg_p":
            return sums * (1 / window.taps)
        return sums * ops.window_shares(window, geometry.inputs, geometry.outputs, None)

    if case.is_forward:
        if algorithm == "max":
            pooled, tolerance = ops.max_pool(images(), window, geometry.outputs), EXACT
            pooled = ops.where(ops.table(blind), source.type.lowest, pooled) if blind.any() else pooled
        else:
            pooled = averaged(ops.sum_pool(images(), window, geometry.outputs))
        case.result("DST", target, pooled, tolerance, post_ops.finishing(case, target))
        return
    given = case.input(target, Fill(1, 32))  # positive, so that no sum cancels
    if algorithm == "max":
        gradient = ops.max_pool_gradient(images(), given, window)
    else:
        gradient = ops.sum_pool_gradient(averaged(given), window, geometry.inputs)
    case.result("SRC", source, geometry.widened(gradient), tolerance)


def _gentle(problem: Sizes) -> Fill:
    """Data so small that the gradient through the neighbours cannot cancel the direct one."""
    strength, k = abs(problem.real("alpha")) * max(4 * abs(problem.real("beta")), 1), problem.real("k")
    largest = min(math.sqrt(k / 4 / strength), 32) if strength and k > 0 else 32
    return Fill(-32, 32, design=among(*(largest * step / 8 for step in range(-8, 9))))


def _local_response(case: Case, problem: Sizes) -> None:
    shape = (problem["mb"], problem["ic"], *problem.inputs)
    data = case.memory("data", shape, case.options["dt"], case.options["tag"], tags.CHANNELS_LAST)
    reach, across = (problem["ls"] - 1) // 2, case.options["alg"] == "ACROSS"
    summands = problem["ls"] ** (1 if across else len(problem.axes))
    scale, beta = problem.real("alpha") / summands, problem.real("beta")

    def around(x: Tensor, of_squares: bool) -> Tensor:
        if across:
            side = min(reach, shape[1])
            return ops.neighbour_sum(x, side, side, of_squares=of_squares)
        x = x * x if of_squares else x
        axes = [Axis(size, size, 2 * reach + 1, pad=reach) for size in problem.inputs]
        return ops.sum_pool(x, Geometry(axes).window, problem.inputs) if axes else x

    source = case.input(data, Fill(-32, 32) if case.is_forward else _gentle(problem))
    base = problem.real("k") + scale * around(source, of_squares=True)
    tolerance = Tolerance(3 * EPSILON * summands, summands)
    if case.is_forward:
        case.result("DST", data, source * base**-beta, tolerance, post_ops.finishing(case, data))
    else:
        direct = case.input(data, GRADIENT) * base**-beta
        gradient = direct - 2 * scale * beta * source * around(direct * source / base, of_squares=False)
        scaled = tolerance if problem.real("k") > 0 else tolerance._replace(scale="one")
        case.result("SRC", data, gradient, scaled)


POOLING = options.Driver(
    "pooling",
    {
        "dir": options.DATA_DIRECTIONS,
        **options.ONE_FORMAT,
        "alg": options.spelt_out(_POOLINGS, "pooling_"),
        **options.BATCH,
    },
    partial(parse_sizes, keys={"mb": 2, "ic": None}, fields=Axis._fields),
    _pooling,
    lambda chosen: f"alg:pooling_{_POOLINGS[chosen['alg']]}",
)
LOCAL_RESPONSE = options.Driver(
    "lrn",
    {
        "dir": options.DATA_DIRECTIONS,
        **options.ONE_FORMAT,
        "alg": options.spelt_out(_RESPONSES, "lrn_"),
        **options.BATCH,
    },
    partial(parse_sizes, keys={"mb": 2, "ic": None, "ls": 5, "alpha": 1 / 8192, "beta": 0.75, "k": 1.0}),
    _local_response,
    lambda chosen: f"alg:lrn_{_RESPONSES[chosen['alg']]}",
)
