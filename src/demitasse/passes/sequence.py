"""What the later passes work on: steps on strided views of buffers."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from demitasse.kernels.region import Region, Slot
from demitasse.kernels.step import Step
from demitasse.ops.tensor import Shape
from demitasse.ops.types import FLOAT32
from demitasse.passes.graph import Layout, Port


class Binding(NamedTuple):
    """A slot that is the memory of an input or an output."""

    slot: Slot
    layout: Layout

    @property
    def whole(self) -> Region:
        shape = self.layout.shape if self.layout else (self.slot.size,)
        return Region.dense(shape, self.slot, channels_last=True)


@dataclass(frozen=True)
class Sequence:
    steps: list[Step]
    ports: Mapping[Hashable, Port]
    reads: Mapping[Hashable, Binding]
    results: Mapping[Hashable, Region]  # where the outputs are computed, until they are given `writes`
    writes: Mapping[Hashable, Binding] = field(default_factory=dict)
    constants: frozenset[Slot] = frozenset()  # of the reads


class Steps(list[Step]):
    """Steps under construction, with the copies that views need."""

    def __init__(self, *steps: Step) -> None:
        super().__init__(steps)
        self._copies: dict[tuple[Region, bool], Region] = {}

    def add(self, step: Step) -> None:
        if math.prod(step.shape):
            self.append(step)

    def copied(self, region: Region, channels_last: bool) -> Region:
        """Only images with their channels last stay in 16 bits."""
        dtype = FLOAT32 if region.is_narrow and not channels_last else region.slot.dtype
        copy = Region.dense(region.shape, channels_last=channels_last, dtype=dtype)
        self.add(Step.copy(region, copy))
        return copy

    def dense(self, region: Region, channels_last: bool) -> Region:
        if region.is_dense(channels_last=channels_last):
            return region
        if (region, channels_last) not in self._copies:
            self._copies[region, channels_last] = self.copied(region, channels_last)
        return self._copies[region, channels_last]

    def reshaped(self, region: Region, shape: Shape) -> Region:
        if view := region.reshape(shape):
            return view
        view = self.dense(region, region.is_narrow and shape[:2] == region.shape[:2]).reshape(shape)
        assert view
        return view
