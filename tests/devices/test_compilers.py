"""Real NVRTC and real hiprtc, which need no card."""

import functools
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from devices.drivers import (
    builder,
    installed,
    mock_card,
    mock_set,
    mock_settings,
    require_packages,
    run_python,
)

from demitasse.devices import cuda, hip
from demitasse.devices.base import GpuTraits, HopperTraits
from demitasse.devices.cuda_like.compiler import translate
from demitasse.devices.kernel import Kernel
from demitasse.errors import CompileError, DeviceError
from demitasse.kernels.gpu import hopper_product
from demitasse.kernels.gpu.hopper_tiles import TILES, HopperTiling
from demitasse.runtime import widening
from demitasse.selftest import steps, suite

OLD_CARDS = "sm_60", "sm_61", "sm_70"
TARGETS = {
    "sm_90": HopperTraits(1024, 48 << 10, 132, dynamic_shared_bytes=227 << 10),
    **dict.fromkeys(OLD_CARDS, GpuTraits(1024, 48 << 10, 56)),
    "gfx90a": GpuTraits(1024, 64 << 10, 104),
    "gfx942": GpuTraits(1024, 64 << 10, 304),
    "gfx1100": GpuTraits(1024, 64 << 10, 48),
    "gfx1201": GpuTraits(1024, 64 << 10, 32),
}


def compiler_for(target, monkeypatch):
    if target in OLD_CARDS:
        monkeypatch.syspath_prepend(installed("nvrtc12"))
        return cuda.compiler_for(cuda.load_nvrtc_12(), int(target.removeprefix("sm_")))
    if target.startswith("sm_"):
        require_packages("cuda-pathfinder", "nvidia-cuda-nvrtc")
        return cuda.compiler_for(cuda.load_nvrtc(), int(target.removeprefix("sm_")))
    monkeypatch.setenv("ROCM_PATH", str(installed("rocm")))
    return hip.compiler_for(hip.load_hiprtc(), target)


@functools.cache
def every_kernel(traits):
    return list(
        dict.fromkeys(kernel for build in steps.CASES.values() for kernel in suite.kernels(build, traits))
    )


def one_of_each_family(traits):
    return {kernel.name: kernel for kernel in (*every_kernel(traits), widening.KERNEL)}.values()


def lower_precision_kernels(traits):
    """Each family with each mix of types, and each tile of the tensor cores."""
    found = {}
    for precision in ("tf32", "bf16", "fp16"):
        for kernel in (k for build in steps.CASES.values() for k in suite.kernels(build, traits, precision)):
            types = frozenset(array.type for array in kernel.arrays)
            found[kernel.name, types, kernel.threads * bool(kernel.shared_bytes), kernel.shared_bytes] = (
                kernel
            )
    return list(found.values())


def assert_all_build(compiler, kernels):
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        binaries = list(threads.map(lambda kernel: compiler.build(kernel.name, translate(kernel)), kernels))
    assert binaries
    for kernel, binary in zip(kernels, binaries):
        assert binary.startswith(b"\x7fELF")
        assert b"\0" + kernel.name.encode() + b"\0" in binary  # unmangled, as profilers show it


@pytest.mark.slow
def test_nvrtc_builds_every_kernel(monkeypatch):
    assert_all_build(compiler_for("sm_90", monkeypatch), every_kernel(TARGETS["sm_90"]))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_nvrtc_builds_the_lower_precisions(target, monkeypatch):
    traits = TARGETS["sm_90"]
    kernels = lower_precision_kernels(traits if target == "sm_90" else GpuTraits(**vars(traits)))
    some = {(kernel.name, kernel.arrays[0].type): kernel for kernel in kernels}.values()
    assert_all_build(compiler_for(target, monkeypatch), kernels if target == "sm_90" else some)


