"""Finding the pictures in a folder. Whatever may be a picture is either found, or named in a warning."""

import os
import re
from collections.abc import Callable, Iterator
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


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _is(kind: Callable[[], bool]) -> bool:
    try:
        return kind()
    except OSError:  # as for a link that leads to itself
        return False


def _names(folder: Path, prefix: str, above: frozenset[str]) -> Iterator[str]:
    """Links are followed, unless they lead back up. A listing tells files from folders at no further cost."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with files.accessing(folder), os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        name = entry.name
        if _JUNK.fullmatch(name):
            if _is(entry.is_dir):
                log.info("Skipped: %s is hidden, or a system's own folder.", folder / name)
            elif _suffix(name) in images.SUFFIXES and not name.startswith("._"):
                log.warning("Skipped: %s is hidden.", folder / name)
        elif _is(entry.is_dir):
            yield from _names(folder / name, f"{prefix}{name}/", above | {real})
        elif (_suffix(name) in images.SUFFIXES and _is(entry.is_file)) or images.is_image(entry.path):
            yield prefix + name
        elif _suffix(name) not in _NOTES:
            log.warning("Skipped: %s is not an image in a format that can be read.", folder / name)


def picture_names(folder: Path) -> list[str]:
    """The files, at any depth, that have a picture's ending or contents. Names start below the folder."""
    return list(_names(folder, "", frozenset()))


def pictures_in(folder: Path) -> list[Path]:
    return list(map(folder.joinpath, picture_names(folder)))
