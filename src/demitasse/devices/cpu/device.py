"""The CPU as a device."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse import system
from demitasse.devices import cache, libraries
from demitasse.devices.base import CpuTraits, Device, Replay
from demitasse.devices.bundles import Member
from demitasse.devices.cpu import host
from demitasse.devices.cpu.compiler import SYSTEM_HEADER, Compiler
from demitasse.devices.cpu.loading import load_library
from demitasse.devices.cpu.memory import aligned_zeros
from demitasse.devices.cpu.recording import Recording
from demitasse.devices.kernel import Buffer, Call, Kernel, read_source

POOL_SOURCE = f"#define WITH_THREADS\n{SYSTEM_HEADER}{read_source('demitasse.devices.cpu', 'pool.c')}"

_DIALECT = read_source("demitasse.devices.cpu", "dialect.h")
_PRELUDE = SYSTEM_HEADER + _DIALECT + read_source("demitasse.devices", "common.h")


class CpuDevice(Device):
    traits: CpuTraits
    shares_host_memory = True
    prelude = _PRELUDE

    def __init__(self, ceiling: host.Ceiling | None = None) -> None:
        super().__init__()
        self.instruction_set = host.instruction_set(ceiling)
        self.compiler = Compiler(self.instruction_set.flags)
        self.name = "cpu"
        self.description = system.processor_name()
        self.traits = CpuTraits(
            self.instruction_set.lanes,
            self.instruction_set.registers,
            host.thread_count(),
            ("fp32", "bf16") if host.has_bfloat(self.instruction_set) else ("fp32",),
            libraries.installed("onednn"),
            host.byte_products(self.instruction_set),
            host.has_bfloat_tiles(self.instruction_set),
        )
        if ceiling and host.MACHINE == "x86_64":
            precisions = tuple(
                name for name in self.traits.precisions if name in ("fp32", *ceiling.extensions)
            )
            products = tuple(name for name in self.traits.byte_products if name in ceiling.extensions)
            self.traits = replace(self.traits, precisions=precisions, byte_products=products)
        self.identity = f"{self.description} {self.compiler.identity}"
        self.bundle_compilers = system.core_count()
        self._bundles: dict[Kernel, ctypes.CDLL] = {}
        self._pools: list[ctypes.CDLL] = []  # if threads race to load one, all use the first

    def properties(self) -> dict[str, str]:
        return super().properties() | {
            "Instruction set": self.instruction_set.name,
            "Threads": str(self.traits.threads),
            "Compiler": self.compiler.description,
        }

    def allocate(self, size: int) -> Buffer:
        return self.borrow(aligned_zeros(size))

    def borrow(self, array: NDArray[Any]) -> Buffer:
        return Buffer(array.nbytes, array.ctypes.data, array)

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        ctypes.memmove(buffer.handle, array.ctypes.data, array.nbytes)

    def copy_on_host(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        is_plain = target.dtype == source.dtype and source.flags.c_contiguous and target.flags.c_contiguous
        if is_plain and not np.may_share_memory(target, source):
            self._pool().pool_copy(target.ctypes.data, source.ctypes.data, target.nbytes)
        else:
            super().copy_on_host(target, source)

    def download(self, buffer: Buffer, array: NDArray[Any]) -> None:
        ctypes.memmove(array.ctypes.data, buffer.handle, array.nbytes)

    def translate(self, kernel: Kernel) -> str:
        if "ENTRY" not in kernel.source:
            return f"{_PRELUDE}\n{kernel.source}"
        members = ["array"] * len(kernel.arrays) + [scalar.type for scalar in kernel.scalars]
        signature = ", ".join(["int task", "float *scratch", *kernel.declarations])
        arguments = ", ".join(["task", "scratch", *(f"given[{i}].as_{m}" for i, m in enumerate(members))])
        return (
            f"{_PRELUDE}\n#define ENTRY FUNCTION void entry({signature})\n{kernel.source}\n"
            f"void {kernel.name}(const Argument *given, int task, float *scratch) {{ entry({arguments}); }}\n"
        )

    def build(self, kernel: Kernel, source: str) -> bytes:
        return self.compiler.build(source)

    def load(self, kernel: Kernel, binary: bytes) -> int | None:
        return self._function(kernel, load_library(kernel.name, binary), "")

    def load_member(self, kernel: Kernel, binary: bytes, member: Member) -> int | None:
        if member.bundle not in self._bundles:
            self._bundles.setdefault(member.bundle, load_library("bundle", binary))
        return self._function(kernel, self._bundles[member.bundle], member.suffix)

    def _function(self, kernel: Kernel, loaded: ctypes.CDLL, suffix: str) -> int | None:
        if kernel.library:
            ctypes.c_void_p.in_dll(loaded, f"library{suffix}").value = self.program(kernel.library)
        return ctypes.cast(loaded[kernel.name + suffix], ctypes.c_void_p).value

    def _pool(self) -> ctypes.CDLL:
        if not self._pools:
            key = self.identity, POOL_SOURCE
            binary = cache.binary("the thread pool", key, lambda: self.compiler.build(POOL_SOURCE))
            pool = load_library("pool", binary)
            pool.pool_run.argtypes = [ctypes.c_char_p, ctypes.c_int]
            pool.pool_copy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
            pool.pool_start(self.traits.threads)
            system.at_fork(after_in_child=lambda: pool.pool_start(self.traits.threads))
            self._pools.append(pool)
        return self._pools[0]

    def _resolved(self, call: Call) -> tuple[int, Call]:
        """The function to run, and the call with what a routine adds to it."""
        program = self.program(call.kernel)
        if not call.kernel.routine:
            return program, call
        context = Buffer(0, ctypes.addressof(program.context), program.context)
        return program.function, call._replace(buffers=(*call.buffers, context), scratch=program.scratch)

    def record(self, calls: Sequence[Call]) -> Replay:
        return Recording(self._pool().pool_run, list(map(self._resolved, calls)), self.traits.threads)

    def synchronize(self) -> None:
        """Replays return when they are done."""
