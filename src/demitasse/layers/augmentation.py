"""Colour jitter, rotation and erasing. The host draws a few numbers, and the device does the rest."""

import math
from typing import ClassVar

import numpy as np

from demitasse import ops
from demitasse.data.source import Array
from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.layers.ranges import span, within
from demitasse.ops import Tensor


class Augmentation:
    field: ClassVar[str]  # of transform_param
    uniforms: ClassVar[int]  # how many random numbers an image needs
    rows: ClassVar[int]  # how many `choose` makes of them

    def __init__(self, transform: Message) -> None:
        """Check and keep the field."""

    def choose(self, uniforms: Array) -> list[Array]:
        """From rows of numbers in [0, 1) to the rows that `apply` reads. Each has a value for each image."""
        raise NotImplementedError

    def apply(self, images: Tensor, choices: Tensor) -> Tensor:
        raise NotImplementedError


def _between(ends: tuple[float, float], uniform: Array) -> Array:
    return ends[0] + (ends[1] - ends[0]) * uniform


def _by_image(choices: Tensor, row: int) -> Tensor:
    return choices.slice(0, row, row + 1).reshape(choices.shape[1], 1, 1, 1)


def _recoloured(images: Tensor, saturation: Tensor, turns: Tensor) -> Tensor:
    """Through hue, saturation and value and back. Hues are in sixths of the circle."""
    blue, green, red = (images.slice(1, at, at + 1) for at in range(3))
    value = ops.maximum(ops.maximum(blue, green), red)
    chroma = value - ops.minimum(ops.minimum(blue, green), red)
    hue = ops.where(
        red >= ops.maximum(blue, green),
        green - blue,
        ops.where(green >= blue, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / ops.maximum(chroma, 1e-9)
    away = hue + turns  # from the hue at which each channel is at its least
    lack = 2 - abs(ops.where(away > 3, away - 6, away))
    return value - ops.minimum(chroma * saturation, value) * ops.minimum(ops.maximum(lack, 0), 1)


class Distortion(Augmentation):
    """Brightness, then saturation and hue, with contrast before or after those two, as in SSD."""

    field, uniforms, rows = "distort_param", 13, 7
    _OPPOSITES = np.array([[1], [5], [3]])  # the hues of yellow, magenta and cyan

    def __init__(self, transform: Message) -> None:
        options = transform.distort_param
        self._chances = {
            name: within(options, f"{name}_prob", 0, 1)
            for name in ("brightness", "contrast", "saturation", "hue", "random_order")
        }
        self._ranges = {}
        for name, most in ("brightness", 255), ("hue", 180):
            delta = within(options, f"{name}_delta", 0, most, above=bool(self._chances[name]))
            self._ranges[name] = -delta, delta
        for name in "contrast", "saturation":
            lower, upper = f"{name}_lower", f"{name}_upper"
            is_given = self._chances[name] or getattr(options, lower) or getattr(options, upper)
            self._ranges[name] = span(options, lower, upper) if is_given else (0, 0)
        for name, ends in self._ranges.items():
            if any(ends) and not options.HasField(f"{name}_prob"):
                raise ModelError(f"give a {name}_prob too, or {name} is never changed")

    def _draw(self, name: str, neutral: float, uniforms: Array) -> Array:
        return np.where(uniforms[0] < self._chances[name], _between(self._ranges[name], uniforms[1]), neutral)

    def choose(self, uniforms: Array) -> list[Array]:
        contrast, is_early = self._draw("contrast", 1, uniforms[2:]), uniforms[8] < 0.5
        is_reordered = uniforms[9] < self._chances["random_order"]
        opposites = np.where(is_reordered, self._OPPOSITES[uniforms[10:].argsort(0), 0], self._OPPOSITES)
        hue = self._draw("hue", 0, uniforms[6:]) / 30  # OpenCV's circle has 180 steps
        return [
            self._draw("brightness", 0, uniforms),
            np.where(is_early, contrast, 1),
            np.where(is_early, 1, contrast),
            self._draw("saturation", 1, uniforms[4:]),
            *((hue - opposites + 2) % 6 - 2),
        ]

    def apply(self, images: Tensor, choices: Tensor) -> Tensor:
        if images.shape[1] not in (1, 3):
            raise ModelError(f"the images must have 1 or 3 channels, not {images.shape[1]}")
        shift, early, late, saturation, *turns = (_by_image(choices, row) for row in range(self.rows))
        images = ops.minimum(ops.minimum(ops.maximum(images + shift, 0), 255) * early, 255)
        if images.shape[1] == 3 and any(
            self._chances[name] for name in ("saturation", "hue", "random_order")
        ):
            images = _recoloured(images, saturation, ops.concatenate(turns, 1))
        return ops.minimum(images * late, 255)


def _pixel(images: ops.Array, n: int, c: int, y: int, x: int) -> float:
    return images[n, c, y, x] if 0 <= y < images.shape[2] and 0 <= x < images.shape[3] else 0.0


def _rotated(n: int, c: int, y: int, x: int, images: ops.Array, choices: ops.Array) -> float:
    middle_y = (images.shape[2] - 1) / 2
    middle_x = (images.shape[3] - 1) / 2
    down = middle_y + (y - middle_y) * choices[0, n] + (x - middle_x) * choices[1, n]
    across = middle_x + (x - middle_x) * choices[0, n] - (y - middle_y) * choices[1, n]
    top = math.floor(down)
    left = math.floor(across)
    right_share = across - left
    upper = (
        _pixel(images, n, c, top, left) * (1 - right_share)
        + _pixel(images, n, c, top, left + 1) * right_share
    )
    lower = (
        _pixel(images, n, c, top + 1, left) * (1 - right_share)
        + _pixel(images, n, c, top + 1, left + 1) * right_share
    )
    return upper + (lower - upper) * (down - top)


class Rotation(Augmentation):
    """About the centre, and bilinear. What comes in from outside is 0."""

    field, uniforms, rows = "max_rotation_angle", 1, 2

    def __init__(self, transform: Message) -> None:
        self._most = math.radians(within(transform, self.field, 0, 180))

    def choose(self, uniforms: Array) -> list[Array]:
        angles = _between((-self._most, self._most), uniforms[0])
        return [np.cos(angles), np.sin(angles)]

    def apply(self, images: Tensor, choices: Tensor) -> Tensor:
        return ops.compute(_rotated, images.shape, images, choices)


def _is_in_box(n: int, at: int, choices: ops.Array, axis: int, size: int, side: float) -> float:
    """Along one axis. The box's sides are given as shares of `side`."""
    length = min(int(choices[axis, n] * side + 0.5), size)
    start = int(choices[2 + axis, n] * (size - length + 1))
    return 1.0 if start <= at < start + length else 0.0


class Erasing(Augmentation):
    """A box becomes 0. A side that would be longer than the image's is cut to fit."""

    field, uniforms, rows = "erase_param", 5, 4

    def __init__(self, transform: Message) -> None:
        options = transform.erase_param
        self._chance = within(options, "prob", 0, 1)
        self._areas = span(options, "min_area_ratio", "max_area_ratio", 1)
        self._aspect = within(options, "max_aspect_ratio", 1, 1000)

    def choose(self, uniforms: Array) -> list[Array]:
        areas = _between(self._areas, uniforms[1]) * (uniforms[0] < self._chance)
        aspects = self._aspect ** _between((-1, 1), uniforms[2])
        return [np.sqrt(areas * aspects), np.sqrt(areas / aspects), *uniforms[3:]]

    def apply(self, images: Tensor, choices: Tensor) -> Tensor:
        count, _, height, width = images.shape
        rows, columns = (
            ops.compute(_is_in_box, (count, size), choices, axis, size, math.sqrt(height * width))
            for axis, size in enumerate((height, width))
        )
        return ops.where(rows.reshape(count, 1, height, 1) * columns.reshape(count, 1, 1, width), 0, images)
