"""The vendors' optional libraries, as pip installs them. They are slow to load, so that is put off."""

import importlib.metadata
import os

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


def version(name: str) -> str:
    """Of one that is installed."""
    return _versions(name)[0]
