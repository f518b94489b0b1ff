"""Operators that cut, pad, pick and place."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from demitasse.errors import ModelError
from demitasse.importing.operators.shapes import reshaped, transposed
from demitasse.importing.site import Site, converts
from demitasse.importing.sizes import Number, Size, formula, formulas, product
from demitasse.importing.values import Top, Value, axis_of, constants, known, numbers, replaced
from demitasse.ops.tensor import MAX_ELEMENTS

_MOST_PARTS = 4096


@converts("Slice")
def strided_slice(
    site: Site, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    firsts, stops, shape = numbers(starts, "starts"), numbers(ends, "ends"), list(x.shape)
    cut = [axis_of(axis, x.ndim) for axis in constants(axes, "axes") or range(len(firsts))]
    cuts = []
    for axis, start, stop, step in zip(
        cut, firsts, stops, constants(steps, "steps") or [1] * len(cut), strict=True
    ):
        size = x.shape[axis]
        if (start, step) == (0, 1) and (stop == size if isinstance(stop, Size) else stop >= MAX_ELEMENTS):
            continue
        is_free = any(isinstance(number, Size) for number in (size, start, stop))
        shape[axis] = None if is_free else len(range(size)[start:stop:step])
        cuts.append((axis, formula(start), formula(stop), step))
    options = dict(zip(("axis", "start", "stop", "step"), map(list, zip(*cuts))))
    return site.add("StridedSlice", x, shape=shape, strided_slice_param=options) if cuts else x


def sliced(site: Site, x: Value, axis: int, start: Number, stop: Number) -> Value:
    return site.op("Slice", x, known([start]), known([stop]), known([axis]))


def parts_of(site: Site, x: Value, axis: int, lengths: Sequence[Any]) -> tuple[Value, ...]:
    edges = list(itertools.accumulate(lengths, initial=0))
    if isinstance(edges[-1], int) and isinstance(x.shape[axis], int) and edges[-1] != x.shape[axis]:
        raise ModelError(f"parts of {list(lengths)} do not add up to {x.shape[axis]}")
    if (
        isinstance(x, Top)
        and edges[-1] == x.shape[axis]
        and all(isinstance(n, int) and n > 0 for n in lengths)
    ):
        tops = [(replaced(x.shape, axis, length), x.dtype) for length in lengths]
        return site.add_many("Slice", [x], tops, slice_param={"axis": axis, "slice_point": edges[1:-1]})
    return tuple(sliced(site, x, axis, start, stop) for start, stop in itertools.pairwise(edges))


@converts("Split", folds=False)
def split(site: Site, x: Value, split: Any = None, axis: int = 0, num_outputs: int = 0) -> tuple[Value, ...]:
    axis = axis_of(axis, x.ndim)
    length = (x.shape[axis] + (site.count - 1)) // site.count
    equal = [*[length] * (site.count - 1), x.shape[axis] - length * (site.count - 1)]
    return parts_of(site, x, axis, numbers(split, "lengths") or equal)


@converts("SplitToSequence", folds=False)
def split_to_sequence(
    site: Site, x: Value, split: Value | None = None, axis: int = 0, keepdims: int = 1
) -> list[Value]:
    axis, lengths = axis_of(axis, x.ndim), [1] if split is None else numbers(split, "lengths")
    if split is None or not split.ndim:
        size, (length,) = x.shape[axis], lengths
        if isinstance(size, Size) or isinstance(length, Size) or size > length * _MOST_PARTS:
            raise ModelError(f"the number of its parts must be fixed, and at most {_MOST_PARTS}")
        lengths = [min(length, size - start) for start in range(0, size, length)]
    parts = parts_of(site, x, axis, lengths)
    return [
        part if keepdims or split is not None else reshaped(site, part, replaced(x.shape, axis))
        for part in parts
    ]


@converts("Pad", folds=False)
def pad(
    site: Site,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    mode: str = "constant",
) -> Value:
    amounts, before, after = numbers(pads, "pads"), [0] * x.ndim, [0] * x.ndim
    padded = constants(axes, "axes") or range(x.ndim)
    for axis, first, last in zip(padded, amounts[: len(padded)], amounts[len(padded) :], strict=True):
        before[axis], after[axis] = first, last
    if not any(before + after):
        return x
    options: dict[str, Any] = {"mode": mode.upper(), "before": formulas(before), "after": formulas(after)}
    options["value"] = next(iter(constants(value, "value")), None)
    return site.add("Pad", x, shape=list(map(sum, zip(x.shape, before, after))), pad_param=options)


@converts("Gather")
def gather(site: Site, x: Value, indices: Value, axis: int = 0) -> Value:
    axis = axis_of(axis, x.ndim)
    shape = replaced(x.shape, axis, *indices.shape)
    if isinstance(indices, np.ndarray) and indices.size == 1:
        index = int(indices.item())
        return reshaped(site, sliced(site, x, axis, index, index + 1 or MAX_ELEMENTS), shape)
    return site.add("Gather", x, indices, shape=shape, gather_param={"axis": axis})


@converts("GatherElements")
def gather_elements(site: Site, x: Value, indices: Value, axis: int = 0) -> Top:
    return site.add("GatherElements", x, indices, shape=indices.shape, gather_param={"axis": axis})


@converts("GatherND")
def gather_nd(site: Site, x: Value, indices: Value, batch_dims: int = 0) -> Top:
    (depth,) = constants(known(indices.shape[-1:]), "number of coordinates")
    shape = (*indices.shape[:-1], *x.shape[batch_dims + depth :])
    return site.add("GatherND", x, indices, shape=shape, gather_param={"axis": batch_dims})


@converts("ScatterND", "ScatterElements")
def scatter(
    site: Site, x: Value, indices: Value, updates: Value, axis: int = 0, reduction: str = "none"
) -> Top:
    if reduction != "none":
        raise ModelError(f"it can only replace values, and has no reduction {reduction!r}")
    options = None if site.kind == "ScatterND" else {"axis": axis}
    return site.add(site.kind, x, indices, updates, gather_param=options)


@converts("TopK")
def top_k(
    site: Site, x: Value, k: Value, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Top, ...]:
    (count,), axis = numbers(k, "k"), axis_of(axis, x.ndim)
    tops = [(replaced(x.shape, axis, count), dtype) for dtype in (x.dtype, np.int64)]
    options = {"axis": axis, "count": formula(count), "largest": bool(largest)}
    return site.add_many("TopK", [x], tops, top_k_param=options)


@converts("NonZero")
def non_zero(site: Site, x: Value) -> Value:
    return transposed(site, site.add("NonZero", x, shape=[None, x.ndim], dtype=np.int64), [1, 0])


@converts("Compress")
def compress(site: Site, x: Value, condition: Value, axis: int | None = None) -> Value:
    places = site.op("NonZero", condition)
    x = reshaped(site, x, [product(x.shape)]) if axis is None else x
    return gather(site, x, reshaped(site, places, places.shape[1:]), axis or 0)


@converts("NonMaxSuppression")
def suppression(
    site: Site,
    boxes: Value,
    scores: Value,
    count: Value | None = None,
    overlap: Value | None = None,
    score: Value | None = None,
    center_point_box: int = 0,
) -> Top:
    options = {
        "count": formula(next(iter(numbers(count, "count")), 0)),
        "overlap_threshold": next(iter(constants(overlap, "thresholds")), 0),
        "score_threshold": next(iter(constants(score, "thresholds")), None),
        "centred": bool(center_point_box),
    }
    return site.add(site.kind, boxes, scores, shape=[None, 3], dtype=np.int64, suppression_param=options)


@converts("Trilu")
def triangle(site: Site, x: Value, k: Value | None = None, upper: int = 1) -> Value:
    rows, columns = (site.op("Range", known(0), known(size), known(1)) for size in x.shape[-2:])
    diagonals = site.op("Sub", columns, reshaped(site, rows, (*rows.shape, 1)))
    is_kept = site.op("GreaterOrEqual" if upper else "LessOrEqual", diagonals, 0 if k is None else k)
    return site.op("Where", is_kept, x, np.zeros((), x.dtype))
