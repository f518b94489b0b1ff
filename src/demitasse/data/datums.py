"""The source of the Data layer: Datum messages in a database."""

import functools
from collections.abc import Callable

import numpy as np

from demitasse.data import images
from demitasse.data.database import Database
from demitasse.data.image_source import Framing, ImageSource, Records
from demitasse.data.source import Array
from demitasse.errors import FileError, concerning
from demitasse.formats import blobs, schema, wire

_DATA_FIELD = 4


def decode(value: bytes, color: bool | None = None) -> tuple[Array, int]:
    """The image and the label of a serialized Datum. `color` concerns only encoded images."""
    datum = blobs.parse(schema.Datum, value)
    image = images.decode(datum.data, color) if datum.encoded else blobs.datum_to_array(datum)
    if not image.size:
        raise FileError("the record is not a Datum, or holds no values")
    return image, datum.label


def decode_record(color: bool | None, record: tuple[str, bytes]) -> tuple[Array, int]:
    """The record is its name in messages, and its value."""
    with concerning(record[0]):
        return decode(record[1], color)


def labels_among(database: Database, labels: set[int]) -> list[int]:
    """Those of these labels that some record has."""
    unseen, records = set(labels), iter(database)
    while unseen and (record := next(records, None)):
        with concerning(database.describe(record[0])):
            unseen.discard(blobs.parse(schema.Datum, record[1]).label)
    return sorted(labels - unseen)


@functools.lru_cache(1024)  # enough for the classes of ImageNet
def _label_in(tail: bytes) -> int:
    """The label in what follows a Datum's pixels. Anything else there is a FileError."""
    datum = blobs.parse(schema.Datum, tail)
    if datum.encoded or any(field.name not in ("label", "encoded") for field, _ in datum.ListFields()):
        raise FileError("it holds more than a label")
    return int(datum.label)


class DatumSource(ImageSource):
    def __init__(self, database: Database, framing: Framing, color: bool | None) -> None:
        self._database, self._color = database, color
        super().__init__(framing)
        channels, height, width = self.image.shape
        sizes = schema.Datum(channels=channels, height=height, width=width).SerializeToString()
        # Plain pixels of the first record's shape follow exactly these bytes, whoever wrote them.
        self._head = sizes + wire.header(_DATA_FIELD, self.image.size)
        self._is_plain = self._split(database.read(range(1))[1]) is not None

    @property
    def count(self) -> int | None:
        return self._database.count

    def is_quick(self, batch_size: int) -> bool:
        return (self._is_plain and self._is_small(batch_size)) or super().is_quick(batch_size)

    def _first(self) -> Records:
        (key,), (value,) = self._database.read(range(1))
        name = self._database.describe(key)
        image, label = decode_record(self._color, (name, value))
        return Records([image], np.array([label], np.int32), lambda _: name)

    def _read(self, numbers: range, seed: int) -> Callable[[], Records]:
        keys, values = self._database.read(numbers)

        def describe(place: int) -> str:
            return self._database.describe(keys[place])

        if split := self._split(values):
            return lambda: Records(*split, describe)
        records = list(zip(map(self._database.describe, keys), values))
        wait = self._decoder.begin(functools.partial(decode_record, self._color), records, describe)

        def finish() -> Records:
            pictures, labels = wait()
            return Records(pictures, np.array(labels, np.int32), describe)

        return finish

    def _split(self, values: list[bytes]) -> tuple[Array, Array] | None:
        """Pixels and labels without a parser, if all records are laid out as expected."""
        start = len(self._head)
        end = start + self.image.size
        if min(map(len, values)) < end or {value[:start] for value in values} != {self._head}:
            return None
        try:
            labels = np.array([_label_in(value[end:]) for value in values], np.int32)
        except FileError:
            return None
        pixels = b"".join([memoryview(value)[start:end] for value in values])
        return np.frombuffer(pixels, np.uint8).reshape(len(values), *self.image.shape), labels
