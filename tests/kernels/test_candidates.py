"""Every candidate of every op case, against the float64 reference."""

from dataclasses import replace

import pytest

from demitasse.errors import DeviceError
from demitasse.kernels import registry
from demitasse.runtime.trial import Trial
from demitasse.selftest import step_checks, steps, suite


@pytest.mark.parametrize("case", steps.CASES)
def test_every_candidate_matches_the_reference(case, device):
    checks = list(suite.groups()[f"op: {case}"](device))
    assert checks
    for _, check in checks:
        check()


def test_a_kernel_that_swaps_two_operands_is_caught(device):
    (step,) = step_checks.lower([steps._values(5, 7) - steps._values(5, 7)], device.traits)
    swapped = registry.candidates(replace(step, operands=step.operands[::-1]), device.traits)[0]
    with pytest.raises(DeviceError, match="is off by"):
        step_checks.check(Trial(step, device), swapped)
