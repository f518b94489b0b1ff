"""Paths in lists and prototxts, which may have been written on another system."""

import os
import unicodedata

from demitasse import system


def _native(path: str) -> str:
    """As in Caffe, a path is the bytes in the text, whatever the locale."""
    return path if system.WINDOWS else os.fsdecode(path.encode(errors="surrogateescape"))


def located(path: str, root: str = "") -> str:
    """`root + path`. If nothing is there, it may have Windows' backslashes, or accents composed otherwise."""
    if path.isascii() and "\\" not in path:
        return root + path
    if os.path.exists(found := root + _native(path)):
        return found
    place = root
    for number, part in enumerate(path.replace("\\", "/").split("/")):
        place += "/" * bool(number)
        spellings = [part, unicodedata.normalize("NFC", part), unicodedata.normalize("NFD", part)]
        places = [place + _native(spelling) for spelling in spellings]
        place = next(filter(os.path.exists, places), places[0])
    return place if os.path.exists(place) else found
