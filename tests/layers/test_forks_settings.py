"""Nets and weights from NVIDIA's and Intel's forks."""

import numpy as np
import pytest
from tools.small_nets import build, definition, forward, layer, normal

from demitasse.errors import FileError, ModelError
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
        multinode { compress_layer_type_list { layer_type: "InnerProduct" } }
        layer { engine: "MKL2017" forward_math: FLOAT data_param { threads: 4 cache: true }
                convolution_param { engine: MKLDNN cudnn_convolution_algo_seeker: FINDEX }
                eltwise_param { engine: MKL2017 } inner_product_param { engine: CAFFE } }"""
    assert len(prototxt.parse(text, schema.NetParameter()).layer) == 1
    with pytest.raises(FileError, match="no field 'relu'"):
        prototxt.parse("layer { convolution_param { relu: true } }", schema.NetParameter())


def test_parts_of_a_batch_are_normalised_as_batches_in_turn():
    whole = build("bn_stats_batch_size: 2\n" + layer("BatchNorm"), X.shape, phase=schema.TRAIN)
    halves = build(layer("BatchNorm"), X.shape, phase=schema.TRAIN)
    expected = np.concatenate([forward(halves, half) for half in (X[:2], X[2:])])
    np.testing.assert_allclose(forward(whole, X), expected, atol=1e-5)
    for ours, theirs in zip(whole.nodes[-1].layer.blobs, halves.nodes[-1].layer.blobs):
        np.testing.assert_allclose(ours.data, theirs.data, 1e-5)
    with pytest.raises(ModelError, match="batch of 3 is no multiple"):
        forward(whole, X[:3])


@pytest.mark.parametrize("after", ["", layer("Scale", "scale_param { bias_term: true }", "y", "y", "scale")])
def test_intels_filler_starts_the_scale(after):
    options = "batch_norm_param { filler { value: 0.5 } bias_filler { value: 3 } }"
    y = forward(build(layer("BatchNorm", options) + after, X.shape, phase=schema.TRAIN), X)
    np.testing.assert_allclose([y.mean(), y.std()], [3, 0.5], 1e-4)


def with_merged_scale(after, count, path="w"):
    """Intel's fork keeps Caffe's weighted sums, and puts the Scale's blobs after them."""
    blobs = [MEAN * 3, VARIANCE * 3, np.array([3]), SCALE, SHIFT][:count]
    saved = weights.SavedLayer(schema.LayerParameter(name="norm", type="BatchNorm"), blobs)
    weights.write_weights(path, "", [saved], as_hdf5=path.endswith(".h5"))
    text = definition(layer("BatchNorm", "", "a", "b", "norm") + after, X.shape)
    return load_net(prototxt.parse(text, schema.NetParameter()), schema.TEST, weights=path)


@pytest.mark.parametrize("path", ["w", "w.h5"])
@pytest.mark.parametrize(("shifts", "top"), [(True, "b"), (False, "y")])
def test_a_scale_that_intels_fork_merged_gets_its_weights(shifts, top, path, caplog):
    net = with_merged_scale(
        layer("Scale", f"scale_param {{ bias_term: {shifts} }}", "b", top), 4 + shifts, path
    )
    expected = (X.transpose(0, 2, 3, 1) - MEAN) / np.sqrt(VARIANCE + 1e-5) * SCALE + SHIFT * shifts
    net.blobs["a"].data[...] = X
    net.forward()
    np.testing.assert_allclose(net.blobs[top].data.transpose(0, 2, 3, 1), expected, atol=1e-5)
    assert "No weights" not in caplog.text


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ("", "'norm'.* 5 blobs for it, not 3.* Put a Scale"),
        (layer("ReLU", "", "b", "b", "relu") + layer("Scale", "", "b"), "Put a Scale"),
        (layer("Scale", "", "b"), "'it'.* 1 parameter blob.* the file has 2"),
    ],
)
def test_a_merged_scale_that_no_layer_can_take_is_refused(after, words):
    with pytest.raises(ModelError, match=words):
        with_merged_scale(after, 5)


def test_intels_fused_concatenation():
    net = build(layer("Concat", "concat_param { per_fla_fuse: true }", "ab"), X.shape, (4, 2, 1, 3))
    parts = [x.transpose(0, 2, 3, 1).reshape(4, -1, 1, 1) for x in (X, X[:, :, :1])]
    np.testing.assert_array_equal(forward(net, X, X[:, :, :1]), np.concatenate(parts, 1))


def test_bayesian_dropout_draws_in_each_test():
    net = build(layer("Dropout", "dropout_param { dropout_ratio: 0.75 sample_weights_test: true }"), (4000,))
    first, second = (forward(net, np.ones(4000)) for _ in range(2))
    assert set(first) == {0, 4}
    assert 0.9 < first.mean() < 1.1
    assert (first != second).mean() > 0.3


def test_selu_dropout_keeps_the_mean_and_the_variance():
    options, x = "selu_dropout_param { dropout_ratio: 0.3 }", normal(100_000)
    y = forward(build(layer("SeLuDropout", options), x.shape, phase=schema.TRAIN), x)
    np.testing.assert_allclose(
        [y.mean(), y.var(), (y == np.median(y[y < -1])).mean()], [0, 1, 0.3], atol=0.02
    )
    np.testing.assert_array_equal(forward(build(layer("SeLuDropout", options), x.shape), x), x)
