"""Sums and extremes over axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demitasse.importing.site import Site, converts
from demitasse.importing.sizes import apply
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


@converts(*(f"Reduce{name}" for name in ("L1", "L2", "LogSum", "Max", "Mean", "Min", "Sum", "SumSquare")))
def reduce(site: Site, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
    name, given = site.kind.removeprefix("Reduce"), constants(axes, "axes")
    chosen = sorted({axis_of(axis, x.ndim) for axis in given or range(0 if noop_with_empty_axes else x.ndim)})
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


@converts("CumSum")
def running_sum(site: Site, x: Value, axis: Value, exclusive: int = 0, reverse: int = 0) -> Value:
    """In rounds, each of which doubles how far the sums reach."""
    along = axis_of(constants(axis, "axis")[0], x.ndim)

    def shifted(values: Value, distance: Any) -> Value:
        pads = [0] * 2 * x.ndim
        pads[along], pads[along + x.ndim] = (
            (distance * -1, distance) if reverse else (distance, distance * -1)
        )
        return site.op("Pad", values, known(pads))

    size = x.shape[along]
    for power in range((size - 1 if isinstance(size, int) else MAX_ELEMENTS).bit_length()):
        x = site.op("Add", x, shifted(x, apply("min", 2**power, size)))
    return shifted(x, 1) if exclusive else x
