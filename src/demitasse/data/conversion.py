"""Turning an image file into a record of a database."""

import os
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from demitasse.data import images, masks
from demitasse.data.box_sets import Annotated
from demitasse.data.image_list import Entry
from demitasse.errors import DataError, FileError, ModelError, concerning
from demitasse.formats import blobs, schema
from demitasse.formats.schema import Message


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
        return pixels.shape, self.datum(entry, pixels, label).SerializeToString()

    def datum(self, entry: Entry, pixels: images.Pixels, label: int) -> Message:
        if self.encoded:
            with concerning(entry.place):
                return schema.Datum(data=self._encoded(entry.file, pixels), label=label, encoded=True)
        datum = blobs.array_to_datum(pixels, label)
        datum.encoded = False  # Caffe writes the default too
        return datum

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


class BoxConversion(NamedTuple):
    plain: Conversion
    shortest: int  # side, in pixels. 0 is no limit
    longest: int
    type: str  # of the annotations, as an AnnotatedDatum names it

    def _size(self, own: images.Size) -> images.Size | None:
        zoom = max(self.shortest / min(own), 1)
        if self.longest and int(zoom * max(own)) > self.longest:
            zoom = self.longest / max(own)
        height, width = (max(round(side * zoom), 1) for side in own)
        images.check_size(height, width)
        return self.plain.size if zoom == 1 else (height, width)

    def _mask(self, picture: Annotated, own: images.Size, size: images.Size) -> bytes:
        if not picture.mask:
            raise FileError(f"{picture.entry.place}: expected a picture, its annotation and its mask")
        grays = picture.mask.read(False)
        if grays.shape[1:] != own:
            sizes = map(images.shape_words, (own, grays.shape[1:]))
            raise DataError(f"{picture.entry.describe()} " + "is {}, but its mask is {}".format(*sizes))
        return images.encode(masks.nearest(grays, size), "PNG")

    def record(
        self, labelled: tuple[Annotated, list[int] | int]
    ) -> tuple[images.Size, tuple[int, ...], bytes] | FileError:
        """From a picture with its boxes' labels or its own, to its size, new shape and AnnotatedDatum."""
        picture, labels = labelled
        try:
            pixels = picture.entry.read(self.plain.color)
        except FileError as error:
            return error
        own = pixels.shape[1:]
        pixels = images.resize(pixels, *size) if (size := self._size(own)) else pixels
        label = labels if isinstance(labels, int) else -1
        record = schema.AnnotatedDatum(
            datum=self.plain._replace(size=size).datum(picture.entry, pixels, label)
        )
        record.datum.channels, record.datum.height, record.datum.width = pixels.shape
        if self.type == "BBOXandSeg":
            record.datum.seg_label = self._mask(picture, own, pixels.shape[1:])
        height, width = picture.annotation.size or own
        for lane in picture.annotation.lanes:
            points = record.annotation_group.add().annotation
            for x, y in lane:
                points.add(instance_id=len(points), lanes={"x": x / width, "y": y / height})
        if isinstance(labels, list):
            record.type = self.type
            groups = {
                label: record.annotation_group.add(group_label=label).annotation
                for label in dict.fromkeys(labels)
            }
            for label, box, corners in zip(labels, picture.annotation.boxes, picture.corners(own).tolist()):
                fields = dict(zip(("xmin", "ymin", "xmax", "ymax"), corners), difficult=box.difficult)
                groups[label].add(instance_id=len(groups[label]), bbox=fields)
        return own, pixels.shape, record.SerializeToString()
