"""The shared inner loops of library.c, and the numbers that go into them."""

import functools

from demitasse.devices.base import CpuTraits
from demitasse.devices.kernel import Kernel
from demitasse.kernels.cpu.template import source
from demitasse.kernels.step import defines
from demitasse.kernels.winograd import PAIRS, transforms


def widest(traits: CpuTraits) -> int:
    """The vectors in a row of the best tile."""
    return 4 if traits.registers == 32 else 2


def tallest(width: int, traits: CpuTraits) -> int:
    """HEIGHT of library.c."""
    return min((traits.registers - 1 - width) // width, 10 if width > 1 else 8)


def _braces(values: list) -> str:
    return repr(values).replace("[]", "[0]").replace("[", "{").replace("]", "}")


@functools.cache
def library(traits: CpuTraits, in_pairs: bool = False) -> Kernel:
    constants = defines(
        LANES=traits.lanes,
        REGISTERS=traits.registers,
        PAIRS=_braces([list(pairs) for pairs in PAIRS.values()]),
        INTO_POINTS=_braces([transforms(size, 1).images.tolist() for size in PAIRS]),
    )
    constants += defines(IN_PAIRS=1) * in_pairs
    return Kernel("inner_loops", constants + source("vector.h", "library.h", "library.c"), (), ())
