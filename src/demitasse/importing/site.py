"""What the function that imports an operator is given, and the table of those functions."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from demitasse.errors import ModelError
from demitasse.importing import folding
from demitasse.importing.builder import Builder
from demitasse.importing.sizes import formulas
from demitasse.importing.values import Array, Origin, Sizes, Symbolic, Top, Value, is_real


class Converter(NamedTuple):
    """`function` takes a Site, the inputs, and the attributes by name. It gives a value, or a tuple."""

    function: Callable[..., Any]
    folds: bool  # whether constant inputs go to ONNX's own definition instead


converters: dict[str, Converter] = {}
_signature = functools.cache(inspect.signature)


def converts(*kinds: str, folds: bool = True) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        converters.update(dict.fromkeys(kinds, Converter(function, folds)))
        return function

    return decorate


class MissingOperator(ModelError):
    pass


def _unrepeated(values: Array) -> Array:
    """What an array was broadcast from."""
    return values[(*(slice(None if stride else 1) for stride in values.strides), ...)]


def learning(values: Array) -> dict[str, Any]:
    """The ParamSpec of a constant. A graph does not say what was learned, but masks and grids are round."""
    learns = _unrepeated(values).size > 1 and is_real(values.dtype) and bool(np.isfinite(values).all())
    if learns and ((values % 0.5).any() or (values == values.flat[0]).all()):
        return {}
    return {"lr_mult": 0, "decay_mult": 0}


@dataclass
class Site:
    """A node of the graph."""

    builder: Builder
    opset: int
    name: str
    output: str  # the name of its first
    run: Callable[[Any, Sequence[Any]], list[Any]]  # a graph in one of its attributes, on these inputs
    kind: str = ""
    count: int = 1  # of the outputs

    def add_many(
        self,
        kind: str,
        bottoms: Sequence[Value],
        tops: Sequence[tuple[Sizes, Any]],
        weights: Sequence[Array] = (),
        **fields: Any,
    ) -> tuple[Top, ...]:
        """A layer, with the shape and the type of each top."""
        made = [self.builder.blob(f"{self.output}_part", shape, np.dtype(dtype)) for shape, dtype in tops]
        self.builder.add(self.name, kind, list(map(self.top, bottoms)), made, weights, **fields)
        return tuple(made)

    def add(
        self,
        kind: str,
        *bottoms: Value,
        shape: Sizes | None = None,
        dtype: Any = None,
        weights: Sequence[Array] = (),
        **fields: Any,
    ) -> Top:
        """A layer whose one top is like the first bottom, unless a shape or a type is given."""
        top = bottoms[0].shape if shape is None else shape, bottoms[0].dtype if dtype is None else dtype
        return self.add_many(kind, bottoms, [top], weights, **fields)[0]

    def top(self, value: Value) -> Top:
        """Any value as a blob."""
        if isinstance(value, Top):
            return value
        site = replace(self, name=f"{self.name}_constant")
        if isinstance(value, Symbolic):
            sizes = {"size": formulas(value.numbers.flat)}
            flat = site.add("Sizes", shape=[value.numbers.size], dtype=value.dtype, sizes_param=sizes)
            return site.op("Reshape", flat, np.array(value.shape, np.int64))
        if (small := _unrepeated(value)).size < value.size:
            return site.add("Expand", small, shape=value.shape, sizes_param={"size": formulas(value.shape)})
        fields: dict[str, Any] = {
            "parameter_param": {"shape": {"dim": value.shape}},
            "param": [learning(value)],
        }
        return site.add("Parameter", shape=value.shape, dtype=value.dtype, weights=[value], **fields)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Any:
        """The one result of an operator. A Python number has the type of the first input that is none."""
        dtype = next((value.dtype for value in inputs if hasattr(value, "dtype")), None)
        values = [np.array(value, dtype) if isinstance(value, int | float) else value for value in inputs]
        return self.ops(kind, 1, values, attributes)[0]

    def ops(
        self, kind: str, count: int, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> Sequence[Any]:
        converter, given = converters.get(kind), [value for value in inputs if value is not None]
        if converter.folds if converter else folding.is_foldable(kind):
            if all(isinstance(value, np.ndarray) for value in given):
                return folding.on_constants(kind, count, inputs, attributes, self.opset)
            is_known = all(isinstance(value, np.ndarray | Symbolic) for value in given)
            if is_known and (folded := folding.on_sizes(kind, inputs, attributes)) is not None:
                return [folded]
        if not converter:
            raise MissingOperator(kind)
        site = replace(self, kind=kind, count=count)
        try:
            _signature(converter.function).bind(site, *inputs, **attributes)
        except TypeError as error:
            raise ModelError(f"its inputs and attributes are not those of {kind}: {error}") from None
        result = converter.function(site, *inputs, **attributes)
        if isinstance(result, Top) and not any(result is value for value in inputs):
            result.origin = Origin(kind, inputs)
        return result if isinstance(result, tuple) else (result,)
