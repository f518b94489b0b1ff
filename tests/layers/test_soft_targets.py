"""Label smoothing, soft labels and Mixup, against formulas in NumPy."""

import numpy as np
import pytest

import caffe
from demitasse.errors import Error

RANDOM = np.random.default_rng(0)
SCORES, LABELS = RANDOM.normal(size=(6, 4, 5)) * 3, RANDOM.integers(4, size=(6, 5))
SOFT = RANDOM.dirichlet(np.ones(4), (6, 5)).transpose(0, 2, 1)


def run(kind, options, x, label, tops='top: "out"', phase=caffe.TRAIN):
    shapes = " ".join(f"shape {{ dim: {list(array.shape)} }}" for array in (x, label))
    with open("net.prototxt", "w") as file:
        file.write(
            f'force_backward: true layer {{ type: "Input" top: "x" top: "label" input_param {{ {shapes} }} }}'
            f'layer {{ name: "it" type: "{kind}" bottom: "x" bottom: "label" {tops} {options} }}'
        )
    net = caffe.Net("net.prototxt", phase)
    net.forward(x=x, label=label)
    return net


@pytest.mark.parametrize(
    ("options", "smoothing", "weights", "ignored"),
    [
        ("", 0.1, 1, -1),
        ("", 1, 1, -1),
        ("ignore_label: 2", 0.3, 1, 2),
        ("class_weight: [1, 2, 0, 0.5]", 0.2, [[1], [2], [0], [0.5]], -1),
        ("soft_labels: true", 0, 1, -1),
        ("soft_labels: true class_weight: [1, 2, 0, 0.5]", 0.2, [[1], [2], [0], [0.5]], -1),
    ],
)
def test_the_loss_and_its_gradient(options, smoothing, weights, ignored):
    is_soft, counted = "soft" in options, ignored != LABELS[:, None]
    options = f"loss_param {{ label_smoothing: {smoothing} {options} }}"
    net = run("SoftmaxWithLoss", options, SCORES, SOFT if is_soft else LABELS)
    net.backward()
    given = SOFT if is_soft else np.eye(4)[LABELS].transpose(0, 2, 1)
    targets = ((1 - smoothing) * given + smoothing / 4) * weights * counted / counted.sum()

    def loss(x):
        return -(targets * (x - np.log(np.exp(x).sum(1, keepdims=True)))).sum()

    nudges = 1e-6 * np.eye(SCORES.size).reshape(-1, *SCORES.shape)
    slopes = [(loss(SCORES + nudge) - loss(SCORES - nudge)) / 2e-6 for nudge in nudges]
    assert net.blobs["out"].data == pytest.approx(loss(SCORES), rel=1e-5)
    np.testing.assert_allclose(net.blobs["x"].diff.ravel(), slopes, atol=1e-6)


def mixup(x, label, alpha=0.2, phase=caffe.TRAIN):
    options = f"mixup_param {{ num_classes: 4 alpha: {alpha} }}"
    return run("Mixup", options, x, label, 'top: "mixed" top: "targets"', phase)


@pytest.mark.parametrize("alpha", [0.2, 2])
def test_mixup_blends_images_and_labels_alike(alpha):
    x, label = np.random.default_rng(1).normal(size=(4000, 3)), np.arange(4000) % 4
    net = mixup(x, label, alpha)
    shares = net.blobs["targets"].data[np.arange(4000), label][:, None].copy()
    for name, whole in ("mixed", x), ("targets", np.eye(4)[label]):
        expected = shares * whole + (1 - shares) * np.roll(whole, 1, 0)
        np.testing.assert_allclose(net.blobs[name].data, expected, atol=1e-6)
    assert shares.mean() == pytest.approx(0.5, abs=0.03)
    assert shares.var() == pytest.approx(1 / (8 * alpha + 4), rel=0.1)  # of the beta distribution
    assert (net.forward()["targets"][np.arange(4000), label] != shares.ravel()).mean() > 0.9


def test_mixup_leaves_the_images_of_a_test_alone():
    net = mixup(SCORES, LABELS[:, 0], phase=caffe.TEST)
    np.testing.assert_array_equal(net.blobs["mixed"].data, SCORES.astype(np.float32))
    np.testing.assert_array_equal(net.blobs["targets"].data, np.eye(4)[LABELS[:, 0]])


@pytest.mark.parametrize(
    ("kind", "options", "label", "message"),
    [
        ("SoftmaxWithLoss", "label_smoothing: 10", LABELS, "label_smoothing must be at least 0 and at most"),
        ("SoftmaxWithLoss", "soft_labels: true", LABELS, "need labels of that shape"),
        ("SoftmaxWithLoss", "soft_labels: true", SOFT * 9, "soft_labels are probabilities"),
        ("SoftmaxWithLoss", "soft_labels: true ignore_label: 1", SOFT, "not both"),
        ("EuclideanLoss", "label_smoothing: 0.1", SOFT, "works only in SoftmaxWithLoss"),
    ],
)
def test_refusals(kind, options, label, message):
    with pytest.raises(Error, match=message):
        run(kind, f"loss_param {{ {options} }}", SCORES, label)


def test_mixup_refuses_a_label_past_its_classes():
    with pytest.raises(Error, match="label"):
        mixup(SCORES, np.arange(6))
