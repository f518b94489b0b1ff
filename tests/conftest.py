"""`pytest --device cuda:0`, or DEMITASSE_TEST_DEVICE=cuda:0, runs the tests on that device."""

import importlib.util
import logging
import os
import re

import pytest

from demitasse.devices import selection
from demitasse.layers import randomness
from demitasse.log import log

# pyproject.toml leaves these out where they have no wheels.
NOT_EVERYWHERE = re.compile(r"No module named '(cuda|h5py|lmdb|mpi4py|onnxruntime)'")


def pytest_addoption(parser):
    default = os.environ.get("DEMITASSE_TEST_DEVICE", "cpu")
    parser.addoption("--device", default=default, help="the device under test, such as cuda:0")


def skipped_if_a_library_is_absent(report):
    """In CI nothing may be missing."""
    if report.failed and not os.environ.get("CI"):
        absent = NOT_EVERYWHERE.search(report.longreprtext + report.capstderr + report.caplog)
        if absent and not importlib.util.find_spec(absent[1]):
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"{absent[1]} is missing")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_if_a_library_is_absent((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_if_a_library_is_absent((yield))


@pytest.fixture(scope="session")
def device(request):
    """The device under test."""
    return selection.named(request.config.getoption("--device"))


@pytest.fixture(autouse=True)
def _same_start(device):
    """Each test starts on the device under test, with the same seed, whatever the one before it did."""
    selection.make_current(device)
    randomness.seed(0)
    log.setLevel(logging.INFO)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def warned():
    """The texts of the warnings logged so far."""
    texts = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: texts.append(record.getMessage())
    log.addHandler(handler)
    yield texts
    log.removeHandler(handler)
