"""The geometry that convolution and pooling share."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from demitasse.errors import ModelError
from demitasse.ops.tensor import Shape, describe

MAX_RANK = 3
MAX_EXTENT = 2**24

Selection = tuple[slice, ...]


@dataclass(frozen=True)
class Window:
    """A window that slides over one to three axes. Every field has one entry for each axis.

    Output position o and tap t meet the input at o * stride + t * dilation - pad. Only the leading pad is
    given: the sizes of the input and the output decide what happens at the far end.
    """

    size: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    def __post_init__(self) -> None:
        if not 1 <= self.rank <= MAX_RANK:
            raise ModelError(f"a window slides over 1 to {MAX_RANK} axes, not {self.rank}")
        for name in ("size", "stride", "dilation"):
            if any(value < 1 for value in getattr(self, name)):
                raise ModelError(f"the kernel's {name} must be positive, not {describe(getattr(self, name))}")
        if any(value > MAX_EXTENT for value in (*self.extent, *self.stride, *self.pad)):
            raise ModelError(f"a kernel's extent, stride and pad are limited to {MAX_EXTENT:,}")

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    @property
    def extent(self) -> Shape:
        """The span of input that one window covers."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation))

    def in_three_dimensions(self) -> "Window":
        ones, zeros = (1,) * (3 - self.rank), (0,) * (3 - self.rank)
        return Window(ones + self.size, ones + self.stride, zeros + self.pad, ones + self.dilation)

    def overlaps(self, inputs: Shape, outputs: Shape) -> Iterator[tuple[Shape, Selection, Selection]]:
        """For each tap, in row-major order: the tap, the inputs it meets, and the outputs they go to.

        The selections index arrays of shape (batch, channels, *positions).
        """
        for tap in itertools.product(*map(range, self.size)):
            sources, targets = [slice(None)] * 2, [slice(None)] * 2
            for axis, stride in enumerate(self.stride):
                shift = tap[axis] * self.dilation[axis] - self.pad[axis]
                first = max(0, -(shift // stride))
                last = min(outputs[axis] - 1, (inputs[axis] - 1 - shift) // stride)
                if last < first:
                    break
                sources.append(slice(first * stride + shift, last * stride + shift + 1, stride))
                targets.append(slice(first, last + 1))
            else:
                yield tap, tuple(sources), tuple(targets)
