"""`convert_annoset`: a database of pictures and their boxes, for an AnnotatedData layer."""

import argparse
import os
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from demitasse.cli.flags import Parser
from demitasse.data import box_sets, database, images, label_maps
from demitasse.data.box_sets import Annotated, BoxSet
from demitasse.data.conversion import BoxConversion, Conversion
from demitasse.data.image_list import read_list
from demitasse.data.workers import shared_pool
from demitasse.errors import DataError, Error, FileError, ModelError
from demitasse.formats import annotations
from demitasse.formats.labels import read_label_map
from demitasse.formats.schema import Message
from demitasse.log import log

SIZES = "name_size.txt"

_TYPES = {"detection": "BBOX", "detection_with_segmentation": "BBOXandSeg", "lane_detection": "LANE"}


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser(
        "convert_annoset",
        "Make a detector's database from pictures and their boxes, in PASCAL VOC's or COCO's files.\n"
        f"Its folder also gets {SIZES}, for name_size_file, and a copy of the label map.",
        "convert_annoset -label_map_file labelmap.prototxt VOC/ VOC/ImageSets/Main/test.txt test_lmdb",
    )
    parser.add_argument("root_folder", help="it goes in front of each path")
    parser.add_argument(
        "list_file",
        nargs="?",
        help="lines of a picture and its annotation, or of a picture's name; or COCO's JSON. Without it, all",
    )
    parser.add_argument("database", help="the folder to make")
    parser.flag("label_map_file", "the classes' numbers; it is made if it does not exist", metavar="FILE")
    parser.flag("label_type", "the annotations' format, if their names do not say", choices=annotations.KINDS)
    purpose = (
        "what follows the picture on a line: boxes (detection, the default), boxes and a mask "
        "(detection_with_segmentation), TuSimple's JSON (lane_detection), or a number (classification)"
    )
    parser.flag(
        "anno_type", purpose, choices=(*_TYPES, "classification"), default="detection", metavar="TYPE"
    )
    parser.flag("backend", "the kind of database", choices=database.BACKENDS, type=str.lower, default="lmdb")
    for name, purpose in (
        ("resize_height", "resize each picture to this height"),
        ("resize_width", "and to this width"),
        ("min_dim", "or else enlarge it until its shorter side is this long"),
        ("max_dim", "and shrink it until its longer side is this long"),
    ):
        parser.flag(name, purpose, type=int, default=0, metavar="N")
    parser.switch("gray", "store one channel")
    parser.switch("shuffle", "store the pictures in a random order, the same each time")
    parser.switch("check_size", "refuse pictures whose shape differs from the first one's")
    parser.switch("check_label", "refuse a label map in which two names have the same number")
    parser.switch("encoded", "store compressed pictures (the default; -noencoded stores pixels)")
    parser.set_defaults(encoded=True)
    parser.flag("encode_type", "store them in this format: png, jpg, ...", metavar="TYPE")
    return parser.parse(arguments)


def _conversion(flags: argparse.Namespace) -> Conversion:
    size = flags.resize_height, flags.resize_width
    if min(*size, flags.min_dim, flags.max_dim) < 0 or any(size) != all(size):
        raise ModelError("give both -resize_height and -resize_width or neither, and no size below 0")
    if any(size):
        if flags.min_dim or flags.max_dim:
            raise ModelError("give -resize_height and -resize_width, or -min_dim and -max_dim, not both")
        images.check_size(*size)
    image_format = images.format_of(flags.encode_type) if flags.encode_type else None
    return Conversion(
        not flags.gray, size if any(size) else None, bool(flags.encoded or image_format), image_format
    )


def _label_map(flags: argparse.Namespace, found: BoxSet) -> Sequence[Message]:
    path = flags.label_map_file
    if not path and any(category.label is None for category in found.categories):
        raise ModelError(
            "give -label_map_file, the same for training and tests. It is made if it does not exist"
        )
    items = read_label_map(path) if path and os.path.exists(path) else label_maps.made_for(found.categories)
    if flags.check_label and len({item.label for item in items}) < len(items):
        raise FileError(f"{path}: two of its names have the same label")
    return items


