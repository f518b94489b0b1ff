"""Loading shared libraries, and the temporary folders that compiling and loading need."""

import contextlib
import ctypes
import functools
import itertools
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from demitasse import system
from demitasse.devices import cache
from demitasse.errors import CompileError, DeviceError

_Result = TypeVar("_Result")

_PREFIX = "demitasse-kernel-"
_LONGEST_USE = 600  # seconds; a folder that is older holds only a library that was loaded

_library_numbers = itertools.count()


class _NotLoaded(OSError):
    """The fault is the library's, or else that of a folder which forbids execution."""


@functools.cache
def _sweep(place: Path) -> None:
    """Where a loaded library cannot be deleted, each process clears up after those that have ended."""
    for folder in place.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _LONGEST_USE:
                shutil.rmtree(folder)


def in_temporary_folder(action: Callable[[Path], _Result]) -> _Result:
    """Act in a new private folder. If the system's place for them will not do, the cache's is tried."""
    failures: list[OSError] = []
    for place in (tempfile.gettempdir, cache.made_folder):
        try:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place())).absolute()
            try:
                if system.KEEPS_LOADED_FILES:
                    _sweep(folder.parent)
                return action(folder)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        except OSError as error:
            failures.append(error)
    if refusal := next((error for error in failures if isinstance(error, _NotLoaded)), None):
        raise CompileError(f"{refusal}. If that folder does not allow execution, set TMPDIR")
    raise DeviceError(
        f"kernels need a temporary folder that can be written: {failures[0]}. Free some space, or set TMPDIR"
    )


def load_library(name: str, binary: bytes) -> ctypes.CDLL:
    """Load from a private copy, so that what runs is what was checked, whatever happens to the cache."""

    def load(folder: Path) -> ctypes.CDLL:
        path = folder / f"{next(_library_numbers)}-{name}.so"  # the loader tells libraries by path
        path.write_bytes(binary)
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            raise _NotLoaded(str(error)) from None

    return in_temporary_folder(load)


def try_loading(binary: bytes) -> None:
    """Raises CompileError if this process cannot use the library."""
    system.unload(load_library("trial", binary))
