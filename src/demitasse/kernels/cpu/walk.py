"""The geometry of windows that keep the channels apart."""

from typing import NamedTuple

from demitasse.ops.tensor import Shape
from demitasse.ops.window import Window


class Walk(NamedTuple):
    """Which pixels of a source each pixel of a result gathers, on three axes."""

    window: Window
    sources: Shape
    targets: Shape
    backwards: bool  # whether the source has a pixel for each window, and the result is the images
    pixel: int  # floats from one pixel of the source to the next
    tap_pitch: int = 0  # floats from one tap's values to the next within a pixel, where it has several

    @classmethod
    def of(cls, window: Window, source: Shape, target: Shape, *, backwards: bool = False) -> "Walk":
        """Between two dense arrays of (batch, channels, *positions) with channels last."""
        ones = (1,) * (3 - window.rank)
        return cls(window.in_three_dimensions(), ones + source[2:], ones + target[2:], backwards, source[1])

    @property
    def is_pointwise(self) -> bool:
        """Whether each target meets only the source in its own place."""
        window = self.window
        return window.taps == max(window.stride) == 1 and not any(window.pad) and self.sources == self.targets
