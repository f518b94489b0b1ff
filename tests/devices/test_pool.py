"""The CPU's threads. Each script runs in a new process, since a pool is sized once."""

import math
import os

import pytest
from devices.drivers import run_python

from demitasse import system
from demitasse.devices.base import CpuTraits
from demitasse.devices.cpu import host
from demitasse.kernels import registry
from demitasse.selftest import step_checks, steps

_START = """
import os, time
import numpy as np
from demitasse.devices import selection
from demitasse.kernels import registry
from demitasse.runtime.trial import Trial
from demitasse.selftest import step_checks, steps
device = selection.named("cpu")
step = step_checks.lower(steps.product(200, 100, 150), device.traits)[0]
trial, candidate = Trial(step, device), registry.candidates(step, device.traits)[0]
step_checks.check(trial, candidate)
"""


def script(text, **settings):
    result = run_python("-c", _START + text, **settings)
    assert not result.returncode, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize(
    ("asked", "cores", "quota", "expected"),
    [
        ("", 8, "max 100000", 8),
        ("", 8, "250000 100000", 3),
        ("", 2, "800000 100000", 2),
        ("5,2", 8, "max 100000", 5),
        ("many", 4, "", 4),
    ],
)
def test_the_number_of_threads(asked, cores, quota, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cores)))
    monkeypatch.setattr(system, "_text", lambda path: quota if path.endswith("cpu.max") else "")
    assert host.thread_count() == expected


def test_an_idle_pool_sleeps():
    text = "time.sleep(0.3); start = time.process_time(); time.sleep(0.5); print(time.process_time() - start)"
    assert float(script(text, OMP_NUM_THREADS="4")[0]) < 0.02


def test_a_forked_child_starts_its_own_threads():
    text = """
if not (child := os.fork()):
    step_checks.check(trial, candidate)
    os._exit(0 if len(os.listdir("/proc/self/task")) >= 3 else 1)
step_checks.check(trial, candidate)
print(os.waitpid(child, 0)[1])
"""
    assert script(text, OMP_NUM_THREADS="3") == ["0"]


def test_many_more_threads_than_cores_give_right_answers():
    text = """
from demitasse.kernels.cpu import template
template._SMALLEST_TASK = 16  # so that even these small cases are cut up
for case in ("convolution 3x3", "reduction by channel", "product, long and thin", "pooling, padded",
             "convolution, depthwise", "inverted bottleneck", "inverted bottleneck, strided"):
    for _, check in step_checks.checks(steps.CASES[case], device):
        check()
print(device.traits.threads)
"""
    assert script(text, OMP_NUM_THREADS="64") == ["64"]


@pytest.mark.parametrize("threads", ["1", "3"])
def test_scratch_lasts_for_one_call(threads):
    text = """
from demitasse.devices.kernel import Call, Kernel, Parameter
kernel = Kernel("count", "ENTRY { counts[task] = ++scratch[0]; }", (Parameter("counts", "float", True),), ())
counts = np.zeros((3, 500), np.float32)
device.record([Call(kernel, (device.borrow(row),), (), len(row), 1) for row in counts])()
print(*(counts == 1).sum(1))
"""
    first_tasks = list(map(int, script(text, OMP_NUM_THREADS=threads)))
    assert len(first_tasks) == 3
    assert all(1 <= count <= int(threads) for count in first_tasks)


def test_calls_that_share_no_memory_run_side_by_side_from_the_second_replay():
    """Each waits for the other's flag, which it reaches behind the recording's back."""
    text = """
import faulthandler
from demitasse.devices.kernel import Call, Kernel, Parameter
faulthandler.dump_traceback_later(120, exit=True)
source = "ENTRY { volatile int *flags = own; flags[0] = 1; while (!flags[other]); }"
kernel = Kernel("meet", source, (Parameter("own", "int", True),), (Parameter("other", "int"),))
flags = np.ones((2, 1), np.int32)
replay = device.record([Call(kernel, (device.borrow(flags[n]),), (1 - 2 * n,), 1) for n in range(2)])
replay()
flags.fill(0)
replay()
print(*flags.ravel())
"""
    assert script(text, OMP_NUM_THREADS="4") == ["1", "1"]


@pytest.mark.parametrize("threads", ["4", "7"])
def test_stages_give_what_the_calls_give_in_order(threads):
    """Buffers overlap at random, and each task adds its source to its target exactly once."""
    text = """
from demitasse.devices.kernel import Call, Kernel, Parameter
arrays = Parameter("source", "int"), Parameter("target", "int", True)
kernel = Kernel("mix", "ENTRY { target[task] = (3 * target[task] + source[task] + 1) % 9973; }", arrays, ())
random, memory = np.random.default_rng(0), np.zeros((12, 80), np.int32)
for _ in range(10):
    pairs = []
    for _ in range(40):
        rows, starts, count = random.permutation(12), random.integers(50, size=2), random.integers(1, 30)
        pairs.append([memory[row, start : start + count] for row, start in zip(rows, starts)])
    replay = device.record([Call(kernel, tuple(map(device.borrow, two)), (), len(two[0])) for two in pairs])
    for _ in range(5):
        before = memory.copy()
        for source, target in pairs:
            target[:] = (3 * target + source + 1) % 9973
        expected, memory[:] = memory.copy(), before
        replay()
        print((memory == expected).all())
"""
    assert script(text, OMP_NUM_THREADS=threads) == ["True"] * 50


@pytest.mark.parametrize("threads", ["3", "24"])
def test_many_weights_are_shared_out_unevenly(threads):
    text = """
build = lambda: steps.convolution((2, 130, 11, 13), 170, (3, 3), pad=1)
for name, check in step_checks.checks(build, device):
    if "winograd" in name:
        check()
        print(name)
"""
    assert script(text, OMP_NUM_THREADS=threads)


@pytest.mark.parametrize(("channels", "side"), [(64, 56), (128, 28), (256, 14), (512, 7)])
@pytest.mark.parametrize("taps", [1, 3])
def test_one_image_is_cut_finely_enough_for_64_cores(channels, side, taps):
    traits = CpuTraits(16, 32, 64)
    tensors = steps.convolution((1, channels, side, side), channels, (taps, taps), pad=taps // 2)
    step = next(step for step in step_checks.lower(tensors[:1], traits) if step.op)
    launches = registry.candidates(step, traits)[0].build()
    tasks = [own for own in launches if own.kernel.name != "reduction"][-1].tasks  # not that of split sums
    assert tasks / (64 * math.ceil(tasks / 64)) >= 0.75  # the share of the threads' time that is work
