"""SSD's label maps: making one for a data set, and numbering a data set's classes by one."""

import os
import unicodedata
from collections.abc import Iterable, Sequence

from google.protobuf import text_format

from demitasse.errors import DataError, FileError, listing, suggestion
from demitasse.formats import files, schema
from demitasse.formats.annotations import Category
from demitasse.formats.files import FilePath
from demitasse.formats.labels import read_label_map
from demitasse.formats.schema import Message

FILE = "labelmap.prototxt"  # the copy inside a database's folder


def made_for(categories: Iterable[Category]) -> list[Message]:
    items = [schema.LabelMapItem(name="none_of_the_above", label=0, display_name="background")]
    for place, (name, title, label) in enumerate(categories, 1):
        items.append(
            schema.LabelMapItem(
                name=name, label=place if label is None else label, display_name=title or name
            )
        )
    return items


def write(path: FilePath, items: Sequence[Message]) -> None:
    with files.atomic_write(path) as file:
        file.write(text_format.MessageToString(schema.LabelMap(item=items), as_utf8=True).encode())


def of_database(path: FilePath) -> Sequence[Message]:
    """No items, unless convert_annoset made it."""
    return read_label_map(copy) if os.path.exists(copy := os.path.join(path, FILE)) else []


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def numbers(categories: Iterable[Category], items: Sequence[Message], source: str) -> dict[Category, int]:
    """A class is found by COCO's name for it, or else by the name in its files. `source` is for messages."""
    known: dict[str, int] = {}
    for item in items:
        if known.setdefault(_tidy(item.name), item.label) != item.label:
            raise FileError(
                f"{source}: {item.name!r} has both the labels {known[_tidy(item.name)]} and {item.label}"
            )
    titles = {_tidy(item.display_name): item.label for item in items if item.display_name}
    found = {}
    for category in categories:
        name, title = _tidy(category.name), _tidy(category.title)
        # Another COCO file may give the same id to another class.
        by_name = None if title and known.get(name) in titles.values() else known.get(name, titles.get(name))
        choices = category.label, titles.get(title), known.get(title), by_name
        if (label := next((choice for choice in choices if choice is not None), None)) is None:
            raise DataError(
                f"there are boxes of {title or name!r}, but the classes of {source} are "
                f"{listing([*(titles or known)])}.{suggestion(title or name, [*titles, *known])}"
            )
        found[category] = label
    return found


def classes_of_grays(path: FilePath) -> tuple[int, ...]:
    """From MobileNet-YOLO's label map for masks, in which an item's place is its gray."""
    classes = tuple(item.label_id for item in read_label_map(path))
    if not any(classes) or not all(0 <= number < 256 for number in classes):
        raise FileError(f"{path}: for masks, give each item a label_id: a class from 1 to 255, or 0 for none")
    return classes


def check_same(database: FilePath, path: FilePath) -> None:
    """That a database was made with the label map that a net names, if both are seen and are for boxes."""
    if os.path.isfile(path) and (own := {item.name: item.label for item in of_database(database)}):
        for item in read_label_map(path):
            if not item.HasField("label_id") and own.get(item.name, item.label) != item.label:
                raise DataError(
                    f"{item.name!r} is class {item.label} in {path}, but {own[item.name]} in {database}. "
                    "Make the database again with that label map"
                )
