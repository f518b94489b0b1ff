"""The same sources under other compilers, instruction sets and checkers."""

import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from devices.drivers import require, run_python

from demitasse.devices.base import CpuTraits
from demitasse.devices.cpu import host
from demitasse.devices.cpu.compiler import Compiler, zig_command
from demitasse.devices.cpu.device import POOL_SOURCE, CpuDevice
from demitasse.selftest import steps, suite

pytestmark = pytest.mark.slow

CHECKED = str(Path(__file__).with_name("checked_run.py"))


def test_every_family_builds_for_neon():
    traits = CpuTraits(host.NEON.lanes, host.NEON.registers, 4)
    kernels = [kernel for build in steps.CASES.values() for kernel in suite.kernels(build, traits)]
    families = {item.name: item for kernel in kernels for item in (kernel, kernel.library) if item}
    sources = [*map(CpuDevice().translate, families.values()), POOL_SOURCE]
    compiler = Compiler(host.NEON.flags, zig_command("aarch64"))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        machines = {binary[18] for binary in threads.map(compiler.build, sources)}
    assert machines == {183}  # AArch64, in an ELF header


@pytest.mark.parametrize("only", ["op: convolution 3x3", "op: pooling 3x3", "op: functions"])
def test_a_machine_without_a_compiler(only):
    result = run_python("-m", "demitasse", "selftest", "-device", "cpu", "-only", only, PATH="")
    assert not result.returncode, result.stdout + result.stderr
    assert "zig" in result.stdout


@pytest.mark.skipif(platform.machine() != "x86_64", reason="NEON is what runs here")
def test_four_lanes_give_right_answers():
    """NEON's vectors have this width too."""
    result = run_python(
        "-m", "demitasse", "selftest", "-device", "cpu", "-only", "op:", DEMITASSE_MAX_CPU_ISA="sse2"
    )
    assert not result.returncode, result.stdout + result.stderr


def sanitized(*arguments):
    require(shutil.which("gcc"), "gcc")
    library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return run_python(CHECKED, *arguments, LD_PRELOAD=library, ASAN_OPTIONS="detect_leaks=0")


@pytest.mark.parametrize("checker", ["asan", "asan-amx"] if host.MACHINE == "x86_64" else ["asan"])
def test_address_sanitizer_finds_nothing(checker):
    result = sanitized(checker)
    assert (result.returncode, result.stderr) == (0, "")
    assert int(result.stdout) > len(steps.CASES)


def test_address_sanitizer_would_find_an_overrun():
    assert "heap-buffer-overflow" in sanitized("asan", "planted").stderr


def under_oclgrind(*arguments):
    require(shutil.which("oclgrind"), "Oclgrind")
    command = ["oclgrind", "--data-races", sys.executable, CHECKED, "oclgrind", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_oclgrind_finds_nothing():
    result = under_oclgrind()
    assert (result.returncode, result.stderr) == (0, "")  # it exits with 0 whatever it finds
    assert int(result.stdout) > 15


def test_oclgrind_would_find_an_overrun():
    assert "Invalid read" in under_oclgrind("planted").stderr


def under_compute_sanitizer(tool, device, *arguments):
    if not device.name.startswith("cuda") or not shutil.which("compute-sanitizer"):
        pytest.skip("this needs a CUDA card and compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", sys.executable, CHECKED]
    return subprocess.run([*command, device.name, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(tool, device):
    result = under_compute_sanitizer(tool, device)
    assert not result.returncode, result.stdout + result.stderr
    assert int(re.search(r"^\d+$", result.stdout, re.MULTILINE)[0]) > 100


def test_compute_sanitizer_would_find_an_overrun(device):
    assert "Invalid __global__ read" in under_compute_sanitizer("memcheck", device, "planted").stdout
