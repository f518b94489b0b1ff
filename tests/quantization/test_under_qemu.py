"""NEON's own instructions for bytes, with and without the dot product, run by qemu."""

import functools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from devices.drivers import require

from demitasse.devices.base import CpuTraits
from demitasse.devices.cpu import host
from demitasse.devices.cpu.compiler import Compiler, zig_command
from demitasse.devices.cpu.device import CpuDevice
from demitasse.kernels import registry
from demitasse.selftest import step_checks, steps

pytestmark = pytest.mark.slow

TRAITS = CpuTraits(host.NEON.lanes, host.NEON.registers, 1, byte_products=("neon_dot",))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    gcc, qemu = shutil.which("aarch64-linux-gnu-gcc"), shutil.which("qemu-aarch64")
    require(gcc and qemu, "gcc for AArch64, and qemu")
    folder = tmp_path_factory.mktemp("qemu")
    zig = [*zig_command("aarch64", "linux"), "-O1"]  # it has the C library's headers
    subprocess.run([*zig, Path(__file__).with_name("run_kernel.c"), "-o", folder / "run"], check=True)

    @functools.cache
    def built(kernel):
        path = folder / f"{abs(hash(kernel))}.so"
        path.write_bytes(Compiler(host.NEON.flags, [gcc], "linux").build(CpuDevice().translate(kernel)))
        return path

    def run(launches, values):
        buffers = list(dict.fromkeys(buffer for launch in launches for buffer in launch.buffers))
        ends = np.cumsum([0, *(buffer.bytes + -buffer.bytes % 64 for buffer in buffers)])
        memory, starts = (
            np.memmap(folder / "memory", np.uint8, "w+", shape=ends[-1]),
            dict(zip(buffers, ends)),
        )
        arrays = {item: memory[at : at + item.bytes].view(item.dtype) for item, at in starts.items()}
        for buffer, array in arrays.items():
            array[:] = values.get(buffer, 0) if buffer.contents is None else buffer.contents.ravel()
        for kernel, own, scalars, tasks, scratch in launches:
            numbers = [np.float32(n).view(np.int32) if isinstance(n, float) else n for n in scalars]
            words = [
                folder / "memory",
                built(kernel),
                kernel.name,
                built(kernel.library) if kernel.library else "-",
            ]
            words += [tasks, scratch, *(f"@{starts[buffer]}" for buffer in own), *numbers]
            command = [qemu, "-cpu", "max", "-L", "/usr/aarch64-linux-gnu", folder / "run", *words]
            subprocess.run(list(map(str, command)), check=True)
        return {buffer: np.array(array) for buffer, array in arrays.items()}

    return run


@pytest.mark.parametrize("case", [name for name in steps.CASES if name.startswith("int8")])
def test_neon_gives_the_exact_results(case, run):
    random = np.random.default_rng(0)
    for step in step_checks.lower(steps.CASES[case](), TRAITS):
        buffers = {view.buffer for view in step.sources}
        values = {item: random.integers(256, size=item.size).astype(item.dtype) for item in buffers}
        values |= {item: item.contents.ravel() for item in buffers if item.contents is not None}
        expected = step.reference(lambda view, own=values: view.within(own[view.buffer]).astype(float))
        kinds = {item.name.rstrip("0123456789"): item for item in registry.candidates(step, TRAITS)[:-1]}
        assert kinds
        for name, candidate in kinds.items():
            found = run(candidate.build(), values)
            for view, wanted in zip(step.outputs, expected, strict=True):
                assert (view.within(found[view.buffer]) == wanted).all(), name
