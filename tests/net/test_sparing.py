"""A net that has stopped storing its inner blobs behaves like one that stores them all."""

import numpy as np
import pytest
from net.small_nets import fully_convolutional, until, written

import caffe
from caffe import layers as L

PASSES = 12


def image(seed, size=12):
    return np.random.default_rng(seed).standard_normal((1, 3, size, size))


def is_sparing(net):
    return net._sparing.is_sparing


def load(spec, folder, phase=caffe.TEST):
    caffe.set_random_seed(1)
    return caffe.Net(str(written(spec, folder / "net.prototxt", "force_backward: true\n")), phase)


def with_input_overwritten():
    spec = fully_convolutional()
    rest = caffe.NetSpec()
    rest.data = L.Input(shape={"dim": [1, 3, 12, 12]})
    rest.doubled = L.Power(rest.data, scale=2, in_place=True)
    rest.conv1 = L.Convolution(rest.doubled, **spec.conv1.fn.params)
    rest.norm = L.LRN(rest.conv1)
    rest.prob = L.Softmax(L.Flatten(rest.norm))
    return rest


def next_input(net):
    net.blobs["data"].data[...] = image(99)


def next_size(net):
    net.blobs["data"].reshape(1, 3, 20, 20)


def carried_size(net):
    next_size(net)
    net.reshape()
    net.forward(data=image(98, 20))


def another_pass_at_another_size(net):
    next_size(net)
    net.forward(data=image(98, 20))


def new_weights(net):
    net.params["conv1"][0].data[...] *= 3


def changed_output(net):
    net.blobs["prob"].data[...] = 7


def backward(net):
    net.blobs["prob"].diff[...] = np.arange(net.blobs["prob"].count).reshape(net.blobs["prob"].shape)
    net.backward()


def partial_pass(net):
    net.forward(start="prob")


ACTIONS = [next_input, next_size, carried_size, another_pass_at_another_size, new_weights, changed_output]


@pytest.mark.parametrize("action", [*ACTIONS, backward, partial_pass, lambda net: None])
@pytest.mark.parametrize("define", [fully_convolutional, with_input_overwritten])
def test_every_blob_has_the_last_pass_whatever_happens_next(define, action, tmp_path):
    seasoned, fresh = load(define(), tmp_path), load(define(), tmp_path)
    until(lambda: seasoned.forward(data=image(0)), lambda: is_sparing(seasoned))
    for seed in range(PASSES):
        seasoned.forward(data=image(seed))
    fresh.forward(data=image(PASSES - 1))
    assert is_sparing(seasoned)
    action(seasoned), action(fresh)
    for _ in range(2):
        for name, blob in fresh.blobs.items():
            np.testing.assert_allclose(seasoned.blobs[name].data, blob.data, 1e-4, 1e-5, err_msg=name)
            np.testing.assert_allclose(seasoned.blobs[name].diff, blob.diff, 1e-4, 1e-4, err_msg=name)
        seasoned.forward(), fresh.forward()


@pytest.mark.parametrize("action", [*ACTIONS, backward])
@pytest.mark.parametrize("passes", [10, 12, 13])
def test_a_net_can_be_used_in_any_way_while_it_gets_ready_to_spare(passes, action, tmp_path):
    seasoned, fresh = load(fully_convolutional(), tmp_path), load(fully_convolutional(), tmp_path)
    for seed in range(passes):
        seasoned.forward(data=image(seed))
    fresh.forward(data=image(passes - 1))
    action(seasoned), action(fresh)
    for _ in range(8):
        seasoned.forward()
    fresh.forward()
    for name, blob in fresh.blobs.items():
        np.testing.assert_allclose(seasoned.blobs[name].data, blob.data, 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize(
    "view", [lambda net: net.blobs["conv1"].data, lambda net: net.params["conv1"][0].data]
)
def test_a_kept_view_keeps_everything_stored(view, tmp_path):
    net = load(fully_convolutional(), tmp_path)
    kept = view(net)
    net.tune()
    for seed in range(PASSES):
        net.forward(data=image(seed))
    assert not is_sparing(net)
    np.testing.assert_array_equal(kept, view(net))


def test_a_blob_that_is_read_after_each_pass_is_never_computed_twice(tmp_path):
    net = load(fully_convolutional(), tmp_path)
    for seed in range(2 * PASSES):
        net.forward(data=image(seed))
        assert not is_sparing(net) and not net._sparing._preparing
        assert net.blobs["pool"].data.any()


@pytest.mark.parametrize("layer", [L.Dropout, L.BatchNorm])
def test_a_pass_that_cannot_be_repeated_stores_everything(layer, tmp_path):
    spec = fully_convolutional()
    spec.last = L.TanH(layer(spec.pool))
    net = load(spec, tmp_path, caffe.TRAIN)
    net.tune()
    for seed in range(PASSES):
        net.forward(data=image(seed))
    assert not is_sparing(net)
