"""MNIST's digits, from a folder of its IDX files or the sample in this package, and into a database."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from demitasse.data import database
from demitasse.errors import DataError, FileError
from demitasse.formats.blobs import array_to_datum
from demitasse.formats.files import FilePath
from demitasse.formats.idx import read_idx

SAMPLE = Path(__file__).with_name("mnist_sample")
_PREFIXES = {"train": "train", "test": "t10k"}


class Digits(NamedTuple):
    images: NDArray[Any]  # count x 28 x 28 bytes
    labels: NDArray[Any]


def _find(given: FilePath | None, stem: str, tail: str) -> Path:
    """The files are published as train-images-idx3-ubyte.gz, and unpack as train-images.idx3-ubyte too.

    dl-mnist's instructions add .dat to that.
    """
    directory = SAMPLE if given is None else Path(given)
    for name in (f"{stem}{joint}{tail}{ending}" for ending in ("", ".gz", ".dat") for joint in "-."):
        if (directory / name).is_file():
            return directory / name
    raise FileError(f"{directory} has no MNIST file {stem}-{tail} or {stem}.{tail}, plain or gzipped")


def image_file(part: Literal["train", "test"], directory: FilePath | None = None) -> Path:
    return _find(directory, f"{_PREFIXES[part]}-images", "idx3-ubyte")


def load(part: Literal["train", "test"], directory: FilePath | None = None) -> Digits:
    """One part of the set. Only that part's two files need to be there."""
    image_path = image_file(part, directory)
    label_path = _find(directory, f"{_PREFIXES[part]}-labels", "idx1-ubyte")
    images, labels = read_idx(image_path), read_idx(label_path)
    if images.shape[1:] != (28, 28) or images.dtype != "uint8" or not len(images):
        raise FileError(f"{image_path} must hold images of 28 x 28 bytes, not {images.dtype} {images.shape}")
    if labels.shape != images.shape[:1]:
        raise FileError(f"{label_path} has the shape {labels.shape}, but there are {len(images)} images")
    return Digits(images, labels)


def read_files(image_path: FilePath, label_path: FilePath) -> Digits:
    """Labelled images of any size, from two IDX files."""
    images, labels = read_idx(image_path), read_idx(label_path)
    if images.ndim not in (3, 4) or not images.size:
        advice = " The images come first, then the labels." if labels.ndim == 3 else ""
        raise FileError(f"{image_path}: an array of the shape {images.shape} is not a set of images.{advice}")
    if labels.ndim != 1 or labels.dtype.kind == "f":
        raise FileError(f"{label_path}: {labels.dtype} of the shape {labels.shape} is not a list of labels")
    if len(images) != len(labels):
        raise FileError(
            f"{image_path} has {len(images):,} images, but {label_path} has {len(labels):,} labels"
        )
    return Digits(images, labels)


def write_database(
    images: NDArray[Any], labels: NDArray[Any], path: FilePath, backend: str = "lmdb", *, digits: int = 8
) -> None:
    """`images` is N x height x width, or N x channels x height x width. Keys count up, `digits` wide."""
    if len(images) != len(labels):
        raise DataError(f"there are {len(images):,} images, but {len(labels):,} labels")
    digits = max(digits, len(str(len(images) - 1)))
    with database.create(path, backend) as new:
        for number, (image, label) in enumerate(zip(images, labels.tolist())):
            datum = array_to_datum(image[None] if image.ndim == 2 else image, label)
            new.put(f"{number:0{digits}d}", datum.SerializeToString())
