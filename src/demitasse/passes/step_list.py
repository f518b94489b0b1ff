"""What the later passes work on: steps on strided views of buffers."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.ops import free
from demitasse.ops.tensor import Shape
from demitasse.ops.types import FLOAT32
from demitasse.passes.graph import Layout, Port


class Binding(NamedTuple):
    """A buffer that is the memory of an input or an output."""

    buffer: VirtualBuffer
    layout: Layout

    @property
    def whole(self) -> StridedView:
        shape = self.layout.shape if self.layout else (self.buffer.size,)
        return StridedView.dense(shape, self.buffer, channels_last=True)


@dataclass(frozen=True)
class StepList:
    steps: list[Step]
    ports: Mapping[Hashable, Port]
    reads: Mapping[Hashable, Binding]
    results: Mapping[Hashable, StridedView]  # where the outputs are computed, until they are given `writes`
    writes: Mapping[Hashable, Binding] = field(default_factory=dict)
    constants: frozenset[VirtualBuffer] = frozenset()  # of the reads


class StepBuilder(list[Step]):
    """Steps under construction, with the copies that views need."""

    def __init__(self, *steps: Step) -> None:
        super().__init__(steps)
        self._copies: dict[Hashable, StridedView] = {}

    def add(self, step: Step) -> None:
        if math.prod(step.shape):
            self.append(step)

    def copied(self, view: StridedView, channels_last: bool) -> StridedView:
        """Only images with their channels last stay in 16 bits."""
        dtype = FLOAT32 if view.is_16_bit and not channels_last else view.buffer.dtype
        copy = StridedView.dense(view.shape, channels_last=channels_last, dtype=dtype)
        self.add(Step.copy(view, copy))
        return copy

    def dense(self, view: StridedView, channels_last: bool) -> StridedView:
        if view.is_dense(channels_last=channels_last):
            return view
        if (key := free.key((view, channels_last))) not in self._copies:
            self._copies[key] = self.copied(view, channels_last)
        return self._copies[key]

    def _as_images(self, view: StridedView, shape: Shape) -> StridedView | None:
        """A copy with its channels last, if the view's neighbours become channels, as in a shuffle."""
        if len(shape) < 3 or view.is_16_bit or 1 not in view.strides:
            return None
        images = StridedView.dense(shape, channels_last=True, dtype=view.buffer.dtype)
        target = images.reshape(view.shape)
        if not images.has_channels_last or not target or target.strides[view.strides.index(1)] >= shape[1]:
            return None
        self.add(Step.copy(view, target))
        return images

    def reshaped(self, view: StridedView, shape: Shape) -> StridedView:
        if result := view.reshape(shape):
            return result
        if result := self._as_images(view, shape):
            return result
        result = self.dense(view, view.is_16_bit and shape[:2] == view.shape[:2]).reshape(shape)
        assert result
        return result
