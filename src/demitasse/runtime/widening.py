"""Bytes that are to be floats cross to a GPU as they are, a quarter of the size, and are widened there."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.devices.base import Device, GpuTraits, Replay
from demitasse.devices.kernel import Buffer, Call, Kernel, Parameter, read_source
from demitasse.ops.types import FLOAT32, UINT8

_FEWEST = 1 << 19  # the host converts fewer in about the time of a launch
_SPAN = 4096

KERNEL = Kernel(
    "widen",
    read_source("demitasse.runtime", "widen.c"),
    (Parameter("floats", "float", writable=True), Parameter("bytes", "unsigned char")),
    (Parameter("count", "int"), Parameter("span", "int"), Parameter("threads", "int")),
    threads=128,
)


def is_worthwhile(values: NDArray[Any], dtype: np.dtype) -> bool:
    return values.dtype == UINT8 and dtype == FLOAT32 and values.size >= _FEWEST


class Widening:
    """Fills the start of one buffer, again and again. Making it compiles the kernel."""

    def __init__(self, device: Device, target: Buffer) -> None:
        assert isinstance(device.traits, GpuTraits)
        self._kernel = replace(KERNEL, threads=min(KERNEL.threads, device.traits.threads))
        self._device, self.target = device, target
        self._bytes = device.allocate(target.size // FLOAT32.itemsize)
        self._last: tuple[int, Replay] | None = None  # by its count
        device.program(self._kernel)

    def send(self, values: NDArray[Any]) -> None:
        if not self._last or self._last[0] != values.size:
            scalars, blocks = (values.size, _SPAN, self._kernel.threads), -(-values.size // _SPAN)
            call = Call(self._kernel, (self.target, self._bytes), scalars, blocks)
            self._last = values.size, self._device.record([call])
        self._device.upload_as(self._bytes, values, UINT8)
        self._last[1]()
