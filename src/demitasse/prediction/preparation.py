"""Turning a picture into a net's input. Worker processes import this, so it stays clear of the engine."""

import os
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.data import images
from demitasse.data.resampling import resize_and_crop
from demitasse.errors import FileError, ModelError
from demitasse.formats import blobs, files
from demitasse.formats.preparation import Preparation

Floats = NDArray[np.float32]
Picture = Any  # a path, a file's bytes, a Pillow image, or an array of height x width (x RGB) bytes

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def numbers_in(text: str) -> list[float] | None:
    """The numbers in "104,117,123" or "1/255". None if the text is something else."""
    found = [re.fullmatch(rf"\s*({_NUMBER})(?:/({_NUMBER}))?\s*", word) for word in text.split(",")]
    numbers = [float(match[1]) / divisor for match in found if match and (divisor := float(match[2] or 1))]
    return numbers if len(numbers) == len(found) else None


def read_mean(text: str) -> Floats:
    """Numbers, a .binaryproto or a .npy file, as channels x height x width."""
    if numbers := numbers_in(text):
        return np.array(numbers, np.float32).reshape(-1, 1, 1)
    if text.lower().endswith(".npy"):
        with files.accessing(text):
            try:
                mean = np.asarray(np.load(text, "r"), np.float32)
            except (ValueError, TypeError, EOFError) as error:
                raise FileError(f"{text}: it is not a NumPy array of numbers ({error})") from None
    else:
        mean = blobs.read_blob(text)
    if mean.ndim == 1:
        return mean.reshape(-1, 1, 1)
    if mean.ndim < 2 or np.prod(mean.shape[:-3]) != 1 or not mean.size:
        raise FileError(f"{text}: a mean is channels x height x width, not {images.shape_words(mean.shape)}")
    return mean.reshape(-1, *mean.shape[-2:])


def _pixels_of(picture: Picture, color: bool) -> images.Pixels:
    """Channels x height x width, blue first."""
    from PIL import Image, ImageOps

    if isinstance(picture, str | os.PathLike):
        return images.read_image(picture, color)
    if isinstance(picture, bytes):
        return images.decode(picture, color)
    if isinstance(picture, Image.Image):
        picture = np.asarray(ImageOps.exif_transpose(picture).convert("RGB"))
    array = np.asarray(picture)
    if (
        array.dtype != np.uint8
        or array.ndim < 2
        or array.shape[2:] not in ((), (1,), (3,), (4,))
        or not array.size
    ):
        raise ModelError(
            "a picture is a path, a Pillow image, or a uint8 array of height x width x 3 in the order RGB, "
            f"not {array.dtype} of the shape {array.shape}. For input that is prepared, call the model"
        )
    image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    return np.atleast_3d(np.asarray(image.convert("RGB" if color else "L"))).transpose(2, 0, 1)[::-1]


def centre(pixels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    top, left = (pixels.shape[1] - height) // 2, (pixels.shape[2] - width) // 2
    return pixels[:, top : top + height, left : left + width]


class Prepared(NamedTuple):
    values: Floats
    size: images.Size  # of the picture


class Preparer:
    """Carries out a Preparation."""

    def __init__(self, preparation: Preparation) -> None:
        self.preparation = preparation
        self.shape = (1 if preparation.channels == "grey" else 3, *preparation.size)
        mean = np.array(preparation.mean, np.float32)
        self._mean = mean if mean.ndim == 3 else mean.reshape(-1, 1, 1)
        self._scale = np.array(preparation.scale, np.float32).reshape(-1, 1, 1)
        for name, count in (("mean", len(self._mean)), ("scale", len(self._scale))):
            if count not in (1, self.shape[0]):
                raise ModelError(f"the {name} has {count} channels, but the net's input has {self.shape[0]}")
        suits_mean = self._mean.shape[1:] in ((1, 1), preparation.resize)
        if not suits_mean or np.less(preparation.resize, preparation.size).any():
            raise ModelError(
                f"images of {images.shape_words(preparation.resize)} do not suit the input of "
                + images.shape_words(self.shape)
                + f" and the mean of {images.shape_words(mean.shape)}" * (mean.ndim == 3)
            )

    def _kept(self, size: images.Size) -> images.Size:
        """How much of a picture of this size is resized."""
        if self.preparation.fit == "stretch":
            return size
        zoom = min(np.divide(size, self.preparation.resize))
        height, width = (max(round(side * zoom), 1) for side in self.preparation.resize)
        return height, width

    def read(self, picture: Picture) -> images.Pixels:
        return _pixels_of(picture, color=self.shape[0] == 3)

    def resized(self, pixels: images.Pixels) -> images.Pixels:
        size = self.preparation.resize
        if self.preparation.interpolation == "antialiased":
            return resize_and_crop(pixels, size, size, keep_aspect=self.preparation.fit == "cover")
        return images.resize(centre(pixels, *self._kept(pixels.shape[1:])), *size)

    def __call__(self, picture: Picture) -> Prepared | FileError:
        """A file that cannot be read gives the reason, so that it costs only its own answer."""
        try:
            pixels = self.read(picture)
        except FileError as error:
            return error
        resized = self.resized(pixels[::-1] if self.preparation.channels == "RGB" else pixels)
        return Prepared(centre(resized - self._mean, *self.preparation.size) * self._scale, pixels.shape[1:])

    def boxes_in_picture(self, boxes: Floats, size: images.Size) -> NDArray[Any]:
        """From (left, top, right, bottom) as shares of the input to pixels of a picture of this size."""
        sizes = self.preparation.size, self.preparation.resize, self._kept(size), size
        crop, whole, kept, picture = (np.tile(sides[::-1], 2) for sides in sizes)
        places = (boxes * crop + (whole - crop) // 2) / whole * kept + (picture - kept) // 2
        return places.clip(0, picture)

    def in_picture(self, box: Floats, size: images.Size) -> list[float]:
        return [round(float(place), 1) for place in self.boxes_in_picture(box, size)]
