"""On a GPU, small work takes fewer launches, and gives the same values."""

import numpy as np
import pytest
from devices.drivers import mock_device
from passes import published

from demitasse import ops
from demitasse.devices.base import GpuTraits
from demitasse.ops.pooling import MaxPool, MaxPoolGradient
from demitasse.ops.reduction import Softmax
from demitasse.runtime.trial import Trial
from demitasse.runtime.tuning import supported
from demitasse.selftest import step_checks, steps
from demitasse.selftest.steps import _values

GPU = published.TARGETS["gpu"].traits


def kinds(*tensors):
    return [type(step.op) for step in step_checks.lower(list(tensors), GPU)]


@pytest.mark.parametrize(
    ("shape", "axis", "is_one_op"),
    [
        ((64, 10), 1, True),
        ((2, 7, 1, 1), 1, True),
        ((2, 7, 3), 1, False),
        ((1, 9999), 1, False),
        ((9999, 99), 1, False),
    ],
)
def test_a_softmax_is_one_op_if_it_is_small_and_along_rows(shape, axis, is_one_op):
    assert (kinds(ops.softmax(_values(*shape), axis)) == [Softmax]) == is_one_op


def test_what_only_looks_like_a_softmax_stays():
    x, y = _values(5, 5), _values(5, 5)
    of_others, down = ops.exp(x - ops.largest(y, [1])), ops.exp(x - ops.largest(x, [0]))
    powers = ops.exp(x - ops.largest(x, [1]))
    pairs = (of_others, of_others), (down, down), (powers, down), (y, powers)
    assert Softmax not in kinds(*(top / ops.total(bottom, [1]) for top, bottom in pairs))


def test_a_softmax_of_extreme_scores(device):
    gpu = device if isinstance(device.traits, GpuTraits) else mock_device("cuda")
    scores = [[1e30, 0, -1e30], [-900, -900, -np.inf], [np.nan, 0, 1], [np.inf, 0, 1], [-np.inf] * 3]
    (step,) = step_checks.lower([ops.softmax(ops.table(np.float32(scores)), 1)], gpu.traits)
    for candidate in supported(step, gpu):
        (shares,) = Trial(step, gpu).run(candidate.build())
        np.testing.assert_allclose(shares, [[1, 0, 0], [0.5, 0.5, 0], *[[np.nan] * 3] * 3], rtol=1e-6)


@pytest.mark.parametrize(("batch", "copies"), [(3, 0), (3000, 2)])
def test_only_large_pooling_has_copies_before_a_fully_connected_layer(batch, copies):
    found = kinds(*steps._flattened_pooling((batch, 12, 6, 4)))
    assert {MaxPool, MaxPoolGradient} < set(found)
    assert len(found) == 3 + copies
