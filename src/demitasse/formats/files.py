"""Reading users' files, and writing files so that a crash or a full disk loses nothing."""

import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from demitasse import system
from demitasse.errors import Error, FileError, suggestion

FilePath = str | os.PathLike[str]


def _advice(path: Path) -> str:
    """Why a path may lead nowhere."""
    if not str(path).isprintable():
        return f" The path reads {str(path)!r}: in a prototxt, write / or \\\\ for each backslash."
    if os.access(path.parent, os.R_OK) and path.parent.is_dir():
        close = suggestion(path.name, os.listdir(path.parent))
        if close:
            return close
    return "" if path.is_absolute() else f" Relative paths start from {Path.cwd()}."


@contextmanager
def accessing(path: FilePath, action: str = "read") -> Iterator[None]:
    """Report what the operating system refuses as a FileError that names the path."""
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise FileError(f"{os.fspath(path)!r} is not a path")
    try:
        yield
    except Error:
        raise
    except OSError as error:
        advice = _advice(Path(path)) if isinstance(error, FileNotFoundError) and action == "read" else ""
        raise FileError(f"{path}: cannot {action} it: {error.strerror or error}.{advice}") from None


def read_bytes(path: FilePath) -> memoryview:
    """A file's contents. They are mapped, so only the parts that are used cost time and memory."""
    with accessing(path), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < system.SMALLEST_MAPPED_FILE:  # a pipe has no size
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read_lines(path: FilePath) -> Iterator[tuple[int, str]]:
    """The lines of a text file that are not blank, stripped, with their numbers."""
    with accessing(path), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if "\0" in line:
                raise FileError(f"{path}: this is binary or UTF-16, but UTF-8 text is needed")
            if stripped := line.strip():
                yield number, stripped


def _beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.partial")


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A file that appears under `path` only when it is whole and on the disk. Missing folders are made."""
    with accessing(path, "write"):
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must not be replaced
            with open(path, "wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = _beside(target)
        try:
            with open(partial, "xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        system.sync(target.parent)


@contextmanager
def atomic_folder(path: FilePath) -> Iterator[Path]:
    """The same for a folder of files. It never replaces one that holds anything."""
    with accessing(path, "write"):
        target = Path(os.path.realpath(path))
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise FileError(f"{path} exists already. Remove it, or choose another name.")
        partial = _beside(target)
        partial.mkdir(parents=True)
        try:
            yield partial
            for written in [*partial.iterdir(), partial]:
                system.sync(written)
            with suppress(FileNotFoundError):
                target.rmdir()  # Windows does not rename over a folder, even an empty one
            partial.replace(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        system.sync(target.parent)
