"""`compute_image_mean`: the mean of a database's images."""

import itertools
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from demitasse.cli.flags import Parser
from demitasse.data import datums
from demitasse.data.database import BACKENDS, Database
from demitasse.data.images import shape_words
from demitasse.data.source import Array
from demitasse.data.workers import shared_pool
from demitasse.errors import DataError, FileError, concerning
from demitasse.formats import blobs, schema
from demitasse.log import log


def _decoded(record: tuple[str, bytes]) -> tuple[str, Array]:
    return record[0], datums.decode_record(None, record)[0]


def _images(database: Database) -> Iterator[tuple[str, Array]]:
    """Each with its name in messages. Only encoded ones are worth handing to workers."""
    named = ((database.describe(key), value) for key, value in database)
    for first in itertools.islice(named, 1):
        with concerning(first[0]):
            is_encoded = blobs.parse(schema.Datum, first[1]).encoded
        records = itertools.chain([first], named)
        yield from (
            shared_pool().stream(_decoded, records, itemgetter(0)) if is_encoded else map(_decoded, records)
        )


def main(arguments: list[str]) -> int:
    parser = Parser(
        "compute_image_mean",
        "Compute the mean image of a database, for mean_file, and show each channel's mean, for mean_value.",
        "compute_image_mean train_lmdb mean.binaryproto",
    )
    parser.add_argument("database")
    parser.add_argument("output", nargs="?", help="the .binaryproto file to write")
    parser.flag("backend", "the kind of database", choices=BACKENDS, type=str.lower, default="lmdb")
    flags = parser.parse(arguments)

    database = Database(flags.database, flags.backend)
    total, count = None, 0
    for count, (name, image) in enumerate(_images(database), 1):
        with concerning(name):
            if total is None:
                total = np.zeros(image.shape, np.float64)  # float32 drops digits from 65,793 images on
            if image.shape != total.shape:
                raise DataError(
                    f"the image is {shape_words(image.shape)}, but the first is {shape_words(total.shape)}"
                )
        total += image
        if count % 10000 == 0:
            log.info("Processed %d files.", count)
    if total is None:
        raise FileError(f"{flags.database}: the database holds no records")
    if count % 10000:
        log.info("Processed %d files.", count)
    mean = total / count
    if flags.output:
        log.info("Write to %s", flags.output)
        blobs.write_image_blob(flags.output, mean)
    log.info("Number of channels: %d", len(mean))
    for channel, plane in enumerate(mean):
        log.info("mean_value channel [%d]: %g", channel, plane.mean())
    return 0
