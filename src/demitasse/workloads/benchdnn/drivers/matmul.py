"""matmul: batched, grouped and sparse, and with scales that are computed from its result."""

import itertools
import math
import re
from functools import partial

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Shape, Tensor, common_shape, describe
from demitasse.ops.types import FLOAT32
from demitasse.workloads.benchdnn import attributes, options, post_ops, tags
from demitasse.workloads.benchdnn.attributes import Masks
from demitasse.workloads.benchdnn.case import EPSILON, EXACT, Case, Memory, Stage, Tolerance
from demitasse.workloads.benchdnn.descriptors import WHOLE, Shapes, parse_shapes
from demitasse.workloads.benchdnn.drivers import factors
from demitasse.workloads.benchdnn.drivers.factors import Factor, Memories
from demitasse.workloads.benchdnn.fills import factor_fills
from demitasse.workloads.benchdnn.outcome import NotRun, invalid

_ENCODING = r"(?:(csr|coo|packed)(?:\+(0?\.[0-9]+|[01]\.?0*))?)?"
_SPARSITY = 0.9  # if none is given


def _masks(rank: int) -> Masks:
    return {"per_oc": 1 << rank - 1, "per_ocic": 3 << rank - 2}


def _batched(left: Factor, right: Factor) -> tuple[Tensor, Tolerance]:
    *_, depth, columns = right.values.shape
    batches = common_shape(left.values.shape[:-2], right.values.shape[:-2])

    def rows(x: Tensor) -> Tensor:
        return x.reshape(x.size // depth, depth)

    def stacked(x: Tensor) -> Tensor:
        return x.broadcast(*batches, *x.shape[-2:]).reshape(math.prod(batches), *x.shape[-2:])

    if right.values.size > depth * columns:
        return ops.matmul(stacked(left.real()), stacked(right.real())), Tolerance(0, depth)
    if integers := factors.as_bytes(left, right, depth):
        filters = right.values.reshape(depth, columns).transpose(1, 0)
        return factors.integer_product(rows(integers[0]), filters, integers[1]), EXACT
    return ops.matmul(rows(left.real()), right.real().reshape(depth, columns)), Tolerance(0, depth)


def _dense(case: Case, memories: Memories, density: float) -> tuple[Tensor, Tolerance, list[Stage]]:
    source, weights, _, target = memories
    (first, second), rank = factors.fills(case, source.shape[-1], target), len(source.shape)
    second = second._replace(density=density, kind="integer") if density < 1 else second
    left = Factor.of(case, "src", case.input(source, first), [rank - 1], _masks(rank))
    right = Factor.of(case, "wei", factors.weights(case, weights, second), [rank - 2], _masks(rank))
    if left.is_bare and right.is_bare:
        factors.choose_precision(case, source, weights)
    return *_batched(left, right), attributes.times(left.late_scale) + attributes.times(right.late_scale)


def _sparse(
    case: Case, memories: Memories, axis: int, density: float
) -> tuple[Tensor, Tolerance, list[Stage]]:
    """The source's rows (axis 0) or the weights' columns (axis 1) each hold a few values, at fixed places."""
    source, weights, _, target = memories
    if len(source.shape) != 2:
        raise invalid("a sparse matrix has two axes")
    lines, depth = target.shape[axis], source.shape[1]
    count = max(1, round(depth * density))
    case.operations = 2 * math.prod(target.shape) * count
    (first, second), (sparse, dense) = (
        factor_fills(count, target.type),
        (source, weights)[:: -1 if axis else 1],
    )
    values, other = case.array((lines, count), first, sparse.type.name), case.input(dense, second)
    case.check_memory(ops.full((*target.shape, count), 0))  # as the reference gathers them
    step = depth // count
    places = step * np.arange(count) + np.random.default_rng(0).integers(step, size=(lines, count))
    like = ops.resample(other, axis, ops.Taps(places, np.zeros(1)))
    return like.with_inputs([*like.inputs[:2], ops.cast(values, FLOAT32)]), Tolerance(0, count), []


def _with_own_scales(case: Case, target: Memory, unscaled: Tensor) -> None:
    """The policies mx and dynamic_fp: each group of the result is scaled by its largest magnitude."""
    entry, highest = attributes.entries(case.options[attributes.SCALES])["dst"], target.type.highest
    counts = attributes.grouped(entry, target.shape, -1)
    scales = case.memory("", counts, entry.type or "f32")
    pairs = [size for whole, count in zip(target.shape, counts) for size in (count, whole // count)]
    peaks = ops.largest(abs(unscaled).reshape(*pairs), range(1, len(pairs), 2))
    if entry.policy == "mx":
        stages = attributes.times(2.0 ** -math.floor(math.log2(highest)))
    else:
        least = np.finfo(np.float32).eps if not scales.type.narrow else scales.type.narrow.epsilon
        stages = [
            *attributes.over(highest),
            Stage(lambda x: ops.minimum(ops.maximum(x, float(least)), scales.type.highest)),
        ]
    stored = case.read(case.result("DST_SCALES", scales, peaks, EXACT, stages))
    # The least scale of e8m0 is too small for devices to divide by.
    divisors = attributes.spread(ops.maximum(stored, 2.0**-126), target.shape)
    saturated = Stage(lambda x: ops.minimum(ops.maximum(x / divisors, target.type.lowest), highest), EPSILON)
    case.result("DST", target, unscaled, EXACT, [saturated])
    policy, groups = entry.policy.replace("mx", "dynamic_mx"), "x".join(map(str, entry.groups))
    case.applied[attributes.SCALES]["dst"] = (
        f"dst:{(1 << len(counts)) - 1}:{scales.type.name}:{groups}:{policy}"
    )


def _finish(case: Case, target: Memory, sums: Tensor, tolerance: Tolerance, stages: list[Stage]) -> None:
    masks, entry = _masks(len(target.shape)), attributes.entries(case.options[attributes.SCALES]).get("dst")
    if entry and entry.policy in attributes.COMPUTED:
        stages += attributes.dropout(case, target)
        stages += post_ops.stages(case, target, post_ops.parse(case.options[post_ops.OPTION]), masks)
        unscaled = case.result("UNSCALED", case.memory("", target.shape), sums, tolerance, stages)
        _with_own_scales(case, target, case.read(unscaled))
    else:
        case.result("DST", target, sums, tolerance, stages + post_ops.finishing(case, target, masks))


def _grouped(case: Case, left_shape: Shape, right_shape: Shape) -> None:
    """Each group has its own rows and its own weights or, along axis 1, its own terms and its own result."""
    axis, count, *sizes = map(int, re.split("[:+]", ":".join(case.options["grouped"].split(":")[:3])))
    (*_, depth), columns = left_shape, right_shape[-1]
    fits = len(left_shape) == 2 and right_shape == (count, depth, columns)[axis:]
    if not fits or (len(sizes), sum(sizes)) != (count, left_shape[axis]):
        raise ModelError(f"the groups do not suit {describe(left_shape)} by {describe(right_shape)}")
    shape = (count, left_shape[0], columns)[1 - axis :]
    source, weights, bias, target = Memories.of(
        case, left_shape, right_shape, (count, columns), shape, tags.PLAIN
    )
    case.operations, (first, second) = 2 * math.prod(left_shape) * columns, factors.fills(case, depth, target)
    left = Factor.of(case, "src", case.input(source, first), range(2), _masks(2))
    right = Factor.of(
        case, "wei", factors.weights(case, weights, second), range(len(right_shape)), _masks(len(right_shape))
    )
    rows, others, parts = left.real(), right.real(), []
    for group, (start, end) in enumerate(itertools.pairwise([0, *itertools.accumulate(sizes)])):
        own = (
            others.slice(0, start, end) if axis else others.slice(0, group, group + 1).reshape(depth, columns)
        )
        if start < end or axis:
            parts.append(
                ops.matmul(rows.slice(axis, start, end), own) if start < end else ops.full(shape[1:], 0)
            )

    def by_group(values: Tensor) -> Tensor:
        if axis:
            return values.reshape(count, 1, values.shape[1])
        return ops.resample(values, 0, ops.Taps.picking(np.repeat(np.arange(count), sizes)))

    case.check_memory(*parts)  # before a table is made
    case.common_operand = lambda fill, type: by_group(case.array((count, 1), fill, type))
    stages = attributes.times(left.late_scale) + attributes.times(right.late_scale)
    stages += attributes.plus(by_group(case.input(bias, factors.BIAS))) if bias else []
    _finish(case, target, ops.concatenate(parts, 0), Tolerance(0, depth), stages)


def _encodings(case: Case) -> list[tuple[str, float]]:
    """Each tensor's, with its share of values that are not zero."""
    found = (re.fullmatch(_ENCODING, text) for text in case.each("encoding", 3))
    return [(own[1], 1 - float(own[2] or _SPARSITY)) if own and own[1] else ("", 1.0) for own in found]


def _matrix_product(case: Case, problem: Shapes) -> None:
    left_shape, right_shape, *stated = problem.shapes
    if case.options["grouped"]:
        options.require_default(case, "encoding")
        return _grouped(case, left_shape, right_shape)
    if not 2 <= len(left_shape) == len(right_shape) or left_shape[-1] != right_shape[-2]:
        raise ModelError(f"{describe(left_shape)} cannot be multiplied by {describe(right_shape)}")
    shape = (*common_shape(left_shape[:-2], right_shape[:-2]), left_shape[-2], right_shape[-1])
    if stated not in ([], [shape]):
        raise ModelError(f"the product is {describe(shape)}, not {describe(stated[0])}")
    bias_shape = attributes.masked(shape, int(case.options["bia-mask"]))
    memories = Memories.of(case, left_shape, right_shape, bias_shape, shape, tags.PLAIN)
    case.operations = 2 * math.prod(shape) * left_shape[-1]
    match _encodings(case):
        case ("", _), ("" | "packed", density), ("", _):
            sums, tolerance, stages = _dense(case, memories, density)
        case ("csr" | "coo", density), ("", _), ("", _):
            sums, tolerance, stages = _sparse(case, memories, 0, density)
        case ("", _), (_, density), ("", _):
            sums, tolerance, stages = _sparse(case, memories, 1, density)
        case _:
            raise NotRun("UNIMPLEMENTED", f"--encoding={case.options['encoding']}")
    stages += attributes.plus(case.input(memories.bias, factors.BIAS)) if memories.bias else []
    _finish(case, memories.target, sums, tolerance, stages)


MATRIX_PRODUCT = options.Driver(
    "matmul",
    {
        **options.WEIGHTED,
        "bia-mask": options.whole_number(2),
        # A first guess takes all of its sizes at run time anyway.
        "runtime-dims-masks": options.matching("", f"({WHOLE})?(:({WHOLE})?)?", "two masks, such as 1:0"),
        "encoding": options.matching("", ":".join([_ENCODING] * 3), "like csr+0.99::"),
        "grouped": options.matching("", rf"[01]:{WHOLE}:{WHOLE}(\+{WHOLE})*(:{WHOLE})?", "like 0:2:8+24"),
    },
    partial(parse_shapes, form="[Bx]MxK:[Bx]KxN[:[Bx]MxN]", ranks="any"),
    _matrix_product,
)
