"""Which pictures are learned from, and which are held out."""

import os
import random
import zlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from demitasse.data import images
from demitasse.data.image_list import list_folders, read_list
from demitasse.data.workers import shared_pool
from demitasse.errors import DataError, listing, suggestion
from demitasse.finetuning.reading import fault_of
from demitasse.formats import files
from demitasse.log import log
from demitasse.reports.terminal import progress_bar

_TRAINING, _VALIDATION, _TEST = {"train", "training"}, {"val", "valid", "validation"}, {"test", "testing"}


class Example(NamedTuple):
    path: str  # absolute
    label: int


class Collection(NamedTuple):
    classes: list[str]
    examples: list[Example]
    held_out: list[Example]  # if the user has chosen them

    def checksum(self) -> int:
        """Of the classes and the files' names, wherever their folder is."""
        groups = self.examples, self.held_out
        names = [[(os.path.basename(path), label) for path, label in group] for group in groups]
        return zlib.crc32(ascii((self.classes, names)).encode())


def _labelled(folder: str) -> tuple[list[str], list[Example]]:
    listed, classes = list_folders(folder)
    paths = (os.path.abspath(listed.root + name) for name in listed.names)
    return classes, list(map(Example, paths, listed.labels[:, 0].astype(int).tolist()))


def _parts(folder: str) -> tuple[str, str | None]:
    """A set that is split already has folders such as train/ and val/, which are no classes."""
    with files.accessing(folder):
        inside = {path.name.lower(): path for path in sorted(Path(folder).iterdir()) if path.is_dir()}
        training = next((path for name, path in inside.items() if name in _TRAINING), None)
        is_split = training and (
            inside.keys() & (_VALIDATION | _TEST) or not any(map(images.is_image, training.iterdir()))
        )
    if not is_split:
        return folder, None
    return str(training), next((str(path) for name, path in inside.items() if name in _VALIDATION), None)


def find(folder: str, validation: str | None) -> Collection:
    folder, own_validation = _parts(folder)
    classes, examples = _labelled(folder)
    if len(classes) < 2:
        raise DataError(f"{folder} has only the class {listing(classes)}. Give each class a folder in it")
    if not (validation := validation or own_validation):
        return Collection(classes, examples, [])
    names, held_out = _labelled(validation)
    if unknown := [name for name in names if name not in classes]:
        raise DataError(
            f"{validation} has pictures of {listing(unknown)}, but {folder} has no such class."
            + suggestion(unknown[0], classes)
        )
    labels = [classes.index(name) for name in names]
    return Collection(classes, examples, [Example(path, labels[label]) for path, label in held_out])


def _readable(examples: Sequence[Example]) -> list[Example]:
    """One broken file would otherwise end the training when its turn came."""
    faults, kept = shared_pool().stream(fault_of, (example.path for example in examples), str), []
    with closing(faults), progress_bar("Checking the pictures", len(examples)) as advance:
        for example, fault in zip(examples, faults):
            advance(1)
            if fault:
                log.warning("Skipped: %s", fault)
            else:
                kept.append(example)
    return kept


def by_class(examples: Sequence[Example]) -> dict[int, list[Example]]:
    groups: dict[int, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.label, []).append(example)
    return groups


def split(collection: Collection, share: float, seed: int) -> tuple[list[Example], list[Example]]:
    """The readable pictures to train on, shuffled, and those held out: some of each class, but never all."""
    examples, held_out = _readable(collection.examples), _readable(collection.held_out)
    if collection.held_out and not held_out:
        raise DataError("none of the pictures for validation can be read")
    random.Random(seed).shuffle(examples)
    groups = by_class(examples)
    if empty := [name for label, name in enumerate(collection.classes) if label not in groups]:
        raise DataError(f"no picture of {listing(empty)} can be read. Mend or remove what is named above")
    if share and not held_out:
        for group in groups.values():
            held_out += group[: min(max(round(len(group) * share), 1), len(group) - 1)]
    taken = set(held_out)
    if not (training := [example for example in examples if example not in taken]):
        raise DataError("the pictures for validation are those for training: give another folder")
    return training, sorted(held_out)


def write_examples(path: Path, examples: Sequence[Example]) -> None:
    """As an ImageData layer reads them."""
    path.write_bytes(b"".join(b"%s %d\n" % (os.fsencode(name), label) for name, label in examples))


def read_examples(path: Path) -> list[Example]:
    listed = read_list(path)
    return [Example(listed.entry(index).file, int(label)) for index, (label,) in enumerate(listed.labels)]
