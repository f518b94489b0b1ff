"""The GPU's direct convolution."""

import pytest

from demitasse.devices.base import GpuTraits
from demitasse.kernels import registry
from demitasse.ops.window import MAX_EXTENT
from demitasse.selftest import step_checks, steps

GPU = GpuTraits(1024, 48 << 10, 132)


@pytest.mark.parametrize(
    ("images", "is_offered"),
    [((1, 1, MAX_EXTENT), True), ((1, 1, MAX_EXTENT + 9), False), ((MAX_EXTENT + 1, 1, 3), False)],
)
def test_weight_gradients_of_more_than_a_window_holds_are_left_to_other_kernels(images, is_offered):
    (step,) = [step for step in step_checks.lower(steps.convolution(images, 4, (3,))[2:], GPU) if step.op]
    candidates = registry.candidates(step, GPU)
    assert all(candidate.build() for candidate in candidates)
    assert any(candidate.name.startswith("direct") for candidate in candidates) == is_offered
