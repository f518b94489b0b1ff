"""The resizing that transform_param asks for. Pillow does it, so an image that shrinks is smoothed."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import FileError

Pixels = NDArray[Any]
Size = tuple[int, int]  # height, width
Box = tuple[float, float, float, float]  # left, top, right, bottom

# From the names of interp_mode to Pillow's.
FILTERS = {
    "LINEAR": "BILINEAR",
    "AREA": "BOX",
    "NEAREST": "NEAREST",
    "CUBIC": "BICUBIC",
    "LANCZOS4": "LANCZOS",
}
PADDINGS = {"CONSTANT": "constant", "MIRRORED": "reflect", "REPEAT_NEAREST": "edge"}


class Cut(NamedTuple):
    """A box in an image, and the size that it is given."""

    box: Box
    size: Size
    interpolation: str

    def of_image(self, image: Any) -> Any:
        """Of a Pillow image."""
        from PIL import Image

        return image.resize(self.size[::-1], Image.Resampling[FILTERS[self.interpolation]], self.box)

    def of(self, pixels: Pixels) -> Pixels:
        """Of channels x height x width."""
        from PIL import Image

        return np.stack([self.of_image(Image.fromarray(plane)) for plane in pixels])


@dataclass(frozen=True, kw_only=True)
class Resizing:
    interpolations: tuple[str, ...] = ("LINEAR",)
    is_random: bool = False

    def _box_and_size(self, old: Size, random: Random) -> tuple[Box, Size]:
        raise NotImplementedError

    def cut(self, old: Size, key: int) -> Cut:
        """`key` chooses the random numbers. Only `Random.random` gives the same ones in every Python."""
        random = Random(key)
        choice = int(random.random() * len(self.interpolations)) if self.is_random else 0
        return Cut(*self._box_and_size(old, random), self.interpolations[choice])

    def padded(self, pixels: Pixels) -> Pixels:
        return pixels


def _up_to(most: int, random: Random) -> int:
    return int(random.random() * (most + 1))


def _covering(old: Size, least: Size) -> Size:
    (height, width), (least_height, least_width) = old, least
    return max(least_height, height * least_width // width), max(least_width, width * least_height // height)


@dataclass(frozen=True)
class Stretch(Resizing):
    size: Size

    def _box_and_size(self, old: Size, random: Random) -> tuple[Box, Size]:
        return (0, 0, old[1], old[0]), self.size


@dataclass(frozen=True)
class Letterbox(Resizing):
    """The whole image in its own aspect, in the middle of `size`."""

    size: Size
    padding: str
    colour: tuple[float, ...]  # for a constant padding: one value, or one for each channel

    def _box_and_size(self, old: Size, random: Random) -> tuple[Box, Size]:
        (height, width), (most_height, most_width) = old, self.size
        new = min(most_height, height * most_width // width), min(most_width, width * most_height // height)
        return (0, 0, width, height), (new[0] or 1, new[1] or 1)

    def padded(self, pixels: Pixels) -> Pixels:
        borders = [(spare // 2, spare - spare // 2) for spare in np.subtract(self.size, pixels.shape[1:])]
        if self.padding != "CONSTANT":
            return np.pad(pixels, [(0, 0), *borders], PADDINGS[self.padding])  # type: ignore[call-overload]
        if len(self.colour) not in (1, len(pixels)):
            raise FileError(f"pad_value has {len(self.colour)} channels, but the image has {len(pixels)}")
        colour = np.broadcast_to(self.colour, len(pixels))
        return np.stack(
            [np.pad(plane, borders, constant_values=value) for plane, value in zip(pixels, colour)]
        )


@dataclass(frozen=True)
class Cover(Resizing):
    """The image in its own aspect, just large enough to cover `size`. Only the `crop` of that is computed."""

    size: Size
    crop: Size | None
    growth: int = 0  # the most that is added to `size` at random

    def _box_and_size(self, old: Size, random: Random) -> tuple[Box, Size]:
        more = _up_to(self.growth, random) if self.is_random else 0
        new = _covering(old, (self.size[0] + more, self.size[1] + more))
        crop = self.crop or new
        (top, bottom), (left, right) = (self._span(*sides, random) for sides in zip(old, new, crop))
        return (left, top, right, bottom), crop

    def _span(self, old: int, new: int, crop: int, random: Random) -> tuple[float, float]:
        start = _up_to(new - crop, random) if self.is_random else (new - crop) // 2
        return start * old / new, (start + crop) * old / new


@dataclass(frozen=True)
class RandomSides(Resizing):
    """NVIDIA's: the shorter side, the aspect and a stretch of each side are drawn. Only the crop is computed.

    The first interpolation is for an image that shrinks, and the second for one that grows.
    """

    shorter: tuple[int, int] | None  # each pair is a least and a most
    aspects: tuple[float, float] | None
    stretches: tuple[tuple[float, float], ...]  # down and across
    may_grow: bool
    crop: int
    is_centred: bool

    def _size(self, old: Size, random: Random) -> Size:
        shorter = (
            self.shorter[0] + _up_to(self.shorter[1] - self.shorter[0], random) if self.shorter else min(old)
        )
        sides = [side * shorter / min(old) for side in old]
        if self.aspects:
            longer = _up_to(1, random) if old[0] == old[1] else int(old[1] > old[0])
            sides[longer] = shorter * random.uniform(*self.aspects)
        new = [
            max(int(side * random.uniform(*by) + 0.5), self.crop, 1)
            for side, by in zip(sides, self.stretches)
        ]
        height, width = new if self.may_grow else map(min, new, old)
        return height, width

    def cut(self, old: Size, key: int) -> Cut:
        random = Random(key)
        new = self._size(old, random)
        if min(new) < self.crop:
            raise FileError(f"the image is {old[0]} x {old[1]}, so crop_size {self.crop} needs allow_upscale")
        crop = (self.crop, self.crop) if self.crop else new
        top, left = ((n - c) // 2 if self.is_centred else _up_to(n - c, random) for n, c in zip(new, crop))
        edges = (left, 1), (top, 0), (left + crop[1], 1), (top + crop[0], 0)
        left_edge, top_edge, right_edge, bottom_edge = (at * old[axis] / new[axis] for at, axis in edges)
        grows = new[0] > old[0] or new[1] > old[1]
        return Cut((left_edge, top_edge, right_edge, bottom_edge), crop, self.interpolations[grows])


@dataclass(frozen=True)
class RandomBox(Resizing):
    """A box of a random area and shape, stretched to a square. If none fits, the largest central square."""

    side: int
    areas: tuple[float, float]  # the least and the most, as shares of the image
    change: float  # one side of a square is multiplied, and the other divided, by up to this
    attempts: int

    def _box_and_size(self, old: Size, random: Random) -> tuple[Box, Size]:
        height, width = old
        for _ in range(self.attempts):
            side = math.sqrt(height * width * random.uniform(*self.areas))
            change = self.change ** random.uniform(-1, 1)
            rows, columns = round(side * change), round(side / change)
            if 0 < rows <= height and 0 < columns <= width:
                top, left = _up_to(height - rows, random), _up_to(width - columns, random)
                break
        else:
            rows = columns = min(old)
            top, left = (height - rows) // 2, (width - columns) // 2
        return (left, top, left + columns, top + rows), (self.side, self.side)


def resize_and_crop(
    pixels: Pixels, size: Size, crop: Size, *, keep_aspect: bool = True, interpolation: str = "LINEAR"
) -> Pixels:
    """What the TEST phase makes of channels x height x width, with resize_param and crop_size.

    `keep_aspect` is the mode FIT_SMALL_SIZE, and without it the mode is WARP.
    """
    if keep_aspect:
        return Cover(size, crop, interpolations=(interpolation,)).cut(pixels.shape[1:], 0).of(pixels)
    top, left = np.subtract(size, crop) // 2
    whole = Stretch(size, interpolations=(interpolation,)).cut(pixels.shape[1:], 0).of(pixels)
    return whole[:, top : top + crop[0], left : left + crop[1]]
