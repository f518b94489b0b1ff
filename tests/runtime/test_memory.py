"""Which values between launches share a buffer."""

from dataclasses import replace

import pytest

from demitasse.devices.cpu.device import CpuDevice
from demitasse.kernels.step import Arguments
from demitasse.kernels.view import VirtualBuffer
from demitasse.passes import allocate


@pytest.mark.parametrize(
    ("threads", "sizes", "buffers"),
    [
        (1, [100_000, 25_000, 100_000, 25_000], 1),
        (2, [100_000, 25_000, 100_000, 25_000], 2),
        (2, [100_000, 101_000], 1),
        (2, [12_000_000, 3_000_000], 1),
    ],
)
def test_threads_reuse_a_cached_buffer_only_for_a_like_size(threads, sizes, buffers):
    device = CpuDevice()
    device.traits = replace(device.traits, threads=threads)
    launches = [Arguments(writes={"result": VirtualBuffer(size)}).launch("fill", "", 1) for size in sizes]
    assert len(set(allocate.assign_memory(device, launches, ()).values())) == buffers
