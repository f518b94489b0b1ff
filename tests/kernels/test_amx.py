"""bf16 on AMX: on this processor if it has it, and otherwise imitated."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from devices.drivers import require
from devices.test_card import branching, filled
from kernels import test_random_shapes
from kernels.imitated_amx import TRAITS, ImitatedAmx

import caffe
from demitasse.devices import selection
from demitasse.devices.cpu import host
from demitasse.devices.cpu.compiler import Compiler, zig_command
from demitasse.devices.cpu.device import CpuDevice
from demitasse.kernels import registry
from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView
from demitasse.net.loading import load_net
from demitasse.ops.types import bfloat16
from demitasse.runtime.free_plan import FreePlan
from demitasse.runtime.trial import Trial
from demitasse.runtime.tuning import Options
from demitasse.selftest import layers, step_checks, steps

pytestmark = pytest.mark.skipif(host.MACHINE != "x86_64", reason="NEON's own assembly is for one width")

BF16 = Options("never", precision="bf16")


@pytest.fixture(scope="module")
def amx():
    cpu = selection.named("cpu")
    return cpu if cpu.traits.has_bfloat_tiles else ImitatedAmx()


def first_on_amx(step, traits):
    return next(item for item in registry.candidates(step, traits) if item.name.startswith("amx"))


def assert_exact(build, device):
    """On small integers, the only rounding is that of the stored result."""
    checked = 0
    for step in step_checks.lower(build(), device.traits, "bf16"):
        draw = np.random.default_rng(0)
        for view in step.sources:
            view.buffer.contents = draw.integers(-3, 4, view.buffer.size).astype(view.buffer.dtype)
        trial = Trial(step, device)
        expected = [values.astype(view.buffer.dtype) for values, view in zip(trial.expected(), step.outputs)]
        for candidate in registry.candidates(step, device.traits):
            if candidate.name.startswith("amx"):
                checked += 1
                for actual, values in zip(trial.run(candidate.build()), expected, strict=True):
                    np.testing.assert_array_equal(actual, values.astype(np.float32), candidate.name)
    return checked


@pytest.mark.parametrize(
    "case",
    [
        "convolution of a picture",
        "convolution in groups, strided",
        "convolution with epilogues",
        "convolution in whole tiles",
        "product",
    ],
)
def test_sums_of_small_integers_are_exact(case, amx):
    assert assert_exact(steps.CASES[case], amx) == 9


@pytest.mark.slow
@pytest.mark.parametrize("family", [test_random_shapes.convolution, test_random_shapes.product])
def test_random_shapes_are_exact(family, amx):
    assert sum(assert_exact(family(random.Random(seed)), amx) for seed in range(12)) > 40


def test_a_process_that_is_refused_the_tiles_gets_the_same_sums():
    assert assert_exact(steps.CASES["convolution in whole tiles"], ImitatedAmx(is_permitted=False))


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "convolution with epilogues",
        "convolution, depthwise",
        "inverted bottleneck",
        "pooling 3x3",
        "reduction by channel",
        "batch statistics",
        "neighbour sums",
        "resampling",
        "layouts",
    ],
)
def test_every_other_kernel_takes_images_of_16_bits(case, amx):
    for _, check in step_checks.checks(steps.CASES[case], amx, "bf16"):
        check()


def test_what_is_not_finite_reaches_only_its_own_windows(amx):
    step = step_checks.lower(steps.convolution((2, 5, 6, 7), 7, (3, 3), pad=1), amx.traits, "bf16")[0]
    images = step.inputs[0].buffer
    images.contents = np.ones(images.size, images.dtype)
    images.contents[[0, 101, -1]] = np.nan, np.inf, np.nan
    trial = Trial(step, amx)
    (actual,) = trial.run(first_on_amx(step, amx.traits).build())
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.isfinite(actual), np.isfinite(trial.expected()[0]))


def test_stores_round_to_the_nearest_even(amx):
    values = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -3.4e38, np.inf, np.nan, -0.3] * 3)
    step = Step.copy(StridedView.holding(values), StridedView.dense(values.shape, dtype=bfloat16()))
    for candidate in registry.candidates(step, amx.traits):
        (actual,) = Trial(step, amx).run(candidate.build())
        np.testing.assert_array_equal(actual, values.astype(bfloat16()).astype(np.float32), candidate.name)


def test_it_is_the_first_guess_only_in_bf16_and_only_where_it_exists():
    def guesses(traits, precision):
        lowered = step_checks.lower(steps.CASES["convolution 3x3"](), traits, precision)
        is_narrow = any(view.is_16_bit for step in lowered for view in step.outputs)
        return {registry.candidates(step, traits)[0].name.startswith("amx") for step in lowered}, is_narrow

    assert guesses(TRAITS, "bf16") == ({True}, True)
    assert guesses(TRAITS, "fp32") == ({False}, False)
    assert guesses(replace(TRAITS, has_bfloat_tiles=False), "bf16") == ({False}, False)


def test_narrow_groups_start_in_float32_but_for_their_weights_gradient():
    lowered = step_checks.lower(steps.convolution((2, 32, 9, 9), 32, (3, 3), groups=8), TRAITS, "bf16")
    guesses = [registry.candidates(step, TRAITS)[0].name for step in lowered]
    assert [name.startswith("amx") for name in guesses] == [False, False, True]


def test_a_net_trains_at_ever_new_sizes(amx, monkeypatch):
    run, free_runs = FreePlan.run, []
    monkeypatch.setattr(FreePlan, "run", lambda self, *given: free_runs.append(self) or run(self, *given))
    net = load_net(branching().to_proto(), caffe.TRAIN, device=amx, options=Options(precision="bf16"))
    for batch in range(2, 9):
        net.blobs["data"].reshape(batch, 3, 9, 8)
        net.blobs["label"].reshape(batch)
        filled(net).reshape()
        net.clear_gradients()
        assert 1e-3 <= layers.check_net(net) <= 3e-2
    assert len(free_runs) > len(set(free_runs))


def test_a_blob_of_16_bits_can_be_read_and_written(amx):
    net = filled(load_net(branching().to_proto(), caffe.TRAIN, device=amx, options=BF16))
    net.forward()
    assert net.blobs["side"].values.layout.dtype == bfloat16()
    net.blobs["side"].data[...] = 0
    net.forward(net.index("sum"))
    np.testing.assert_array_equal(net.blobs["sum"].data, net.blobs["stem"].data)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_real_instructions_assemble(compiler):
    command = [shutil.which("gcc")] if compiler == "gcc" else zig_command()
    require(command and all(command), compiler)
    lowered = step_checks.lower(steps.CASES["convolution with epilogues"](), TRAITS, "bf16")
    launches = [launch for step in lowered for launch in registry.candidates(step, TRAITS)[0].build()]
    kernels = {launch.kernel.name: launch.kernel for launch in launches}
    assert {"amx_weights", "amx_product", "amx_gradient"} <= set(kernels)
    for kernel in kernels.values():
        assert Compiler(host.X86[0].flags, command).build(CpuDevice().translate(kernel))
