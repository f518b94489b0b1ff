"""`convert_imageset`: a database from image files, by a list or by their folders."""

import argparse
from contextlib import closing

import numpy as np

from demitasse.cli.flags import Parser
from demitasse.data import class_names, database, images
from demitasse.data.conversion import Conversion
from demitasse.data.image_list import list_folders, read_list
from demitasse.data.workers import shared_pool
from demitasse.errors import DataError, Error, FileError, ModelError
from demitasse.log import log


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser(
        "convert_imageset",
        "Make a database from images. Each line of the list is an image's path and its label.\n"
        "Without a list, each subfolder is a class, and the database gets their names as labels.txt.",
        "convert_imageset -resize_height 256 -resize_width 256 -shuffle photos/ train.txt train_lmdb",
    )
    parser.add_argument("root_folder", help="it goes in front of each path")
    parser.add_argument("list_file", nargs="?")
    parser.add_argument("database", help="the folder to make")
    parser.flag("backend", "the kind of database", choices=database.BACKENDS, type=str.lower, default="lmdb")
    parser.flag("resize_height", "resize each image to this height", type=int, default=0, metavar="N")
    parser.flag("resize_width", "and to this width", type=int, default=0, metavar="N")
    parser.switch("gray", "store one channel")
    parser.switch("shuffle", "store the images in a random order (the default without a list)")
    parser.set_defaults(shuffle=None)
    parser.switch("check_size", "refuse images whose shape differs from the first one's")
    parser.switch("encoded", "store compressed images, each in the format that its name says")
    parser.flag("encode_type", "store compressed images in this format: png, jpg, ...", metavar="TYPE")
    flags = parser.parse(arguments)
    flags.size = (
        (flags.resize_height, flags.resize_width) if flags.resize_height or flags.resize_width else None
    )
    if flags.size:
        if not all(flags.size):
            raise ModelError("give both -resize_height and -resize_width, or neither")
        images.check_size(*flags.size)
    flags.format = flags.encode_type and images.format_of(flags.encode_type)
    return flags


def _order(count: int, flags: argparse.Namespace) -> list[int]:
    """A net learns badly from one class after another. The same folders always give the same database."""
    if flags.list_file is None and flags.shuffle is not False:
        return np.random.RandomState(0).permutation(count).tolist()  # NumPy keeps this generator unchanged
    return (np.random.permutation if flags.shuffle else np.arange)(count).tolist()


def main(arguments: list[str]) -> int:
    flags = _parse(arguments)
    if flags.list_file is None:
        listed, classes = list_folders(flags.root_folder)
    else:
        listed, classes = read_list(flags.list_file, flags.root_folder), []
    labels = listed.labels[:, 0]
    for index in np.flatnonzero((labels % 1 != 0) | (abs(labels) >= 2**31))[:1].tolist():
        raise DataError(
            f"{listed.describe(index)}: a database holds whole 32-bit labels, not {labels[index]:g}. "
            "An ImageData layer reads such a list as it is."
        )
    order = _order(len(labels), flags)
    log.info("A total of %d images.", len(order))
    first_shape: tuple[int, ...] = ()
    labelled = zip(map(listed.entry, order), labels[order].astype(int).tolist())
    conversion = Conversion(not flags.gray, flags.size, bool(flags.encoded or flags.format), flags.format)
    pool = shared_pool()
    pool.expect(len(order))
    records = pool.stream(conversion.record, labelled, lambda one: one[0].describe())
    with database.create(flags.database, flags.backend) as new, closing(records):
        for number, (index, record) in enumerate(zip(order, records)):
            if isinstance(record, Error):
                log.warning("Skipped: %s", record)
                continue
            shape, value = record
            first_shape = first_shape or shape
            if flags.check_size and shape != first_shape:
                raise DataError(
                    f"{listed.describe(index)}: {listed.names[index]} is {images.shape_words(shape)}, "
                    f"but the first image is {images.shape_words(first_shape)}"
                )
            new.put(f"{number:08d}_{listed.names[index]}", value)
            if new.count % 1000 == 0:
                log.info("Processed %d files.", new.count)
        if not new.count:
            raise FileError(f"{listed.path}: none of its images could be read")
        if classes:
            class_names.write(new.folder, classes)
    if new.count % 1000:
        log.info("Processed %d files.", new.count)
    if new.count < len(order):
        log.warning(
            "%d of the %d images could not be read, and were left out.", len(order) - new.count, len(order)
        )
    return 0
