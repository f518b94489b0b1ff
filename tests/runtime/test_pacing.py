"""Tuning goes on beside a net's calls, and changes nothing but their speed."""

import gc
import os
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from devices.drivers import mock_device, run_python
from net.shared_use import VARIANTS, solver_of, weights_of
from net.small_nets import until, written

import caffe
import demitasse
from caffe import layers as L
from demitasse.devices import background
from demitasse.errors import DeviceError
from demitasse.runtime import pacing, tuning
from demitasse.runtime.arrangement import Arrangement
from demitasse.runtime.trial import Trial

IMAGES = np.random.default_rng(0).standard_normal((3, 1, 16, 136, 136))


@pytest.fixture
def stored(monkeypatch):
    """The results of tuning. None from before is seen, and none is left behind."""
    found = {}
    monkeypatch.setattr(tuning, "cache", type("Cache", (), {"read": found.get, "write": found.__setitem__}))
    return found


@pytest.fixture
def upset(monkeypatch, stored):
    """Each step has two contenders, and the guess loses."""
    real, offered = tuning._median_times, tuning.registry.candidates

    def two(step, traits):
        return [item for place, item in enumerate(offered(step, traits)) if place < 2 or not item.contends]

    def rigged(trial, built, neighbours):
        yield from real(trial, built, neighbours)
        return {name: 2.0 - place for place, name in enumerate(built)}

    monkeypatch.setattr(tuning.registry, "candidates", two)
    monkeypatch.setattr(tuning, "_median_times", rigged)


def model_on(device):
    """Its images are large enough for trials to borrow their memory."""
    spec, filler = caffe.NetSpec(), {"type": "xavier"}
    spec.data = top = L.Input(shape={"dim": list(IMAGES.shape[1:])})
    for number in range(3):
        top = spec[f"conv{number}"] = L.Convolution(
            top, num_output=16, kernel_size=3, pad=1, weight_filler=filler
        )
    return demitasse.load(written(spec, Path("net.prototxt")), device=device.name)


def plan_of(model):
    return model._net.program("forward", 0, model._stop).plans[0]


def names(model):
    return [choice.candidate.name for choice in plan_of(model).choices]


@pytest.mark.parametrize("is_large", [False, True])
def test_every_answer_is_right_while_the_kernels_change(is_large, device, upset, monkeypatch):
    monkeypatch.setattr(pacing, "_SECONDS_OF_A_CALL", 1e-3)  # so that passes fall between all the pieces
    monkeypatch.setattr(tuning, "_MOST_REFERENCE_ELEMENTS", 0 if is_large else 1 << 20)
    model, builders = model_on(device), set()
    expected, guesses = [model(image)["conv2"] for image in IMAGES], names(model)
    blocks, compile_ = set(plan_of(model)._arrangement.spare), device.compile

    def compiling(kernels):
        kernels = list(kernels)
        builders.update([threading.current_thread()] * bool(device.missing(kernels)))
        return compile_(kernels)

    def serve():
        for image, answer in zip(IMAGES, expected):
            np.testing.assert_allclose(model(image)["conv2"], answer, atol=1e-3)

    monkeypatch.setattr(device, "compile", compiling)
    until(serve, lambda: plan_of(model).is_settled)
    serve()
    assert all(name != guess for name, guess in zip(names(model)[-2:], guesses[-2:]))
    assert threading.current_thread() not in builders
    assert blocks & set(plan_of(model)._arrangement.spare)
    again = model_on(device)
    again(IMAGES[0])
    assert names(again) == names(model)


@pytest.mark.parametrize("changes", [False, True])
def test_the_weights_are_prepared_ahead_and_again_if_they_change_meanwhile(
    changes, device, upset, monkeypatch
):
    monkeypatch.setattr(pacing, "_SECONDS_OF_A_CALL", 1e-4)
    model, preparing, pieces = model_on(device), Arrangement.preparing, []

    def counted(arrangement, bound):
        for _ in preparing(arrangement, bound):
            pieces.append(arrangement)
            yield pacing.Rest()

    monkeypatch.setattr(Arrangement, "preparing", counted)
    expected = model(IMAGES[0])["conv2"]
    until(lambda: model(IMAGES[0]), lambda: len(pieces) > 1 or plan_of(model).is_settled)
    assert pieces or not plan_of(model)._arrangement._preparation
    if changes:
        for parameter in model._net.parameters:
            parameter.blob.data[...] *= 2
        expected = 8 * expected

    def serve():
        np.testing.assert_allclose(model(IMAGES[0])["conv2"], expected, atol=1e-2)

    until(serve, lambda: plan_of(model).is_settled)
    serve()


def test_a_net_that_is_dropped_in_a_trial_frees_its_memory(device, upset, monkeypatch):
    monkeypatch.setattr(pacing, "_SECONDS_OF_A_CALL", 1e-4)
    monkeypatch.setattr(pacing, "_SHARE_OF_A_RUN", 0.01)
    models, taken, filled = [model_on(device)], [], Trial.filled
    monkeypatch.setattr(
        Trial, "filled", lambda trial: taken.extend(map(weakref.ref, filled(trial).values())) or trial.inputs
    )
    until(lambda: models[0](IMAGES[0]) and background.wait(1), lambda: taken)
    gc.disable()
    try:
        assert any(buffer() for buffer in taken)
        models.clear()
        assert not any(buffer() for buffer in taken)
    finally:
        gc.enable()


