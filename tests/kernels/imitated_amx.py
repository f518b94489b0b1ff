"""A CPU with AMX, on any x86 processor."""

import re
from pathlib import Path

from demitasse.devices.base import CpuTraits
from demitasse.devices.cpu.compiler import Compiler
from demitasse.devices.cpu.device import CpuDevice

TRAITS = CpuTraits(16, 32, 3, ("fp32", "bf16"), has_bfloat_tiles=True)
_IMITATION = Path(__file__).parents[1].joinpath("quantization", "imitation.h").read_text()
_IN_A_REGISTER = re.compile(r'__asm__ volatile\(""[ :]+"\+?v"\(value\)\)')  # no register here is so wide


class ImitatedAmx(CpuDevice):
    """Without flags, the compiler makes vectors of any width out of those that every processor has."""

    def __init__(self, *flags, is_permitted=True):
        super().__init__()
        self.compiler, self.traits = Compiler(["-Wno-psabi", "-O0", *flags]), TRAITS
        self.prelude = f"{CpuDevice.prelude}#define IS_PERMITTED {int(is_permitted)}\n{_IMITATION}"
        self.identity = f"{self.compiler.identity} {self.prelude}"

    def translate(self, kernel):
        own = super().translate(kernel).removeprefix(CpuDevice.prelude)
        return self.prelude + _IN_A_REGISTER.sub("", own)
