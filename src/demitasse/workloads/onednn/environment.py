"""ONEDNN_MAX_CPU_ISA, ONEDNN_JIT_DUMP and ONEAPI_DEVICE_SELECTOR."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from demitasse.devices import selection
from demitasse.devices.base import Device, compile_observers
from demitasse.devices.cpu.device import CpuDevice
from demitasse.devices.cpu.host import Ceiling
from demitasse.devices.discovery import Found
from demitasse.devices.kernel import Kernel
from demitasse.errors import DeviceError, suggestion

SELECTOR = "ONEAPI_DEVICE_SELECTOR"

_VNNI, _BF16 = ("avx_vnni", "avx512_vnni"), ("avx_vnni", "avx512_vnni", "bf16")
_CEILINGS = {
    **dict.fromkeys(("SSE41", "AVX"), Ceiling("sse2")),
    "AVX2": Ceiling("avx2"),
    **dict.fromkeys(("AVX2_VNNI", "AVX2_VNNI_2"), Ceiling("avx2", _VNNI)),
    "AVX512_CORE": Ceiling("avx512"),
    "AVX512_CORE_VNNI": Ceiling("avx512", _VNNI),
    **dict.fromkeys(("AVX512_CORE_BF16", "AVX512_CORE_FP16"), Ceiling("avx512", _BF16)),
    **dict.fromkeys(("AVX10_1_512", "AVX10_2_512", "AVX10_2"), Ceiling("avx512", _BF16)),
    **dict.fromkeys(("AVX512_CORE_AMX", "AVX512_CORE_AMX_FP16", "AVX10_1_512_AMX", "AVX10_1_512_AMX_FP16")),
    **dict.fromkeys(("AVX10_2_512_AMX_2", "AVX10_2_AMX_2", "ALL", "DEFAULT", "")),
    **dict.fromkeys(("ADVANCED_SIMD", "SVE_128", "SVE_256", "SVE_512")),
}
_BACK_ENDS = {
    "cuda": ("cuda",),
    "hip": ("hip",),
    "opencl": ("opencl",),
    "level_zero": ("sycl",),
    "*": selection.BACK_ENDS,
}
_TERM = re.compile(
    r"(!?)(cuda|hip|opencl|level_zero|\*):((?:gpu|cpu|\*|[0-9]{1,9})(?:,(?:gpu|cpu|\*|[0-9]{1,9}))*)"
)


def setting(name: str) -> str:
    """oneDNN also takes its variables under its older name."""
    return (os.environ.get(f"ONEDNN_{name}") or os.environ.get(f"DNNL_{name}") or "").strip()


_capped = functools.cache(CpuDevice)


def limited(device: Device) -> Device:
    """A CPU with no more than the instructions that are allowed."""
    name = setting("MAX_CPU_ISA").upper()
    if name not in _CEILINGS:
        raise DeviceError(f"ONEDNN_MAX_CPU_ISA is {name!r}, and not like AVX2.{suggestion(name, _CEILINGS)}")
    return _capped(_CEILINGS[name]) if _CEILINGS[name] and device.name == "cpu" else device


def _matching(back_end: str, wanted: str) -> dict[str, Found]:
    return {
        name: found
        for survey in map(selection.survey, _BACK_ENDS[back_end])
        for name, found in survey.devices.items()
        if not found.problem
        if {"*", "gpu" if found.is_gpu else "cpu", name.partition(":")[2]} & set(wanted.split(","))
    }


def selected() -> dict[str, Found] | None:
    """The usable devices that the selector leaves, with the GPUs first. None if there is no selector."""
    if not (text := os.environ.get(SELECTOR, "").strip()):
        return None
    terms = [_TERM.fullmatch(term.strip()) for term in text.lower().split(";") if term.strip()]
    if not all(terms):
        raise DeviceError(f"{SELECTOR} is {text!r}, and not like cuda:gpu, hip:0, opencl:* or level_zero:gpu")
    accepted = [(term[2], term[3]) for term in terms if term and not term[1]] or [("*", "*")]
    refused = {name for term in terms if term and term[1] for name in _matching(term[2], term[3])}
    chosen = [item for term in accepted for item in _matching(*term).items() if item[0] not in refused]
    if not chosen:
        absence = selection.survey(_BACK_ENDS[accepted[0][0]][0]).absence
        raise DeviceError(f"{SELECTOR} is {text!r}, and there is no such device{absence and ': ' + absence}")
    return dict(sorted(chosen, key=lambda item: not item[1].is_gpu))


def gpu(number: int) -> Device:
    if (chosen := selected()) is None:
        return selection.gpu(number)
    names = [name for name, found in chosen.items() if found.is_gpu]
    if number >= len(names):
        raise DeviceError(
            f"there is no GPU {number} among the devices that {SELECTOR} leaves: {', '.join(chosen)}"
        )
    return selection.named(names[number])


@contextlib.contextmanager
def dumping() -> Iterator[None]:
    """If ONEDNN_JIT_DUMP asks for it, save each kernel that becomes ready in the current folder."""
    numbers = itertools.count()

    def save(device: Device, kernel: Kernel, seconds: float, cached: bool) -> None:
        stem = f"dnnl_dump_{'cpu' if device.name == 'cpu' else 'gpu'}_{kernel.name}.{next(numbers)}"
        source = device.translate(kernel)
        Path(stem + device.source_suffix).write_bytes(source.encode())
        Path(f"{stem}.bin").write_bytes(device.build(kernel, source))  # by itself, and not in its bundle

    if setting("JIT_DUMP") in ("", "0"):
        yield
        return
    compile_observers.append(save)
    try:
        yield
    finally:
        compile_observers.remove(save)
