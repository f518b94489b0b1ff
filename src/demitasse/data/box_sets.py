"""Pictures with their boxes, from a list, a folder or a COCO file."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from demitasse.data import folders, images
from demitasse.data.image_list import Entry, root_prefix
from demitasse.data.paths import located
from demitasse.data.source import Array
from demitasse.errors import DataError, FileError, concerning
from demitasse.formats import annotations, files, tables
from demitasse.formats.annotations import Annotation, Category
from demitasse.formats.files import FilePath
from demitasse.log import log

VOC_IMAGES, VOC_ANNOTATIONS = "JPEGImages", "Annotations"

# A picture's path ends where the other one may start. Either may hold blanks.
_PAIR = re.compile(
    rf"""(?i)(.*?(?:{"|".join(map(re.escape, sorted(images.SUFFIXES)))})["']?)[\s,;]+(\S.*)"""
    r"|(\S+)\s+(\S+\.(?:xml|json|txt))"
)
_WITH_MASK = re.compile(r"""(?i)(.*?\.(?:xml|json|txt)["']?)[\s,;]+(\S.*)""")


class Annotated(NamedTuple):
    entry: Entry
    name: str  # by which a scoring kit knows the picture
    annotation: Annotation
    mask: Entry | None = None

    def corners(self, size: images.Size) -> Array:
        """As shares of the picture, which has this size."""
        height, width = stated = self.annotation.size or size
        if stated != size:
            own = images.shape_words(size)
            fault = f"{self.entry.describe()} is {own}, but its boxes are for {height:g} x {width:g}"
            if stated == size[::-1]:
                raise DataError(f"{fault}. One of them is turned: look at the picture's EXIF orientation")
            log.warning(f"{fault}. They are scaled to fit.")
        corners = np.reshape([box.corners for box in self.annotation.boxes], (-1, 4))
        return corners.astype(np.float32) / np.array([width, height] * 2, np.float32)


class BoxSet(NamedTuple):
    pictures: list[Annotated]
    categories: list[Category]


class _Files(NamedTuple):
    picture: Entry
    annotation: str
    mask: Entry | None = None


def _in_folder(root: str) -> list[_Files]:
    """Each XML file is beside its picture, or in PASCAL VOC's folder for them."""
    inner = f"{VOC_IMAGES}/" * os.path.isdir(Path(root, VOC_IMAGES))
    pairs = []
    for name in folders.picture_names(Path(root, inner)):
        stem = os.path.splitext(name)[0]
        places = [
            Path(root, folder, stem + end) for folder in (inner, VOC_ANNOTATIONS) for end in (".xml", ".XML")
        ]
        entry = Entry(root, os.path.join(root, ""), inner + name, False)
        pairs.append(_Files(entry, str(next(filter(os.path.exists, places), places[0]))))
    return pairs


def listed(root: str, path: str) -> list[_Files]:
    """A line is a picture, its annotation and perhaps its mask; or a name, as in PASCAL VOC's ImageSets."""
    pairs: list[_Files] = []
    by_name: dict[str, _Files] = {}
    for number, line in files.read_lines(path):
        if not (line := line.rstrip(",;\t ")):  # a spreadsheet's empty cells
            continue
        if found := _PAIR.fullmatch(line):
            first, rest = filter(None, found.groups())
            others = both.groups() if (both := _WITH_MASK.fullmatch(rest)) else (rest, "")
            picture, annotation, mask = map(tables.unquoted, (first, *others))
            prefix = root_prefix(root, picture)
            if line[0] == "#" and not os.path.exists(located(picture, prefix)):
                continue
            entry = Entry(f"{path}:{number}", prefix, picture, True)
            pairs.append(
                _Files(entry, located(annotation, prefix), entry._replace(name=mask) if mask else None)
            )
            continue
        by_name = by_name or {
            unicodedata.normalize("NFC", name): pair
            for pair in _in_folder(root)
            for whole in (pair[0].name, pair[0].name.removeprefix(f"{VOC_IMAGES}/"))
            for name in (whole, os.path.splitext(whole)[0])
        }
        if (name := unicodedata.normalize("NFC", tables.unquoted(line)).replace("\\", "/")) in by_name:
            pairs.append(by_name[name])
        elif line[0] != "#":
            raise FileError(
                f"{path}:{number}: {line[:200]!r} is neither the paths of a picture and its annotation, "
                f"nor the name of a picture in {root}"
            )
    return pairs


def name_of(entry: Entry) -> str:
    return Path(entry.name.replace("\\", "/")).stem


def size_of(entry: Entry) -> images.Size:
    return entry.read(False).shape[1:]


def write_sizes(path: FilePath, sizes: Iterable[tuple[str, images.Size]]) -> None:
    """A name_size_file."""
    lines = [f"{' '.join(name.split()) or '_'} {height} {width}\n" for name, (height, width) in sizes]
    with files.atomic_write(path) as file:
        file.write("".join(lines).encode(errors="surrogateescape"))


def _natural(category: Category) -> tuple[int, str]:
    """Numbers go by their value."""
    return len(category.name) if category.name.isdecimal() else 100, category.name


def read(root: str, path: str | None, kind: str | None = None) -> BoxSet:
    """The pictures under `root` that a list or a COCO file names, or all. `kind` is of the annotations."""
    if path and path.lower().endswith(".json"):
        coco = annotations.read_coco(path)
        pictures = [
            Annotated(Entry(path, os.path.join(root, ""), file, True), name, annotation)
            for name, file, annotation in coco.images
        ]
        categories = coco.categories
    else:
        pairs = listed(root, path) if path else _in_folder(root)
        missing = [file for _, file, _ in pairs if not os.path.exists(file)]
        if missing and len(missing) == len(pairs):
            raise FileError(f"{path or root}: no picture has its annotation. The first would be {missing[0]}")
        if missing:
            log.warning(
                f"{len(missing)} picture(s) have no annotation, such as {missing[0]}, and so no objects."
            )
        pictures, absent = [], set(missing)
        for entry, file, mask in pairs:
            with concerning(entry.place):
                annotation = Annotation([]) if file in absent else annotations.read(file, kind)
            pictures.append(Annotated(entry, name_of(entry), annotation, mask))
        categories = list({box.category for picture in pictures for box in picture.annotation.boxes})
    if not pictures:
        raise FileError(f"{path or root}: it has no pictures")
    return BoxSet(pictures, sorted(categories, key=_natural))
