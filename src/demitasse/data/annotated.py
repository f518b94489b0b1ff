"""The source of the AnnotatedData layer: AnnotatedDatum messages in a database."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from demitasse.data import datums
from demitasse.data.box_views import Viewing
from demitasse.data.database import Database
from demitasse.data.image_source import Framing, ImageSource, Records
from demitasse.data.masks import Masking
from demitasse.data.source import Array, random_for
from demitasse.errors import FileError, concerning
from demitasse.formats import blobs, schema
from demitasse.formats.schema import Message

# What comes with each image. Its rows, of boxes or lanes, and its masks are bytes, so that workers send only
# pixels as arrays.
NOTES = np.dtype([("picture", np.float32, 4), ("label", np.int32), ("rows", object), ("masks", object)])

_STREAM, _CHOICE_STREAM = 3, 4  # tell these random numbers from the others that a seed gives
_BATCHES_OF_A_SIZE = 10  # as in MobileNet-YOLO

_Notes = tuple[list[float], int, bytes, bytes]


class Viewings(NamedTuple):
    """Ways to see the images, of which one is drawn for several batches at a time."""

    choices: list[Viewing]
    chances: list[float]

    def of_batch(self, numbers: range, seed: int) -> Viewing:
        """The same on all ranks."""
        turn = numbers.start // (len(numbers) * numbers.step * _BATCHES_OF_A_SIZE)
        return self.choices[random_for(seed, turn, _CHOICE_STREAM).choice(len(self.chances), p=self.chances)]


def parse(value: bytes) -> Message:
    record = blobs.parse(schema.AnnotatedDatum, value)
    if not record.HasField("datum"):
        raise FileError("the record is no AnnotatedDatum. Make the database with convert_annoset")
    return record


def rows_of(record: Message) -> Array:
    """Image (0), label, instance, left, top, right, bottom and difficult, for each box."""
    rows = [
        (0, group.group_label, item.instance_id, box.xmin, box.ymin, box.xmax, box.ymax, box.difficult)
        for group in record.annotation_group
        for item in group.annotation
        if not item.HasField("lanes")
        for box in [item.bbox]
    ]
    if not np.isfinite(table := np.array(rows, np.float32).reshape(-1, 8)).all():
        raise FileError("the corner of a box is NaN or infinite")
    return table


def _check_lanes(record: Message, are_wanted: bool) -> None:
    if record.type == record.LANE and not are_wanted:
        raise FileError("it has lanes, which need a LaneData layer")
    if record.type != record.LANE and are_wanted:
        raise FileError("it has no lanes. Make the database with -anno_type lane_detection")


def _view(
    viewing: Viewing, masking: Masking | None, color: bool | None, item: tuple[str, bytes, int, int]
) -> tuple[Array, _Notes]:
    name, value, number, seed = item
    with concerning(name):
        record = parse(value)
        _check_lanes(record, bool(masking and masking.has_lanes))
        pixels = datums.pixels_of(record.datum, color)
        if pixels.dtype != np.uint8:
            raise FileError("its pixels are floats, and AnnotatedData takes bytes")
        (pixels, rows, picture), sight = viewing(pixels, rows_of(record), random_for(seed, number, _STREAM))
        planes, lanes = masking(record, sight, pixels.shape[1:]) if masking else (np.empty(0), None)
    table = (rows if lanes is None else lanes).astype(np.float32)
    return pixels, (picture.tolist(), record.datum.label, table.tobytes(), planes.tobytes())


def table_of(notes: Array) -> Array:
    """The boxes of a batch, each with its image's place."""
    rows = np.frombuffer(bytearray().join(notes["rows"]), np.float32).reshape(-1, 8)
    rows[:, 0] = np.arange(len(notes)).repeat([len(one) // rows.strides[0] for one in notes["rows"]])
    return rows


class AnnotatedSource(ImageSource):
    """Its labels are NOTES."""

    def __init__(
        self,
        database: Database,
        viewings: Viewings,
        masking: Masking | None,
        framing: Framing,
        color: bool | None,
        shuffle: bool,
    ) -> None:
        self._database, self._viewings, self._masking, self._color = database, viewings, masking, color
        if shuffle:
            database.index()
        (key,), (value,) = database.read(range(1))
        self._start = database.describe(key), value, 0, 0
        with concerning(self._start[0]):
            self.first = parse(value)
        super().__init__(framing, shuffle)
        if masking or len(viewings.choices) > 1 or viewings.choices[0].is_random:
            self._capacity = 0

    @property
    def count(self) -> int | None:
        return self._database.count

    def _first(self) -> Records:
        image, notes = _view(self._viewings.choices[0], self._masking, self._color, self._start)
        return Records([image], np.array([notes], NOTES), lambda _: self._start[0])

    def _read(self, numbers: range, seed: int) -> Callable[[], Records]:
        if self._shuffle:
            keys, values = self._database.pick(np.asarray(self._indices(numbers, seed)).tolist())
        else:
            keys, values = self._database.read(numbers)
        names: Sequence[str] = list(map(self._database.describe, keys))
        items = [(*record, seed) for record in zip(names, values, numbers)]
        view = functools.partial(_view, self._viewings.of_batch(numbers, seed), self._masking, self._color)
        wait = self._decoder.begin(view, items, names.__getitem__)

        def finish() -> Records:
            pictures, notes = wait()
            return Records(pictures, np.array(notes, NOTES), names.__getitem__)

        return finish
