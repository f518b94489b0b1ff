"""The kernels for instructions that this processor may lack: imitated, and assembled."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from devices.drivers import require

from demitasse.devices.base import CpuTraits
from demitasse.devices.cpu import host
from demitasse.devices.cpu.compiler import Compiler, zig_command
from demitasse.devices.cpu.device import CpuDevice
from demitasse.kernels import registry
from demitasse.runtime.trial import Trial
from demitasse.selftest import step_checks, steps

IMITATION = Path(__file__).with_name("imitation.h").read_text()
AVX512, AVX2, _ = host.X86
SETS = {"avx_vnni": AVX2, "avx512_vnni": AVX512, "amx": AVX512, "neon_dot": host.NEON}
CASES = ["int8 3x3", "int8 1x1", "int8 of a picture", "int8 3-D, in groups", "int8 of one row"]


def traits_with(name):
    return CpuTraits(SETS[name].lanes, SETS[name].registers, 1, byte_products=(name,))


def fused_bottleneck(traits):
    step = step_checks.lower(steps.CASES["int8 inverted bottleneck in small pairs but one"](), traits)[-1]
    (fused,) = (item for item in registry.candidates(step, traits) if "bottleneck" in item.name)
    return step, fused


class Imitating(CpuDevice):
    """Without flags, the compiler makes vectors of any width out of those that every processor has."""

    def __init__(self, name, is_permitted):
        super().__init__()
        self.compiler, self.traits = Compiler(["-w", "-O1"]), traits_with(name)
        self._imitation = f"#define IS_PERMITTED {int(is_permitted)}\n{IMITATION}"
        self.identity = f"{self.compiler.identity} {self._imitation}"

    def translate(self, kernel):
        return self._imitation * (
            kernel.name in ("integer_loops", "inverted_bottleneck")
        ) + super().translate(kernel)


@pytest.mark.slow
@pytest.mark.skipif(host.MACHINE != "x86_64", reason="NEON's own assembly is for one width")
@pytest.mark.parametrize(("name", "is_permitted"), [*((name, True) for name in SETS), ("amx", False)])
def test_imitated_instructions_give_the_exact_sums(name, is_permitted):
    device = Imitating(name, is_permitted)
    for case in CASES if name == "amx" and is_permitted else CASES[1:3]:
        (step,) = step_checks.lower(steps.CASES[case](), device.traits)
        own = [item for item in registry.candidates(step, device.traits) if item.name.startswith(name)]
        assert own
        for candidate in own:
            step_checks.check(Trial(step, device), candidate)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", SETS)
def test_the_real_instructions_assemble(name, compiler):
    machine = "aarch64" if name == "neon_dot" else "x86_64"
    command = (
        [shutil.which(f"{machine}-linux-gnu-gcc")] if compiler == "gcc" else zig_command(machine, "linux")
    )
    require(command and all(command), f"{compiler} for {machine}")
    step = step_checks.lower(steps.CASES["int8 from layer to layer"](), traits_with(name))
    (step,) = (item for item in step if len(item.inputs) == 2)
    kernel = registry.candidates(step, traits_with(name))[0].build()[-1].kernel
    for item in (kernel, kernel.library, fused_bottleneck(traits_with(name))[1].build()[-1].kernel):
        binary = Compiler(SETS[name].flags, command, "linux").build(CpuDevice().translate(item))
        assert binary[18] == {"aarch64": 183, "x86_64": 62}[machine]


@pytest.mark.slow
@pytest.mark.skipif(host.instruction_set().lanes < 8, reason="the rest of the kernel needs AVX2")
def test_an_inverted_bottleneck_is_exact_with_imitated_vnni():
    device = Imitating("avx_vnni", False)
    device.compiler = Compiler(AVX2.flags)
    step, fused = fused_bottleneck(device.traits)
    assert "#define INSTRUCTIONS AVX_VNNI" in fused.build()[-1].kernel.source
    step_checks.check(Trial(step, device), fused)


@pytest.mark.parametrize("names", [*((name,) for name in SETS), ("avx512_vnni", "amx")])
def test_the_fastest_of_them_is_the_first_guess(names):
    traits = replace(traits_with(names[-1]), byte_products=names)
    for case in CASES:
        (step,) = step_checks.lower(steps.CASES[case](), traits)
        assert registry.candidates(step, traits)[0].name.startswith(names[-1])


@pytest.mark.parametrize(
    ("channels", "weight", "zero_point"), [(1824, -128, 0), (1856, 127, 255), (7296, -128, 0)]
)
def test_the_largest_sums_neither_saturate_nor_overflow(channels, weight, zero_point, device):
    """Winograd's sums are four times as large, so it stops between the first two."""
    (step,) = step_checks.lower(
        steps.integer_convolution((1, channels, 4, 4), 3, (3, 3), zero_point), device.traits
    )
    step.inputs[0].buffer.contents = np.full(step.inputs[0].size, 255 - zero_point, np.uint8)
    step.inputs[1].buffer.contents = np.full(step.inputs[1].size, weight, np.int8)
    expected = np.float32(9 * channels * weight * (255 - 2 * zero_point))
    for candidate in registry.candidates(step, device.traits):
        assert (Trial(step, device).run(candidate.build())[0] == expected).all(), candidate.name
