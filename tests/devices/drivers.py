"""Drivers for the tests: the mock, and those that .ci/drivers installs."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from demitasse.devices import cuda, hip
from demitasse.devices.cuda_like.api import bind_compiler, bind_driver

_INSTALLED = Path(__file__).parents[2] / ".drivers"
_folder = tempfile.TemporaryDirectory(prefix="demitasse-mock-")


def require(present, what):
    """In CI nothing may be missing."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def require_packages(*names):
    for name in names:
        require(any(importlib.metadata.distributions(name=name)), f"the package {name}")


def installed(name):
    require((_INSTALLED / name).exists(), f".drivers/{name}, which .ci/drivers installs,")
    return _INSTALLED / name


def builder():
    require(shutil.which("c++"), "a C++ compiler")
    require_packages("cuda-pathfinder", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime")
    return importlib.import_module("devices.stand_ins.build")


@functools.cache
def mock_settings():
    """The environment in which a child process finds two mock cards, through CUDA and through HIP."""
    return builder().mock(Path(_folder.name))


def mock_library(name="libcuda.so.1"):
    """Its calls go to the other mocks, even if another test has loaded the real NVRTC."""
    return ctypes.CDLL(str(Path(mock_settings()["LD_LIBRARY_PATH"], name)), os.RTLD_DEEPBIND)


def mock_variable(name):
    """A counter or a setting of the mock driver."""
    return ctypes.c_long.in_dll(mock_library(), f"mock_{name}")


def count(name):
    return mock_variable(name).value


@contextlib.contextmanager
def mock_set(name, value):
    variable = mock_variable(name)
    before, variable.value = variable.value, value
    try:
        yield
    finally:
        variable.value = before


def mock_card(back_end, ordinal=0):
    driver = bind_driver(mock_library("libamdhip64.so" if back_end == "hip" else "libcuda.so.1"), back_end)
    driver.initialize(0)
    if back_end == "hip":
        return hip.describe(driver, ordinal)
    return cuda.describe(driver, bind_compiler(mock_library("libnvrtc.so.13"), "cuda"), ordinal)


def mock_device(back_end, ordinal=0):
    """A new device on a mock card. Discovery in this process does not see these cards."""
    with patch.dict(os.environ, ROCM_PATH=mock_settings()["ROCM_PATH"]):
        return mock_card(back_end, ordinal).open(f"{back_end}:{ordinal}")


def run_python(*arguments, python=sys.executable, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "DEMITASSE_DEVICES"}
    return subprocess.run([python, *arguments], env=environment | settings, capture_output=True, text=True)
