"""Text files that list images and their labels, and the source of the ImageData layer."""

import functools
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from demitasse.data import class_names, folders, images
from demitasse.data.image_source import Framing, ImageSource, Records
from demitasse.data.paths import located
from demitasse.data.source import Array
from demitasse.errors import FileError, concerning
from demitasse.formats import files, tables
from demitasse.formats.files import FilePath
from demitasse.log import log

_MAX_LABEL = float(np.finfo(np.float32).max)


class Entry(NamedTuple):
    """One image of a list, which another process can read without the rest."""

    place: str  # for messages
    root: str
    name: str
    is_typed: bool  # whether the name is from a text, and not from the file system

    @property
    def file(self) -> str:
        return located(self.name, self.root) if self.is_typed else self.root + self.name

    def describe(self) -> str:
        return f"{self.place} ({self.name})"

    def read(self, color: bool, size: images.Size | None = None, then: images.Resize | None = None) -> Array:
        path = self.file
        with concerning(self.place):
            *start, last = self.name.rsplit(None, 1)
            if start and math.isfinite(_number(last)) and not os.path.exists(path):
                raise FileError(
                    f"there is no image {self.name!r}. If {last} is one of several labels, "
                    "set label_count in an ImageData layer."
                )
            return images.read_image(path, color, size, then)


class ImageList(NamedTuple):
    path: FilePath
    root: str  # it goes in front of each name
    names: list[str]
    labels: Array  # images x label_count, in float64
    lines: list[int]  # none if the list was made from folders

    def describe(self, index: int) -> str:
        return f"{self.path}:{self.lines[index]}" if self.lines else str(self.path)

    def entry(self, index: int) -> Entry:
        return Entry(self.describe(index), self.root, self.names[index], bool(self.lines))


def _number(word: str) -> float:
    try:
        return float(word) if "_" not in word else math.nan
    except ValueError:
        return math.nan


def root_prefix(root: str, name: str) -> str:
    """Caffe glues the root to each name. A folder typed without its last slash gets one."""
    needs_slash = root and not os.path.exists(located(name, root)) and os.path.isdir(root)
    return os.path.join(root, "") if needs_slash else root


def _are_labels(values: list[float], count: int) -> bool:
    return len(values) == count and all(abs(value) <= _MAX_LABEL for value in values)


def _cells(line: str, label_count: int) -> tuple[str, list[float]] | None:
    """A line's path and labels. A spreadsheet may have put commas, semicolons or quotes around them."""
    name, *words = line.rsplit(None, label_count)
    values = list(map(_number, words))
    if not _are_labels(values, label_count) or name[-1] in ",;":
        # Every other piece is a separator.
        pieces = re.split(r"([\s,;]+)", line.rstrip(",; \t"))
        cut = max(len(pieces) - 2 * label_count, 1)
        name, values = (
            "".join(pieces[:cut]),
            [_number(tables.unquoted(cell)) for cell in pieces[cut + 1 :: 2]],
        )
        is_decimal_comma = cut > 1 and math.isfinite(_number(pieces[cut - 1].lstrip('"')))
        if not _are_labels(values, label_count) or is_decimal_comma or not name:
            return None
    return tables.unquoted(name), values


def is_remark(line: str, root: str, *, at_top: bool) -> bool:
    """Whether a line is a comment, a heading or a row of empty cells, and surely names no image."""
    if not line.strip(',;"\t '):
        return True
    words = re.split(r"""[\s,;"']+""", line)
    if not (
        line[0] == "#" or (at_top and all(Path(word).suffix.lower() not in images.SUFFIXES for word in words))
    ):
        return False
    names = {line, line.rsplit(None, 1)[0], *words}
    return not any(os.path.isfile(located(name, root_prefix(root, name))) for name in names)