@pytest.mark.slow
@pytest.mark.parametrize("nvrtc", [12, 13])
def test_nvrtc_builds_hoppers_tiles_and_forms(nvrtc, monkeypatch):
    def hoppers(case, precision):
        kernels = suite.kernels(steps.CASES[case], TARGETS["sm_90"], precision)
        return {(k.name, k.tensor_maps, "CLUSTER 1" in k.source): k for k in kernels if "hopper" in k.name}

    found = hoppers("convolution, in vectors", "fp16") | hoppers("convolution with sums", "bf16")
    found |= hoppers("int8 from layer to layer, in vectors", "fp32") | hoppers(
        "pooling, in wide vectors", "bf16"
    )
    if nvrtc == 12:
        monkeypatch.syspath_prepend(installed("nvrtc12"))
        return assert_all_build(cuda.compiler_for(cuda.load_nvrtc_12(), 90), found.values())
    monkeypatch.setattr(hopper_product, "hopper_tilings", lambda *_: list(map(HopperTiling, TILES)))
    assert_all_build(compiler_for("sm_90", monkeypatch), (found | hoppers("int8 1x1", "fp32")).values())


@pytest.mark.parametrize(
    "target", ["sm_90", *(pytest.param(t, marks=pytest.mark.slow) for t in [*TARGETS][1:])]
)
def test_every_family_builds(target, monkeypatch):
    assert_all_build(compiler_for(target, monkeypatch), one_of_each_family(TARGETS[target]))


@pytest.mark.parametrize(("setting", "value", "target"), [("version", 12000, "90a"), ("major", 6, "60")])
def test_the_cuda12_extra_serves_old_drivers_and_cards_beside_nvrtc_13(setting, value, target, monkeypatch):
    monkeypatch.syspath_prepend(installed("nvrtc12"))
    with mock_set("major", 9), mock_set(setting, value):
        found = mock_card("cuda")
        assert not found.problem
        device = found.open("cuda:0")
    assert re.match(rf"NVRTC 12\.\d+ --gpu-architecture=sm_{target} ", device.properties()["Compiler"])
    assert not device.card.has_dependent_launch
    kernel = Kernel("empty", "ENTRY {}", (), ())
    assert b".nv.info.empty" in device.build(kernel, device.translate(kernel))
    assert "NVRTC 13" in mock_card("cuda").open("cuda:0").identity


@pytest.mark.parametrize(
    ("setting", "value", "extra"),
    [("version", 12080, "cuda12"), ("major", 7, "cuda12"), ("major", 9, "cuda")],
)
def test_without_nvrtc_the_extra_that_suits_the_card_is_named(setting, value, extra):
    script = f"""
import ctypes, sys
from demitasse.devices import selection
ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), "mock_{setting}").value = {value}
sys.modules["cuda.pathfinder"] = None
print(selection.survey("cuda").absence)
"""
    result = run_python("-c", script, **mock_settings())
    assert f'pip install ".[{extra}]"' in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_a_failure_gives_the_log(target, monkeypatch):
    kernel = Kernel("broken", "ENTRY { no_such_function(); }", (), ())
    with pytest.raises(CompileError, match=r"error: .*no_such_function"):
        compiler_for(target, monkeypatch).build(kernel.name, translate(kernel))


def test_a_target_that_hiprtc_does_not_know_is_an_exception(monkeypatch, tmp_path):
    monkeypatch.setenv("ROCM_PATH", str(installed("rocm")))
    monkeypatch.setenv("DEMITASSE_CACHE", str(tmp_path))
    hip.check_target("gfx90a", "6.3")
    with pytest.raises(DeviceError, match="cannot compile for gfx950"):
        hip.check_target("gfx950", "6.3")


def test_hip_forwarded_to_real_nvrtc_builds_a_cubin(tmp_path):
    driver = tmp_path.joinpath(mock_settings()["LD_LIBRARY_PATH"], "libcuda.so.1")
    settings = builder().hip_on_cuda(tmp_path, driver, builder().real_nvrtc())
    script = """
from demitasse.devices import selection
from demitasse.devices.kernel import Kernel
device, kernel = selection.named("hip:0"), Kernel("empty", "ENTRY {}", (), ())
print(b".nv.info.empty" in device.build(kernel, device.translate(kernel)))
"""
    result = run_python("-c", script, DEMITASSE_CACHE=str(tmp_path / "cache"), **settings)
    assert result.stdout == "True\n", result.stderr
