"""Every failure that demitasse reports is one of these."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType


class Error(Exception):
    """The base of the family. The message names the cause and is fit to show without a traceback."""


class FileError(Error, OSError):
    """A file or database is missing, damaged or of the wrong kind."""


class ModelError(Error, ValueError):
    """A net, a solver or an argument asks for something impossible."""


class DataError(Error, ValueError):
    """The numbers are wrong: a label out of range, a loss that is no longer finite."""


class DeviceError(Error, RuntimeError):
    """A device is missing, out of memory or refuses a call."""


class CompileError(DeviceError):
    """A kernel could not be translated or built."""


class UnsupportedError(CompileError):
    """A vendor's library has no kernel for a problem."""


class MissingExtraError(Error, ImportError):
    """An optional library is not installed."""


class concerning:
    """Prefix errors raised inside with what they are about, such as a layer or a file."""

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            error.args = (f"{self._subject}: {error}",)
        elif isinstance(error, MemoryError):
            raise DeviceError(f"{self._subject}: the host is out of memory. {error}") from None


def listing(names: Sequence[str], most: int = 8) -> str:
    """Names for a message, cut short if there are many."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name, or nothing if no name is close."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a library that one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} cannot be imported ({error}). Install demitasse with its '{extra}' extra: "
            f'pip install ".[{extra}]"'
        ) from error
