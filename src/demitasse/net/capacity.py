"""Refusing work that cannot fit in the host's memory.

The system grants more memory than it has, and kills the process that then uses it, so no allocation fails.
"""

from collections.abc import Collection

from demitasse.devices.base import Device
from demitasse.errors import DeviceError
from demitasse.runtime.variable import Variable
from demitasse.system import memory_bytes


def check(variables: Collection[Variable], device: Device) -> None:
    """`variables` are about to be written on the device."""
    sizes = {variable: variable.size * variable.dtype.itemsize for variable in variables}
    if device.shares_host_memory and sum(sizes.values()) > memory_bytes():
        largest = max(sizes, key=sizes.__getitem__)
        raise DeviceError(
            f"the host is out of memory: this pass writes {sum(sizes.values()):,} bytes, and it has "
            f"{memory_bytes():,}. The largest is {largest.name} ({sizes[largest]:,} bytes). "
            "Use a smaller batch, or for inference store fewer blobs with `keep`."
        )
