"""The disk cache of compiled kernels and tuning results.

An entry is named by the hash of its key and ends with the hash of its name and contents, so a damaged one
is just a miss. Entries appear by renaming, so processes need no lock. The cache holds code that gets
executed, so it is used only if no one else can write to it. Without it, things only get slower.
"""

import contextlib
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

from demitasse.errors import CompileError, DeviceError, FileError
from demitasse.log import log
from demitasse.system import is_private, sheltering_children

_DIGEST_SIZE = hashlib.sha256().digest_size
_OURS = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")  # nothing else in the folder is ever deleted
_BLOCK = 4096  # the least that a file takes on disk
_DEFAULT_MEGABYTES = 1024

_room: dict[Path, int] = {}  # the bytes that this process may add before it measures the folder again


class Entry(NamedTuple):
    last_use: float
    size: int
    path: Path


def folder() -> Path:
    if chosen := os.environ.get("DEMITASSE_CACHE"):
        return Path(chosen)
    with contextlib.suppress(RuntimeError):
        if (usual := platformdirs.user_cache_path("demitasse", appauthor=False)).is_absolute():
            return usual
    raise FileError("there is no kernel cache, because this user has no home. Set DEMITASSE_CACHE")


def limit() -> int:
    """In bytes."""
    megabytes = os.environ.get("DEMITASSE_CACHE_MEGABYTES", "").strip() or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,12}", megabytes):
        raise DeviceError(f"DEMITASSE_CACHE_MEGABYTES is {megabytes!r}; it must be a whole number")
    return int(megabytes) << 20


@functools.cache
def _warn_once(place: Path) -> None:
    log.warning(
        f"The kernel cache {place} is not used, because another user owns it or can write to it. "
        "Make it private (chmod 700), or set DEMITASSE_CACHE to another folder."
    )


def _private_folder() -> Path:
    place = folder()
    if not is_private(place.stat()):
        _warn_once(place)
        raise PermissionError(place)
    return place


def made_folder() -> Path:
    """Raises OSError if the folder cannot be made or is not private."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return _private_folder()


def _path(key: Sequence[str]) -> Path:
    return _private_folder() / hashlib.sha256("\0".join(key).encode()).hexdigest()


def _seal(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def read(key: Sequence[str]) -> bytes | None:
    try:
        path = _path(key)
        with path.open("rb") as file:
            stored = file.read() if is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    contents, seal = stored[:-_DIGEST_SIZE], stored[-_DIGEST_SIZE:]
    if seal != _seal(path, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used entries go first
    return contents


def write(key: Sequence[str], contents: bytes) -> None:
    with contextlib.suppress(OSError):
        made_folder()
        path = _path(key)
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(contents + _seal(path, contents))
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        _room[path.parent] = _room.get(path.parent, 0) - len(contents) - _BLOCK
        if _room[path.parent] < 0:
            _trim()


def entries() -> list[Entry]:
    found = []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder()) as files:
        for file in files:
            if _OURS.fullmatch(file.name):
                with contextlib.suppress(FileNotFoundError):  # another process removed it
                    status = file.stat()
                    found.append(Entry(status.st_mtime, max(status.st_size, _BLOCK), Path(file)))
    return found


def _trim() -> None:
    """Leave an eighth of the limit free, so that measuring is rare."""
    oldest_last = sorted(entries(), reverse=True)
    room = limit() // 8
    excess = sum(entry.size for entry in oldest_last) + room - limit()
    while excess > 0:
        entry = oldest_last.pop()
        entry.path.unlink(missing_ok=True)
        excess -= entry.size
    _room[folder()] = room


def clear() -> list[Entry]:
    """Returns what was removed."""
    removed = entries()
    for entry in removed:
        entry.path.unlink(missing_ok=True)
    return removed


def rebuilt(name: str, key: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """A new binary, which replaces any cached one."""
    if os.environ.get("DEMITASSE_FORBID_COMPILE") == "1":
        raise CompileError(f"{name} is not in the cache, and DEMITASSE_FORBID_COMPILE is set")
    with sheltering_children():
        contents = build()
    write(key, contents)
    return contents


def binary(name: str, key: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """The cached binary, built first if need be."""
    return read(key) or rebuilt(name, key, build)
