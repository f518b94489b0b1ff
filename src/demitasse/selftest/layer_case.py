"""One layer with inputs, as a small net."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.devices.base import Device
from demitasse.formats import prototxt, schema
from demitasse.formats.schema import Message
from demitasse.net.net import Net
from demitasse.ops import Shape, describe
from demitasse.runtime.tuning import Options


class Values(NamedTuple):
    """Uniform random values from `low` up to `high`. Whole ones are labels or flags, and have no gradient."""

    shape: Shape
    low: float
    high: float
    whole: bool = False


# A bare shape stands for normal random values. An array is used as it is, and has no gradient.
Bottom = Shape | Values | NDArray[Any]


def _shape(bottom: Bottom) -> Shape:
    return bottom.shape if isinstance(bottom, Values | np.ndarray) else bottom


def _draw(bottom: Bottom, random: np.random.Generator) -> NDArray[Any]:
    if isinstance(bottom, Values):
        values = random.uniform(bottom.low, bottom.high, bottom.shape)
        return np.floor(values) if bottom.whole else values
    return bottom if isinstance(bottom, np.ndarray) else random.standard_normal(bottom)


@dataclass(frozen=True, eq=False)
class Case:
    type: str
    options: str = ""  # prototxt
    bottoms: tuple[Bottom, ...] = ((2, 3, 5, 7),)
    tops: int = 1
    phase: str = "TRAIN"
    parameters: tuple[float, float] = (-1, 1)  # the range of their random values
    smooth_tops: int | None = None  # how many of the tops gradients flow through, if not all
    true_gradients: bool = True  # or else the layer trains by a rule of its own

    @property
    def name(self) -> str:
        shapes = ", ".join(describe(_shape(bottom)) for bottom in self.bottoms)
        return " ".join(f"{self.type} {self.options} ({shapes}) to {self.tops} in {self.phase}".split())

    def has_gradient(self, bottom: int) -> bool:
        given = self.bottoms[bottom]
        return not (isinstance(given, np.ndarray) or (isinstance(given, Values) and given.whole))

    def definition(self) -> Message:
        """The bottoms are x0, x1, ... and the tops y0, y1, ..."""
        net = schema.NetParameter(force_backward=True, state={"phase": self.phase})
        names = [f"x{index}" for index in range(len(self.bottoms))]
        for name, bottom in zip(names, self.bottoms):
            net.layer.add(name=name, type="Input", top=[name]).input_param.shape.add(dim=_shape(bottom))
        layer = prototxt.parse(self.options, schema.LayerParameter(), self.name)
        tops = [f"y{index}" for index in range(self.tops)]
        layer.MergeFrom(schema.LayerParameter(name="layer", type=self.type, bottom=names, top=tops))
        net.layer.append(layer)
        return net

    def net(self, device: Device | None = None, options: Options | None = None) -> Net:
        """With the same random bottoms, parameters and top diffs every time."""
        net = Net(self.definition(), device, options)
        random, node = np.random.default_rng(zlib.crc32(self.name.encode())), net.nodes[-1]
        for blob, bottom in zip(node.bottoms, self.bottoms):
            blob.values.write(_draw(bottom, random))
        for blob in node.layer.blobs:
            blob.values.write(random.uniform(*self.parameters, blob.count))
        for blob in node.tops[: self.smooth_tops]:
            blob.gradients.write(random.standard_normal(blob.count))
        return net