def read_list(path: FilePath, root: str = "", label_count: int = 1) -> ImageList:
    """Each line is a path, which may hold spaces, and `label_count` numbers. A list may have no labels."""
    names, labels, lines, unlabelled, remarks = list[str](), [], [], [], []
    for number, line in files.read_lines(path):
        cells = _cells(line, label_count)
        if (not cells or line[0] == "#") and is_remark(line, root, at_top=not names):
            remarks.append(number)
            continue
        if not cells:
            unlabelled.append((number, line))
        name, values = cells or (tables.unquoted(line), [0.0] * min(label_count, 1))
        names.append(name)
        labels += values
        lines.append(number)
    if not names:
        raise FileError(f"{path}: it lists no images, as lines of a path and a label")
    if remarks:
        log.warning("%s:%d: this line names no image. %d such are left out.", path, remarks[0], len(remarks))
    root = root_prefix(root, names[0])
    if unlabelled:
        number, line = unlabelled[0]
        if len(unlabelled) < len(names) or label_count > 1 or not os.path.exists(located(names[0], root)):
            raise FileError(
                f"{path}:{number}: expected the path of an image and then {label_count} label(s), "
                f"as numbers after blanks, but found {line[:200]!r}"
            )
        log.warning("%s has no labels, so each is 0.", path)
    return ImageList(path, root, names, np.reshape(labels, (len(names), label_count)), lines)


def _name_unreadable(paths: list[Path]) -> None:
    for path in paths:
        try:
            images.read_image(path)
            log.warning("Skipped: %s", path)
        except FileError as error:
            log.warning("Skipped: %s", error)


def list_folders(root: str) -> tuple[ImageList, list[str]]:
    """The images of a folder that has a subfolder for each class, and the classes' names in their order."""
    by_folder: dict[str, list[str]] = {}
    for name in folders.picture_names(Path(root)):
        by_folder.setdefault(name.partition("/")[0], []).append(name)
    by_class: dict[str, list[str]] = {}
    for folder, names in by_folder.items():
        if not os.path.isdir(Path(root, folder)):
            log.warning("Skipped: %s is in no class's folder.", Path(root, folder))
        elif any(images.is_image(Path(root, name)) for name in names):
            by_class.setdefault(class_names.of_folder(folder), []).extend(names)
        else:
            _name_unreadable([Path(root, name) for name in names])
    if not by_class:
        raise FileError(f"{root} has no subfolders with images. Make one for each class, or give a list.")
    classes = sorted(by_class)
    names = [name for one in classes for name in by_class[one]]
    labels = np.repeat(np.arange(len(classes), dtype=float), [len(by_class[one]) for one in classes])[:, None]
    return ImageList(root, os.path.join(root, ""), names, labels, []), classes


class ListSource(ImageSource):
    def __init__(
        self, listed: ImageList, framing: Framing, *, color: bool, size: images.Size | None, shuffle: bool
    ) -> None:
        self._listed, self._color, self._size = listed, color, size
        labels = listed.labels.astype(np.float32)
        self._labels = labels[:, 0] if labels.shape[1] == 1 else labels
        super().__init__(framing, shuffle)

    @property
    def count(self) -> int:
        return len(self._labels)

    def _first(self) -> Records:
        entry = self._listed.entry(0)
        image = entry.read(self._color, self._size, self._framing.resize(0, 0))
        return Records([image], self._labels[:1], lambda _: entry.describe())

    def _read(self, numbers: range, seed: int) -> Callable[[], Records]:
        indices = self._indices(numbers, seed)
        places = range(self.count)[indices] if isinstance(indices, slice) else indices.tolist()
        entries = list(map(self._listed.entry, places))
        items = [(entry, self._framing.resize(number, seed)) for entry, number in zip(entries, numbers)]

        def describe(place: int) -> str:
            return entries[place].describe()

        wait = self._decoder.begin(functools.partial(_unlabelled, self._color, self._size), items, describe)
        return lambda: Records(wait()[0], self._labels[indices], describe)


def _unlabelled(
    color: bool, size: images.Size | None, item: tuple[Entry, images.Resize | None]
) -> tuple[Array, None]:
    entry, resize = item
    return entry.read(color, size, resize), None
