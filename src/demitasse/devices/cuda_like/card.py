"""What a driver tells about its cards before any is opened."""

import contextlib
import ctypes
from typing import Any

from demitasse.devices.base import GpuTraits
from demitasse.devices.cuda_like.api import ATTRIBUTES, NO_DEVICE, CallError
from demitasse.devices.discovery import pci_address
from demitasse.errors import DeviceError


class Card:
    def __init__(self, driver: Any, ordinal: int) -> None:
        self.driver, self.ordinal, self.handle = driver, ordinal, driver.card(ordinal)
        name = ctypes.create_string_buffer(256)
        driver.card_name(name, len(name), self.handle)
        self.name = name.value.decode(errors="replace")
        self.memory = driver.card_memory(self.handle)
        self.address = pci_address(self["pci_domain"], self["pci_bus"], self["pci_device"])
        self.traits = GpuTraits(self["threads"], self["shared_bytes"], self["multiprocessors"])
        self.has_dependent_launch = False  # whether a kernel can start before the one before it ends

    def __getitem__(self, attribute: str) -> int:
        return int(
            self.driver.card_attribute(getattr(ATTRIBUTES[attribute], self.driver.vendor), self.handle)
        )

    def properties(self) -> dict[str, str]:
        """Under Caffe's labels, in its order."""
        known: dict[str, int | str] = dict.fromkeys(ATTRIBUTES, "unknown")
        for attribute in ATTRIBUTES:
            with contextlib.suppress(CallError):  # HIP names some attributes that it cannot give
                known[attribute] = self[attribute]
        for attribute in ("copy_engines", "timeout"):
            if isinstance(known[attribute], int):
                known[attribute] = "Yes" if known[attribute] else "No"
        lines = {
            "Major revision number": "{major}",
            "Minor revision number": "{minor}",
            "Name": "{name}",
            "Total global memory": "{memory}",
            "Total shared memory per block": "{shared_bytes}",
            "Total registers per block": "{registers}",
            "Warp size": "{warp}",
            "Maximum memory pitch": "{pitch}",
            "Maximum threads per block": "{threads}",
            "Maximum dimension of block": "{block_x}, {block_y}, {block_z}",
            "Maximum dimension of grid": "{grid_x}, {grid_y}, {grid_z}",
            "Clock rate": "{clock}",
            "Total constant memory": "{constant_bytes}",
            "Texture alignment": "{texture_alignment}",
            "Concurrent copy and execution": "{copy_engines}",
            "Number of multiprocessors": "{multiprocessors}",
            "Kernel execution timeout": "{timeout}",
        }
        return {
            label: line.format(name=self.name, memory=self.memory, **known) for label, line in lines.items()
        }


def count_cards(driver: Any) -> int:
    """At least one."""
    try:
        driver.initialize(0)
        if count := driver.count_cards():
            return int(count)
    except CallError as error:
        if error.status != NO_DEVICE:
            raise DeviceError(f"the driver is installed, but does not start: {error}") from None
    raise DeviceError(
        f"the driver is installed, but sees no card. Is {driver.vendor.upper()}_VISIBLE_DEVICES hiding it?"
    )
