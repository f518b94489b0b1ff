"""Ctrl-C at any instant leaves a net or a solver as a shorter run would."""

import random
import signal
import time

import numpy as np
import pytest
from net import shared_use
from net.shared_use import VARIANTS, is_interrupted, needs_timers, solver_of, weights_of
from net.small_nets import fully_convolutional, written

import caffe
from demitasse import interrupts
from demitasse.runtime import plan

pytestmark = needs_timers


@pytest.mark.parametrize("variant", VARIANTS)
def test_training_goes_on_as_if_unbroken(variant):
    whole, broken = (solver_of(*VARIANTS[variant]) for _ in range(2))
    whole.step(1)
    start = time.perf_counter()
    whole.step(79)
    pace, choose, count = (time.perf_counter() - start) / 79, random.Random(0), 0
    while broken.iter < 80:
        # Every interrupt could come before the iteration begins, so the last ones are spared.
        seconds = choose.uniform(1e-5, 3 * pace) if count < 1000 else 0
        count += is_interrupted(seconds, lambda: broken.step(80 - broken.iter))
    assert count > 5
    np.testing.assert_array_equal(weights_of(broken.net), weights_of(whole.net))


def test_a_net_answers_rightly_after_each_interrupt(tmp_path):
    path, choose = str(written(fully_convolutional(), tmp_path / "net.prototxt")), random.Random(0)
    net, twin = caffe.Net(path, caffe.TEST), caffe.Net(path, caffe.TEST)
    net.save("weights.caffemodel")
    twin.copy_from("weights.caffemodel")

    def run(which, size):
        which.blobs["data"].reshape(1, 3, size, size)
        which.blobs["data"].data[...] = np.random.default_rng(size).standard_normal((1, 3, size, size))
        return which.forward()["prob"].copy(), which.blobs["pool"].data.copy()

    count = 0
    for _ in range(100):
        count += is_interrupted(10 ** choose.uniform(-5, -2), lambda: run(net, choose.randrange(12, 60)))
        size = choose.randrange(12, 20)
        for actual, expected in zip(run(net, size), run(twin, size)):
            np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert count > 20


class Stuck(caffe.Layer):
    def forward(self, bottom, top):
        time.sleep(100)


def test_one_interrupt_ends_a_python_layer_that_hangs(monkeypatch):
    monkeypatch.setattr(shared_use, "Stuck", Stuck, raising=False)
    monkeypatch.setattr(interrupts, "PATIENCE", 0.05)
    solver, start = shared_use.solver_with("Stuck"), time.monotonic()
    assert is_interrupted(0.1, lambda: solver.step(1))
    assert time.monotonic() < start + 90 and solver.iter == 0


def test_an_interrupt_ends_a_compilation_that_nothing_has_come_before(tmp_path, monkeypatch):
    net = caffe.Net(str(written(fully_convolutional(), tmp_path / "net.prototxt")), caffe.TEST)
    with monkeypatch.context() as patch:
        patch.setattr(plan, "choosing", lambda *_, **__: time.sleep(100))
        patch.setattr(interrupts, "PATIENCE", 0.05)
        start = time.monotonic()
        assert is_interrupted(0.05, net.forward) and time.monotonic() < start + 90
    np.testing.assert_allclose(net.forward()["prob"].sum(1), 1, 1e-5)


def test_handlers_run_once_and_are_put_back():
    calls = []
    before = signal.signal(signal.SIGUSR1, handler := lambda *_: calls.append("handled"))
    try:
        with interrupts.held():
            signal.raise_signal(signal.SIGUSR1)
            calls.append("finished")
        assert signal.getsignal(signal.SIGUSR1) is handler
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert calls == ["finished", "handled"]
