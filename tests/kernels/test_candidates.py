"""Every candidate of every op case, against the float64 reference."""

import pytest

from demitasse.selftest import steps, suite


@pytest.mark.parametrize("case", steps.CASES)
def test_every_candidate_matches_the_reference(case, device):
    checks = list(suite.groups()[f"op: {case}"](device))
    assert checks
    for _, check in checks:
        check()
