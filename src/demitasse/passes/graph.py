"""What the first passes work on: tensors in the order in which they run, between named inputs and outputs."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demitasse.devices.base import CpuTraits, Traits
from demitasse.devices.precision import Precision
from demitasse.kernels.step import storage
from demitasse.ops.tensor import Read, Reshape, Table, Tensor
from demitasse.ops.types import FLOAT32


class Target(NamedTuple):
    traits: Traits
    precision: Precision = "fp32"
    overlaps: bool = False  # whether steps that share no buffer run side by side

    @property
    def image_type(self) -> np.dtype:
        is_float32 = isinstance(self.traits, CpuTraits) and not self.traits.has_bfloat_tiles
        return FLOAT32 if is_float32 else storage(self.precision)


class ChannelsLast(NamedTuple):
    batch: int
    channels: int
    positions: int
    dtype: np.dtype = FLOAT32  # or one of the 16-bit types

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.batch, self.channels, self.positions


Layout = ChannelsLast | None  # None is row-major, as users see it


class Port(NamedTuple):
    """All that the passes know of an input or an output. An output may be given a layout of their choice."""

    name: str
    size: int
    dtype: np.dtype = FLOAT32
    layout: Layout = None  # in which it is read
    rarely_changes: bool = False  # then it stays row-major, and what follows from it alone is worth keeping


@dataclass(frozen=True)
class Graph:
    """All outputs are computed from the inputs' old values. Keys are the sources of `Read`s."""

    tensors: list[Tensor]
    outputs: Mapping[Hashable, Tensor]
    ports: Mapping[Hashable, Port]

    def uses(self) -> Counter[Tensor]:
        return Counter([*self.outputs.values(), *[item for tensor in self.tensors for item in tensor.inputs]])

    def is_constant(self, source: Hashable) -> bool:
        return self.ports[source].rarely_changes and source not in self.outputs

    def constants(self) -> set[Tensor]:
        """The tensors that stay the same from run to run."""
        found: set[Tensor] = set()
        for tensor in self.tensors:
            if tensor.inputs:
                if found.issuperset(tensor.inputs):
                    found.add(tensor)
            elif not isinstance(tensor.op, Read) or self.is_constant(tensor.op.source):
                found.add(tensor)
        return found

    def of_kind(self, kind: type) -> list[Tensor]:
        return [tensor for tensor in self.tensors if isinstance(tensor.op, kind)]

    def rewritten(self, rule: Callable[[Tensor, Tensor], Tensor], at: Iterable[Tensor]) -> "Graph":
        """Each tensor `at` gives way, in turn, to `rule(tensor with its new inputs, tensor as it was)`.

        Tensors that the rule makes run in the place of the one that they replace. Unused ones are dropped.
        """
        if not (places := set(at)):
            return self
        replaced: dict[Tensor, Tensor] = {}
        order: dict[Tensor, None] = {}
        is_untouched = replaced.keys().isdisjoint
        for old in self.tensors:
            new = (
                old if is_untouched(old.inputs) else old.with_inputs([replaced.get(i, i) for i in old.inputs])
            )
            result = rule(new, old) if old in places else new
            if result is new:
                order[new] = None
            else:
                order.update(dict.fromkeys(unplaced(result, order)))
            if result is not old:
                replaced[old] = result
        if not replaced:
            return self
        outputs = {key: replaced.get(tensor, tensor) for key, tensor in self.outputs.items()}
        return Graph(needed(order, outputs.values()), outputs, self.ports)


def unplaced(result: Tensor, placed: Mapping[Tensor, None]) -> list[Tensor]:
    found, waiting = set(), [result]
    while waiting:
        if (tensor := waiting.pop()) not in placed and tensor not in found:
            found.add(tensor)
            waiting += tensor.inputs
    return sorted(found, key=lambda tensor: tensor.serial)


def needed(order: Iterable[Tensor], results: Iterable[Tensor]) -> list[Tensor]:
    wanted, kept = set(results), []
    for tensor in reversed(list(order)):
        if tensor in wanted:
            kept.append(tensor)
            wanted.update(tensor.inputs)
    return kept[::-1]


def unshaped(tensor: Tensor) -> Tensor:
    """What a tensor is a reshaped view of, or else itself."""
    while isinstance(tensor.op, Reshape):
        tensor = tensor.inputs[0]
    return tensor


def is_given(tensor: Tensor) -> bool:
    return isinstance(tensor.op, Read | Table)
