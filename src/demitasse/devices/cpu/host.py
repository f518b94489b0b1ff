"""What this machine's processor offers, and how much of it we may use."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__ as features

from demitasse import system
from demitasse.errors import DeviceError

MACHINE = "x86_64" if features.get("SSE2") else "aarch64"  # this process's, which may be emulated


@dataclass(frozen=True)
class InstructionSet:
    name: str
    lanes: int
    registers: int
    flags: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # in NumPy's spelling


_AVX2_FLAGS = ("-mavx2", "-mfma")
_AVX512_FLAGS = (*_AVX2_FLAGS, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw")

# The best first.
X86 = (
    InstructionSet("avx512", 16, 32, _AVX512_FLAGS, ("AVX512F", "AVX512VL", "AVX512DQ", "AVX512BW")),
    InstructionSet("avx2", 8, 16, _AVX2_FLAGS, ("AVX2", "FMA3")),
    InstructionSet("sse2", 4, 16),
)
# Atomics would otherwise be calls into the compiler's own library, which is not linked.
NEON = InstructionSet("neon", 4, 32, ("-mno-outline-atomics",))


class Ceiling(NamedTuple):
    """The most that a device may use."""

    instruction_set: str
    extensions: tuple[str, ...] = ()  # "bf16", and names from `byte_products`


def instruction_set(ceiling: Ceiling | None = None) -> InstructionSet:
    """The best set that the processor has, and that the ceiling and DEMITASSE_MAX_CPU_ISA allow."""
    family = X86 if MACHINE == "x86_64" else (NEON,)
    names = [option.name for option in family]
    cap = os.environ.get("DEMITASSE_MAX_CPU_ISA", "").strip().lower() or names[0]
    if cap not in names:
        raise DeviceError(f"DEMITASSE_MAX_CPU_ISA is {cap!r}; on this machine it may be {', '.join(names)}")
    first = max(
        names.index(name) for name in (cap, ceiling.instruction_set if ceiling else cap) if name in names
    )
    return next(option for option in family[first:] if all(map(features.get, option.needs)))


def thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    return system.core_count()


def has_bfloat(chosen: InstructionSet) -> bool:
    return chosen.name == "avx512" and "avx512_bf16" in system.processor_fact("flags").split()


def has_bfloat_tiles(chosen: InstructionSet) -> bool:
    return has_bfloat(chosen) and "amx_bf16" in system.processor_fact("flags").split()


def byte_products(chosen: InstructionSet) -> tuple[str, ...]:
    """Those that work on vectors of the chosen set's width. Only Linux tells of AVX-VNNI and AMX."""
    if chosen is NEON:
        return ("neon_dot",) if features.get("ASIMDDP") else ()
    flags = system.processor_fact("flags").split()
    if chosen.name == "avx512" and features.get("AVX512VNNI"):
        return ("avx512_vnni", "amx") if "amx_int8" in flags else ("avx512_vnni",)
    return ("avx_vnni",) if chosen.name == "avx2" and "avx_vnni" in flags else ()
