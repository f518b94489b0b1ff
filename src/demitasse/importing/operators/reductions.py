"""Sums and extremes over axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demitasse.importing.site import Site, converts
from demitasse.importing.sizes import Number, apply
from demitasse.importing.values import Top, Value, axis_of, constants, is_real, known
from demitasse.ops.tensor import MAX_ELEMENTS


def reduced(
    site: Site, operation: str, x: Value, axes: Sequence[int], keeps: bool = True, dtype: Any = None
) -> Value:
    if not axes:
        return x
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keeps or axis not in axes]
    options = {"operation": operation, "axis": list(axes), "keep_axes": keeps}
    return site.add("Reduce", x, shape=shape, dtype=dtype, reduce_param=options)


def _chosen(x: Value, axes: Any, may_be_none: int) -> list[int]:
    return sorted(
        {axis_of(axis, x.ndim) for axis in constants(axes, "axes") or range(0 if may_be_none else x.ndim)}
    )


@converts(*(f"Reduce{name}" for name in ("L1", "L2", "LogSum", "Max", "Mean", "Min", "Sum", "SumSquare")))
def reduce(site: Site, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
    name, chosen = site.kind.removeprefix("Reduce"), _chosen(x, axes, noop_with_empty_axes)
    if name in ("L1", "L2", "SumSquare"):
        x = site.op("Abs", x) if name == "L1" else site.op("Pow", x, 2)
    y = reduced(site, name.upper() if name in ("Max", "Mean", "Min") else "SUM", x, chosen, bool(keepdims))
    if x.dtype == bool:  # there may be nothing to reduce
        return site.op("Clip", y, 0, 1)
    y = site.op("Sqrt" if name == "L2" else "Log", y) if name in ("L2", "LogSum") else y
    if name in ("L2", "LogSum", "Mean") and not is_real(x.dtype):
        return site.add("Pointwise", y, pointwise_param={"operation": "TRUNCATE"})
    return y


@converts("ArgMax", "ArgMin")
def arg_max(site: Site, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    x = x if site.kind == "ArgMax" else site.op("Neg", x)
    operation = "LAST_ARG_MAX" if select_last_index else "ARG_MAX"
    return reduced(site, operation, x, [axis_of(axis, x.ndim)], bool(keepdims), np.int64)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(site: Site, x: Value) -> Top:
    options = {"pool": "MAX" if site.kind == "GlobalMaxPool" else "AVE", "global_pooling": True}
    return site.add("Pooling", x, shape=(*x.shape[:2], *[1] * (x.ndim - 2)), pooling_param=options)


def _shifted(site: Site, x: Value, axis: int, before: Number, after: Number, filling: float) -> Value:
    pads: list[Any] = [0] * 2 * x.ndim
    pads[axis], pads[axis + x.ndim] = before, after
    return site.op("Pad", x, known(pads), filling)


def _running(site: Site, kind: str, x: Value, axis: int, direction: int) -> Value:
    """Sums or products so far, in rounds that each double how far they reach."""
    size = x.shape[axis]
    for power in range((size - 1 if isinstance(size, int) else MAX_ELEMENTS).bit_length()):
        distance = apply("min", 2**power, size) * direction
        x = site.op(kind, x, _shifted(site, x, axis, distance, distance * -1, int(kind == "Mul")))
    return x


@converts("CumSum")
def running_sum(site: Site, x: Value, axis: Value, exclusive: int = 0, reverse: int = 0) -> Value:
    along, direction = axis_of(constants(axis, "axis")[0], x.ndim), -1 if reverse else 1
    y = _running(site, "Add", x, along, direction)
    return _shifted(site, y, along, direction, -direction, 0) if exclusive else y


@converts("ReduceProd")
def reduce_product(
    site: Site, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    chosen = _chosen(x, axes, noop_with_empty_axes)
    for axis in chosen:
        running = _running(
            site, "Mul", _shifted(site, x, axis, 0, 1, 1), axis, -1
        )  # the 1 is for an empty axis
        x = site.op("Gather", running, known([0]), axis=axis)
    return x if keepdims else site.op("Squeeze", x, chosen)
