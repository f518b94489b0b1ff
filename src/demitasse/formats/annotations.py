"""Files that say where a picture's objects are: PASCAL VOC's XML, COCO's or TuSimple's JSON, SSD's text."""

import json
import math
import os
from typing import Any, NamedTuple
from xml.etree import ElementTree

from demitasse.errors import FileError, concerning
from demitasse.formats import files
from demitasse.formats.files import FilePath

KINDS = "xml", "json", "txt"
LANES = "lanes"  # a kind that no name tells


class Category(NamedTuple):
    """A class, as a file gives it."""

    name: str  # as a label map has it: for COCO, the category's id
    title: str = ""  # COCO's name
    label: int | None = None  # in plain text, which needs no label map


class Box(NamedTuple):
    category: Category
    corners: tuple[float, ...]  # left, top, right and bottom, in pixels
    difficult: bool


class Annotation(NamedTuple):
    boxes: list[Box]
    size: tuple[float, float] | None = None  # the height and width that the corners go with, if it says
    lanes: tuple[list[tuple[float, float]], ...] = ()  # the x and y of each one's points, in pixels


def _number(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < 1e9:
        raise FileError(
            f"it has no {what}" if value is None else f"{what} is {str(value)[:60]!r}, not a number"
        )
    return number


def _size(height: Any, width: Any) -> tuple[float, float] | None:
    """Some tools leave it empty, or write 0."""
    size = _number(height or 0, "height"), _number(width or 0, "width")
    return size if min(size) > 0 else None


def _box(category: Category, corners: list[float], difficult: bool) -> Box:
    """One that was drawn from another corner is the same box."""
    (left, right), (top, bottom) = sorted(corners[::2]), sorted(corners[1::2])
    return Box(category, (left, top, right, bottom), difficult)


def _read_xml(content: bytes) -> Annotation:
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FileError(f"it is not XML in UTF-8: {error}") from None
    if root.tag != "annotation":
        raise FileError(f"PASCAL VOC's files start with <annotation>, not <{root.tag[:60]}>")
    boxes = []
    for number, item in enumerate(root.findall("object"), 1):
        with concerning(f"object {number}"):
            if not (name := item.findtext("name", "").strip()):
                raise FileError("it has no name")
            tags = [f"bndbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]
            is_difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
            boxes.append(
                _box(Category(name), [_number(item.findtext(tag), tag) for tag in tags], is_difficult)
            )
    return Annotation(
        boxes, _size(*(root.findtext(f"size/{side}", "").strip() for side in ("height", "width")))
    )


def _json(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise FileError(f"it is not JSON: {error}") from None


def _field(item: Any, name: str, kind: Any = int | str) -> Any:
    if not isinstance(item, dict) or not isinstance(item.get(name), kind):
        raise FileError(f"COCO's format needs a fitting {name!r} in {str(item)[:80]}")
    return item[name]


def _coco_box(item: Any, category: Category) -> Box:
    if len(sides := _field(item, "bbox", list)) != 4:
        raise FileError(f"a bbox is left, top, width and height, not {str(sides)[:80]}")
    left, top, width, height = (_number(side, "a part of a bbox") for side in sides)
    return _box(category, [left, top, left + width, top + height], item.get("iscrowd") in (1, "1"))


def _read_json(content: bytes) -> Annotation:
    """One picture's part of a COCO file, as SSD's scripts split it."""
    stored = _json(content)
    items = _field(stored, "annotation", list)
    image = _field(stored, "image", dict) if "image" in stored else {}
    boxes = [_coco_box(item, Category(str(_field(item, "category_id")))) for item in items]
    return Annotation(boxes, _size(image.get("height"), image.get("width")))


def _read_text(path: FilePath) -> Annotation:
    boxes = []
    for number, line in files.read_lines(path):
        with concerning(f"{path}:{number}"):
            label, *words = line.replace(",", " ").split()
            if len(words) != 4 or not (label.isdecimal() and len(label) < 8):
                raise FileError("a line must be a class's number, then left, top, right and bottom in pixels")
            if max(corners := [_number(word, "a corner") for word in words]) <= 1:
                raise FileError("corners are in pixels, but these look like shares of the picture, as YOLO's")
        boxes.append(_box(Category(str(int(label)), label=int(label)), corners, False))
    return Annotation(boxes)


def _read_lanes(path: FilePath) -> Annotation:
    """One picture's line of TuSimple's JSON: for each lane an x at each of `h_samples`, or -2."""
    content = bytes(files.read_bytes(path))
    with concerning(str(path)):
        match stored := _json(content):
            case {"h_samples": list(rows), "lanes": list(lanes)} if all(
                isinstance(lane, list) and len(lane) == len(rows) for lane in lanes
            ):
                image = _field(stored, "image", dict) if "image" in stored else {}
                points = ([(_number(x, "x"), _number(y, "y")) for x, y in zip(lane, rows)] for lane in lanes)
                return Annotation([], _size(image.get("height"), image.get("width")), tuple(points))
        raise FileError("TuSimple's format needs 'h_samples', and 'lanes' with an x for each of them")


def read(path: FilePath, kind: str | None = None) -> Annotation:
    """Of one picture. Unless `kind` is given, the file's name says which of KINDS it is."""
    kind = kind or os.path.splitext(path)[1][1:].lower()
    if kind == LANES:
        return _read_lanes(path)
    if kind == "txt":
        return _read_text(path)
    content = bytes(files.read_bytes(path))
    with concerning(str(path)):
        return _read_json(content) if kind == "json" else _read_xml(content)


class Coco(NamedTuple):
    images: list[tuple[str, str, Annotation]]  # each one's id and file
    categories: list[Category]


def read_coco(path: FilePath) -> Coco:
    """A whole data set, such as instances_val2017.json."""
    content = bytes(files.read_bytes(path))
    with concerning(str(path)):
        stored = _json(content)
        categories, images = {}, {}
        for item in _field(stored, "categories", list):
            name = str(_field(item, "id"))
            categories[name] = Category(name, str(_field(item, "name")).strip())
        for item in _field(stored, "images", list):
            if (name := str(_field(item, "id"))) in images:
                raise FileError(f"two images have the id {name[:60]}")
            size = _size(item.get("height"), item.get("width"))
            images[name] = name, _field(item, "file_name", str), Annotation([], size)
        for item in _field(stored, "annotations", list):
            image, category = (str(_field(item, name)) for name in ("image_id", "category_id"))
            for what, name, known in ("image", image, images), ("category", category, categories):
                if name not in known:
                    raise FileError(
                        f"an annotation names the {what} {name[:60]}, which the file does not list"
                    )
            images[image][2].boxes.append(_coco_box(item, categories[category]))
    return Coco([*images.values()], [*categories.values()])
