"""Scoring a classifier on pictures whose classes are known."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from demitasse.data import class_names
from demitasse.data.image_list import list_folders, read_list
from demitasse.errors import DataError, listing, suggestion
from demitasse.formats.labels import Names
from demitasse.prediction.preparation import Floats


class Verdict(NamedTuple):
    image: str
    truth: int
    predicted: int
    score: float  # the probability of the predicted class


def _plain(name: str) -> str:
    return class_names.of_folder(name.replace("_", " ")).casefold()


def _number_of(folder: str, names: Names, count: int) -> int | None:
    """By name, and only where the model has no names by number."""
    if not names:
        return int(folder) if folder.isdecimal() and len(folder) < 10 and int(folder) < count else None
    for spelling in str, _plain:
        if len(found := [n for n, name in names.items() if spelling(name) == spelling(folder)]) == 1:
            return found[0]
    return None


def labelled_pictures(path: str, names: Names, count: int) -> list[tuple[str, int]]:
    """From a folder with a subfolder for each class, or from a list of paths and classes' numbers."""
    if os.path.isdir(path):
        listed, folders = list_folders(path)
        numbers = [_number_of(folder, names, count) for folder in folders]
        if unknown := [folder for folder, number in zip(folders, numbers) if number is None]:
            advice = (
                f"classes are {listing([*names.values()])}.{suggestion(unknown[0], names.values())}"
                if names
                else f"classes have no names. Give -labels, or name the folders 0 to {count - 1}"
            )
            raise DataError(f"{path} has pictures of {listing(unknown)}, but the model's {advice}")
        labels = np.array(numbers)[listed.labels[:, 0].astype(int)]
    else:
        listed = read_list(path)
        labels = listed.labels[:, 0]
        for index in np.flatnonzero(~np.isin(labels, range(count)))[:1]:
            raise DataError(f"{listed.describe(index)}: {labels[index]:g} is no class from 0 to {count - 1}")
    return [(listed.entry(index).file, int(label)) for index, label in enumerate(labels)]


def verdict(image: str, truth: int, scores: Floats, are_probabilities: bool) -> Verdict:
    if not np.isfinite(scores).all():
        raise DataError(f"the model gives NaN or infinity for {image}")
    best = scores.max() if are_probabilities else 1 / np.exp(scores.astype(float) - scores.max()).sum()
    return Verdict(image, truth, int(scores.argmax()), float(best))


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def summary(verdicts: Sequence[Verdict], names: Names) -> dict[str, Any]:
    """As `evaluate -json` prints it. Only the classes that occur or were predicted have a row."""
    pairs = np.array([(item.truth, item.predicted) for item in verdicts])
    present, places = np.unique(pairs, return_inverse=True)
    confusion = np.zeros((len(present), len(present)), int)
    np.add.at(confusion, tuple(places.reshape(pairs.shape).T), 1)
    titles = {number: names.get(number, str(number)) for number in present.tolist()}
    wrong = sorted((item for item in verdicts if item.truth != item.predicted), key=lambda item: -item.score)
    return {
        "accuracy": int(confusion.trace()) / len(verdicts),
        "images": len(verdicts),
        "classes": [
            {
                "class": number,
                "name": title,
                "images": int(row.sum()),
                "precision": _ratio(right, column.sum()),
                "recall": _ratio(right, row.sum()),
            }
            for (number, title), row, column, right in zip(
                titles.items(), confusion, confusion.T, confusion.diagonal()
            )
        ],
        "confusion": confusion.tolist(),
        "mistakes": [
            {"image": image, "truth": titles[truth], "predicted": titles[predicted], "score": score}
            for image, truth, predicted, score in wrong
        ],
    }
