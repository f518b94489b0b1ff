"""Any thread may read, write, share or save at any time."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from net import shared_use
from net.shared_use import VARIANTS, meanwhile, solver_of, weights_of
from net.small_nets import fully_convolutional, until, written

import caffe
from caffe import layers as L

IMAGES = np.random.default_rng(0).standard_normal((5, 1, 3, 12, 12))


def load(spec, folder, device):
    caffe.set_random_seed(1)
    return caffe.Net(str(written(spec, folder / "net.prototxt")), caffe.TEST, device=device.name)


@pytest.mark.parametrize("look", ["weight", "blob", "save", "share"])
def test_each_answer_belongs_to_its_input_whoever_looks(look, tmp_path, device):
    net, other = (load(fully_convolutional(), tmp_path, device) for _ in range(2))
    expected = [other.forward(data=image)["prob"].copy() for image in IMAGES]
    looks = {
        "weight": lambda: net.params["conv1"][0].data.sum(),
        "blob": lambda: net.blobs["pool"].data.sum(),
        "save": lambda: net.save("seen.caffemodel"),
        "share": lambda: (other.share_with(net), other.forward(data=IMAGES[0])),
    }

    def serve(count):
        for number in range(count):
            answer = net.forward(data=IMAGES[number % 5])["prob"]
            np.testing.assert_allclose(answer, expected[number % 5], atol=1e-5)

    until(lambda: serve(5), lambda: net._sparing.is_sparing)
    with meanwhile(looks[look]):
        serve(150)


@pytest.mark.parametrize("variant", VARIANTS)
def test_watchers_do_not_change_what_is_learned(variant):
    alone, watched = (solver_of(*VARIANTS[variant]) for _ in range(2))
    alone.step(40)
    net = watched.net
    looks = [lambda: net.blobs["t"].data.mean(), lambda: net.blobs["a"].diff.mean(), lambda: weights_of(net)]
    with meanwhile(*looks, watched.snapshot):
        for _ in range(20):
            watched.step(2)
    np.testing.assert_array_equal(weights_of(net), weights_of(alone.net))


def test_a_long_step_lets_others_in_and_their_snapshot_resumes():
    solver, seen = solver_of(*VARIANTS["python"]), set()

    def save():
        solver.snapshot()
        seen.add(solver.iter)

    with meanwhile(save):
        solver.step(60)
    assert len(seen) > 2
    states = sorted(Path().glob("*.solverstate"), key=lambda path: path.stat().st_mtime)
    resumed = solver_of(*VARIANTS["python"])
    resumed.restore(states[len(states) // 2])
    resumed.step(60 - resumed.iter)
    np.testing.assert_array_equal(weights_of(resumed.net), weights_of(solver.net))


def test_a_pass_never_meets_half_of_a_new_weight(tmp_path, device, monkeypatch):
    monkeypatch.setattr("demitasse.ownership._GRACE_SECONDS", 30)  # the machine may be busy
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [1, 512]})
    spec.sums = L.InnerProduct(spec.data, num_output=512, bias_term=False)
    net, values = load(spec, tmp_path, device), iter(range(10**6))
    net.forward(data=np.ones((1, 512)))

    def write():
        net.params["sums"][0].data[...] = next(values) % 100

    with meanwhile(write):
        assert all(np.ptp(net.forward()["sums"]) == 0 for _ in range(200))


class Pooled(caffe.Layer):
    def forward(self, bottom, top):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda row: top[0].data[row].fill(row), range(4)))


def test_a_python_layer_may_hand_its_blobs_to_threads(monkeypatch):
    monkeypatch.setattr(shared_use, "Pooled", Pooled, raising=False)
    net = shared_use.solver_with("Pooled").net
    net.forward()
    assert net.blobs["t"].data[:, 0, 0, 0].tolist() == [0, 1, 2, 3]


def test_unrelated_nets_do_not_wait_for_each_other(tmp_path, device):
    busy, free = (load(fully_convolutional(), tmp_path, device) for _ in range(2))
    with busy._net.running():
        thread = threading.Thread(target=free.forward, daemon=True)
        thread.start()
        thread.join(120)
        assert not thread.is_alive()
