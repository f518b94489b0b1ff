"""The kernel size, stride, pad and dilation of a ConvolutionParameter, over any number of axes."""

from typing import NamedTuple

from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.ops import Shape, Window, describe


def _per_axis(options: Message, field: str, rank: int, default: int | None) -> Shape:
    values = tuple(getattr(options, field))
    pair = [] if field == "dilation" else [f"{field.removesuffix('_size')}_{axis}" for axis in "hw"]
    if any(map(options.HasField, pair)):
        if values or rank != 2:
            raise ModelError(f"{' and '.join(pair)} are for two spatial axes, and in place of {field}")
        return tuple(getattr(options, name) for name in pair)
    if not values and default is not None:
        return (default,) * rank
    if len(values) not in (1, rank):
        raise ModelError(
            f"give {field} once, or once for each of the {rank} spatial axes, not {len(values)} times"
        )
    return (values * rank)[:rank]


def _toward_zero(number: int, divisor: int) -> int:
    return number // divisor if number >= 0 else -(-number // divisor)


class Geometry(NamedTuple):
    """As `ops.Window`, which is limited to three axes."""

    size: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @classmethod
    def read(cls, options: Message, rank: int) -> "Geometry":
        defaults = {"kernel_size": None, "stride": 1, "pad": 0, "dilation": 1}
        geometry = cls(*(_per_axis(options, field, rank, default) for field, default in defaults.items()))
        for axis in zip(*geometry):
            Window(*((value,) for value in axis))  # checks the ranges
        return geometry

    @property
    def rank(self) -> int:
        return len(self.size)

    def _axes(self, positions: Shape) -> list[tuple[int, int, int]]:
        """For each axis: its size, the stride, and how far a window reaches beyond both pads."""
        if len(positions) != self.rank:
            raise ModelError(f"the bottom had {self.rank} spatial axes, and now has {len(positions)}")
        return [
            (count, stride, (size - 1) * dilation + 1 - 2 * pad)
            for count, size, stride, pad, dilation in zip(positions, *self)
        ]

    def outputs(self, inputs: Shape) -> Shape:
        # Caffe rounds toward zero, so an input that is a little too small still gives one output.
        outputs = tuple(_toward_zero(size - reach, stride) + 1 for size, stride, reach in self._axes(inputs))
        if any(size < 1 for size in inputs + outputs):
            raise ModelError(f"an input of {describe(inputs)} is too small for the kernel of {self}")
        return outputs

    def inputs(self, outputs: Shape) -> Shape:
        """The smallest input that gives these outputs."""
        inputs = tuple((size - 1) * stride + reach for size, stride, reach in self._axes(outputs))
        if any(size < 1 for size in inputs + outputs):
            raise ModelError(f"an input of {describe(outputs)} leaves no output with the kernel of {self}")
        return inputs

    def __str__(self) -> str:
        return f"{describe(self.size)} (pad {describe(self.pad)}, dilation {describe(self.dilation)})"
