"""The CUDA back end: NVIDIA's driver, and NVRTC from the `cuda` or `cuda12` extra or from a toolkit."""

import contextlib
import ctypes
import importlib.metadata
from dataclasses import replace
from functools import partial
from typing import Any

from demitasse import system
from demitasse.devices import libraries
from demitasse.devices.base import Device, HopperTraits
from demitasse.devices.cuda_like.api import DYNAMIC_SHARED_OF_CARD, CallError, bind_compiler, bind_driver
from demitasse.devices.cuda_like.card import Card, count_cards
from demitasse.devices.cuda_like.compiler import Compiler
from demitasse.devices.cuda_like.device import CudaLikeDevice
from demitasse.devices.cuda_like.stream import Context
from demitasse.devices.discovery import Found, unreadable
from demitasse.devices.precision import PRECISIONS
from demitasse.errors import DeviceError, MissingExtraError, import_extra

_OLDEST_FOR_CUDA_13 = 75  # compute capability
_HOPPER = 90  # its products of warpgroups exist on no other card, and need a target of their own
_NVRTC_12_FILES = (
    "libnvrtc-builtins.so.12.*",
    "nvrtc-builtins64_12?.dll",
    "libnvrtc.so.12",
    "nvrtc64_120_0.dll",
)


def load_nvrtc(extra: str = "cuda") -> Any:
    """The newest that is installed. `extra` is the one to advise if there is none."""
    pathfinder = import_extra("cuda.pathfinder", extra)
    try:
        loaded = pathfinder.load_nvidia_dynamic_lib("nvrtc")
    except pathfinder.DynamicLibNotFoundError:
        raise MissingExtraError(f"NVRTC was not found. {_advice(extra)}") from None
    return bind_compiler(ctypes.CDLL(loaded.abs_path), "cuda")


def load_nvrtc_12() -> Any:
    """That of the `cuda12` extra, or None. Other packages often bring a newer one, which hides it."""
    try:
        files = importlib.metadata.files("nvidia-cuda-nvrtc-cu12") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    loaded = [
        ctypes.CDLL(str(file.locate())) for name in _NVRTC_12_FILES for file in files if file.match(name)
    ]
    return bind_compiler(loaded[-1], "cuda") if loaded else None


def _advice(extra: str) -> str:
    return f"Install demitasse with its '{extra}' extra: pip install \".[{extra}]\""


def compiler_for(nvrtc: Any, capability: int) -> Compiler:
    """`capability` is the compute capability as one number, such as 90."""
    target = f"sm_{capability}" + "a" * (capability == _HOPPER)
    return Compiler(nvrtc, [f"--gpu-architecture={target}", "--disable-warnings"])


def _capability(card: Card) -> int:
    return 10 * card["major"] + card["minor"]


def _driver_version(driver: Any) -> str:
    major, rest = divmod(driver.version(), 1000)
    return f"CUDA {major}.{rest // 10}"


def _extra_for(driver: Any, count: int) -> str:
    with contextlib.suppress(CallError):  # `describe` tells of a card that cannot be read
        oldest = min(_capability(Card(driver, ordinal)) for ordinal in range(count))
        if driver.version() < 13000 or oldest < _OLDEST_FOR_CUDA_13:
            return "cuda12"
    return "cuda"


def _problem(card: Card, nvrtc: Any) -> str:
    major, minor = nvrtc.version()
    targets = (ctypes.c_int * nvrtc.count_targets())()
    nvrtc.targets(targets)
    compiler, capability = f"NVRTC {major}.{minor}", _capability(card)
    if capability < 50:
        return f"the card (sm_{capability}) is too old for CUDA 12. The 'opencl' extra may reach it"
    if card.driver.version() < 12000:
        return (
            f"the driver ({_driver_version(card.driver)}) is too old: update it to one for CUDA 12 or later"
        )
    if card.driver.version() // 1000 < major:
        return f"the driver ({_driver_version(card.driver)}) is too old for {compiler}. {_advice('cuda12')}"
    if capability < min(targets):
        return f"the card (sm_{capability}) is too old for {compiler}. {_advice('cuda12')}"
    if capability not in targets:
        package = "nvidia-cuda-nvrtc" + ("-cu12" if card.driver.version() < 13000 else "")
        return f"{compiler} cannot compile for sm_{capability}: pip install --upgrade {package}"
    return ""


def _open(card: Card, nvrtc: Any, name: str) -> Device:
    # Graphs can hold programmatic dependent launches from CUDA 12.3 on.
    card.has_dependent_launch = _capability(card) >= 90 and card.driver.version() >= 12030
    card.traits = replace(card.traits, libraries=libraries.installed("cudnn", "cublasLt"))
    if _capability(card) >= 80:
        shared_bytes = card.driver.card_attribute(DYNAMIC_SHARED_OF_CARD, card.handle)
        card.traits = replace(card.traits, precisions=PRECISIONS, dynamic_shared_bytes=shared_bytes)
    if _capability(card) == _HOPPER:
        card.traits = HopperTraits(**vars(card.traits))
    # The primary context is the one that other libraries use, so addresses are valid for them too.
    driver = card.driver
    context = Context(driver.current_context, driver.use_context, driver.retain_context(card.handle))
    compiler = compiler_for(nvrtc, _capability(card))
    return CudaLikeDevice(name, card, compiler, context, _driver_version(driver))


def describe(driver: Any, nvrtc: Any, ordinal: int) -> Found:
    try:
        card = Card(driver, ordinal)
    except CallError as error:
        return unreadable(str(error))
    if _problem(card, nvrtc) and (older := load_nvrtc_12()) and not _problem(card, older):
        nvrtc = older
    return Found(
        card.name,
        partial(_open, card, nvrtc),
        memory=card.memory,
        driver=_driver_version(driver),
        address=card.address,
        problem=_problem(card, nvrtc),
    )


def discover() -> list[Found]:
    try:
        driver = bind_driver(ctypes.CDLL(system.CUDA_DRIVER), "cuda")
    except OSError as error:
        raise DeviceError(
            f"NVIDIA's driver was not found ({error}). "
            'For an NVIDIA card, install the driver, and demitasse with: pip install ".[cuda]"'
        ) from None
    count = count_cards(driver)
    nvrtc = load_nvrtc(_extra_for(driver, count))
    return [describe(driver, nvrtc, ordinal) for ordinal in range(count)]
