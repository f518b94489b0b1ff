"""Kernels that are built together do what they would do alone."""

import shutil
import subprocess

import numpy as np
import pytest
from devices.drivers import require
from devices.opencl_drivers import opencl_device
from devices.test_opencl import APPLE, as_strict_opencl_1_2

from demitasse.devices import bundles, cache
from demitasse.devices.cpu.device import CpuDevice
from demitasse.devices.kernel import Call, Kernel, Parameter
from demitasse.devices.opencl import source
from demitasse.selftest import steps, suite


def adding(number, more=""):
    """All of them use the same names, each in its own way."""
    text = f"""
        {"#define DOUBLES" * (number == 1)}
        #ifdef DOUBLES
        #define FACTOR 2
        #else
        #define FACTOR 1
        #endif
        enum {{ FIRST = {number}, SECOND }}; /* a comment with a {{ */
        typedef struct {{ int values[{number + 1}]; }} Numbers;
        FUNCTION int amount(void) {{ return FACTOR * (SECOND * 10 + (int)sizeof(Numbers) / 4); }}
        ENTRY {{ total[0] = amount(); {more} }}"""
    return Kernel("add", text, (Parameter("total", "int", writable=True),), ())


KERNELS, EXPECTED = [adding(number) for number in range(3)], [11, 44, 33]


@pytest.fixture(params=[CpuDevice, pytest.param(opencl_device, marks=pytest.mark.slow)])
def opened(request, tmp_path, monkeypatch):
    """Opens a device that has no kernels yet, and counts its builds."""
    monkeypatch.setenv("DEMITASSE_CACHE", str(tmp_path / "cache"))

    def open_():
        device = request.param()
        device.bundle_compilers, device.builds, build = 1, [], device.build
        device.build = lambda kernel, text: device.builds.append(kernel.name) or build(kernel, text)
        return device

    return open_


def results(device, kernels):
    assert not device.compile(kernels)
    buffer, found = device.allocate(4), np.zeros((len(kernels), 1), np.int32)
    for kernel, result in zip(kernels, found):
        device.record([Call(kernel, (buffer,), (), 1)])()
        device.download(buffer, result)
    return found.ravel().tolist()


def test_one_build_serves_all_and_the_cache_serves_each(opened):
    first, second = opened(), opened()
    assert results(first, KERNELS) == EXPECTED
    assert results(second, KERNELS[2:]) + results(second, KERNELS[:2]) == EXPECTED[2:] + EXPECTED[:2]
    assert (len(first.builds), len(second.builds)) == (1, 0)


@pytest.mark.parametrize("contents", [b"", b"made by another driver"])
def test_a_bundle_that_is_gone_or_refused_is_made_up_for(contents, opened):
    device = opened()
    device.compile(KERNELS)
    cache.write((device.identity, device.builds[0]), contents)
    assert results(opened(), KERNELS) == EXPECTED


def test_a_faulty_kernel_fails_alone(opened):
    device, faulty = opened(), adding(3, "misspelt++;")
    failures = device.compile([*KERNELS, faulty])
    assert list(failures) == [faulty]
    assert "misspelt" in str(failures[faulty]) and "_member" not in str(failures[faulty])
    assert results(device, KERNELS) == EXPECTED


def test_a_dump_has_each_kernels_own_binary(opened, tmp_path, monkeypatch):
    monkeypatch.setenv("DEMITASSE_JIT_DUMP", str(tmp_path / "dump"))
    device = opened()
    device.compile(KERNELS)
    assert len({path.read_bytes() for path in (tmp_path / "dump").glob(f"*{device.binary_suffix}")}) == 3


@pytest.mark.parametrize(
    ("count", "compilers", "sizes"), [(3, 0, {1}), (3, 16, {1}), (20, 2, {5}), (9, 1, {4, 5})]
)
def test_every_compiler_gets_a_like_share(count, compilers, sizes):
    kernels = [adding(number) for number in range(count)]
    groups = bundles.grouped(kernels, compilers)
    assert set(map(len, groups)) == sizes
    assert sorted(kernels.index(kernel) for group in groups for kernel in group) == list(range(count))


def two_of_each_family(traits, translate):
    families = {}
    for build in steps.CASES.values():
        for kernel in suite.kernels(build, traits):
            if not kernel.routine:
                families.setdefault(kernel.name, []).append(kernel)
    return {kernel: translate(kernel) for own in families.values() for kernel in (own[0], own[-1])}


@pytest.mark.slow
def test_all_families_can_be_in_one_bundle():
    device, compiler = CpuDevice(), shutil.which("cc")
    require(compiler, "a system's compiler")
    whole, _ = bundles.joined(device.prelude, two_of_each_family(device.traits, device.translate))
    command = [compiler, "-fsyntax-only", "-Werror", *device.instruction_set.flags, "-x", "c", "-"]
    subprocess.run(command, input=whole, text=True, check=True)
    whole, _ = bundles.joined(source.PRELUDE, two_of_each_family(APPLE, source.translate))
    result = as_strict_opencl_1_2(whole)
    assert not result.returncode, result.stderr[:3000]
