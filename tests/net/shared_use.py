"""Solvers whose every result depends on all that came before, and ways to disturb them."""

import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import caffe

needs_timers = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no interval timers")

_NET = """
layer { name: "in" type: "MemoryData" top: "x" top: "label"
        memory_data_param { batch_size: 4 channels: 4 height: 12 width: 12 } }
layer { name: "a" type: "Convolution" bottom: "x" top: "a"
        convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "norm" type: "BatchNorm" bottom: "a" top: "a" }
layer { name: "t" type: "TanH" bottom: "a" top: "t" }
layer { name: "drop" type: "Dropout" bottom: "t" top: "t" }
MORE
layer { name: "fc" type: "InnerProduct" bottom: "t" top: "fc"
        inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
_PYTHON = """layer { name: "own" type: "Python" bottom: "t" top: "t"
                     python_param { module: "net.shared_use" layer: "%s" } }"""
VARIANTS = {
    "plain": ("", ""),
    "repeated": ("", "iter_size: 2"),
    "python": (_PYTHON % "Halving", ""),
    "tested": ("", "test_iter: 2 test_interval: 3"),
}


class Halving(caffe.Layer):
    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data / 2

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff / 2


def solver_with(layer):
    return solver_of(_PYTHON % layer)


def solver_of(more="", settings="", **options):
    Path("net.prototxt").write_text(_NET.replace("MORE", more))
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0.01 momentum: 0.9 lr_policy: "multistep" gamma: 0.9 stepvalue: 5 '
        f'stepvalue: 5 stepvalue: 9 random_seed: 1 snapshot_prefix: "run" {settings}'
    )
    solver, random = caffe.get_solver("solver.prototxt", **options), np.random.default_rng(0)
    for net in (solver.net, *solver.test_nets):
        net.set_input_arrays(random.standard_normal((28, 4, 12, 12)), random.integers(4, size=28))
    return solver


def weights_of(net):
    return np.concatenate([blob.data.ravel() for blobs in net.params.values() for blob in blobs])


@contextmanager
def meanwhile(*actions):
    """Each action is repeated in a thread of its own. What one raises fails the test."""
    done, errors = threading.Event(), []

    def repeat(action):
        try:
            while True:
                action()
                if done.wait(2e-4):
                    return
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=[action], daemon=True) for action in actions]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join(60)
    assert not any(thread.is_alive() for thread in threads)
    if errors:
        raise errors[0]


def is_interrupted(seconds, action):
    """Whether a Ctrl-C after so many seconds came before the action's end."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            action()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        return True
    finally:
        signal.signal(signal.SIGALRM, before)
    return False
