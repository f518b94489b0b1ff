"""The OpenCL back end: finding the devices of every platform."""

import struct
from collections import Counter
from functools import partial
from typing import Any

from demitasse.devices.base import Device
from demitasse.devices.discovery import Found, announce_intel_cpu_driver, pci_address
from demitasse.devices.opencl import library
from demitasse.errors import DeviceError, import_extra

_PCI_BUS_INFO, _PCI_DOMAIN_BUS_SLOT_NV, _TOPOLOGY_AMD = 0x410F, (0x400A, 0x4008, 0x4009), 0x4037
_ADVICE = (
    "Install the OpenCL driver of your card's vendor, or PoCL to use the CPU "
    "(on Debian and Ubuntu: apt install pocl-opencl-icd)."
)


def _open(handle: Any, name: str) -> Device:
    from demitasse.devices.opencl.device import OpenClDevice

    return OpenClDevice(name, handle)


def _address(handle: Any) -> str:
    """Of the vendors' older queries, AMD's has no domain, and NVIDIA's has one only in later drivers."""

    def ask(code: int, layout: str) -> tuple[int, ...]:
        answer = library.device_info(handle, code, struct.calcsize(layout))
        return struct.unpack(layout, answer) if answer else ()

    extensions = handle.extensions.split()
    if "cl_khr_pci_bus_info" in extensions and (place := ask(_PCI_BUS_INFO, "=4I")):
        return pci_address(*place[:3])
    if "cl_nv_device_attribute_query" in extensions:
        domain, bus, slot = (next(iter(ask(code, "=I")), None) for code in _PCI_DOMAIN_BUS_SLOT_NV)
        if bus is not None and slot is not None:
            return pci_address(domain, bus, slot)
    if "cl_amd_device_attribute_query" in extensions:
        match ask(_TOPOLOGY_AMD, "=I17x3B"):
            case (1, bus, slot, _):  # the first says that it is on PCIe
                return pci_address(None, bus, slot)
    return ""


def _problem(handle: Any) -> str:
    if not handle.available:
        return "its driver says that it is not available"
    if not handle.compiler_available:
        return "its driver has no compiler"
    return ""


def _describe(cl: Any, driver: str, handle: Any) -> Found:
    try:
        return Found(
            handle.name.strip(),
            partial(_open, handle),
            is_gpu=bool(handle.type & cl.device_type.GPU),
            memory=handle.global_mem_size,
            driver=f"{driver} {handle.driver_version.strip()}",
            address=_address(handle),
            problem=_problem(handle),
        )
    except cl.Error as error:
        return Found("unknown", partial(_open, handle), is_gpu=False, driver=driver, problem=str(error))


def discover() -> list[Found]:
    """Usable devices come first, and GPUs before others. A broken platform hides no other."""
    announce_intel_cpu_driver()
    cl = import_extra("pyopencl", "opencl")
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise DeviceError(f"no OpenCL driver is installed ({error}). {_ADVICE}") from None
    found: dict[tuple[str, str, str, int], Found] = {}
    failures = []
    for platform in platforms:
        try:
            driver, handles = platform.name.strip(), platform.get_devices()
        except cl.Error as error:
            failures.append(f" ({error})")
            continue
        # A driver that is registered twice is listed twice. Equal cards of one listing are all kept.
        seen: Counter[tuple[str, str, str]] = Counter()
        for handle in handles:
            entry = _describe(cl, driver, handle)
            kind = entry.driver, entry.description, entry.address
            seen[kind] += 1
            found.setdefault((*kind, seen[kind]), entry)
    if not found:
        raise DeviceError(f"no OpenCL driver lists a device{''.join(failures)}. {_ADVICE}")
    return sorted(found.values(), key=lambda entry: (bool(entry.problem), not entry.is_gpu))
