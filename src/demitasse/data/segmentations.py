"""Images that each have a map of labels, and the text files that list the two."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from demitasse.data import images
from demitasse.data.decoding import Decoder
from demitasse.data.image_list import Entry, is_remark, read_list, root_prefix
from demitasse.data.image_source import permutation
from demitasse.data.paths import located
from demitasse.data.resizing import resize
from demitasse.data.source import Array, Layout, Source
from demitasse.errors import DataError, FileError
from demitasse.formats import files, tables
from demitasse.log import log

Pair = tuple[Entry, Entry | int]  # an image, and its map or the label of all its pixels

_SEPARATOR = re.compile(r"[\s,;]+")
_MOST_SEPARATORS = 64


def _two_paths(line: str, root: str) -> tuple[str, str] | None:
    """Where the paths hold blanks or commas themselves, the line is cut so that both files exist."""
    line = line.rstrip(",; \t")
    cuts = [
        (tables.unquoted(line[: gap.start()]), tables.unquoted(line[gap.end() :]))
        for gap, _ in zip(_SEPARATOR.finditer(line), range(_MOST_SEPARATORS))
    ]
    if len(cuts) > 1:
        cuts = [cut for cut in cuts if all(os.path.isfile(located(x, root_prefix(root, x))) for x in cut)]
    return cuts[0] if len(cuts) == 1 and all(cuts[0]) else None


def read_pairs(path: str, root: str, label: int | None = None) -> list[Pair]:
    """Each line is the path of an image and that of its map. With a `label`, the second may be missing."""
    pairs: list[Pair] = []
    for number, line in files.read_lines(path):
        if is_remark(line, root, at_top=not pairs):
            log.warning("%s:%d: this line names no image, and is left out.", path, number)
            continue
        names, whole = _two_paths(line, root), tables.unquoted(line)
        if label is not None and (not names or os.path.isfile(located(whole, root_prefix(root, whole)))):
            names = whole, ""
        if not names:
            raise FileError(
                f"{path}:{number}: expected the paths of an image and of its labels, which both exist, "
                f"but found {line[:200]!r}"
            )
        root = root if pairs else root_prefix(root, names[0])
        image, labels = (Entry(f"{path}:{number}", root, name, True) for name in names)
        pairs.append((image, labels if label is None else label))
    if not pairs:
        raise FileError(f"{path}: it lists no images")
    return pairs


def read_labelled(path: str, root: str) -> list[Pair]:
    """Each line is the path of an image and the label of all its pixels."""
    listed, pairs = read_list(path, root), list[Pair]()
    for index, label in enumerate(listed.labels[:, 0]):
        if label not in range(256):
            raise FileError(f"{listed.describe(index)}: a label must be from 0 to 255, not {label:g}")
        pairs.append((listed.entry(index), int(label)))
    return pairs


def _nearest(labels: Array, height: int, width: int) -> Array:
    """As OpenCV picks them."""
    rows, columns = (
        np.minimum(np.arange(new) * (1 / (new / old)), old - 1).astype(int)
        for new, old in zip((height, width), labels.shape[1:])
    )
    return labels[:, rows[:, None], columns]


@dataclass(frozen=True, kw_only=True)
class View:
    """What becomes of an image and its map, in this order. Workers get a copy."""

    color: bool
    size: images.Size | None
    blends_labels: bool = False  # in resizing
    label_step: int = 1  # labels are resized to this many times less, and each then fills a square
    factors: tuple[float, ...] = ()  # one of them scales the two
    crop: images.Size | None
    padding_label: int | None = None  # without one, an image may not be smaller than the crop
    is_centred: bool = False
    mirror: bool

    def _resized(self, planes: Array, size: images.Size) -> Array:
        images.check_size(*size)
        step = self.label_step
        labels = (resize if self.blends_labels else _nearest)(planes[-1:], size[0] // step, size[1] // step)
        labels = labels.repeat(step, 1).repeat(step, 2) if step > 1 else labels
        return np.concatenate([resize(planes[:-1], *size), labels])

    def _cropped(self, planes: Array, crop: images.Size, random: Random, name: str) -> Array:
        spare = np.subtract(planes.shape[1:], crop)
        if spare.min() < 0 and self.padding_label is None:
            size = images.shape_words(planes.shape[1:])
            raise DataError(f"{name}: the image is {size}, but the crop is {images.shape_words(crop)}")
        top, left = (int(n // 2 if self.is_centred else random.random() * (n + 1)) for n in spare.clip(0))
        part = planes[:, top : top + crop[0], left : left + crop[1]]
        cropped = np.zeros((len(planes), *crop), np.uint8)
        cropped[-2] = self.padding_label or 0
        cropped[:, : part.shape[1], : part.shape[2]] = part
        return cropped

    def __call__(self, item: tuple[Pair, int]) -> tuple[Array, images.Size]:
        """The image's planes, the labels, and a plane of 0 for padding and 1 elsewhere. Then its own size."""
        (image, given), random = item[0], Random(item[1])
        pixels = image.read(self.color)
        _, height, width = pixels.shape
        labels = np.full((1, height, width), given, np.uint8) if isinstance(given, int) else given.read(False)
        if labels.shape[1:] != (height, width):
            sizes = (images.shape_words(x.shape[1:]) for x in (pixels, labels))
            raise DataError(f"{image.describe()}: " + "the image is {}, but its labels are {}".format(*sizes))
        planes = np.concatenate([pixels, labels])
        if self.size:
            planes = self._resized(planes, self.size)
        if self.factors:
            factor = np.float32(self.factors[int(random.random() * len(self.factors))])
            rows, columns = (max(int(side * factor), 1) for side in planes.shape[1:])
            planes = self._resized(planes, (rows, columns))
        planes = np.concatenate([planes, np.ones_like(planes[:1])])
        if self.crop:
            planes = self._cropped(planes, self.crop, random, image.describe())
        if self.mirror and random.random() < 0.5:
            planes = np.ascontiguousarray(planes[..., ::-1])
        return planes, (min(height, planes.shape[1]), min(width, planes.shape[2]))


