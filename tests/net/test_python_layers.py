import numpy as np
import pytest
from net import python_layers
from net.small_nets import written

import caffe
from caffe import layers as L
from demitasse.errors import ModelError


@pytest.fixture
def make(tmp_path):
    def make(layer, then=None, module="net.python_layers", **fields):
        spec = caffe.NetSpec()
        spec.x = L.Input(shape={"dim": [4]})
        spec.y = L.Python(spec.x, module=module, layer=layer, **fields)
        if then:
            spec.z = then(spec.y)
        return caffe.Net(written(spec, tmp_path / "net.prototxt", "force_backward: true\n"), caffe.TRAIN)

    return make


def test_backward_sees_the_top_that_a_later_layer_overwrote(make):
    net, x = make("Exponential", lambda y: L.Power(y, scale=3, in_place=True)), np.linspace(0, 1, 4)
    net.forward(x=x)
    np.testing.assert_allclose(net.backward(y=np.ones(4))["x"], 3 * np.exp(x), rtol=1e-6)


def test_later_layers_follow_a_size_that_depends_on_the_data(make):
    net = make("Positives", lambda y: L.Power(y, shift=10))
    for x, z in [
        ([1, 0, 2, 3], [11, 12, 13]),
        ([0, 5, 0, 0], [15]),
        ([0] * 4, []),
        ([4, 5, 6, 0], [14, 15, 16]),
    ]:
        assert net.forward(x=np.array(x))["z"].tolist() == z


def test_a_loss_top_that_grows_keeps_its_weight(make):
    net = make("Positives", loss_weight=2)
    net.forward(x=np.ones(4))
    assert net.blobs["y"].diff.tolist() == [2] * 4


def test_parameters_are_saved_and_the_instance_is_reachable(make, tmp_path):
    make("Gain", param_str="3").save(tmp_path / "gain.caffemodel")
    net = make("Gain", param_str="1")
    net.copy_from(tmp_path / "gain.caffemodel")
    assert net.forward(x=np.ones(4))["y"].tolist() == [3] * 4
    instance = net.layer_dict["y"]
    assert (instance.type, instance.calls, instance.phase) == ("Python", 1, caffe.TRAIN)


def test_a_missing_backward_is_an_error_only_when_it_is_needed(make):
    net = make("Double")
    net.forward()
    with pytest.raises(ModelError, match=r"'y'.*Double has no backward"):
        net.backward()


@pytest.mark.parametrize(
    ("module", "layer", "words"),
    [
        ("no_such_layers", "Double", "PYTHONPATH"),
        ("net.python_layers", "Duoble", "Did you mean 'Double'"),
        ("net.python_layers", "np", "no subclass of caffe.Layer"),
        ("", "", "needs the name of a module"),
    ],
)
def test_a_class_that_is_not_there(make, module, layer, words):
    with pytest.raises(ModelError, match=words):
        make(layer, module=module)


def test_the_names_of_fast_rcnns_fork(make):
    make("OfFastRCNN", param_str="'feat_stride': 16")
    assert python_layers.OfFastRCNN.seen == ("'feat_stride': 16", "TRAIN", True, 7)
