"""Fused, laid-out, compiled plans against the float64 reference, and the reference against calculus."""

import numpy as np
import pytest
from net.random_nets import RandomNet

import caffe
from demitasse.net.loading import load_net
from demitasse.net.node import Recording
from demitasse.ops import reference
from demitasse.plan.tuning import Options
from demitasse.plan.variable import Variable

QUICK_SEEDS = range(3)


def by_reference(net, start):
    """All that a forward and a backward pass assign, from the variables' values in `start`."""
    recording = Recording()
    for action in [*net.forward_actions(), *net.backward_actions()]:
        action.trace(recording)
    results = reference.evaluate(list(recording.assignments.values()), lambda v: start.get(v, v.read()))
    return {variable: values.reshape(-1) for variable, values in zip(recording.assignments, results)}


def random_net(seed, **options):
    caffe.set_random_seed(seed)
    net = load_net(RandomNet(seed).definition(), caffe.TRAIN, **options)
    net.blobs["data"].values.write(np.random.default_rng(seed).standard_normal(net.blobs["data"].shape))
    return net


def assert_close(actual, expected, name, floor=1e-3):
    assert np.abs(actual - expected).max() <= 1e-4 * max(np.abs(expected).max(), floor), name


@pytest.mark.parametrize(
    "seed", [*QUICK_SEEDS, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 25))]
)
def test_the_plan_equals_the_reference_in_every_blob_and_gradient(seed):
    net = random_net(seed)
    blobs = [*net.blobs.values(), *(parameter.blob for parameter in net.parameters)]
    for _ in range(2):  # the second round starts from stored layouts and adds to the gradients
        expected = by_reference(net, {})
        net.forward()
        net.backward()
        # A gradient that is zero in exact arithmetic, like a bias's below BatchNorm, is the others' rounding.
        floor = max(np.abs(expected.get(blob.gradients, 0)).max() for blob in blobs) / 20
        # Likewise BatchNorm's running mean of values that are centred already.
        statistics = {p.blob: p.node.bottoms[0] for p in net.parameters}
        for blob in blobs:
            if blob.values in expected:
                least = np.abs(statistics[blob].values.read()).max() / 20 if blob in statistics else 1e-3
                assert_close(blob.values.read(), expected[blob.values], blob.values.name, least)
            if blob.gradients in expected:
                assert_close(blob.gradients.read(), expected[blob.gradients], blob.gradients.name, floor)
        assert all(blob.values in expected for name, blob in net.blobs.items() if name.startswith("loss"))
        assert net.blobs["data"].gradients in expected


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_the_lowest_precision_stays_near_the_reference(seed, device):
    """By all blobs' norm, since rounding moves a few values across kinks."""
    net = random_net(seed, options=Options(precision=device.traits.precisions[-1]))
    for _ in range(2):
        expected = by_reference(net, {})
        net.forward()
        net.backward()
        for kind in ("values", "gradients"):
            variables = [v for blob in net.blobs.values() if (v := getattr(blob, kind)) in expected]
            actual, wanted = (
                np.concatenate(list(map(get, variables))) for get in (Variable.read, expected.get)
            )
            assert np.linalg.norm(actual - wanted) <= 0.1 * np.linalg.norm(wanted), kind


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_keeping_only_the_outputs_changes_no_answer(seed):
    expected = by_reference(full := random_net(seed), {})
    lean = random_net(seed, keep=[])
    lean.forward()
    for name in full.outputs:
        assert_close(lean.blobs[name].values.read(), expected[full.blobs[name].values], name)


@pytest.mark.parametrize("seed", range(30))
def test_the_gradients_are_the_slope_of_the_loss(seed):
    net, random, step = random_net(seed), np.random.default_rng(seed), 1e-7
    blobs = [net.blobs["data"], *(p.blob for p in net.parameters if p.index not in p.node.layer.statistics)]
    directions = {blob: random.standard_normal(blob.count) for blob in blobs}

    def loss(distance):
        values = by_reference(net, {b.values: b.values.read() + distance * d for b, d in directions.items()})
        return sum(
            w * values[top.values].sum() for n in net.nodes for top, w in zip(n.tops, n.loss_weights) if w
        )

    gradients = by_reference(net, {})
    slope = sum(gradients[blob.gradients] @ direction for blob, direction in directions.items())
    assert slope == pytest.approx((loss(step) - loss(-step)) / (2 * step), rel=1e-4, abs=1e-5)
