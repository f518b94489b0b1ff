"""Arithmetic, comparisons and casts."""

import functools
import math
from typing import Any

import numpy as np

from demitasse.errors import ModelError
from demitasse.importing.operators import patterns
from demitasse.importing.operators.products import inner_product
from demitasse.importing.reading import onnx
from demitasse.importing.site import Site, converts, learning
from demitasse.importing.values import Top, Value, broadcast, is_real

_TESTS = {"Equal": "EQUAL", "Less": "LESS", "LessOrEqual": "LESS_OR_EQUAL"}
_EXTREMES = {"Max": "MAXIMUM", "Min": "MINIMUM", "Or": "MAXIMUM", "And": "MINIMUM"}


def _pointwise(site: Site, operation: str, *operands: Value, dtype: Any = None) -> Top:
    shape, options = broadcast(*(x.shape for x in operands)), {"operation": operation}
    return site.add("Pointwise", *operands, shape=shape, dtype=dtype, pointwise_param=options)


def _scalar(operand: Value, x: Value) -> float | None:
    is_single = isinstance(operand, np.ndarray) and operand.size == 1 and operand.ndim <= x.ndim
    return float(operand.item()) if is_single else None  # type: ignore[union-attr]


def lined_up(operand: Value | None, x: Value) -> dict[str, int] | None:
    """The fields of Scale or Bias, if the operand is a constant that spans some neighbouring axes of x."""
    if not isinstance(operand, np.ndarray) or operand.ndim > x.ndim or operand.size < 2:
        return None
    shape = (1,) * (x.ndim - operand.ndim) + operand.shape
    long = [axis for axis, size in enumerate(shape) if size != 1]
    start, stop = long[0], long[-1] + 1
    return {"axis": start, "num_axes": stop - start} if shape[start:stop] == x.shape[start:stop] else None


def spanned(operand: Any, x: Value, fields: dict[str, int]) -> Any:
    return operand.reshape(x.shape[fields["axis"] :][: fields["num_axes"]])


def _combined(site: Site, left: Value, right: Value, adds: bool) -> Top:
    for x, operand in patterns.both_ways([left, right]):
        if (number := _scalar(operand, x)) is not None:
            return site.add("Power", x, power_param={"shift" if adds else "scale": number})
        if fields := lined_up(operand, x):
            kind, weights = "Bias" if adds else "Scale", [spanned(operand, x, fields)]
            options: dict[str, Any] = {f"{kind.lower()}_param": fields, "param": [learning(operand)]}
            return site.add(kind, x, weights=weights, **options)
    if left.shape == right.shape:
        return site.add("Eltwise", left, right, eltwise_param={"operation": "SUM" if adds else "PROD"})
    return _pointwise(site, "ADD" if adds else "MULTIPLY", left, right)


@converts("Add")
def add(site: Site, left: Value, right: Value) -> Top:
    for y, bias in patterns.both_ways([left, right]):
        x, weights = patterns.inputs_of(y, "MatMul") or [y, y]
        is_learned = isinstance(weights, np.ndarray) and isinstance(bias, np.ndarray)
        if is_learned and weights.ndim == 2 and bias.shape == weights.shape[1:]:
            return inner_product(site, x, weights, bias, transposed=True)
    return _combined(site, left, right, adds=True)


@converts("Mul")
def multiply(site: Site, left: Value, right: Value) -> Top:
    if x := patterns.gelu_input(left, right):
        return site.add("GELU", x)
    if x := patterns.swish_input(left, right):
        return site.add("Swish", x)
    return _combined(site, left, right, adds=False)


@converts("Sub")
def subtract(site: Site, left: Value, right: Value) -> Top:
    if (number := _scalar(right, left)) is not None:
        return site.add("Power", left, power_param={"shift": -number})
    if (number := _scalar(left, right)) is not None:
        return site.add("Power", right, power_param={"scale": -1, "shift": number})
    return _pointwise(site, "SUBTRACT", left, right)


@converts("Mod")
def remainder(site: Site, left: Value, right: Value, fmod: int = 0) -> Top:
    if not fmod:
        return _pointwise(site, "REMAINDER", left, right)
    rest = _pointwise(site, "REMAINDER", site.op("Abs", left), site.op("Abs", right))
    return site.op("Mul", rest, site.op("Sign", left))


@converts("Div")
def divide(site: Site, left: Value, right: Value) -> Top:
    if not is_real(left.dtype):
        multiple = site.op("Sub", left, remainder(site, left, right, fmod=1))
        return _pointwise(site, "ROUND", _pointwise(site, "DIVIDE", multiple, right))
    number = _scalar(right, left)
    if number and abs(math.frexp(number)[0]) == 0.5 and abs(number) > 1e-30:  # its reciprocal is exact
        return site.add("Power", left, power_param={"scale": 1 / number})
    return _pointwise(site, "DIVIDE", left, right)


@converts("Pow")
def power(site: Site, base: Value, exponent: Value) -> Top:
    if (number := _scalar(exponent, base)) is not None:
        y = site.add("Power", base, power_param={"power": number})
    else:
        y = _pointwise(site, "POWER", base, exponent)
    if is_real(base.dtype):
        return y
    return _pointwise(
        site, "TRUNCATE", site.add("Power", y, power_param={"scale": 1 + 2**-22})
    )  # pow may be low


@converts(*_EXTREMES)
def extreme(site: Site, *operands: Value) -> Value:
    return functools.reduce(lambda a, b: _pointwise(site, _EXTREMES[site.kind], a, b), operands)


@converts("Sum", "Mean")
def total(site: Site, *operands: Value) -> Value:
    y = functools.reduce(functools.partial(site.op, "Add"), operands)
    return y if site.kind == "Sum" else site.op("Div", y, len(operands))


@converts(*_TESTS, "Greater", "GreaterOrEqual")
def compare(site: Site, left: Value, right: Value) -> Top:
    operands = (left, right) if site.kind in _TESTS else (right, left)
    return _pointwise(site, _TESTS[site.kind.replace("Greater", "Less")], *operands, dtype=bool)


@converts("Not")
def negate(site: Site, x: Value) -> Top:
    return site.add("Power", x, power_param={"scale": -1, "shift": 1})


@converts("Xor")
def differ(site: Site, left: Value, right: Value) -> Top:
    return site.op("Not", site.op("Equal", left, right))


@converts("Where")
def where(site: Site, condition: Value, then: Value, otherwise: Value) -> Top:
    return _pointwise(site, "WHERE", condition, then, otherwise, dtype=then.dtype)


@converts("Cast")
def cast(site: Site, x: Value, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """Blobs are float32, so a cast to another real type keeps the values."""
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(to))
    if dtype.kind not in "biu" and dtype.name not in ("float16", "bfloat16", "float32", "float64"):
        raise ModelError(f"blobs cannot stand for {dtype.name}")
    if dtype == x.dtype:
        return x
    if dtype.kind == "b":
        return site.op("Not", site.op("Equal", x, 0))
    if is_real(x.dtype) and not is_real(dtype):
        return _pointwise(site, "TRUNCATE", x, dtype=dtype)
    return site.add("Split", x, dtype=dtype)


@converts("CastLike", folds=False)
def cast_like(site: Site, x: Value, like: Value, saturate: int = 1, round_mode: str = "up") -> Value:
    return site.op("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(like.dtype))
