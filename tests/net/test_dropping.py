"""Dropping a net frees its memory at once, without Python's collector of cycles."""

import gc
import weakref

import numpy as np
import pytest
from net.shared_use import VARIANTS, solver_of
from net.small_nets import fully_convolutional, until, written

import caffe
import demitasse
from demitasse.devices.kernel import Buffer
from demitasse.runtime.variable import Variable


def used_net(passes, **options):
    net = caffe.Net("small.prototxt", caffe.TEST, **options)
    for _ in range(passes):
        net.forward()
    return net


def sparing_net():
    net = used_net(0)
    until(net.forward, lambda: net._sparing.is_sparing)
    return net


def watched_net():
    net = sparing_net()
    net.after_forward(lambda layer: None)
    net.forward(), net.backward(), net.layers, net.params
    return net


def used_model(device):
    model = demitasse.load("small.prototxt", device=device.name)
    for size in [20, 14] + [12] * 11:
        model(np.ones((1, 3, size, size)))
    return model


def used_solver(variant):
    solver = solver_of(*VARIANTS[variant])
    solver.step(4), solver.snapshot()
    return solver


MAKERS = {
    "net": lambda device: used_net(1),
    "getting ready to spare": lambda device: used_net(12),
    "sparing": lambda device: sparing_net(),
    "keeping": lambda device: used_net(1, keep=[]),
    "watched": lambda device: watched_net(),
    "model": used_model,
    **{variant: lambda device, variant=variant: used_solver(variant) for variant in VARIANTS},
}


def storage():
    return [item for item in gc.get_objects() if type(item) in (Variable, Buffer)]


@pytest.mark.parametrize("kind", MAKERS)
def test_no_storage_outlives_its_net(kind, device, tmp_path):
    written(fully_convolutional(), tmp_path / "small.prototxt")
    MAKERS[kind](device)  # what the device keeps for all nets is made now
    gc.collect()
    gc.disable()
    try:
        before = storage()
        made = MAKERS[kind](device)
        known = set(map(id, before))
        own = [weakref.ref(item) for item in storage() if id(item) not in known]
        del made
        assert own and not [item() for item in own if item()]
    finally:
        gc.enable()


def test_a_spared_blob_can_be_read_after_its_net_is_gone(tmp_path):
    written(fully_convolutional(), tmp_path / "small.prototxt")
    blobs = []
    for make in (lambda: used_net(1), sparing_net):
        caffe.set_random_seed(1)
        blobs.append(make().blobs["pool"])
    assert blobs[0].data.any()
    np.testing.assert_allclose(blobs[1].data, blobs[0].data, atol=1e-6)
