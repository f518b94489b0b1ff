"""The CUDA back end: NVIDIA's driver, and NVRTC from the `cuda` extra or an installed toolkit."""

import ctypes
from dataclasses import replace
from functools import partial
from typing import Any

from demitasse.devices import libraries
from demitasse.devices.base import Device
from demitasse.devices.cuda_like.api import DYNAMIC_SHARED_OF_CARD, CallError, bind_compiler, bind_driver
from demitasse.devices.cuda_like.card import Card, count_cards
from demitasse.devices.cuda_like.compiler import Compiler
from demitasse.devices.cuda_like.device import CudaLikeDevice
from demitasse.devices.discovery import Found, unreadable
from demitasse.devices.precision import PRECISIONS
from demitasse.errors import DeviceError, MissingExtraError, import_extra


def load_nvrtc() -> Any:
    pathfinder = import_extra("cuda.pathfinder", "cuda")
    try:
        loaded = pathfinder.load_nvidia_dynamic_lib("nvrtc")
    except pathfinder.DynamicLibNotFoundError:
        raise MissingExtraError(
            "NVRTC was not found. Install demitasse with its 'cuda' extra: pip install \".[cuda]\""
        ) from None
    return bind_compiler(ctypes.CDLL(loaded.abs_path), "cuda")


def compiler_for(nvrtc: Any, capability: int) -> Compiler:
    """`capability` is the compute capability as one number, such as 90."""
    return Compiler(nvrtc, [f"--gpu-architecture=sm_{capability}", "--disable-warnings"])


def _capability(card: Card) -> int:
    return 10 * card["major"] + card["minor"]


def _driver_version(driver: Any) -> str:
    major, rest = divmod(driver.version(), 1000)
    return f"CUDA {major}.{rest // 10}"


def _problem(card: Card, nvrtc: Any) -> str:
    major, minor = nvrtc.version()
    targets = (ctypes.c_int * nvrtc.count_targets())()
    nvrtc.targets(targets)
    older = "replace the package nvidia-cuda-nvrtc with nvidia-cuda-nvrtc-cu12"
    if card.driver.version() // 1000 < major:
        return f"the driver is too old for NVRTC {major}.{minor}: update the driver, or {older}"
    if _capability(card) not in targets:
        remedy = older if _capability(card) < min(targets) else "upgrade the package nvidia-cuda-nvrtc"
        return f"NVRTC {major}.{minor} cannot compile for sm_{_capability(card)}: {remedy}"
    return ""


def _open(card: Card, nvrtc: Any, name: str) -> Device:
    card.starts_early = _capability(card) >= 90
    card.traits = replace(card.traits, libraries=libraries.installed("cudnn", "cublasLt"))
    if _capability(card) >= 80:
        shared_bytes = card.driver.card_attribute(DYNAMIC_SHARED_OF_CARD, card.handle)
        card.traits = replace(card.traits, precisions=PRECISIONS, dynamic_shared_bytes=shared_bytes)
    # The primary context is the one that other libraries use, so addresses are valid for them too.
    activate = partial(card.driver.use_context, card.driver.retain_context(card.handle))
    compiler = compiler_for(nvrtc, _capability(card))
    return CudaLikeDevice(name, card, compiler, activate, _driver_version(card.driver))


def describe(driver: Any, nvrtc: Any, ordinal: int) -> Found:
    try:
        card = Card(driver, ordinal)
    except CallError as error:
        return unreadable(str(error))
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
        driver = bind_driver(ctypes.CDLL("libcuda.so.1"), "cuda")
    except OSError as error:
        raise DeviceError(
            f"NVIDIA's driver was not found ({error}). "
            'For an NVIDIA card, install the driver, and demitasse with: pip install ".[cuda]"'
        ) from None
    count, nvrtc = count_cards(driver), load_nvrtc()
    return [describe(driver, nvrtc, ordinal) for ordinal in range(count)]
