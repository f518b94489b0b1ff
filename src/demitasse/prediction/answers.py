"""From pictures to a net's outputs, and on to answers with names."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from demitasse.data import folders, images
from demitasse.data.workers import shared_pool
from demitasse.errors import FileError
from demitasse.formats.labels import Names
from demitasse.prediction.predictor import Predictor
from demitasse.prediction.preparation import Floats, Picture, Prepared, Preparer

Answer = dict[str, Any]  # as in the JSON

BATCH = 8


class Output(NamedTuple):
    values: Floats
    size: images.Size  # of the picture


def _path_of(picture: Picture) -> str | None:
    return os.fspath(picture) if isinstance(picture, str | os.PathLike) else None


def _is_one(pictures: Any) -> bool:
    """Pillow's images are not iterable. An array of three axes is one picture in colour, or several grey."""
    if shape := getattr(pictures, "shape", None):
        return len(shape) < 3 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    return isinstance(pictures, str | bytes) or not isinstance(pictures, Iterable)


def listed(pictures: Picture | Iterable[Picture]) -> list[Picture]:
    """One picture or several, with each folder replaced by those in it."""
    found: list[Picture] = []
    for picture in [pictures] if _is_one(pictures) else pictures:
        path = _path_of(picture)
        found += folders.pictures_in(Path(path)) if path and os.path.isdir(path) else [picture]
    return found


def outputs_for(
    predictor: Predictor, preparer: Preparer, pictures: Sequence[Picture], batch: int
) -> Iterator[Output | FileError]:
    """In the pictures' order. Workers prepare the next ones while the net runs."""
    batch = predictor.batch_size(batch)
    stream = shared_pool().stream(preparer, pictures, lambda picture: _path_of(picture) or "a picture")
    with closing(stream):
        for start in range(0, len(pictures), batch):
            prepared = [next(stream) for _ in pictures[start : start + batch]]
            inputs = [item.values for item in prepared if isinstance(item, Prepared)]
            outputs = iter(predictor(inputs, batch) if inputs else ())
            yield from (Output(next(outputs), x.size) if isinstance(x, Prepared) else x for x in prepared)


def answers_for(
    predictor: Predictor,
    preparer: Preparer,
    pictures: Sequence[Picture],
    names: Names,
    *,
    batch: int,
    top: int | None,
    threshold: float | None,
) -> Iterator[Answer]:
    """An image that cannot be read costs only its own answer."""
    most = top or (None if predictor.detects else 5)
    least = threshold if threshold is not None else 0.5 if predictor.detects else -math.inf
    outputs = outputs_for(predictor, preparer, pictures, min(batch, len(pictures)))
    for picture, output in zip(pictures, outputs):
        if isinstance(output, FileError):
            yield {"image": _path_of(picture), "error": str(output)}
            continue
        predictions = [
            {"class": label, "name": names.get(label), "score": score if math.isfinite(score) else None}
            | ({} if box is None else {"box": preparer.in_picture(box, output.size)})
            for label, score, box in predictor.ranked(output.values, most, least)
        ]
        yield {"image": _path_of(picture), "predictions": predictions}
