import numpy as np
import pytest
from net.small_nets import loaded, perceptron, written

import caffe
from caffe import layers as L
from demitasse.errors import ModelError

X = np.arange(6, dtype=np.float32).reshape(2, 3) / 6


@pytest.fixture
def nets(tmp_path):
    path = written(perceptron(), tmp_path / "net.prototxt")
    full, lean = caffe.Net(path, caffe.TEST), caffe.Net(path, caffe.TEST, keep=["squashed"])
    lean.share_with(full)
    return full, lean


def test_the_named_blobs_and_the_outputs_are_there(nets):
    expected, actual = (net.forward(["squashed"], data=X) for net in nets)
    assert actual.keys() == {"score", "squashed"}
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-5)


def test_all_else_is_a_clear_error(nets):
    _, lean = nets
    lean.forward(data=X)
    assert lean.blobs["hidden"].shape == (2, 3)
    for attempt in (lambda: lean.blobs["hidden"].data, lambda: lean.forward(start="squashed"), lean.backward):
        with pytest.raises(ModelError, match="`keep`"):
            attempt()
    with pytest.raises(ModelError, match="Did you mean 'hidden'"):
        loaded(perceptron(), keep=["hiden"])


def test_a_pass_may_start_from_a_kept_blob(nets):
    _, lean = nets
    lean.blobs["squashed"].data[...] = 0
    np.testing.assert_allclose(lean.forward(start="head")["score"][0], lean.params["head"][1].data)


def test_values_outlast_the_hosts_work():
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [2, 3]})
    spec.before = L.Power(spec.data, shift=1)
    spec.inner = L.Power(spec.data, shift=2)
    spec.read = L.Power(spec.inner, shift=3)
    spec.doubled = L.Python(spec.read, module="net.python_layers", layer="Double")
    spec.sum = L.Eltwise(spec.before, spec.doubled)
    net = loaded(spec, keep=[])
    net.forward()
    assert net.blobs["sum"].data.tolist() == [[11] * 3] * 2
    assert [name for name, blob in net.blobs.items() if not blob.is_stored] == ["before", "inner"]


def test_memory_does_not_grow_with_depth(device):
    def working_bytes(depth):
        spec = caffe.NetSpec()
        top = spec.data = L.Input(shape={"dim": [1, 4, 16, 16]})
        for number in range(depth):
            top = spec[f"pool{number}"] = L.Pooling(top, pool="AVE", kernel_size=3, pad=1)
        net = loaded(spec, keep=[])
        net.forward()
        (plan,) = net.program("forward").plans
        return plan.bytes + sum(4 * blob.count for blob in net.blobs.values() if blob.is_stored)

    # Where launches overlap, a buffer rests for up to 64 of them before it is used again.
    deep, shallow = (300, 70) if device.overlaps_calls else (40, 4)
    assert working_bytes(deep) == working_bytes(shallow)
