"""Every layer against the float64 reference, and its gradients against finite differences."""

import numpy as np
import pytest

from demitasse.errors import ModelError
from demitasse.layers import registry
from demitasse.layers.layer import HostLayer
from demitasse.selftest import layers
from demitasse.selftest.layer_case import Case

each_case = pytest.mark.parametrize("case", layers.cases(), ids=lambda case: case.name)
STEP = 1e-6


def test_every_computing_layer_has_a_case():
    computing = {
        name
        for name, factory in registry.types().items()
        if name != "Python"
        and not name.endswith("Data")
        and not (isinstance(factory, type) and issubclass(factory, HostLayer))
    }
    assert computing - {case.type for case in layers.cases()} == set()


def test_names_are_unique():
    assert len({case.name for case in layers.cases()}) == len(layers.cases())


@each_case
def test_device_matches_the_reference(case, device):
    assert layers.check(case, device) <= layers.TOLERANCE


def test_a_net_that_computes_nothing_does_not_pass():
    with pytest.raises(ModelError, match="nothing"):
        layers.check_net(Case("Flatten").net())


@pytest.mark.parametrize(
    "case", [case for case in layers.cases() if case.true_gradients], ids=lambda case: case.name
)
def test_gradients_match_finite_differences(case):
    net = case.net()
    node, random = net.nodes[-1], np.random.default_rng(0)
    diffs = [blob.gradients.read().copy() for blob in node.tops]
    written = layers.reference(net)

    def objective(replaced):
        values = {**replaced, **layers.reference(net, replaced, backward=False)}
        return sum(values[blob.values] @ diff for blob, diff in zip(node.tops, diffs))

    blobs = [b for i, b in enumerate(node.bottoms) if case.has_gradient(i) and node.propagates_down[i]]
    blobs += [blob for index, blob in enumerate(node.layer.blobs) if index not in node.layer.statistics]
    for blob in blobs:
        gradient = diffs[0] if node.layer.shares_gradients else written[blob.gradients]
        values = blob.values.read().astype(np.float64)
        for direction in random.standard_normal((2, blob.count)):
            above, below = (objective({blob.values: values + step * direction}) for step in (STEP, -STEP))
            # ContrastiveLoss, as in Caffe, is off by 1e-4 over the distance.
            allowed = 1e-4 * np.linalg.norm(gradient) + 1e-8
            assert abs((above - below) / (2 * STEP) - gradient @ direction) <= allowed
