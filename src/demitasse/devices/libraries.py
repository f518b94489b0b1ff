"""The vendors' optional libraries, as pip installs them. They are slow to load, so that is put off."""

import importlib.metadata
import os
from pathlib import Path

from demitasse import system

_PACKAGES = {
    "cudnn": ("nvidia-cudnn-cu13", "nvidia-cudnn-cu12"),
    "cublasLt": ("nvidia-cublas", "nvidia-cublas-cu12"),
    "onednn": ("onednn-cpu-gomp",),
}


def _versions(name: str) -> list[str]:
    return [
        found.version
        for package in _PACKAGES[name]
        for found in importlib.metadata.distributions(name=package)
    ]


def installed(*names: str) -> tuple[str, ...]:
    """Those of the named ones that may be used."""
    if os.environ.get("DEMITASSE_VENDOR_LIBRARIES") == "0":
        return ()
    return tuple(name for name in names if _versions(name))


def load_ahead(name: str) -> None:
    """Without holding up other threads. With two packages of it, the choice is left to whoever loads it."""
    found = [d for package in _PACKAGES[name] for d in importlib.metadata.distributions(name=package)]
    for file in (found[0].files or []) if len(found) == 1 else []:
        if file.match(f"lib{name}.so.*"):
            system.load_ahead(Path(file.locate()))


def version(name: str) -> str:
    """Of one that is installed."""
    return _versions(name)[0]
