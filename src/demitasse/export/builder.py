"""Writing an ONNX graph as Python expressions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from demitasse.errors import import_extra

onnx = import_extra("onnx", "onnx")

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
END = 2**63 - 1  # of any axis, for Slice

Sizes = Sequence[int | str | None]  # a name, or None, for a size that is known only when the graph runs


@dataclass(eq=False)
class Value:
    """A tensor of the graph. A Python float in an expression is a float32, and an int an int64."""

    graph: Builder
    name: str
    may_be_renamed: bool = False
    __array_ufunc__ = None

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> Value:
        return self if isinstance(other, int | float) and other == 0 else self.op("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self if isinstance(other, int | float) and other == 1 else self.op("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.op("Div", other)

    def cast(self, to: int) -> Value:
        return self.op("Cast", to=to)

    def sizes(self, start: int = 0, stop: int | None = None) -> Value:
        return self.op("Shape", start=start, end=stop)

    def size(self, axis: int) -> Value:
        """As a scalar."""
        return self.op("Shape").op("Gather", axis)

    def reshape(self, *parts: Value | int) -> Value:
        """0 keeps the size at that place, and -1 is whatever is left."""
        return self.op("Reshape", self.graph.join(*parts))

    def slice(self, axis: int, start: int, stop: int = END) -> Value:
        return self.op("Slice", [start], [stop], [axis])

    def with_axes(self, axes: Iterable[int]) -> Value:
        """With new axes of size one."""
        axes = list(axes)
        return self.op("Unsqueeze", axes) if axes else self


class _Node(NamedTuple):
    kind: str
    name: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]


class Builder:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        """No value takes a `reserved` name by itself."""
        self.scope = ""  # the layer at work, which starts each new name
        self.bytes = 0  # of all the constants
        self._taken, self._counts = set(reserved), Counter[str]()
        self._nodes: list[_Node] = []
        self._constants: list[Any] = []

    def unique(self, word: str) -> str:
        name = stem = f"{self.scope}/{word}"
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def constant(self, values: Any, word: str = "constant") -> Value:
        array = np.asarray(values)
        array = array.astype({"f": np.float32, "b": bool}.get(array.dtype.kind, np.int64), copy=False)
        return self.typed_constant(array, word)

    def typed_constant(self, values: Any, word: str) -> Value:
        """In the type that the values have."""
        array, value = np.asarray(values), Value(self, self.unique(word))
        self._constants.append(onnx.numpy_helper.from_array(array, value.name))
        self.bytes += array.nbytes
        return value

    def ops(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """An op with several outputs. Inputs and attributes that are None are left out."""
        values = [item if item is None or isinstance(item, Value) else self.constant(item) for item in inputs]
        outputs = [Value(self, self.unique(kind), may_be_renamed=True) for _ in range(count)]
        self._nodes.append(_Node(kind, outputs[0].name, values, outputs, attributes))
        return outputs[:]  # callers change their list

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def join(self, *parts: Value | int) -> Value:
        """One list of sizes, from lists and numbers."""
        if not any(isinstance(part, Value) for part in parts):
            return self.constant(np.array(parts, np.int64))
        return self.op("Concat", *(part if isinstance(part, Value) else [part] for part in parts), axis=0)

    def full(self, sizes: Value, value: float) -> Value:
        return self.op(
            "ConstantOfShape", sizes, value=onnx.numpy_helper.from_array(np.array([value], np.float32))
        )

    def count_to(self, stop: Value) -> Value:
        """0, 1, 2, ... as floats."""
        return self.op("Range", 0, stop, 1).cast(FLOAT)

    def named(self, value: Value, name: str) -> Value:
        value = value if value.may_be_renamed else value.op("Identity")
        value.name, value.may_be_renamed = name, False
        return value

    def part(self) -> Builder:
        """For the body of a loop, which may use this graph's values."""
        part = Builder()
        part.scope, part._taken = self.scope, self._taken
        return part

    def finish(
        self, name: str, inputs: Mapping[str, Sizes | None], outputs: Mapping[str, Sizes | None]
    ) -> Any:
        """The GraphProto. Its inputs and outputs are float32."""
        helper = onnx.helper
        nodes = [
            helper.make_node(
                node.kind,
                [value.name if value else "" for value in node.inputs],
                [value.name for value in node.outputs],
                node.name,
                **node.attributes,
            )
            for node in self._nodes
        ]
        first, last = (
            [helper.make_tensor_value_info(blob, FLOAT, sizes) for blob, sizes in ends.items()]
            for ends in (inputs, outputs)
        )
        return helper.make_graph(nodes, name, first, last, self._constants)
