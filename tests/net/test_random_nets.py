"""Fused, laid-out, compiled plans against the float64 reference, and the reference against calculus."""

import numpy as np
import pytest
from net.random_nets import RandomNet

import caffe
from demitasse.devices.precision import TOLERANCES
from demitasse.net.loading import load_net
from demitasse.net.node import Tape
from demitasse.ops import reference
from demitasse.runtime.tuning import Options

QUICK_SEEDS = range(3)


def by_reference(net, start, actions=None):
    """All that the actions, or both passes, assign from the variables' values in `start`."""
    tape = Tape()
    for action in actions or [*net.forward_actions(), *net.backward_actions()]:
        action.trace(tape)
    results = reference.evaluate(list(tape.assignments.values()), lambda v: start.get(v, v.read()))
    return {variable: values.reshape(-1) for variable, values in zip(tape.assignments, results)}


def random_net(seed, **options):
    caffe.set_random_seed(seed)
    net = load_net(RandomNet(seed).definition(), caffe.TRAIN, **options)
    net.blobs["data"].values.write(np.random.default_rng(seed).standard_normal(net.blobs["data"].shape))
    return net


def assert_close(actual, expected, name, floor=1e-3):
    assert np.abs(actual - expected).max() <= 1e-4 * max(np.abs(expected).max(), floor), name


def both_passes(net):
    """The name, values and reference values of each blob and gradient, and the least scale to judge them by.

    The backward pass's reference starts from what the forward pass stored. So both take the same side of
    every kink and tie, and need no tolerance for that.
    """
    blobs = [*net.blobs.values(), *(parameter.blob for parameter in net.parameters)]
    expected = by_reference(net, {}, net.forward_actions())
    net.forward()
    assert all(blob.values in expected for name, blob in net.blobs.items() if name.startswith("loss"))
    # BatchNorm's running mean of values that are centred already is only their rounding.
    floors = {p.blob: np.abs(p.node.bottoms[0].values.read()).max() / 20 for p in net.parameters}
    for blob in blobs:
        if blob.values in expected:
            yield blob.values.name, blob.values.read(), expected[blob.values], floors.get(blob, 1e-3)
    expected = by_reference(net, {}, net.backward_actions())
    net.backward()
    assert net.blobs["data"].gradients in expected
    # Likewise a gradient that is zero in exact arithmetic, like a bias's below BatchNorm.
    floor = max(np.abs(expected.get(blob.gradients, 0)).max() for blob in blobs) / 20
    for blob in blobs:
        if blob.gradients in expected:
            yield blob.gradients.name, blob.gradients.read(), expected[blob.gradients], floor


@pytest.mark.parametrize(
    "seed", [*QUICK_SEEDS, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 25))]
)
def test_the_plan_equals_the_reference_in_every_blob_and_gradient(seed):
    net = random_net(seed)
    for _ in range(2):  # the second round starts from stored layouts and adds to the gradients
        for name, actual, expected, floor in both_passes(net):
            assert_close(actual, expected, name, floor)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_lower_precisions_stay_near_the_reference_in_every_blob_and_gradient(seed, device):
    if len(device.traits.precisions) == 1:
        pytest.skip(f"{device.name} has only float32")
    for precision in device.traits.precisions[1:]:
        net = random_net(seed, options=Options(precision=precision))
        for _ in range(2):
            for name, actual, expected, floor in both_passes(net):
                scale = max(np.linalg.norm(expected), floor * expected.size**0.5)
                assert np.linalg.norm(actual - expected) <= 2 * TOLERANCES[precision] * scale, (
                    precision,
                    name,
                )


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
