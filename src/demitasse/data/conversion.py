"""Turning an image file into a record of a database."""

import os
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from demitasse.data import images
from demitasse.data.image_list import Entry
from demitasse.errors import FileError, ModelError, concerning
from demitasse.formats import blobs, schema


class Conversion(NamedTuple):
    color: bool
    size: images.Size | None
    encoded: bool
    format: str | None  # if all are to be encoded alike

    def record(self, labelled: tuple[Entry, int]) -> tuple[tuple[int, ...], bytes] | FileError:
        """The image's shape and its Datum, or why it cannot be read."""
        entry, label = labelled
        try:
            pixels = entry.read(self.color, self.size)
        except FileError as error:
            return error
        if self.encoded:
            with concerning(entry.place):
                datum = schema.Datum(data=self._encoded(entry.file, pixels), label=label, encoded=True)
        else:
            datum = blobs.array_to_datum(pixels, label)
            datum.encoded = False  # Caffe writes the default too
        return pixels.shape, datum.SerializeToString()

    def _encoded(self, path: str, pixels: images.Pixels) -> bytes:
        content = images.read_file(path)
        stored, wanted = images.format_in(content), self.format
        with suppress(ModelError):
            wanted = wanted or images.format_of(os.path.splitext(path)[1])
        wanted = wanted or stored or "PNG"
        if not self.size and stored == wanted:
            with suppress(FileError):  # as for 16 bits, which a Data layer does not take
                if np.array_equal(images.decode(content, None), pixels):
                    return content  # encoding again would lose quality
        return images.encode(pixels, wanted)
