"""The names of the classes in a database that was made from folders: labels.txt, inside its folder."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from demitasse.formats import files
from demitasse.formats.files import FilePath

FILE = "labels.txt"


def of_folder(name: str) -> str:
    """One spelling, whatever the system and the locale."""
    return _tidy(os.fsencode(name).decode(errors="backslashreplace")) or repr(name)


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def write(database: Path, names: Sequence[str]) -> None:
    (database / FILE).write_bytes("".join(f"{label} {name}\n" for label, name in enumerate(names)).encode())


def read(database: FilePath) -> list[str]:
    """No names if there is no such file, or if it is a user's own, in another form."""
    path = Path(database, FILE)
    if not os.path.isfile(path):
        return []
    text = str(files.read_bytes(path), "utf-8-sig", "backslashreplace")
    rows = [_tidy(line).partition(" ") for line in text.split("\n") if line.strip()]
    if [number for number, _, _ in rows] != list(map(str, range(len(rows)))):
        return []
    return [name for _, _, name in rows]
