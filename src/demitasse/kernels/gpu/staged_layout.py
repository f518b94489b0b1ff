"""What a block of the staged convolution takes on, and where that lies in its shared memory. See staged.c."""

import itertools
import math
import operator
from typing import NamedTuple

from demitasse.kernels.correlation import Correlation
from demitasse.kernels.view import divide_up

_VECTORS_IN_BANKS = 8


class Axis(NamedTuple):
    outputs: int
    size: int  # of the images
    taps: int
    stride: int
    dilation: int
    pad: int

    def reach(self, outputs: int, taps: int) -> int:
        return (outputs - 1) * self.stride + (taps - 1) * self.dilation + 1

    def span(self, pixels: int) -> range:
        """What a lane slides along. One with a whole row knows where the padding is."""
        reach = self.reach(pixels, self.taps)
        inside = range(max(self.pad, 0), min(self.pad + self.size, reach))
        return inside if inside and pixels == self.outputs else range(reach)


class Sizes(NamedTuple):
    batch: int
    groups: int
    channels: int
    filters: int
    z: Axis
    y: Axis
    x: Axis
    groups_share_filters: bool

    @classmethod
    def of(cls, problem: Correlation) -> "Sizes":
        window, (batch, _, *sizes) = problem.window.in_three_dimensions(), problem.patches.images.shape
        outputs, images = ((1, 1, *own)[-3:] for own in (problem.patches.outputs, sizes))
        z, y, x = map(Axis, outputs, images, window.size, window.stride, window.dilation, window.pad)
        are_shared = not problem.weights.strides[0]
        return cls(batch, problem.groups, problem.channels, problem.filters, z, y, x, are_shared)

    @property
    def results(self) -> tuple[int, ...]:
        return self.batch, self.groups, self.filters, self.z.outputs, self.y.outputs, self.x.outputs


class Lanes(NamedTuple):
    """Those of a block that have the same filters. The first axis changes fastest."""

    x: int
    y: int
    z: int
    groups: int
    batch: int


class Chunk(NamedTuple):
    """The rows of taps that are in shared memory together."""

    y: int
    z: int
    channels: int


class Block(NamedTuple):
    pixels: int
    filters: int
    lanes: Lanes
    filter_lanes: int
    folds: int
    splits: int
    chunk: Chunk
    shares: int
    rounds: int = 1

    @property
    def threads(self) -> int:
        return math.prod(self.lanes) * self.filter_lanes * self.folds * self.shares

    def results(self, sizes: Sizes) -> tuple[int, ...]:
        x, y, z, groups, batch = self.lanes
        rows = sizes.y.outputs if self.folds > 1 else y
        return batch, groups, self.filters * self.filter_lanes, z, rows, x * self.pixels

    def tiles(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(map(divide_up, sizes.results, self.results(sizes)))

    def chunks(self, sizes: Sizes) -> Chunk:
        whole = sizes.y.taps // self.folds, sizes.z.taps, sizes.channels
        return Chunk(*map(operator.floordiv, whole, self.chunk))

    def spans(self, sizes: Sizes) -> tuple[int, ...]:
        """Those of a chunk, along each axis of the lanes and then the channels. Each lane has its own."""
        (x, y, z, groups, batch), chunk = self.lanes, self.chunk
        rows = y if self.folds > 1 else sizes.y.reach(y, chunk.y)
        return x, rows, sizes.z.reach(z, chunk.z), groups, batch, chunk.channels

    def slides(self) -> tuple[int, ...]:
        """Those of a chunk, along the filter lanes and the chunk's axes. One has the weights of a turn."""
        return self.filter_lanes, self.chunk.y * self.folds, self.chunk.z, self.chunk.channels


class Layout(NamedTuple):
    """Pitches, each list of them followed by the size of the whole."""

    images: list[int]  # in vectors, of the `spans`
    weights: list[int]  # in vectors, of the `slides`
    results: list[int]  # in floats, of one share's lanes and then its pixels
    vectors: int  # that are needed

    @classmethod
    def of(cls, sizes: Sizes, block: Block) -> "Layout":
        """Neighbouring lanes are an odd way apart, which puts them in different banks."""
        size = wanted = divide_up(len(sizes.x.span(block.pixels)), 4) | 1
        images = []
        for neighbours, count in zip((*block.lanes, block.shares), block.spans(sizes)):
            images.append(size + (wanted - size) % _VECTORS_IN_BANKS * (neighbours > 1))
            size, wanted = images[-1] * count, wanted * neighbours
        slide, row = divide_up(block.filters * sizes.x.taps, 4) | 1, block.filters * block.filter_lanes | 1
        weights = list(itertools.accumulate((slide, *block.slides()), operator.mul))
        results = list(itertools.accumulate((row, *block.lanes, block.pixels // block.rounds), operator.mul))
        meeting = divide_up(results[-1] * block.shares * block.folds, 4)
        return cls([*images, size], weights, results, max(size + weights[-1], meeting))
