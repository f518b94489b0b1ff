"""The source of the WindowData layer: boxes cut from images and warped to one size, as R-CNN trains on."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from demitasse.data import images
from demitasse.data.image_list import root_prefix
from demitasse.data.paths import located
from demitasse.data.resizing import resize
from demitasse.data.source import Array, Layout, Source, random_for
from demitasse.data.workers import shared_pool
from demitasse.errors import DataError, FileError, ModelError, concerning
from demitasse.formats import files
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message

_WINDOW = np.dtype(
    [("image", "i4"), ("line", "i4"), ("label", "i4"), ("overlap", "f4"), ("box", "i4", 4)]  # x1 y1 x2 y2
)


class _Extent(NamedTuple):
    """One axis of a warp: the pixels that are taken, and where in the crop they land."""

    start: int
    stop: int
    before: int
    size: int


def _words(path: FilePath) -> Iterator[tuple[int, str]]:
    """A window file word by word, except that a path on a line of its own may hold spaces."""
    path_follows = False
    for number, line in files.read_lines(path):
        words = line.replace("#", "# ", 1).split() if line.startswith("#") else line.split()
        if path_follows and not words[-1].isdecimal():
            words = [line]
        path_follows = words[0] == "#" and len(words) == 2
        for word in words:
            yield number, word


def read_windows(path: FilePath) -> tuple[list[str], Array]:
    """For each image: # index, path, channels, height, width, count, and that many `label overlap box`."""
    words, names, windows, line = _words(path), list[str](), [], 0

    def take(kind: type, what: str) -> float:
        nonlocal line
        line, word = next(words, (line, ""))
        try:
            if abs(value := kind(word)) < 2**24:
                return value
        except ValueError:
            pass
        raise FileError(
            f"{path}:{line}: expected {what}, but found {word[:80]!r}"
            if word
            else f"{path}: it ends before {what}"
        )

    for line, word in words:
        if word != "#":
            raise FileError(f"{path}:{line}: expected # and the number of an image, but found {word[:80]!r}")
        take(int, "the number of an image")
        names.append(next(words, (line, ""))[1])
        for size in ("channels", "height", "width"):
            take(int, f"the image's {size}")
        rows = []
        for _ in range(int(take(int, "the number of windows"))):
            label, overlap = take(int, "a label"), take(float, "an overlap")
            rows.append((len(names) - 1, line, label, overlap, [take(int, "a corner") for _ in range(4)]))
        windows.append(np.array(rows, _WINDOW))
    if not names:
        raise FileError(f"{path}: it lists no images")
    return names, np.concatenate(windows)


def _round(value: float | np.float32) -> int:
    """As C does it: halves go away from zero."""
    return int(math.copysign(math.floor(abs(float(value)) + 0.5), value))


class WindowSource(Source):
    """A batch is drawn at random, background first. It is float32, since its padding is 0 after the mean."""

    def __init__(self, options: Message, crop: int, mirror: bool, mean: Array) -> None:
        """`options` is the WindowDataParameter, and `mean` broadcasts to 3 x crop x crop."""
        if options.crop_mode not in ("warp", "square"):
            raise ModelError(f"crop_mode is warp or square, not {options.crop_mode!r}")
        if crop <= 2 * options.context_pad:
            raise ModelError(
                f"crop_size, in transform_param, must be more than twice context_pad, not {crop}"
            )
        if not 0 <= options.fg_fraction <= 1:
            raise ModelError(f"fg_fraction must be between 0 and 1, not {options.fg_fraction:g}")
        images.check_size(crop, crop)
        self._options, self._crop, self._mirror = options, crop, mirror
        self._pool = shared_pool()
        self._mean = np.broadcast_to(mean, (3, crop, crop))
        self._names, windows = read_windows(located(options.source))
        self._root = root_prefix(located(options.root_folder), self._names[0])
        is_foreground = windows["overlap"] >= np.float32(options.fg_threshold)
        foreground = windows[is_foreground]
        background = windows[~is_foreground & (windows["overlap"] < np.float32(options.bg_threshold))]
        background["label"] = 0
        for window in foreground[foreground["label"] < 1][:1]:
            raise DataError(f"{options.source}:{window['line']}: a foreground window's label must be above 0")
        wanted = int(np.float32(options.batch_size) * np.float32(options.fg_fraction))
        self._draws = [(background, options.batch_size - wanted), (foreground, wanted)]
        for kind, (pool, count) in zip(("below bg_threshold", "at or above fg_threshold"), self._draws):
            if count and not len(pool):
                raise DataError(f"{options.source}: no window has an overlap {kind}")

    def layouts(self) -> list[Layout]:
        return [(self._mean.shape, np.float32), ((), np.float32)]

    def _extent(self, first: int, last: int, half: float, limit: int, flipped: bool) -> _Extent | None:
        """`half` is half the box's side. The arithmetic is Caffe's, in float32, since it is rounded."""
        crop, pad = self._crop, self._options.context_pad
        if not pad and self._options.crop_mode == "warp":
            return _Extent(first, last + 1, 0, crop) if 0 <= first <= last < limit else None
        centre = np.float32(first + (last - first + 1) / 2)
        reach = np.float32(half) * (np.float32(crop) / np.float32(crop - 2 * pad))
        start, stop = _round(centre - reach), _round(centre + reach) + 1
        cut = max(-start, 0), max(stop - limit, 0)
        if last < first or start + cut[0] >= stop - cut[1]:
            return None
        scale = np.float32(crop) / np.float32(stop - start)
        before = _round(np.float32(cut[flipped]) * scale)
        size = min(_round(np.float32(stop - start - sum(cut)) * scale), crop - before)
        return _Extent(start + cut[0], stop - cut[1], before, size)

    def _warp(self, image: Array, box: list[int], flipped: bool, target: Array) -> None:
        left, top, right, bottom = box
        halves = [(bottom - top + 1) / 2, (right - left + 1) / 2]
        halves = [max(halves)] * 2 if self._options.crop_mode == "square" else halves
        rows = self._extent(top, bottom, halves[0], image.shape[1], False)
        columns = self._extent(left, right, halves[1], image.shape[2], flipped)
        if not rows or not columns:
            raise DataError(f"the box {box} is outside the image of {image.shape[1]} x {image.shape[2]}")
        if min(rows.size, columns.size) > 0:
            cut = image[:, rows.start : rows.stop, columns.start : columns.stop]
            warped = resize(cut, rows.size, columns.size)[..., :: -1 if flipped else 1]
            place = np.s_[
                :, rows.before : rows.before + rows.size, columns.before : columns.before + columns.size
            ]
            target[place] = (warped - self._mean[place]) * np.float32(self._options.scale)

    def batch(self, numbers: range, seed: int) -> Sequence[Array]:
        random = random_for(seed, numbers.start)
        windows = np.concatenate(
            [pool[random.integers(len(pool), size=count)] for pool, count in self._draws]
        )
        flips = (random.integers(2, size=len(windows)) * self._mirror).tolist()
        crops = np.zeros((len(windows), *self._mean.shape), np.float32)

        def cut_from(number: int) -> None:
            image = images.read_image(located(self._names[number], self._root))
            for place in np.flatnonzero(windows["image"] == number):
                with concerning(f"{self._options.source}:{windows['line'][place]}"):
                    self._warp(image, windows["box"][place].tolist(), bool(flips[place]), crops[place])

        self._pool.map_on_threads(cut_from, np.unique(windows["image"]).tolist())
        return crops, windows["label"].astype(np.float32)
