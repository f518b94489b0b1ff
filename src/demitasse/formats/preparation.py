"""How a picture becomes a net's input, and the JSON in which model folders and ONNX files say so."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from demitasse.errors import FileError, suggestion

MAX_SIDE = 8192
CHOICES = {
    "channels": ("BGR", "RGB", "grey"),
    "fit": ("stretch", "cover"),
    "interpolation": ("linear", "antialiased"),
}


@dataclass(frozen=True)
class Preparation:
    """Resize, crop the centre, then (pixel - mean) x scale, with pixels from 0 to 255.

    Sizes are height and width. `mean` and `scale` are in the order of `channels`.
    """

    size: tuple[int, int]  # of the input
    resize: tuple[int, int]  # before the crop
    fit: str = "stretch"  # to exactly `resize`; "cover" keeps the aspect, and drops what is left over
    interpolation: str = "linear"  # OpenCV's, as in Caffe; "antialiased" is Pillow's bilinear
    channels: str = "BGR"
    mean: tuple[Any, ...] = (0.0,)  # one number, one for each channel, or channels x `resize`
    scale: tuple[float, ...] = (1.0,)

    def sized(self, size: tuple[int, int]) -> "Preparation":
        """For an input of another size, which sees the same part of each picture."""
        height, width = (round(new * whole / old) for new, whole, old in zip(size, self.resize, self.size))
        return replace(self, size=size, resize=(height, width))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def _sides(name: str, value: Any) -> tuple[int, int]:
    sides = [value] * 2 if isinstance(value, int) else value
    if not isinstance(sides, list) or [type(side) for side in sides] != [int, int]:
        raise FileError(f'"{name}" is a height and a width, such as [224, 224], not {str(value)[:60]}')
    if not 0 < min(sides) <= max(sides) <= MAX_SIDE:
        raise FileError(f'"{name}" is {sides}, outside the limit of 1 to {MAX_SIDE} pixels')
    return sides[0], sides[1]


def _numbers(name: str, value: Any, ranks: tuple[int, ...]) -> tuple[Any, ...]:
    try:
        array = np.atleast_1d(value)
    except ValueError:  # rows of several lengths
        array = np.empty(0)
    if (
        array.dtype.kind not in "if"
        or array.ndim not in ranks
        or not array.size
        or not np.isfinite(array).all()
    ):
        raise FileError(f'"{name}" is a number, or one for each channel, not {str(value)[:60]}')
    return tuple(array.astype(float).tolist())


def from_json(stored: Any) -> Preparation:
    if not isinstance(stored, Mapping) or "size" not in stored:
        raise FileError('"preparation" is an object with at least a "size", or null')
    known = [field.name for field in fields(Preparation)]
    for name in stored.keys() - set(known):
        raise FileError(f'"preparation" has no field {name!r}.{suggestion(name, known)}')
    given: dict[str, Any] = {}
    for name, choices in CHOICES.items():
        spellings = {choice.lower(): choice for choice in choices}
        if (word := str(stored.get(name, choices[0])).lower()) not in spellings:
            raise FileError(f'"{name}" is one of {", ".join(choices)}, not {str(stored[name])[:60]}')
        given[name] = spellings[word]
    return Preparation(
        _sides("size", stored["size"]),
        _sides("resize", stored.get("resize", stored["size"])),
        mean=_numbers("mean", stored.get("mean", 0), (1, 3)),
        scale=_numbers("scale", stored.get("scale", 1), (1,)),
        **given,
    )
