"""The shared inner loops of library.c, and the numbers that go into them."""

import functools

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from demitasse.devices.base import CpuTraits
from demitasse.devices.kernel import Kernel
from demitasse.kernels.cpu.template import source
from demitasse.kernels.step import defines
from demitasse.ops.tensor import Values

# For each number of Winograd points: the p of the pairs p and -p. Points close to one round least.
_PAIRS = {2: (), 4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}


def widest(traits: CpuTraits) -> int:
    """The vectors in a row of the best tile."""
    return 4 if traits.registers == 32 else 2


def tallest(width: int, traits: CpuTraits) -> int:
    """HEIGHT of library.c."""
    return min((traits.registers - 1 - width) // width, 10)


def _finite_points(size: int) -> Values:
    return np.array([0.0, *(sign * p for p in _PAIRS[size] for sign in (1, -1))])


def _image_transform(size: int) -> Values:
    points = _finite_points(size)
    rows = [[*polyfromroots(np.delete(points, index)), 0] for index in range(size - 1)]
    return np.array([*rows, polyfromroots(points)])


def weight_transform(size: int, taps: int) -> Values:
    """Toom and Cook's matrix from taps to points."""
    if size == 1:
        return np.ones((1, 1))
    points = _finite_points(size)
    scales = [np.prod(point - np.delete(points, index)) for index, point in enumerate(points)]
    return np.vstack([np.vander(points, taps, increasing=True) / np.c_[scales], np.eye(taps)[-1]])


def _braces(values: list) -> str:
    return repr(values).replace("[]", "[0]").replace("[", "{").replace("]", "}")


@functools.cache
def library(traits: CpuTraits, in_pairs: bool = False) -> Kernel:
    constants = defines(
        LANES=traits.lanes,
        REGISTERS=traits.registers,
        PAIRS=_braces([list(pairs) for pairs in _PAIRS.values()]),
        INTO_POINTS=_braces([_image_transform(size).tolist() for size in _PAIRS]),
    )
    constants += defines(IN_PAIRS=1) * in_pairs
    return Kernel("inner_loops", constants + source("vector.h", "library.h", "library.c"), (), ())
