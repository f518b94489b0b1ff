"""What a back end reports about a machine.

A back end is a module `demitasse.devices.NAME` with a function `discover() -> list[Found]`. It is imported
only when one of its devices is wanted, and entry N of the list is the device `NAME:N`. Discovery makes no
context and compiles nothing. Where the library, the driver or any device is missing, `discover` raises an
`Error` that says so and how to get it.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from demitasse.devices.base import Device
from demitasse.errors import DeviceError


@dataclass(frozen=True)
class Found:
    description: str  # the hardware's own name
    open: Callable[[str], Device]  # is given the device's name, such as "opencl:0"
    is_gpu: bool = True  # only GPUs get one of Caffe's GPU numbers
    memory: int = 0  # in bytes
    driver: str = ""
    address: str = ""  # from `pci_address`, if the driver tells: it shows that two entries are one card
    problem: str = ""  # why it cannot be used, if so


def unreadable(problem: str) -> Found:
    """A device that its driver counts but cannot describe. It keeps its number, and hides no other."""

    def refuse(name: str) -> Device:
        raise DeviceError(problem)

    return Found("unknown", refuse, problem=problem)


def pci_address(domain: int | None, bus: int, device: int) -> str:
    """Without a domain, it is the end of the whole address."""
    return ("" if domain is None else f"{domain:04x}") + f":{bus:02x}:{device:02x}"


def announce_intel_cpu_driver() -> None:
    """Intel's wheel registers its OpenCL driver under a wrong path. Call this before a loader starts."""
    driver = Path(sys.prefix, "lib", "libintelocl.so")
    if driver.exists():
        os.environ.setdefault("OCL_ICD_FILENAMES", str(driver))
