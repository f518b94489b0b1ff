"""What a bug report needs to say about a machine."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable

from demitasse.devices import selection
from demitasse.errors import Error
from demitasse.version import __version__

_PACKAGES = re.compile(r"numpy|protobuf|ziglang|pyopencl|dpctl|cuda-pathfinder|(nvidia|onednn|intel)-.*")
_SETTINGS = re.compile(r"(DEMITASSE|ROCM|OCL_ICD|POCL|RUSTICL|ONEAPI)_.*|.*_VISIBLE_DEVICES|OMP_NUM_THREADS")


def _packages() -> str:
    """Those that compute or compile."""
    found = {
        name: package.version
        for package in reversed(list(importlib.metadata.distributions()))  # the first on the path counts
        if _PACKAGES.fullmatch(name := (package.name or "").lower().replace("_", "-"))
    }
    return ", ".join(f"{name} {version}" for name, version in sorted(found.items()))


def _compiler() -> str:
    try:
        return selection.named("cpu").properties()["Compiler"]
    except Error as error:
        return str(error)


def report(back_ends: Iterable[str]) -> str:
    """With the drivers of these back ends. It opens none of their devices, since that may be what fails."""
    facts = {
        "demitasse": __version__,
        "Python": f"{platform.python_implementation()} {platform.python_version()}",
        "System": platform.platform(),
        "C compiler": _compiler(),
    }
    for back_end in back_ends:
        drivers = dict.fromkeys(entry.driver for entry in selection.survey(back_end).devices.values())
        if any(drivers):
            facts[f"Driver for {back_end}"] = "; ".join(filter(None, drivers))
    facts["Packages"] = _packages()
    facts |= {name: value for name, value in sorted(os.environ.items()) if _SETTINGS.fullmatch(name)}
    return "For a bug report:\n" + "\n".join(f"{label + ':':30} {value}" for label, value in facts.items())
