"""Tuning results do not outlive the kernels that they timed."""

import shutil
from pathlib import Path

import pytest
from devices.drivers import run_python

import demitasse

SCRIPT = """
from demitasse.devices import selection
from demitasse.runtime import tuning
from demitasse.selftest import step_checks, steps
def fastest(step, device, candidates, *_):
    yield print("timed")
    return candidates[0].name
tuning._fastest = fastest
device = selection.named("cpu")
device.compile = lambda kernels: {}
lowered = step_checks.lower(steps.CASES["convolution 3x3"]()[:1], device.traits)
tuning.choose(lowered, device, tuning.Options(), measure=True)
"""


@pytest.mark.slow
def test_a_changed_template_or_generator_is_timed_again(tmp_path):
    package = shutil.copytree(Path(demitasse.__file__).parent, tmp_path / "copy" / "demitasse")

    def is_timed():
        result = run_python("-c", SCRIPT, PYTHONPATH=str(package.parent), DEMITASSE_CACHE=str(tmp_path / "c"))
        assert not result.returncode, result.stderr
        return "timed" in result.stdout

    assert (is_timed(), is_timed()) == (True, False)
    for name in ("kernels/cpu/product.c", "kernels/cpu/tiles.py", "devices/common.h"):
        with (package / name).open("a") as file:
            file.write("\n")
        assert is_timed(), name
