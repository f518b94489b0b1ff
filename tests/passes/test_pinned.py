"""Which steps well-known nets are fused into, and how many bytes they touch.

After a change that is meant to alter them, run with REPIN=1 and read the difference.
"""

import os
from pathlib import Path

import pytest
from passes import published


@pytest.mark.parametrize("mode", ["inference", "training", "lean_training"])
@pytest.mark.parametrize("name", ["lenet", "resnet50", "googlenet", "mobilenet_v2"])
def test_the_plans_are_as_pinned(name, mode):
    plan = getattr(published, mode)
    text = "\n".join(
        f"{target}: {published.summary(plan(name, target).steps)}" for target in published.TARGETS
    )
    path = Path(__file__).with_name("pinned") / f"{name}_{mode}.txt"
    if os.environ.get("REPIN"):
        path.write_text(text)
    assert text == path.read_text()
