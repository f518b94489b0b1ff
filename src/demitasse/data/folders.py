"""Finding the pictures in a folder. Whatever may be a picture is either found, or named in a warning."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from demitasse.data import images
from demitasse.formats import files
from demitasse.log import log

# What systems, archivers, notebooks and file servers leave behind, besides all that is hidden.
_JUNK = re.compile(
    r"(?i)\..*|__MACOSX|__pycache__|@eaDir|@Recycle|@tmp|[#@]Recently-Snapshot|#recycle|#snapshot|lost\+found"
    r"|\$RECYCLE\.BIN|RECYCLER|System Volume Information|Network Trash Folder|Temporary Items|_vti_cnf"
    r"|(eh)?Thumbs\.db|desktop\.ini|Icon\r|.*:Zone\.Identifier",
    re.DOTALL,
)
_NOTES = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".xmp", ".aae"}


def _paths(folder: Path, above: frozenset[str]) -> Iterator[Path]:
    """All but folders and junk, at any depth. Links are followed, unless they lead back up."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with files.accessing(folder):
        names = sorted(os.listdir(folder))
    for path in map(folder.joinpath, names):
        if not _JUNK.fullmatch(path.name):
            yield from _paths(path, above | {real}) if os.path.isdir(path) else [path]
        elif os.path.isdir(path):
            log.info("Skipped: %s is hidden, or a system's own folder.", path)
        elif path.suffix.lower() in images.SUFFIXES and not path.name.startswith("._"):
            log.warning("Skipped: %s is hidden.", path)


def pictures_in(folder: Path) -> list[Path]:
    """The files that have a picture's ending or contents."""
    found = []
    for path in _paths(folder, frozenset()):
        if (path.suffix.lower() in images.SUFFIXES and os.path.isfile(path)) or images.is_image(path):
            found.append(path)
        elif path.suffix.lower() not in _NOTES:
            log.warning("Skipped: %s is not an image in a format that can be read.", path)
    return found
