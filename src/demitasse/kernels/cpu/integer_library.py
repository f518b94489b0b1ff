"""The instructions that multiply integers, and the inner loops of integer_library.c for each."""

import functools
from typing import NamedTuple

from demitasse.devices.base import CpuTraits
from demitasse.devices.kernel import Kernel
from demitasse.kernels.cpu.template import source
from demitasse.kernels.step import defines

BAND = 64
HEADER = "integer_library.h"


class Instructions(NamedTuple):
    name: str
    macro: str
    terms: int  # of a sum, in one lane
    weight_bytes: int = 1
    rows: int = 6  # of a tile
    words: int = 2  # that the inner loop takes at once
    flip: int = 0  # the bit that makes a byte signed, if it must be

    def width(self, traits: CpuTraits) -> int:
        """The vectors in a row of a panel. NEON needs its other registers to take pairs apart."""
        is_wide = traits.registers == 32 and self.name != "amx" and (self.terms == 4 or traits.lanes > 4)
        return 4 if is_wide else 2

    def constants(self, traits: CpuTraits) -> dict[str, int | str]:
        return {"TERMS": self.terms, "WEIGHT_BYTES": self.weight_bytes, "WIDTH": self.width(traits)}


PAIRS = Instructions("pairs", "PAIRS", 2, weight_bytes=2)  # of 16 bits, which any processor can multiply
NARROW_PAIRS = Instructions("narrow_pairs", "PAIRS", 2)  # weights are widened as they are read
SMALL_BYTES = Instructions("small_bytes", "SMALL_BYTES", 4, words=4)  # for AVX2 and AVX-512
FOR_BYTES = {
    option.name: option
    for option in (
        Instructions("avx_vnni", "AVX_VNNI", 4),
        Instructions("avx512_vnni", "AVX512_VNNI", 4),
        Instructions("amx", "AMX", 4, rows=16, words=16),
        Instructions("neon_dot", "NEON_DOT", 4, flip=128),
    )
}


@functools.cache
def library(instructions: Instructions, traits: CpuTraits) -> Kernel:
    constants = defines(LANES=traits.lanes, INSTRUCTIONS=instructions.macro, **instructions.constants(traits))
    headers = source("vector.h", HEADER) + source("amx.h") * (instructions.name == "amx")
    loops = source("integer_library.c") + source("small_bytes.c") * (instructions is SMALL_BYTES)
    return Kernel("integer_loops", constants + headers + loops, (), ())