class LabelMapSource(Source):
    """A batch is what the `View` gives: the planes, and the sizes."""

    def __init__(self, pairs: list[Pair], view: View, shuffle: bool) -> None:
        self._pairs, self._view, self._shuffle = pairs, view, shuffle
        self._order = functools.lru_cache(2)(permutation)
        self._first = view((pairs[0], 0))[0]
        self._decoder = Decoder(self._first)

    def layouts(self) -> list[Layout]:
        return [(self._first.shape, np.uint8), ((1, 1, 2), np.float32)]

    def _pair(self, number: int, seed: int) -> Pair:
        epoch, index = divmod(number, len(self._pairs))
        return self._pairs[self._order(len(self._pairs), seed, epoch)[index] if self._shuffle else index]

    def batch(self, numbers: range, seed: int) -> Sequence[Array]:
        return self.begin(numbers, seed)()

    def begin(self, numbers: range, seed: int) -> Callable[[], Sequence[Array]]:
        items = [(self._pair(number, seed), number << 64 | seed) for number in numbers]
        names = [image.describe() for (image, _), _ in items]
        wait = self._decoder.begin(self._view, items, names.__getitem__)

        def finish() -> Sequence[Array]:
            planes, sizes = wait()
            for name, each in zip(names, planes):
                if each.shape != planes[0].shape:
                    size, first = (images.shape_words(x.shape[1:]) for x in (each, planes[0]))
                    raise DataError(
                        f"{name} is {size}, but {names[0]} in the same batch is {first}. "
                        "Resize or crop the images, or use batch_size: 1."
                    )
            return np.asarray(planes), np.array(sizes, np.float32).reshape(-1, 1, 1, 2)

        return finish
