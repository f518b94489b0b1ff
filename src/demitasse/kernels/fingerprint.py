"""A digest of all that kernels are made from. A stored timing holds only while it stays the same."""

import functools
import hashlib
from pathlib import Path

from demitasse.devices import libraries

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def fingerprint() -> str:
    """Templates, headers, the Python that fills them in, and the libraries' versions.

    Reading these takes a few milliseconds in all. Generating every candidate would take that for each step.
    """
    versions = map(libraries.version, libraries.installed("cudnn", "cublasLt", "onednn"))
    digest = hashlib.sha256(" ".join(versions).encode())
    for folder in ("kernels", "devices"):
        for path in sorted(_PACKAGE.joinpath(folder).rglob("*")):
            if path.suffix in (".py", ".c", ".h"):
                digest.update(path.read_bytes())
    return digest.hexdigest()
