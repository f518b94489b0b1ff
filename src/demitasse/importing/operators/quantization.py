"""QuantizeLinear and DequantizeLinear. A pair rounds a blob, and a product of bytes runs in int8."""

from typing import Any

import numpy as np

from demitasse.errors import ModelError
from demitasse.importing.site import Site, converts
from demitasse.importing.values import Array, Top, Value, axis_of, constant
from demitasse.ops.quantization import MOST_TERMS, SMALL_PAIR, largest_pairs


def _rounding(step: Any, zero_point: Any = None) -> dict[str, Any] | None:
    """The QuantizationParameter, if there is one constant scale for bytes."""
    zero_point = np.zeros((), np.uint8) if zero_point is None else zero_point
    if not all(isinstance(item, np.ndarray) and item.size == 1 for item in (step, zero_point)):
        return None
    if zero_point.dtype.name not in ("uint8", "int8") or not step.item() > 0:
        return None
    unsigned = zero_point.item() + 128 * (zero_point.dtype.name == "int8")
    return {"bw_layer_in": 8, "scale_in": [1 / step.item()], "zero_point_in": [unsigned]}


def _along(values: Array, axis: int, rank: int) -> Array:
    if values.size == 1:
        return values.astype(np.float32).reshape(())
    return values.astype(np.float32).reshape(-1, *[1] * (rank - 1 - axis_of(axis, rank)))


@converts("QuantizeLinear")
def quantize_linear(
    site: Site, x: Value, step: Value, zero_point: Value | None = None, axis: int = 1, saturate: int = 1
) -> Value:
    """The bytes as numbers. These layers are dropped if only DequantizeLinear reads them."""
    if not (rounding := _rounding(step, zero_point)):
        raise ModelError("activations must become int8 or uint8, with one constant and positive scale")
    rounded = site.add("Power", x, quantization_param=rounding)
    zero = np.zeros((), np.uint8) if zero_point is None else constant(zero_point, "zero point")
    power = {"scale": rounding["scale_in"][0], "shift": zero.item() + 0.5}
    numbers = site.op("Floor", site.add("Power", rounded, power_param=power))
    numbers.dtype = zero.dtype
    return numbers


@converts("DequantizeLinear", folds=False)
def dequantize_linear(
    site: Site, x: Value, step: Value, zero_point: Value | None = None, axis: int = 1
) -> Value:
    if isinstance(x, Top) and x.origin and x.origin.kind == "QuantizeLinear":
        source, *given = x.origin.inputs
        zero = np.zeros((), x.dtype) if zero_point is None else zero_point
        if (rounding := _rounding(*given)) == _rounding(step, zero):
            return site.add("Power", source, quantization_param=rounding)
    steps = _along(constant(step, "scale"), axis, x.ndim)
    zeros = _along(np.zeros(()) if zero_point is None else constant(zero_point, "zero point"), axis, x.ndim)
    if not isinstance(x, np.ndarray):
        return site.op("Mul", site.op("Sub", site.add("Power", x, dtype=np.float32), zeros), steps)
    numbers = x.astype(np.float32) - zeros
    values = np.asarray(numbers * steps)
    if numbers.size and numbers.min() >= -128 and numbers.max() <= 127 and steps.min() >= 1e-30:
        site.builder.steps[id(values)] = values, steps
    return values


def in_int8(site: Site, x: Value, weights: Array, axis: int = 0) -> dict[str, Any]:
    """The field that makes a product run in int8, if it can. The weights' `axis` counts its outputs."""
    origin = x.origin if isinstance(x, Top) else None
    if not origin or origin.kind != "DequantizeLinear" or id(weights) not in site.builder.steps:
        return {}
    numbers, step, *zero_point = origin.inputs
    rounding = _rounding(step, *zero_point or [np.zeros((), numbers.dtype)])
    steps, outputs = site.builder.steps[id(weights)][1], weights.shape[axis]
    if not rounding or steps.ndim not in (0, weights.ndim - axis) or weights.size // outputs > MOST_TERMS:
        return {}
    steps = np.broadcast_to(steps.ravel(), outputs)
    small_pairs = bool((np.rint(largest_pairs(np.moveaxis(weights, axis, 0)) / steps) <= SMALL_PAIR).all())
    given = {"bw_params": 8, "weight_step": steps.tolist(), "small_pairs": small_pairs}
    return {"quantization_param": rounding | given}
