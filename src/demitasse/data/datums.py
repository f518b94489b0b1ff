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
from demitasse.formats.schema import Message

_DATA_FIELD = 4


def pixels_of(datum: Message, color: bool | None = None, then: images.Resize | None = None) -> Array:
    """`color` concerns only encoded images."""
    if datum.encoded:
        return images.decode(datum.data, color, None, then)
    image = blobs.datum_to_array(datum)
    if not image.size:
        raise FileError("the record is not a Datum, or holds no values")
    return then.of(image) if then else image


def decode(value: bytes, color: bool | None = None, then: images.Resize | None = None) -> tuple[Array, int]:
    """The image and the label of a serialized Datum."""
    datum = blobs.parse(schema.Datum, value)
    return pixels_of(datum, color, then), datum.label


def decode_record(
    color: bool | None, record: tuple[str, bytes], then: images.Resize | None = None
) -> tuple[Array, int]:
    """The record is its name in messages, and its value."""
    with concerning(record[0]):
        return decode(record[1], color, then)


def _resized_record(color: bool | None, record: tuple[str, bytes, images.Resize | None]) -> tuple[Array, int]:
    return decode_record(color, record[:2], record[2])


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
    def __init__(
        self, database: Database, framing: Framing, color: bool | None, shuffle: bool = False
    ) -> None:
        self._database, self._color = database, color
        if shuffle:
            database.index()
        super().__init__(framing, shuffle)
        channels, height, width = self.image.shape
        sizes = schema.Datum(channels=channels, height=height, width=width).SerializeToString()
        # Plain pixels of the first record's shape follow exactly these bytes, whoever wrote them.
        self._head = sizes + wire.header(_DATA_FIELD, self.image.size)
        self._is_plain = not shuffle and self._split(database.read(range(1))[1]) is not None

    @property
    def count(self) -> int | None:
        return self._database.count

    def is_quick(self, batch_size: int) -> bool:
        return (self._is_plain and self._is_small(batch_size)) or super().is_quick(batch_size)

    def _first(self) -> Records:
        (key,), (value,) = self._database.read(range(1))
        name = self._database.describe(key)
        image, label = decode_record(self._color, (name, value), self._framing.resize(0, 0))
        return Records([image], np.array([label], np.int32), lambda _: name)

    def _read(self, numbers: range, seed: int) -> Callable[[], Records]:
        if self._shuffle:
            keys, values = self._database.pick(np.asarray(self._indices(numbers, seed)).tolist())
        else:
            keys, values = self._database.read(numbers)

        def describe(place: int) -> str:
            return self._database.describe(keys[place])

        if split := self._split(values):
            return lambda: Records(*split, describe)
        resizes = [self._framing.resize(number, seed) for number in numbers]
        records = list(zip(map(self._database.describe, keys), values, resizes))
        wait = self._decoder.begin(functools.partial(_resized_record, self._color), records, describe)

        def finish() -> Records:
            pictures, labels = wait()
            return Records(pictures, np.array(labels, np.int32), describe)

        return finish

    def _split(self, values: list[bytes]) -> tuple[Array, Array] | None:
        """Pixels and labels without a parser, if all records are laid out as expected."""
        start = len(self._head)
        end = start + self.image.size
        if (
            self._framing.resizing
            or min(map(len, values)) < end
            or {value[:start] for value in values} != {self._head}
        ):
            return None
        try:
            labels = np.array([_label_in(value[end:]) for value in values], np.int32)
        except FileError:
            return None
        pixels = b"".join([memoryview(value)[start:end] for value in values])
        return np.frombuffer(pixels, np.uint8).reshape(len(values), *self.image.shape), labels
