"""What this machine's processor offers, and how much of it we may use."""

import math
import os
import platform
from dataclasses import dataclass
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__ as features

from demitasse.errors import DeviceError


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


def instruction_set() -> InstructionSet:
    """The best set that the processor has and DEMITASSE_MAX_CPU_ISA allows."""
    family = X86 if platform.machine().lower() in ("x86_64", "amd64") else (NEON,)
    names = [option.name for option in family]
    cap = os.environ.get("DEMITASSE_MAX_CPU_ISA", "").strip().lower() or names[0]
    if cap not in names:
        raise DeviceError(f"DEMITASSE_MAX_CPU_ISA is {cap!r}; on this machine it may be {', '.join(names)}")
    return next(option for option in family[names.index(cap) :] if all(map(features.get, option.needs)))


def _words(path: str) -> list[str]:
    try:
        return Path(path).read_text().split()
    except OSError:
        return []


def _container_cores() -> float:
    """The CPU quota of this container, from either version of control groups."""
    limit = _words("/sys/fs/cgroup/cpu.max") or [
        *_words("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"),
        *_words("/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
    ]
    return int(limit[0]) / int(limit[1]) if len(limit) == 2 and limit[0].isdigit() else math.inf


def thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(cores, _container_cores())))


def _first_core(field: str) -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            return next(line for line in lines if line.startswith(field)).partition(":")[2].strip()
    except (OSError, StopIteration):
        return ""


def processor_name() -> str:
    return _first_core("model name") or platform.machine()


def has_bfloat(chosen: InstructionSet) -> bool:
    return chosen.name == "avx512" and "avx512_bf16" in _first_core("flags").split()
