"""Operators whose results are known before the net runs: those on constants, and those on sizes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from demitasse.errors import import_extra
from demitasse.importing.reading import onnx
from demitasse.importing.sizes import Number, apply, is_natural, product
from demitasse.importing.values import Array, Symbolic, as_objects, is_real, known

_MOST_NUMBERS = 256  # more are data, which layers compute
_MOVING = ("Concat", "Gather", "Slice")


def is_foldable(kind: str) -> bool:
    is_random = kind.startswith("Random") or kind in ("Bernoulli", "Multinomial")
    return onnx.defs.has(kind) and not is_random and kind not in ("Loop", "SequenceMap", "ImageDecoder")


def _slice(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    cuts = [slice(None)] * x.ndim
    for place, (start, stop) in enumerate(zip(starts, ends, strict=True)):
        cuts[place if axes is None else axes[place]] = slice(
            start, stop, 1 if steps is None else steps[place]
        )
    return x[tuple(cuts)]


def _divide(dividend: Array, divisor: Array) -> Array:
    return (
        dividend / divisor if is_real(dividend.dtype) else (dividend - np.fmod(dividend, divisor)) // divisor
    )


_NUMPY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Cast": lambda x, to, **_: x.astype(onnx.helper.tensor_dtype_to_np_dtype(to)),
    "Concat": lambda *parts, axis: np.concatenate([x for x in parts if x.shape != (0,)] or parts, axis),
    "Div": _divide,
    "Equal": np.equal,
    "Gather": lambda x, indices, axis=0: x.take(indices, axis),
    "Mul": np.multiply,
    "Slice": _slice,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def on_constants(
    kind: str, count: int, inputs: Sequence[Any], attributes: Mapping[str, Any], opset: int
) -> list[Any]:
    """The commonest are done here, since the library's evaluator takes longer to load than most models."""
    if kind in _NUMPY and attributes.get("to", 0) <= onnx.TensorProto.BFLOAT16:  # later types saturate
        with np.errstate(all="ignore"):
            return [np.asarray(_NUMPY[kind](*inputs, **attributes))]
    given = {f"input{index}": value for index, value in enumerate(inputs) if value is not None}
    node = onnx.helper.make_node(
        kind,
        [f"input{index}" * (value is not None) for index, value in enumerate(inputs)],
        [f"output{index}" for index in range(count)],
        **{name: value for name, value in attributes.items() if value != []},
    )
    ends = (list(map(onnx.helper.make_empty_tensor_value_info, names)) for names in (given, node.output))
    graph = onnx.helper.make_graph([node], kind, *ends)
    evaluator = import_extra("onnx.reference", "onnx").ReferenceEvaluator(graph, opsets={"": opset})
    with np.errstate(all="ignore"):
        results = evaluator.run(None, given)
    return [result if isinstance(result, list) else np.asarray(result) for result in results]


def _moved(kind: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Array | Symbolic | None:
    data, others = (inputs, []) if kind == "Concat" else (inputs[:1], inputs[1:])
    if any(isinstance(value, Symbolic) for value in others):
        return None
    return known(_NUMPY[kind](*map(as_objects, data), *others, **attributes), data[0].dtype)


def _toward_zero(dividend: Number, divisor: Number) -> Number:
    if is_natural(dividend) and is_natural(divisor):
        return apply("//", dividend, divisor)
    return apply("int", apply("/", dividend, divisor))


def _each(name: str, *more: Number) -> Callable[..., Number]:
    return lambda *operands: apply(name, *operands, *more)


def _over_all(name: str) -> Callable[..., Number]:
    return lambda *operands: functools.reduce(_each(name), operands)


_ARITHMETIC: dict[str, Callable[..., Number]] = {
    "Add": _each("+"),
    "Sub": _each("-"),
    "Mul": _each("*"),
    "Div": _each("/"),
    "Mod": _each("%"),
    "Pow": _each("pow"),
    "Sqrt": _each("pow", 0.5),
    "Neg": _each("*", -1),
    "Abs": lambda x: apply("max", x, x * -1),
    "Reciprocal": lambda x: apply("/", 1.0, x),
    "Floor": _each("floor"),
    "Ceil": _each("ceil"),
    "Min": _over_all("min"),
    "Max": _over_all("max"),
    "Where": _each("where"),
}
_TESTS: dict[str, Callable[..., Number]] = {
    "Equal": _each("=="),
    "Less": _each("<"),
    "LessOrEqual": _each("<="),
    "Greater": lambda left, right: apply("<", right, left),
    "GreaterOrEqual": lambda left, right: apply("<=", right, left),
    "Not": _each("==", 0),
    "And": _each("min"),
    "Or": _each("max"),
}


def _mapped(function: Callable[..., Number], inputs: Sequence[Any], dtype: np.dtype) -> Array | Symbolic:
    def typed(*operands: Number) -> Number:
        result = function(*operands)
        return result if dtype == np.float64 else apply("float" if is_real(dtype) else "int", result)

    return known(np.frompyfunc(typed, len(inputs), 1)(*map(as_objects, inputs)), dtype)


def _computed(kind: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Array | Symbolic | None:
    x = inputs[0]
    if kind == "Cast":
        dtype = onnx.helper.tensor_dtype_to_np_dtype(attributes["to"])
        if dtype.kind == "b":
            return _mapped(lambda number: 1 - apply("==", number, 0), inputs, dtype)
        return _mapped(_each("*", 1.0 if dtype == np.float64 else 1), inputs, dtype)
    if kind in ("ReduceProd", "ReduceMin", "ReduceMax") and x.ndim == 1:
        if attributes.get("noop_with_empty_axes"):
            return None
        flat = as_objects(x)
        result = product(flat) if kind == "ReduceProd" else _ARITHMETIC[kind.removeprefix("Reduce")](*flat)
        return known([result] if attributes.get("keepdims", 1) else result, x.dtype)
    if kind in _TESTS:
        return _mapped(_TESTS[kind], inputs, np.dtype(bool))
    if kind not in _ARITHMETIC or attributes.get("fmod"):
        return None
    dtype = inputs[kind == "Where"].dtype
    return _mapped(_toward_zero if kind == "Div" and not is_real(dtype) else _ARITHMETIC[kind], inputs, dtype)


def on_sizes(kind: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Array | Symbolic | None:
    """None if layers must compute it."""
    if any(math.prod(value.shape) > _MOST_NUMBERS for value in inputs if value is not None):
        return None
    return (_moved if kind in _MOVING else _computed)(kind, inputs, attributes)
