"""A driver may allow a kernel fewer threads than its device has."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from devices.drivers import require
from devices.opencl_drivers import opencl_device

from demitasse.devices import base
from demitasse.devices.kernel import Kernel
from demitasse.errors import UnsupportedError
from demitasse.runtime.tuning import supported
from demitasse.selftest import step_checks, steps


@pytest.mark.parametrize(("limit", "threads"), [(127, 64), (96, 64), (64, 64), (63, 32), (8, 8)])
def test_a_block_is_halved_until_it_fits(limit, threads):
    kernel = Kernel("any", "", (), (), threads=128, fewest_threads=8).within(limit)
    assert (kernel.threads, kernel.threads << kernel.halvings) == (threads, 128)
    assert kernel.within(8).halvings == 4


@pytest.mark.parametrize("fewest", [None, 8])
def test_a_kernel_that_cannot_shrink_says_so(fewest):
    with pytest.raises(UnsupportedError, match=f"blocks of {fewest or 128} threads, and the driver allows 7"):
        Kernel("any", "", (), (), threads=128, fewest_threads=fewest).within(7)


@pytest.mark.slow
def test_only_the_kernel_concerned_shrinks(monkeypatch):
    device, built = opencl_device(), []
    limits = {"tuned_reduction": 16, "tuned_product": 2}
    monkeypatch.setattr(
        "pyopencl.Kernel.get_work_group_info", lambda kernel, *_: limits.get(kernel.function_name, 1024)
    )
    monkeypatch.setattr(base, "compile_observers", [lambda _, kernel, *__: built.append(kernel)])
    checks = dict(
        step_checks.checks(lambda: steps.reduction((3, 300), (1,), channels_last=False)[:1], device)
    )
    checks["Reduce, block_reduction"]()
    checks["Reduce, portable"]()
    assert {(kernel.name, kernel.threads) for kernel in built if kernel.halvings} == {("tuned_reduction", 16)}
    step = step_checks.lower(steps.product(5, 7, 9)[:1], device.traits)[0]
    assert {candidate.kind for candidate in supported(step, device)} == {"direct", "portable"}


@pytest.mark.slow
@pytest.mark.parametrize("limit", [32, 1])  # Mesa's Rusticl, and Apple's driver for the CPU
def test_small_blocks_give_right_answers_with_no_race_or_overrun(limit):
    require(shutil.which("oclgrind"), "Oclgrind")
    script = Path(__file__).with_name("small_blocks_run.py")
    command = ["oclgrind", "--data-races", sys.executable, script, str(limit)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")  # Oclgrind exits with 0 whatever it finds
    halved = set(result.stdout.split())
    assert {"tuned_direct", "tuned_reduction", "tuned_softmax", "tuned_cells", "each_product"} <= halved
    assert ("tuned_product" in halved) == (limit == 32)
