"""A digest of all that kernels are made from. A stored timing holds only while it stays the same."""

import functools
import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def fingerprint() -> str:
    """Templates, headers and the Python that fills them in. Reading these takes a few milliseconds in all,
    where generating the source of every candidate would take that for each step."""
    digest = hashlib.sha256()
    for folder in ("kernels", "devices"):
        for path in sorted(_PACKAGE.joinpath(folder).rglob("*")):
            if path.suffix in (".py", ".c", ".h"):
                digest.update(path.read_bytes())
    return digest.hexdigest()
