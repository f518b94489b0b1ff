"""Nets and weights from NVIDIA's and Intel's forks."""

import numpy as np
import pytest

from demitasse.errors import FileError
from demitasse.formats import prototxt, schema, weights
from demitasse.net.loading import load_net

X = np.random.default_rng(0).normal(2, 3, (4, 2, 3, 3)).astype(np.float32)
MEAN, VARIANCE, SCALE, SHIFT = np.array([[1, -2], [4, 9], [5, 0.5], [0.25, 3]])


def batch_norm(options, phase, blobs=None):
    if blobs:
        spec = schema.LayerParameter(name="norm", type="BatchNorm")
        weights.write_weights("w", "", [weights.SavedLayer(spec, blobs)])
    text = f"""input: "x" input_shape {{ dim: {list(X.shape)} }}
        layer {{ name: "norm" type: "BatchNorm" bottom: "x" top: "y" batch_norm_param {{ {options} }} }}"""
    return load_net(prototxt.parse(text, schema.NetParameter()), phase, weights="w" if blobs else None)


def answer(net, x=X):
    net.blobs["x"].values.write(x)
    net.forward()
    return net.blobs["y"].values.read().reshape(X.shape).transpose(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("options", "blobs"),
    [
        ("", [MEAN, VARIANCE, [0]]),
        ("scale_bias: true", [MEAN, VARIANCE, [1], SCALE, SHIFT]),
        ("scale_bias: true use_global_stats: false", [MEAN, VARIANCE, [0], SCALE, SHIFT]),
        ("scale_filler { value: 1 } engine: CUDNN", [SCALE, SHIFT, MEAN, VARIANCE, [0]]),
    ],
)
def test_stored_statistics(options, blobs):
    expected = (X.transpose(0, 2, 3, 1) - MEAN) / np.sqrt(VARIANCE + 1e-5)
    expected = expected * SCALE + SHIFT if options else expected
    np.testing.assert_allclose(answer(batch_norm(options, schema.TEST, blobs)), expected, atol=1e-5)


def test_training_keeps_plain_statistics():
    net = batch_norm("bias_filler { value: 2 } moving_average_fraction: 0.75", schema.TRAIN)
    answer(net)
    np.testing.assert_allclose(answer(net, X + 4).mean((0, 1, 2)), 2, 1e-5)
    mean, variance, weight = (blob.values.read() for blob in net.nodes[-1].layer.blobs[:3])
    np.testing.assert_allclose(mean, X.mean((0, 2, 3)) + 1, 1e-5)
    np.testing.assert_allclose(variance, X.var((0, 2, 3), ddof=1), 1e-5)
    assert weight == 1


def test_settings_that_change_no_result_are_accepted():
    text = """engine: "MKLDNN" default_forward_type: FLOAT16 global_grad_scale: 1000
        layer { engine: "MKL2017" forward_math: FLOAT data_param { threads: 4 cache: true }
                convolution_param { engine: MKLDNN cudnn_convolution_algo_seeker: FINDEX }
                eltwise_param { engine: MKL2017 } inner_product_param { engine: CAFFE } }"""
    assert len(prototxt.parse(text, schema.NetParameter()).layer) == 1
    with pytest.raises(FileError, match="no field 'relu'"):
        prototxt.parse("layer { convolution_param { relu: true } }", schema.NetParameter())
