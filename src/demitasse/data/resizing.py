"""OpenCV's bilinear resize, bit for bit. Pillow's smooths, which changes results."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ONE = 2048  # OpenCV's weights have 11 bits


def compiled(file: str, name: str, types: Sequence[Any]) -> Callable[..., None]:
    """A function of a C file of this package."""
    # Most programs that read images resize none, and a worker process should start quickly.
    from demitasse.devices import cache
    from demitasse.devices.cpu import host
    from demitasse.devices.cpu.compiler import Compiler
    from demitasse.devices.cpu.loading import load_library
    from demitasse.devices.kernel import read_source

    compiler = Compiler([*host.instruction_set().flags, "-O3"])
    source = read_source("demitasse.data", file)
    binary = cache.binary(name, (compiler.identity, source), lambda: compiler.build(source))
    function = getattr(load_library(file.removesuffix(".c"), binary), name)
    function.argtypes = types
    function.restype = None
    return function


@functools.cache
def _compiled() -> Callable[..., None]:
    address, number = ctypes.c_void_p, ctypes.c_ssize_t
    return compiled("resizing.c", "resize_pixels", [address, *[number] * 3, *[address] * 3, number, number])


def taps(old: int, new: int) -> NDArray[np.int32]:
    """For each new position, in four rows: its two old neighbours, and their weights."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    before = np.floor(centres)
    neighbours = (before.astype(np.int32) + np.arange(2)[:, None]).clip(0, old - 1)
    weights = np.rint(np.array([1 - (centres - before), centres - before]) * _ONE)
    return np.concatenate([neighbours, weights]).astype(np.int32)


@functools.lru_cache(256)
def _stored_taps(old: int, new: int) -> bytes:
    """`Taps` in resizing.c."""
    return taps(old, new).tobytes()


def _fill(new: NDArray[np.uint8], old: NDArray[np.uint8] | NDArray[np.uint32]) -> None:
    planes, height, width = new.shape
    tables = _stored_taps(old.shape[0], height), _stored_taps(old.shape[1], width)
    _compiled()(old.ctypes.data, *old.strides, planes, *tables, new.ctypes.data, height, width)


def resize(pixels: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    """Of channels x height x width."""
    if pixels.shape[1:] == (height, width):
        return pixels
    new = np.empty((len(pixels), height, width), np.uint8)
    for channel, plane in enumerate(pixels):
        _fill(new[channel : channel + 1], plane)
    return new


def resize_packed(pixels: NDArray[np.uint32], height: int, width: int) -> NDArray[np.uint8]:
    """From height x width words of red, green, blue and a spare byte, to planes of blue, green and red."""
    new = np.empty((3, height, width), np.uint8)
    _fill(new, pixels)
    return new
