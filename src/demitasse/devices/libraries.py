"""The vendors' optional libraries, as pip installs them. They are slow to load, so that is put off."""

import importlib.metadata
import os

_PACKAGES = {"cudnn": "nvidia-cudnn-cu13", "cublasLt": "nvidia-cublas", "onednn": "onednn-cpu-gomp"}


def installed(*names: str) -> tuple[str, ...]:
    """Those of the named ones that may be used."""
    if os.environ.get("DEMITASSE_VENDOR_LIBRARIES") == "0":
        return ()
    return tuple(name for name in names if any(importlib.metadata.distributions(name=_PACKAGES[name])))


def version(name: str) -> str:
    """Of one that is installed."""
    return importlib.metadata.version(_PACKAGES[name])
