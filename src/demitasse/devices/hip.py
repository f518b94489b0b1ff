"""The HIP back end: the runtime and hiprtc of the user's ROCm, version 6 or later."""

import ctypes
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from demitasse import system
from demitasse.devices import cache
from demitasse.devices.base import Device
from demitasse.devices.cuda_like.api import CallError, bind_compiler, bind_driver
from demitasse.devices.cuda_like.card import Card, count_cards
from demitasse.devices.cuda_like.compiler import Compiler
from demitasse.devices.cuda_like.device import CudaLikeDevice
from demitasse.devices.cuda_like.stream import Context
from demitasse.devices.discovery import Found, unreadable
from demitasse.errors import DeviceError

_PROBE = """
import sys
from demitasse.devices import hip
hip.compiler_for(hip.load_hiprtc(), sys.argv[1]).build("probe", 'extern "C" __global__ void probe() {}')
"""


class Properties(ctypes.Structure):
    """hipDeviceProp_tR0600, for the one fact that no attribute gives."""

    _fields_ = (
        ("before", ctypes.c_uint64 * 145),
        ("gcnArchName", ctypes.c_char * 256),
        ("after", ctypes.c_uint64 * 7),
    )


def _load(stem: str) -> ctypes.CDLL:
    """From ROCM_PATH if that is set, else from ROCm's usual place or wherever the system's loader looks."""
    root = os.environ.get("ROCM_PATH")
    installed = sorted(str(path) for path in Path(root or "/opt/rocm").glob(f"lib*/{stem}.so*"))
    failures = []
    for name in installed[:1] + ([] if root else [f"{stem}.so", f"{stem}.so.7", f"{stem}.so.6"]):
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            failures.append(str(error))
    raise DeviceError(
        f"ROCm was not found ({failures[0] if failures else f'ROCM_PATH has no lib/{stem}.so'}). "
        "For an AMD card, install ROCm 6 or later, and set ROCM_PATH if it is not in /opt/rocm"
    )


def load_hiprtc() -> Any:
    return bind_compiler(_load("libhiprtc"), "hip")


def compiler_for(hiprtc: Any, target: str) -> Compiler:
    return Compiler(hiprtc, [f"--offload-arch={target}", "-O3", "-w"])


def check_target(target: str, version: str) -> None:
    """hiprtc crashes on a target that it does not know, so a child process tries it first."""
    key = "hiprtc knows", target, version
    if cache.read(key) is None:
        with system.sheltering_children():
            probe = subprocess.run(
                [sys.executable, "-P", "-c", _PROBE, target],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                capture_output=True,
                text=True,
                errors="replace",
            )
        if probe.returncode:
            last_words = probe.stderr.strip().rpartition("\n")[2] or f"status {probe.returncode}"
            raise DeviceError(f"hiprtc cannot compile for {target} ({last_words}): a newer ROCm may know it")
        cache.write(key, b"yes")


def _runtime_version(driver: Any) -> str:
    major, rest = divmod(driver.version(), 10_000_000)
    return "HIP {}.{}.{}".format(major, *divmod(rest, 100_000))


def _open(card: Card, name: str) -> Device:
    properties, version = Properties(), _runtime_version(card.driver)
    card.driver.card_properties(ctypes.byref(properties), card.ordinal)
    # Code for the bare name runs with any setting of the features that follow it, as in gfx90a:xnack-.
    target = properties.gcnArchName.decode().partition(":")[0]
    compiler = compiler_for(load_hiprtc(), target)
    check_target(target, version)
    context = Context(card.driver.current_card, card.driver.use_card, card.ordinal)
    return CudaLikeDevice(name, card, compiler, context, version)


def describe(driver: Any, ordinal: int) -> Found:
    try:
        card = Card(driver, ordinal)
    except CallError as error:
        return unreadable(str(error))
    return Found(
        card.name,
        partial(_open, card),
        memory=card.memory,
        driver=_runtime_version(driver),
        address=card.address,
    )


def discover() -> list[Found]:
    driver = bind_driver(_load("libamdhip64"), "hip")
    return [describe(driver, ordinal) for ordinal in range(count_cards(driver))]
