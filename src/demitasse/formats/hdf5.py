"""HDF5 files, with our errors and atomic writes. h5py is slow to import, so that waits for the first use."""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import Error, FileError, concerning, import_extra, suggestion
from demitasse.formats import blobs, files, roles
from demitasse.formats.files import FilePath


def is_hdf5(path: FilePath) -> bool:
    with files.accessing(path), open(path, "rb") as file:
        return file.seekable() and roles.has_hdf5_signature(file)


@contextmanager
def blamed(path: FilePath) -> Iterator[None]:
    """Name the file in errors. Damage can come out of h5py as any of several built-in exceptions."""
    with concerning(str(path)):
        try:
            yield
        except Error:
            raise
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
            raise FileError(f"it is damaged, or not an HDF5 file ({error})") from None


def open_file(path: FilePath) -> Any:
    h5py = import_extra("h5py", "hdf5")
    with files.accessing(path):
        open(path, "rb").close()  # the system's reasons are clearer than HDF5's
    with blamed(path):
        if not is_hdf5(path) and (role := roles.role_of(path)):
            raise FileError(f"this is {role}, but an HDF5 file is needed here")
        return h5py.File(path, "r", locking=False)


@contextmanager
def reading(path: FilePath) -> Iterator[Any]:
    """An open h5py.File."""
    with open_file(path) as file, blamed(path):
        yield file


@contextmanager
def writing(path: FilePath) -> Iterator[Any]:
    """A new h5py.File. It is built in memory, because HDF5 does not recover from a failed write."""
    h5py = import_extra("h5py", "hdf5")
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        yield file
    with files.atomic_write(path) as target:
        target.write(image.getbuffer())


def add_rows(path: FilePath, arrays: dict[str, NDArray[Any]], *, fresh: bool) -> None:
    """Lengthen datasets, or if `fresh` start a new file. Between calls the file is closed and whole."""
    h5py = import_extra("h5py", "hdf5")
    if fresh:
        with writing(path) as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, maxshape=(None, *array.shape[1:]))
        return
    with files.accessing(path, "write"), concerning(str(path)):
        # HDF5 does not recover from a failed write, so make sure of the room first.
        if shutil.disk_usage(path).free < 2 * sum(array.nbytes for array in arrays.values()) + (4 << 20):
            raise FileError("the disk is full")
        with h5py.File(path, "r+", locking=False) as file:
            for name, array in arrays.items():
                if file[name].shape[1:] != array.shape[1:]:
                    raise FileError(f"the rows of {name!r} are {file[name].shape[1:]}, not {array.shape[1:]}")
            for name, array in arrays.items():
                start = len(file[name])
                file[name].resize(start + len(array), 0)
                file[name][start:] = array


def dataset(group: Any, name: str) -> Any:
    """A dataset of numbers, not yet read."""
    if name not in group:
        names = list(map(str, group))
        raise FileError(f"it has no dataset {name!r}, only {', '.join(names[:8])}.{suggestion(name, names)}")
    found = group[name]
    if getattr(found, "shape", None) is None or found.dtype.kind not in "biuf":
        raise FileError(f"{found.name} is not an array of numbers")
    return found


def read_array(group: Any, name: str) -> NDArray[Any]:
    """A whole dataset, as float32."""
    found = dataset(group, name)
    with concerning(found.name):
        blobs.check_shape(found.shape)
    return np.asarray(found.astype(np.float32)[()])
