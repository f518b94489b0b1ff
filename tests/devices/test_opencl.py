"""What OpenCL's drivers differ in. Apple's have only the least that version 1.2 promises."""

import re
import shutil
import struct
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from devices.drivers import require
from devices.opencl_drivers import opencl_device

from demitasse.devices import opencl
from demitasse.devices.base import GpuTraits
from demitasse.devices.kernel import Call, Kernel, Parameter
from demitasse.devices.opencl import library, source
from demitasse.selftest import interface, step_checks, steps, suite

APPLE = GpuTraits(threads=256, shared_bytes=32 << 10, multiprocessors=8)


def as_strict_opencl_1_2(text):
    """With no extension, so with no float64 either. Any warning is an error."""
    clang = next(filter(None, map(shutil.which, ["clang", *(f"clang-{n}" for n in range(14, 30))])), None)
    require(clang, "clang, which comes with PoCL,")
    options = "-x cl -cl-std=CL1.2 -target spir64 -Xclang -cl-ext=-all -cl-single-precision-constant"
    strictness = "-pedantic -Werror -S -emit-llvm -Xclang -disable-llvm-passes -o - -"
    command = [clang, *options.split(), *strictness.split()]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def shared_bytes(assembly):
    total = 0
    for declared in re.findall(r"addrspace\(3\) global (.*) undef", assembly):
        size = 4
        for count in re.findall(r"(\d+) x ", declared):
            size *= int(count)
        total += size
    return total


@pytest.mark.slow
def test_every_family_is_strict_opencl_1_2_and_within_apples_limits():
    kernels = [kernel for build in steps.CASES.values() for kernel in suite.kernels(build, APPLE)]
    # Each family with and without its sizes compiled in, and the product in each tile.
    tile = re.compile(r"#define TILE_\w+ .*")
    chosen = {(k.name, len(k.scalars) > 3, *tile.findall(k.source)): k for k in kernels}
    families = {kernel.name: kernel for kernel in kernels}.values()
    smallest = [kernel.within(kernel.fewest_threads) for kernel in families]
    largest_shared = 0
    for kernel in [*chosen.values(), *map(source.with_scalars_in_an_array, smallest)]:
        result = as_strict_opencl_1_2(source.translate(kernel))
        assert not result.returncode, f"{kernel.name}: {result.stderr}"
        assert not re.search(r"\bdouble\b", result.stdout), kernel.name
        assert kernel.threads <= APPLE.threads
        largest_shared = max(largest_shared, shared_bytes(result.stdout))
    assert 8 << 10 < largest_shared <= APPLE.shared_bytes


@pytest.mark.parametrize(
    "body", ["double x = 1;", "int x; int *y = &x; __generic int *z;", "int n = 2, a[n];"]
)
def test_the_strict_compiler_refuses_what_1_2_lacks(body):
    assert not as_strict_opencl_1_2(source.translate(Kernel("empty", "ENTRY {}", (), ()))).returncode
    assert as_strict_opencl_1_2(source.translate(Kernel("later", f"ENTRY {{ {body} }}", (), ()))).returncode


@pytest.mark.slow
def test_a_kernel_with_more_arguments_than_the_driver_takes():
    device = opencl_device()
    device._most_arguments = 8
    checks = dict(step_checks.checks(lambda: steps.reduction((3, 50), (1,), channels_last=False)[:1], device))
    checks["Reduce, block_reduction"]()
    loaded = [kernel.num_args for own, _, _ in device._programs.values() for kernel in own.all_kernels()]
    assert max(loaded) <= 8 < max(len(kernel.scalars) for kernel in device._programs)


@pytest.mark.slow
@pytest.mark.parametrize("binary", [b"", b"not a binary"])
def test_a_driver_that_gives_no_binary_or_refuses_its_own(binary, monkeypatch, tmp_path):
    monkeypatch.setenv("DEMITASSE_CACHE", str(tmp_path / "cache"))
    devices = opencl_device(), opencl_device()  # the second finds the first one's entry in the cache
    monkeypatch.setattr("demitasse.devices.opencl.device.binary_of", lambda _: binary)
    for device in devices:
        interface.timing(device)


@pytest.mark.slow
def test_binaries_are_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("DEMITASSE_CACHE", str(tmp_path / "cache"))
    interface.timing(opencl_device())
    monkeypatch.setenv("DEMITASSE_FORBID_COMPILE", "1")
    interface.timing(opencl_device())


def test_raw_queries_reach_the_driver():
    handle = opencl_device()._handle
    assert library.device_info(handle, 0x1002, 4) == struct.pack("=I", handle.max_compute_units)
    assert library.device_info(handle, 0x7FFF, 4) is None


STANDARD, NVIDIA, AMD = "cl_khr_pci_bus_info", "cl_nv_device_attribute_query", "cl_amd_device_attribute_query"
BUS_AND_SLOT = {0x4008: struct.pack("=I", 0xC1), 0x4009: struct.pack("=I", 0x1E)}


@pytest.mark.parametrize(
    ("extensions", "answers", "address"),
    [
        (f"{AMD} {STANDARD}", {0x410F: struct.pack("=4I", 2, 0xC1, 0x1E, 0)}, "0002:c1:1e"),
        (f"{STANDARD} {NVIDIA}", BUS_AND_SLOT | {0x400A: struct.pack("=I", 2)}, "0002:c1:1e"),
        (NVIDIA, BUS_AND_SLOT, ":c1:1e"),
        (AMD, {0x4037: b"\1" + bytes(20) + b"\xc1\x1e\0"}, ":c1:1e"),
        (AMD, {0x4037: bytes(24)}, ""),
        (f"{NVIDIA} {AMD}", {}, ""),
        ("", BUS_AND_SLOT, ""),
    ],
)
def test_a_cards_address(extensions, answers, address, monkeypatch):
    monkeypatch.setattr(library, "device_info", lambda _, code, size: answers.get(code))
    assert opencl._address(SimpleNamespace(extensions=extensions)) == address


def test_launches_behind_a_gate_keep_their_turn_between_uploads():
    device = opencl_device()
    device._may_gate = True
    arrays = Parameter("total", "float", writable=True), Parameter("digit", "float")
    kernel = Kernel("append", "ENTRY { *total = 2 * *total + *digit; }", arrays, ())
    total, digit, result = device.allocate(4), device.allocate(4), np.zeros(1, np.float32)
    device.upload(total, result)
    replay = device.record([Call(kernel, (total, digit), (), 1)] * 2)
    for bit in "10011010110":
        device.upload(digit, np.float32([bit]))
        replay()
    device.download(total, result)
    assert result[0] == 3 * int("10011010110", 4)


def test_a_driver_for_cpus_gets_blocks_that_fit_on_a_small_stack():
    device = opencl_device()
    handle, kernels = device._handle, suite.kernels(steps.CASES["convolution 5x5"], device.traits)
    if handle.type & pytest.importorskip("pyopencl").device_type.GPU:
        pytest.skip("this needs a driver for CPUs")
    assert max(kernel.threads for kernel in kernels) <= 256 < handle.max_work_group_size