def test_a_failure_puts_tuning_off_and_spoils_no_call(device, upset, monkeypatch, warned):
    def refuse(*_):
        raise DeviceError("out of memory")

    model = model_on(device)
    expected, guesses = model(IMAGES[0])["conv2"], names(model)
    with monkeypatch.context() as patch:
        patch.setattr(Trial, "replay", refuse)
        until(lambda: model(IMAGES[0]), lambda: "out of memory" in "".join(warned))
    np.testing.assert_array_equal(model(IMAGES[0])["conv2"], expected)
    model.tune()
    assert names(model) != guesses
    np.testing.assert_allclose(model(IMAGES[0])["conv2"], expected, atol=1e-3)


def test_tune_leaves_nothing_for_later_calls(device, upset, stored):
    model = model_on(device)
    net = caffe.Net("net.prototxt", caffe.TEST)
    model.tune(), net.tune()
    decided = dict(stored)
    assert decided
    assert not any(blob.data.any() for blob in net.blobs.values())
    net.forward(), net.tune()
    for _ in range(tuning.RUNS_BEFORE_TUNING + 1):
        model(IMAGES[0]), net.forward(data=IMAGES[0])
        assert net._sparing.is_sparing and plan_of(model).is_settled
    assert stored == decided


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("before", [0, 2])
def test_tune_changes_nothing_in_a_solver(variant, before, upset, stored, monkeypatch):
    def state(solver):
        nets = solver.net, *solver.test_nets
        blobs = [blob for net in nets for blob in (*net.blobs.values(), *net.params["a"])]
        return np.concatenate([np.ravel([blob.data, blob.diff]) for blob in blobs])

    plain = solver_of(*VARIANTS[variant])
    plain.step(before + 3)
    solver = solver_of(*VARIANTS[variant])
    for net in (solver.net, *solver.test_nets):
        net._net.options = tuning.Options()  # the seed had turned tuning off
    solver.step(before)
    earlier = state(solver)
    solver.tune()
    assert stored
    np.testing.assert_array_equal(state(solver), earlier)
    solver.step(3)
    np.testing.assert_allclose(weights_of(solver.net), weights_of(plain.net), 1e-3, 1e-4)


def test_a_seed_keeps_tuning_off(stored):
    solver = solver_of()
    solver.tune()
    solver.step(tuning.RUNS_BEFORE_TUNING + 2)
    assert not stored


def test_a_call_does_not_wait_for_slow_work(device):
    released = threading.Event()

    def work():
        return (yield pacing.Compute(lambda: released.wait(60)))

    paced = pacing.Paced(work(), device)
    until(lambda: paced.advance(0), lambda: paced._awaited)
    assert not any(paced.advance(0) for _ in range(3))
    released.set()
    until(lambda: time.sleep(0.01), lambda: paced.advance(0))
    assert paced.result


def test_only_passes_that_nobody_awaits_wait_for_a_cards_compilers(monkeypatch):
    def is_done_by_one_pass():
        def work():
            yield pacing.Compute(lambda: time.sleep(0.05))

        assert background.wait(60)
        return pacing.Paced(work(), card).advance(60)

    card = mock_device("cuda")
    assert not is_done_by_one_pass()
    with pacing.as_one_call():
        assert is_done_by_one_pass()
        monkeypatch.setattr(card, "bundle_compilers", 1)
        assert not is_done_by_one_pass()


ENDLESS = """
import os, sys, time
from demitasse.devices import background
job = background.Job([lambda: time.sleep(0.05) or os.write(1, b".")] * 100_000)
background.wait(0.1)
"""


@pytest.mark.parametrize(
    "end", ["", "raise KeyboardInterrupt", "del job; assert background.wait(60); os._exit(0)"]
)
def test_work_that_has_not_begun_is_dropped(end):
    result = run_python("-c", ENDLESS + end)
    assert 0 < len(result.stdout) < 1000 and "Error" not in result.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
def test_both_sides_of_a_fork_finish_the_work():
    script = """
import os, sys, threading, time
from demitasse.devices import background
lock = threading.Lock()
def task():
    with lock:
        return time.sleep(0.05) or 1
job = background.Job([task] * 20)
background.wait(0.01)
child = os.fork()
assert background.wait(30) and job.results() == [1] * 20
sys.exit(child and os.waitstatus_to_exitcode(os.wait()[1]))
"""
    result = run_python("-c", script)
    assert not result.returncode, result.stderr


def test_a_short_program_leaves_results_and_the_last_has_nothing_to_time(device, upset, stored):
    def run_until_a_result():
        model, known = model_on(device), len(stored)
        model(IMAGES[0])
        if plan_of(model).is_settled:
            return False
        until(lambda: model(IMAGES[0]), lambda: len(stored) > known)
        return True

    assert 0 < sum(run_until_a_result() for _ in range(5)) < 5


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
def test_a_fork_right_after_loading_finds_the_head_start_finished(tmp_path):
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [4, 8]})
    spec.sums = L.InnerProduct(spec.data, num_output=8, weight_filler={"value": 2})
    caffe.Net(str(written(spec, Path("net.prototxt"))), caffe.TEST).save("net.caffemodel")
    script = """
import os, sys, numpy, demitasse
from demitasse.devices import cache
model = demitasse.load("net.prototxt", "net.caffemodel")
child = os.fork()
assert child or len(cache.entries()) == 2  # the inner loops and the thread pool
status = child and os.waitstatus_to_exitcode(os.wait()[1])
assert (model(numpy.ones((4, 8)))["sums"] == 16).all()
sys.exit(status)
"""
    result = run_python("-c", script, DEMITASSE_CACHE=str(tmp_path / "cache"))
    assert not result.returncode, result.stderr