def _with_boxes(
    flags: argparse.Namespace,
) -> tuple[list[tuple[Annotated, list[int] | int]], Sequence[Message]]:
    """Each picture with its boxes' labels, and the label map."""
    found = box_sets.read(flags.root_folder, flags.list_file, flags.label_type)
    items = _label_map(flags, found)
    used = {box.category for picture in found.pictures for box in picture.annotation.boxes}
    numbers = label_maps.numbers(
        [one for one in found.categories if one in used], items, flags.label_map_file
    )
    if background := [one.title or one.name for one, number in numbers.items() if not number]:
        log.warning(
            f"There are boxes of {background[0]!r}, which has the label 0. That is usually the background."
        )
    return [(one, [numbers[box.category] for box in one.annotation.boxes]) for one in found.pictures], items


def _with_lanes(flags: argparse.Namespace) -> list[tuple[Annotated, list[int] | int]]:
    return [
        (one, []) for one in box_sets.read(flags.root_folder, flags.list_file, annotations.LANES).pictures
    ]


def _with_labels(flags: argparse.Namespace) -> list[tuple[Annotated, list[int] | int]]:
    listed = read_list(flags.list_file, flags.root_folder)
    labels = listed.labels[:, 0]
    for index in np.flatnonzero((labels % 1 != 0) | (abs(labels) >= 2**31))[:1].tolist():
        raise DataError(
            f"{listed.describe(index)}: a database holds whole 32-bit labels, not {labels[index]:g}"
        )
    return [
        (Annotated(listed.entry(index), listed.names[index], annotations.Annotation([])), int(label))
        for index, label in enumerate(labels)
    ]


def main(arguments: list[str]) -> int:
    flags = _parse(arguments)
    if flags.anno_type != "detection" and not flags.list_file:
        raise ModelError(f"-anno_type {flags.anno_type} needs a list")
    kind = _TYPES.get(flags.anno_type, "")
    conversion = BoxConversion(_conversion(flags), flags.min_dim, flags.max_dim, kind)
    unmapped = _with_lanes if kind == "LANE" else _with_labels
    labelled, items = _with_boxes(flags) if kind.startswith("BBOX") else (unmapped(flags), [])
    if flags.shuffle:  # NumPy keeps this generator unchanged
        labelled = [labelled[index] for index in np.random.RandomState(0).permutation(len(labelled))]
    log.info("A total of %d images.", len(labelled))
    pool, sizes, first_shape = shared_pool(), [], None
    pool.expect(len(labelled))
    records = pool.stream(conversion.record, labelled, lambda one: one[0].entry.describe())
    with database.create(flags.database, flags.backend) as new, closing(records):
        for number, ((picture, _), record) in enumerate(zip(labelled, records)):
            if isinstance(record, Error):
                log.warning("Skipped: %s", record)
                continue
            size, shape, value = record
            first_shape = first_shape or shape
            if flags.check_size and shape != first_shape:
                raise DataError(
                    f"{picture.entry.describe()} is {images.shape_words(shape)}, "
                    f"but the first image is {images.shape_words(first_shape)}"
                )
            new.put(f"{number:08d}_{picture.entry.name}", value)
            sizes.append((picture.name, size))
            if new.count % 1000 == 0:
                log.info("Processed %d files.", new.count)
        if not new.count:
            raise FileError(f"{flags.list_file or flags.root_folder}: none of its images could be read")
        box_sets.write_sizes(new.folder / SIZES, sizes)
        if items:
            label_maps.write(new.folder / label_maps.FILE, items)
    if items and flags.label_map_file and not os.path.exists(flags.label_map_file):
        label_maps.write(flags.label_map_file, items)
        log.info(f"Made {flags.label_map_file}. With the background, num_classes is {items[-1].label + 1}.")
    if new.count % 1000:
        log.info("Processed %d files.", new.count)
    if skipped := len(labelled) - new.count:
        log.warning("%d of the %d images could not be read, and were left out.", skipped, len(labelled))
    return 0
