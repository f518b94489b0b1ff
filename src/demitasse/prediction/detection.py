"""Scoring a detector on pictures whose boxes are known, by PASCAL VOC's rules."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from demitasse.data import annotated, box_sets, database, datums, images, label_maps
from demitasse.data.box_sets import Annotated
from demitasse.data.box_views import CORNERS
from demitasse.data.source import Array
from demitasse.errors import DataError, FileError, concerning
from demitasse.formats import schema
from demitasse.formats.labels import Names
from demitasse.layers.forks.detection_evaluate import WHOLE_PIXELS, average_precisions, totals, verdicts
from demitasse.prediction.answers import Output, outputs_for
from demitasse.prediction.predictor import Predictor
from demitasse.prediction.preparation import Picture, Preparer

_HELD_BATCHES = 32  # of a database's pictures, in memory at a time


class Known(NamedTuple):
    name: str
    picture: Picture
    rows: Array  # as an AnnotatedData layer gives them
    source: Annotated | None = None  # which has the corners, if they depend on the picture's size

    def in_pixels(self, size: images.Size) -> Array:
        rows = self.rows.copy()
        shares = self.source.corners(size) if self.source else rows[:, CORNERS]
        rows[:, CORNERS] = shares.clip(0, 1) * (size[::-1] * 2) + WHOLE_PIXELS
        return rows


def _in_database(records: database.Database) -> Iterator[Known]:
    for key, value in records:
        with concerning(name := records.describe(key)):
            record = annotated.parse(value)
            picture = record.datum.data
            if not record.datum.encoded:
                picture = datums.pixels_of(record.datum)[::-1].transpose(1, 2, 0)
            rows = annotated.rows_of(record)
        yield Known(name, picture, rows)


def _default_root(path: str) -> str:
    """PASCAL VOC keeps its lists two folders below its root."""
    folders = Path(path).absolute().parents
    return str(next((one for one in folders[:3] if (one / box_sets.VOC_IMAGES).is_dir()), folders[0]))


def _in_files(path: str, root: str | None, names: Names) -> list[Known]:
    is_folder = os.path.isdir(path)
    found = box_sets.read(path, None) if is_folder else box_sets.read(root or _default_root(path), path)
    used = sorted({box.category for one in found.pictures for box in one.annotation.boxes}, key=str)
    if not names and any(category.label is None for category in used):
        raise DataError(f"the model's classes have no names to find in {path}: give its label map as -labels")
    items = [schema.LabelMapItem(name=name, label=label) for label, name in names.items()]
    numbers, known = label_maps.numbers(used, items, "the model"), []
    for one in found.pictures:
        rows = [(0, numbers[box.category], 0, 0, 0, 0, 0, box.difficult) for box in one.annotation.boxes]
        known.append(Known(one.entry.file, one.entry.file, np.array(rows, np.float32).reshape(-1, 8), one))
    return known


def known_pictures(path: str, root: str | None, names: Names) -> tuple[Iterator[Known], int | None, Names]:
    """From a database, or from what convert_annoset reads. Also their count, and the classes' names."""
    if not (backend := database.backend_of(path)):
        known = _in_files(path, root, names)
        return iter(known), len(known), names
    own = {item.label: item.display_name or item.name for item in label_maps.of_database(path)}
    for label, name in own.items():
        if name in names.values() and names.get(label) != name:
            raise DataError(f"{name!r} is class {label} in {path}, but not in the model")
    records = database.Database(path, backend)
    return _in_database(records), records.count, names or own


def outputs_with(
    predictor: Predictor, preparer: Preparer, known: Iterator[Known], batch: int
) -> Iterator[tuple[Known, Output | FileError]]:
    while some := list(itertools.islice(known, _HELD_BATCHES * batch)):
        yield from zip(some, outputs_for(predictor, preparer, [one.picture for one in some], batch))


class Tally:
    """Boxes that are marked as difficult count neither for nor against the detector."""

    def __init__(self, predictor: Predictor, preparer: Preparer, overlap: float) -> None:
        self._preparer, self._overlap = preparer, overlap
        self._labels = [label for label in range(predictor.classes) if label != predictor.background]
        self._counts, self._verdicts = np.zeros(len(self._labels)), list[Array]()

    def add(self, known: Known, output: Output) -> None:
        truth, found = known.in_pixels(output.size), output.values.copy()
        for label in truth[~np.isin(truth[:, 1], self._labels), 1][:1]:
            raise DataError(f"{known.name} has a box of class {label:g}, which the model does not detect")
        found[:, 3:] = (
            self._preparer.boxes_in_picture(np.nan_to_num(found[:, 3:]), output.size) + WHOLE_PIXELS
        )
        self._counts += totals(truth, self._labels, False)[:, 2]
        self._verdicts.append(verdicts(found, truth, self._overlap, False))

    def summary(self, version: str, names: Names) -> dict[str, Any]:
        """As `evaluate -json` prints it. A class without true boxes has no row, and no part in the mean."""
        if not self._counts.any():
            raise DataError("the pictures that could be read have no boxes to find")
        counts: Sequence[Any] = [
            (-1, label, count, -1, -1) for label, count in zip(self._labels, self._counts)
        ]
        precisions = average_precisions(np.concatenate([counts, *self._verdicts]), version)
        classes: list[dict[str, Any]] = [
            {
                "class": label,
                "name": names.get(label, str(label)),
                "boxes": int(count),
                "ap": precisions[label],
            }
            for label, count in zip(self._labels, self._counts)
            if count
        ]
        return {
            "map": sum(row["ap"] for row in classes) / len(classes),
            "ap_version": version,
            "overlap": self._overlap,
            "images": len(self._verdicts),
            "classes": classes,
        }
