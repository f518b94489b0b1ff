"""eltwise, binary, prelu and sum."""

from functools import partial

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import common_shape, describe
from demitasse.workloads.benchdnn import attributes, functions, options, post_ops, tags
from demitasse.workloads.benchdnn.case import EXACT, TINY, Case, Stage, Tolerance
from demitasse.workloads.benchdnn.descriptors import Shapes, parse_shapes, real, single
from demitasse.workloads.benchdnn.fills import GRADIENT, Fill, among
from demitasse.workloads.benchdnn.functions import FUNCTIONS, TIGHT
from demitasse.workloads.benchdnn.outcome import invalid


def _eltwise(case: Case, problem: Shapes) -> None:
    (shape,), name = problem.shapes, case.options["alg"]
    alpha, beta = (single(case.options[option]) for option in ("alpha", "beta"))
    parameters, threshold, value, slope = FUNCTIONS[name]
    if any((alpha, beta)[parameters:]):
        raise invalid(f"{name} takes no {'beta' if parameters else 'alpha or beta'}")
    functions.check_parameters(name, alpha, beta)
    data = case.memory("data", shape, case.options["dt"], case.options["tag"])
    fill = Fill(
        0 if name in functions.POSITIVE else -8, design=among(*functions.arguments(name, alpha, beta))
    )
    source, floors = case.input(data, fill), (TINY, 1)
    if case.is_forward:
        stages = [Stage(lambda x: value(x, alpha, beta), threshold, floors), *post_ops.finishing(case, data)]
        case.result("DST", data, source, EXACT, stages, over=source)
    elif slope is None:
        raise invalid(f"{name} has no backward pass")
    else:
        given, threshold = case.input(data, GRADIENT), min(threshold, TIGHT) if "_dst" in name else threshold
        stages = [Stage(lambda x: given * slope(x, alpha, beta), threshold, floors)]
        stages += attributes.dropout(case, data)
        case.result("SRC", data, source, EXACT, stages, over=given)


def _binary(case: Case, problem: Shapes) -> None:
    shapes, name = problem.shapes, case.options["alg"].lower()
    shape, types, own, strides = (
        common_shape(*shapes),
        case.each("sdt", 2),
        case.each("stag", 2),
        case.strides(3),
    )
    first = case.memory("src", shapes[0], types[0], own[0], tags.PLAIN, strides[0])
    second = case.memory("src", shapes[1], types[1], own[1], first.tag, strides[1])
    target = case.memory("dst", shape, case.options["ddt"], case.options["dtag"], first.tag, strides[2])
    left, right = case.input(first, Fill()), case.input(second, post_ops.operand_fill(name))
    stages, scale = (
        attributes.times(attributes.scale(case, "src", shapes[0])),
        attributes.scale(case, "src1", shapes[1]),
    )
    other = right * scale
    if name == "select":
        condition = case.input(case.memory("", shapes[0], "s8", first.tag), post_ops.CONDITION)
        stages.append(Stage(lambda x: ops.where(condition, x, other)))
    else:
        stages.append(post_ops.binary(name, other))
    case.result(
        "DST", target, left.broadcast(*shape), EXACT, stages + post_ops.finishing(case, target), over=left
    )


def _prelu(case: Case, problem: Shapes) -> None:
    (shape, own_shape), types, own = problem.shapes, case.each("sdt", 2), case.each("stag", 2, tags.ANY)
    if common_shape(shape, own_shape) != shape:
        raise ModelError(f"weights of {describe(own_shape)} do not suit {describe(shape)}")
    data = case.memory("data", shape, types[0], own[0])
    weights = case.memory("wei", own_shape, types[1], own[1], data.tag)
    x, slopes = case.input(data, Fill()), case.input(weights, Fill(-4, 4, 1 / 4))
    if case.is_forward:
        case.result("DST", data, ops.where(x > 0, x, slopes * x), EXACT, post_ops.finishing(case, data))
        return
    given, axes = case.input(data, Fill(-2, 2)), [axis for axis, size in enumerate(own_shape) if size == 1]
    case.result("SRC", data, ops.where(x > 0, given, slopes * given), EXACT)
    case.result("WEI", weights, ops.dot(ops.minimum(x, 0), given, axes), Tolerance(0, x.size // slopes.size))


def _sum(case: Case, problem: Shapes) -> None:
    (shape,), types = problem.shapes, case.options["sdt"].split(":")
    scales = [single(text) for text in case.each("scales", len(types))]
    sources = [case.memory("src", shape, *given) for given in zip(types, case.each("stag", len(types)))]
    target = case.memory("dst", shape, case.options["ddt"], case.options["dtag"], sources[0].tag)
    first, *others = (case.input(memory, Fill()) for memory in sources)
    stages = attributes.times(scales[0])
    stages += [post_ops.binary("add", x * scale) for x, scale in zip(others, scales[1:])]
    case.result("DST", target, first, EXACT, stages + post_ops.finishing(case, target), over=first)


ELTWISE = options.Driver(
    "eltwise",
    {
        "dir": options.DATA_DIRECTIONS,
        **options.ONE_FORMAT,
        "alg": options.one_of(*sorted(FUNCTIONS, key="relu".__ne__), prefix="eltwise_", **functions.ALIASES),
        "alpha": options.real_number(0),
        "beta": options.real_number(0),
        "inplace": options.FLAG,
        **options.BATCH,
    },
    partial(parse_shapes, form="AxBx..."),
    _eltwise,
    lambda chosen: f"alg:{functions.full_name(chosen['alg'])} alpha:{chosen['alpha']} beta:{chosen['beta']}",
)
BINARY = options.Driver(
    "binary",
    {
        **options.TWO_FORMATS,
        "stag": options.tag(f"{tags.PLAIN}:{tags.ANY}"),
        **options.STRIDES,
        "alg": options.one_of(*map(str.upper, post_ops.BINARY), "SELECT", prefix="binary_"),
        "inplace": options.FLAG,
    },
    partial(parse_shapes, form="AxBx...:Ax1x...", ranks="padded"),
    _binary,
    lambda chosen: f"alg:binary_{chosen['alg'].lower()}",
)
PRELU = options.Driver(
    "prelu",
    {
        "dir": options.one_of("FWD_D", "FWD_I", "BWD_DW"),
        "sdt": options.data_type(),
        "stag": options.tag(tags.PLAIN),
    },
    partial(parse_shapes, form="AxBx...:1xBx...", ranks="padded"),
    _prelu,
)
SUM = options.Driver(
    "sum",
    {
        **options.TWO_FORMATS,
        "sdt": options.data_type("f32:f32"),
        "scales": options.each("1", real),
        "inplace": options.FLAG,
    },
    partial(parse_shapes, form="AxBx..."),
    _sum,
)
