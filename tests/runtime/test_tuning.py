"""When kernels are timed, which may win, and what a run tells about itself."""

import json
import math
from pathlib import Path

import pytest
from devices.drivers import require_packages, run_python
from net.small_nets import GAUSSIAN, loaded, until
from workloads.wrong_kernels import plant

import caffe
import demitasse
from caffe import layers as L
from demitasse.devices import selection
from demitasse.devices.base import CpuTraits
from demitasse.kernels import registry
from demitasse.net.loading import load_net
from demitasse.runtime import tuning
from demitasse.runtime.trial import Trial
from demitasse.selftest import step_checks, steps


def spec():
    net = caffe.NetSpec()
    net.data = L.DummyData(shape={"dim": [1, 16, 20, 20]}, data_filler=GAUSSIAN)
    net.conv = L.Convolution(net.data, num_output=24, kernel_size=3, weight_filler=GAUSSIAN)
    return net


def kernels(net):
    return [choice.candidate.name for plan in net.program("forward").plans for choice in plan.choices]


@pytest.fixture
def searches(monkeypatch):
    """The searches so far. No stored timing is seen, and none is left behind."""
    done, stored, fastest = [], {}, tuning._fastest
    monkeypatch.setattr(tuning, "cache", type("Cache", (), {"read": stored.get, "write": stored.__setitem__}))
    monkeypatch.setattr(tuning, "_fastest", lambda *given: done.append(given) or fastest(*given))
    return done


def rig(monkeypatch, seconds):
    """The trials run, but `seconds` gives each name its time."""
    real = tuning._median_times

    def rigged(trial, built, neighbours):
        yield from real(trial, built, neighbours)
        return {name: seconds(name) for name in built}

    monkeypatch.setattr(tuning, "_median_times", rigged)


def test_only_a_plan_that_recurs_is_tuned_and_only_once(searches):
    for expected_before in (0, 1):
        net = load_net(spec().to_proto(), caffe.TEST)
        for _ in range(tuning.RUNS_BEFORE_TUNING - 1):
            net.forward()
        assert len(searches) == expected_before
        until(net.forward, lambda: net.program("forward").plans[0].is_settled)  # noqa: B023
        assert len(searches) == 1


def test_a_fast_but_wrong_kernel_does_not_win(searches, monkeypatch):
    sound = registry.candidates
    plant(monkeypatch)
    planted = registry.candidates
    monkeypatch.setattr(
        registry, "candidates", lambda *given: sound(*given) + planted(*given)[:1] * bool(given[0].op)
    )
    rig(monkeypatch, lambda name: float(name != "planted"))
    net = load_net(spec().to_proto(), caffe.TEST, options=tuning.Options("now"))
    net.forward()
    assert searches
    assert "planted" not in kernels(net)


def test_a_large_result_is_compared_on_the_device(device):
    (step,) = step_checks.lower(steps.convolution((9, 32, 64, 64), 32, (1, 1))[:1], device.traits)
    sound = registry.candidates(step, device.traits)[0].build
    short = [
        launch._replace(tasks=launch.tasks - (step.outputs[0].buffer in launch.writes and launch.tasks > 0))
        for launch in sound()
    ]
    trial = Trial(step, device)
    assert trial.difference(sound(), sound()) == 0
    assert trial.difference(short, sound()) == math.inf
    assert trial.difference(registry.candidates(step, device.traits)[-1].build(), sound()) < 1e-5


def test_onednn_contends_and_survives_a_fork():
    require_packages("onednn-cpu-gomp")
    script = """
import os, sys
from demitasse.devices import selection
from demitasse.selftest import step_checks, steps
def run():
    checks = step_checks.checks(steps.CASES["convolution 3x3"], selection.named("cpu"))
    (check,) = (check for name, check in checks if "onednn" in name)
    check()
run()
if not os.fork():
    run()
    os._exit(0)
sys.exit(os.wait()[1])
"""
    assert not run_python("-c", script).returncode
    assert "not enough values" in run_python("-c", script, DEMITASSE_VENDOR_LIBRARIES="0").stderr


@pytest.mark.parametrize(("channels", "contends"), [(64, False), (8, True)])
def test_onednn_is_not_timed_against_a_kernel_that_skips_zeros(channels, contends):
    traits = CpuTraits(8, 16, 2, libraries=frozenset({"onednn"}))
    (step,) = step_checks.lower(steps.convolution((1, channels, 9, 9), 64, (1, 1))[:1], traits)[-1:]
    offered = {candidate.name: candidate for candidate in registry.candidates(step, traits)}
    assert offered["onednn"].contends == contends


def test_a_warm_run_compiles_nothing_and_a_dump_has_the_sources(tmp_path):
    Path("net.prototxt").write_text(str(spec().to_proto()))
    script = "import caffe; caffe.Net('net.prototxt', caffe.TEST).forward()"
    settings = {"DEMITASSE_CACHE": str(tmp_path / "cache")}
    assert "FORBID_COMPILE" in run_python("-c", script, DEMITASSE_FORBID_COMPILE="1", **settings).stderr
    assert "cache_miss" in run_python("-c", script, DEMITASSE_VERBOSE="2", **settings).stderr
    assert not run_python(
        "-c", script, DEMITASSE_FORBID_COMPILE="1", DEMITASSE_JIT_DUMP="dump", **settings
    ).stderr
    assert {path.suffix for path in Path("dump").iterdir()} == {".c", ".so"}


def test_a_profile_has_a_slice_for_each_step():
    net = loaded(spec())
    net.forward()
    with demitasse.profile("trace.json"):
        net.forward()
    (event,) = (
        e for e in json.loads(Path("trace.json").read_text())["traceEvents"] if e["name"].startswith("conv")
    )
    assert event["dur"] > 0
    assert "ic16oc24" in event["name"]


@pytest.mark.parametrize("winner", ["apart", "inverted_bottleneck"])
def test_a_fused_pair_is_timed_against_its_two_steps(winner, searches, monkeypatch):
    cpu = selection.named("cpu")
    pair = step_checks.lower(steps.CASES["inverted bottleneck"](), cpu.traits)
    rig(monkeypatch, lambda name: 1.0 + (not name.startswith(winner)))
    choices = tuning.choose(pair, cpu, tuning.Options(), measure=True)
    assert {item.name.split("_w")[0] for item in searches[-1][2]} == {"apart", "inverted_bottleneck"}
    assert len(choices) == (2 if winner == "apart" else 1)
    assert choices[0].candidate.name.startswith(winner) == (winner != "apart")
