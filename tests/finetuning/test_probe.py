"""The closed forms of the probe, against fitting again without each picture."""

import numpy as np
import pytest

from demitasse.finetuning import probe
from demitasse.finetuning.probe import Probe


def clusters(count, width):
    random = np.random.default_rng(0)
    labels = np.arange(count) % 3
    return random.normal(size=(count, width)) + 4 * np.eye(3, width)[labels] + 10, labels


@pytest.mark.parametrize(("count", "width"), [(20, 5), (11, 40)])
def test_scores_without_a_picture_are_those_of_a_new_fit(count, width, monkeypatch):
    monkeypatch.setattr(probe, "_PENALTIES", [0.3])
    features, labels = clusters(count, width)
    changed = features[:4, ::-1]
    penalty, expected = 0.3 * features.var(0).sum(), []
    for index, row in enumerate(changed):
        x, y = np.delete(features, index, 0), np.delete(np.eye(3)[labels], index, 0)
        centred = x - x.mean(0)
        weights = np.linalg.solve(centred.T @ centred + penalty * np.eye(width), centred.T @ y)
        expected.append((row - x.mean(0)) @ weights + y.mean(0))
    np.testing.assert_allclose(Probe(features, labels, 3, 0.1).left_out_scores(changed), expected, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_the_layer_is_about_as_sure_as_the_smoothed_labels_whatever_the_scale(scale):
    features, labels = clusters(90, 8)
    weights, bias = Probe(features * scale, labels, 3, 0.1).layer()
    powers = np.exp(features * scale @ weights.T + bias)
    assert 0.85 < (powers / powers.sum(1, keepdims=True))[range(90), labels].mean() < 0.95


@pytest.mark.parametrize("features", [np.ones((2, 4)), np.eye(2)])
def test_one_picture_of_each_class_gives_finite_weights(features):
    assert all(np.isfinite(array).all() for array in Probe(features, np.arange(2), 2, 0.1).layer())
