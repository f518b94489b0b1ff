"""Labelled images in batches: one shape for all, and a copy in memory if the whole set is small."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demitasse.data.decoding import Decoder
from demitasse.data.images import Resize, shape_words
from demitasse.data.resampling import Resizing
from demitasse.data.source import QUICK_BYTES, Array, Layout, Source, cache_bytes, random_for
from demitasse.errors import DataError

# Images that await cropping may be of any size. Past this, only one batch of them is held at a time.
_OVERLAP_BYTES = 1 << 28


class Records(NamedTuple):
    images: Array | list[Array]  # each is channels x height x width
    labels: Array
    describe: Callable[[int], str]  # how a message names the record at a place in this batch


@dataclass(frozen=True)
class Framing:
    """What the transformation asks of the images' shapes."""

    crop: int = 0
    random: bool = False  # whether a crop is placed at random, or centred
    mean_shape: tuple[int, ...] | None = None
    resizing: Resizing | None = None  # which comes first
    pad: int = 0  # a border round the crop, which shows what lies there, and is black past the image

    def resize(self, number: int, seed: int) -> Resize | None:
        """For the record of this number."""
        return Resize(self.resizing, number << 64 | seed) if self.resizing else None


class _Resident:
    """Room for a whole data set, filled as its records are first read."""

    def __init__(self, count: int, image: Array, label: Array) -> None:
        self.images = np.empty((count, *image.shape), image.dtype)
        self.labels = np.empty((count, *label.shape), label.dtype)
        self.present = np.zeros(count, bool)
        self.hit = False  # whether the last batch was found here

    def take(self, indices: Array | slice) -> tuple[Array, Array] | None:
        self.hit = bool(self.present[indices].all())
        return (self.images[indices], self.labels[indices]) if self.hit else None

    def put(self, indices: Array | slice, images: Array, labels: Array) -> None:
        self.images[indices], self.labels[indices], self.present[indices] = images, labels, True


def permutation(count: int, seed: int, epoch: int) -> Array:
    return random_for(seed, epoch, 1).permutation(count)


class ImageSource(Source):
    """A batch is the images, as uint8 if they are stored so, and the labels.

    Images of the first record's shape are left whole, for the device to crop. Others are cropped here,
    and so are all that get a border.
    """

    def __init__(self, framing: Framing, shuffle: bool) -> None:
        self._framing, self._shuffle = framing, shuffle
        self._order = functools.lru_cache(2)(permutation)
        self._resident: _Resident | None = None
        first = self._first()
        self.image, self._label, self._name = first.images[0], first.labels[0], first.describe(0)
        self._check(self.image, self._name)
        self._decoder = Decoder(self.image)
        self._may_overlap = False
        self._capacity = cache_bytes() // (self.image.nbytes + self._label.nbytes + 1)
        if framing.resizing and framing.resizing.is_random:
            self._capacity = 0

    @property
    def count(self) -> int | None:
        """How many records there are, if that is known yet."""
        raise NotImplementedError

    def _first(self) -> Records:
        """The first record, which gives the net its shapes."""
        raise NotImplementedError

    def _read(self, numbers: range, seed: int) -> Callable[[], Records]:
        """Start on these records. The function waits for them."""
        raise NotImplementedError

    def _indices(self, numbers: range, seed: int) -> Array | slice:
        """Where in the data set these records are."""
        assert self.count
        if self._shuffle:
            epochs, indices = np.divmod(np.arange(numbers.start, numbers.stop, numbers.step), self.count)
            for epoch in dict.fromkeys(epochs.tolist()):
                indices[epochs == epoch] = self._order(self.count, seed, epoch)[indices[epochs == epoch]]
            return indices
        start = numbers.start % self.count
        last = start + (len(numbers) - 1) * numbers.step
        if last < self.count:
            return slice(start, last + 1, numbers.step)
        return np.arange(start, last + 1, numbers.step) % self.count

    def layouts(self) -> list[Layout]:
        shape, crop, pad = self.image.shape, self._framing.crop, self._framing.pad
        if pad:
            shape = shape[0], *((crop or side) + 2 * pad for side in shape[1:])
        return [(shape, self.image.dtype), (self._label.shape, self._label.dtype)]

    def is_quick(self, batch_size: int) -> bool:
        return bool(self._resident and self._resident.hit and self._is_small(batch_size))

    def _is_small(self, batch_size: int) -> bool:
        return batch_size * self.image.nbytes <= QUICK_BYTES

    def batch(self, numbers: range, seed: int) -> Sequence[Array]:
        return self.begin(numbers, seed)()

    def begin(self, numbers: range, seed: int) -> Callable[[], Sequence[Array]]:
        if self._resident and (found := self._resident.take(self._indices(numbers, seed))):
            return lambda: found
        finish = functools.partial(self._finish, self._read(numbers, seed), numbers, seed)
        if self._may_overlap and self._decoder.is_parallel(len(numbers)):
            return finish
        arrays = finish()
        return lambda: arrays

    def _finish(self, wait: Callable[[], Records], numbers: range, seed: int) -> Sequence[Array]:
        images, labels, describe = wait()
        held = images.nbytes if isinstance(images, np.ndarray) else sum(image.nbytes for image in images)
        self._may_overlap = held <= _OVERLAP_BYTES
        shapes = {images.shape[1:]} if isinstance(images, np.ndarray) else {image.shape for image in images}
        if shapes != {self.image.shape} or self._framing.pad:
            return self._fit(images, describe, random_for(seed, numbers.start)), labels
        images = np.asarray(images)
        if self.count and self.count <= self._capacity and images.dtype == self.image.dtype:
            self._resident = self._resident or _Resident(self.count, self.image, self._label)
            self._resident.put(self._indices(numbers, seed), images, labels)
        return images, labels

    def _check(self, image: Array, name: str) -> None:
        crop, mean_shape = self._framing.crop, self._framing.mean_shape
        fault = ""
        if not math.prod(image.shape):
            fault = "it is empty"
        elif min(image.shape[1:]) < crop:
            fault = f"crop_size is {crop}"
        elif mean_shape and image.shape != mean_shape:
            fault = f"the mean_file is {shape_words(mean_shape)}"
        elif len(image) != len(self.image):
            fault = f"{self._name} is {shape_words(self.image.shape)}. Use force_color or force_gray"
        if fault:
            raise DataError(f"{name}: the image is {shape_words(image.shape)}, but {fault}")

    def _fit(
        self, images: Array | list[Array], describe: Callable[[int], str], random: np.random.Generator
    ) -> Array:
        crop, pad, fitted = self._framing.crop, self._framing.pad, []
        for place, image in enumerate(images):
            self._check(image, describe(place))
            framed = np.pad(image, [(0, 0), (pad, pad), (pad, pad)]) if pad else image
            if crop:
                spare = np.array(image.shape[1:]) - crop
                top, left = random.integers(spare + 1) if self._framing.random else spare // 2
                framed = framed[:, top : top + crop + 2 * pad, left : left + crop + 2 * pad]
            elif image.shape != images[0].shape:
                raise DataError(
                    f"{describe(place)} is {shape_words(image.shape)}, but {describe(0)} in the same batch "
                    f"is {shape_words(images[0].shape)}. "
                    "Resize the images, set crop_size, or use batch_size: 1."
                )
            fitted.append(framed)
        return np.stack(fitted)
