"""The source of the HDF5Data layer: rows of named datasets, from a list of files."""

import bisect
import functools
import itertools
import math
import os
from collections.abc import Sequence

import numpy as np

from demitasse.data.paths import located
from demitasse.data.source import QUICK_BYTES, Array, Layout, Source, cache_bytes, random_for
from demitasse.errors import DataError, FileError, concerning
from demitasse.formats import blobs, files, hdf5, tables
from demitasse.formats.files import FilePath


def _without_ones(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _file_order(rows: list[int], shuffle: bool, seed: int, epoch: int) -> tuple[list[int], list[int]]:
    """The files as an epoch visits them, and the number of rows before each."""
    order = random_for(seed, epoch, 1).permutation(len(rows)).tolist() if shuffle else list(range(len(rows)))
    return order, [0, *itertools.accumulate(rows[file] for file in order)]


def _row_order(rows: int, seed: int, epoch: int, file: int) -> Array:
    return random_for(seed, epoch, 2, file).permutation(rows)


class Hdf5Source(Source):
    """As in Caffe, shuffling orders the files, and the rows within each. No file stays open."""

    def __init__(self, list_path: FilePath, names: Sequence[str], shuffle: bool) -> None:
        if hdf5.is_hdf5(list_path):
            raise FileError(
                f"{list_path}: this is an HDF5 file, but source names a text file that lists them"
            )
        self._names, self._shuffle = list(names), shuffle
        self._paths: list[str] = []
        self._rows: list[int] = []
        self._shapes: list[tuple[int, ...]] = []
        for number, line in files.read_lines(list_path):
            # Caffe splits at every blank, so a line may name several files.
            whole, parts = located(tables.unquoted(line)), list(map(located, line.split()))
            for path in parts if not os.path.exists(whole) and all(map(os.path.exists, parts)) else [whole]:
                with concerning(f"{list_path}:{number}"), hdf5.reading(path) as file:
                    self._rows.append(self._count_rows([hdf5.dataset(file, name).shape for name in names]))
                self._paths.append(os.path.abspath(path))
        self._count = sum(self._rows)
        if not self._count:
            raise FileError(f"{list_path}: it lists no files, or none that has rows")
        self._row_bytes = 4 * sum(map(math.prod, self._shapes))
        self._capacity = cache_bytes() // max(self._row_bytes, 1)  # in rows
        self._loaded: dict[int, list[Array]] = {}
        self._file_order = functools.lru_cache(2)(functools.partial(_file_order, self._rows, shuffle))
        self._row_order = functools.lru_cache(2)(_row_order)

    def _count_rows(self, shapes: list[tuple[int, ...]]) -> int:
        self._shapes = self._shapes or [shape[1:] for shape in shapes]
        for name, shape, expected in zip(self._names, shapes, self._shapes):
            if not shape or shape[0] != shapes[0][0]:
                raise DataError(
                    f"each dataset needs a row for each record, but {self._names[0]!r} has the shape "
                    f"{shapes[0]} and {name!r} has {shape}"
                )
            blobs.check_shape(shape[:1])
            blobs.check_shape(shape[1:])
            if _without_ones(shape[1:]) != _without_ones(expected):
                raise DataError(f"the rows of {name!r} are {shape[1:]}, but {expected} in {self._paths[0]}")
        return shapes[0][0]

    def layouts(self) -> list[Layout]:
        return [(shape, np.float32) for shape in self._shapes]

    def is_quick(self, batch_size: int) -> bool:
        return self._count <= self._capacity and batch_size * self._row_bytes <= QUICK_BYTES

    def _read(self, file: int, rows: Array | slice) -> list[Array]:
        with hdf5.reading(self._paths[file]) as opened:
            datasets = [hdf5.dataset(opened, name) for name in self._names]
            if self._count_rows([dataset.shape for dataset in datasets]) != self._rows[file]:
                raise FileError("it has changed since the net was made")
            if isinstance(rows, slice):
                arrays = [dataset.astype(np.float32)[rows] for dataset in datasets]
            else:  # HDF5 reads rows in ascending order only
                ascending, places = np.unique(rows, return_inverse=True)
                arrays = [dataset.astype(np.float32)[ascending][places] for dataset in datasets]
        return [array.reshape(len(array), *shape) for array, shape in zip(arrays, self._shapes)]

    def _take(self, file: int, rows: Array | slice) -> list[Array]:
        if self._rows[file] > self._capacity:
            return self._read(file, rows)
        if file not in self._loaded:
            if self._count > self._capacity:
                self._loaded.clear()
            self._loaded[file] = self._read(file, slice(None))
        # Copies, so that a batch that waits to be used does not keep a whole file in memory.
        return [array[rows].copy() for array in self._loaded[file]]

    def batch(self, numbers: range, seed: int) -> Sequence[Array]:
        parts = []
        while numbers:
            epoch, index = divmod(numbers[0], self._count)
            order, starts = self._file_order(seed, epoch if self._shuffle else 0)
            place = bisect.bisect(starts, index) - 1
            file = order[place]
            span = range(index - starts[place], self._rows[file], numbers.step)[: len(numbers)]
            rows = slice(span.start, span[-1] + 1, span.step)
            shuffled = self._row_order(self._rows[file], seed, epoch, file)[rows] if self._shuffle else rows
            parts.append(self._take(file, shuffled))
            numbers = numbers[len(span) :]
        return parts[0] if len(parts) == 1 else [np.concatenate(arrays) for arrays in zip(*parts)]
