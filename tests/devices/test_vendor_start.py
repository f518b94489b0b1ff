"""A library of NVIDIA's that is installed and does not start is not left out in silence."""

import subprocess
from types import SimpleNamespace

import pytest
from devices.drivers import mock_device, mock_settings

from demitasse.devices import libraries
from demitasse.errors import DeviceError, UnsupportedError
from demitasse.kernels.vendor import cudnn_calls, nvidia


def unknown_name(name):
    raise ValueError(f"Unsupported library name: {name!r}")


def missing_file(name):
    return SimpleNamespace(abs_path="absent/libcudnn.so.9")


def missing_calls(name):
    return SimpleNamespace(abs_path=f"{mock_settings()['LD_LIBRARY_PATH']}/libcuda.so.1")


@pytest.mark.parametrize(
    ("find", "cause"),
    [
        (unknown_name, "Unsupported library"),
        (missing_file, "absent/"),
        (missing_calls, "cudnnGetErrorString"),
    ],
)
def test_one_warning_names_the_cause(find, cause, warned, monkeypatch):
    card, starter = (
        mock_device("cuda"),
        nvidia.Starter("cudnn", cudnn_calls.SIGNATURES, "cudnnGetErrorString"),
    )
    monkeypatch.setattr("cuda.pathfinder.load_nvidia_dynamic_lib", find)
    for _ in range(2):
        with pytest.raises(UnsupportedError, match=cause):
            starter.handle(card)
    (warning,) = warned
    assert "cudnn is installed, but does not start on cuda:0" in warning
    assert cause in warning


@pytest.mark.parametrize(("status", "warnings"), [("SUBLIBRARY_LOADING_FAILED", 1), ("NOT_SUPPORTED", 0)])
def test_a_part_that_fails_to_load_later_is_reported_too(status, warnings, warned, monkeypatch, tmp_path):
    mock_settings()  # which needs the same compiler and packages
    source = f"""
        const char *cudnnGetErrorString(int status) {{ return "CUDNN_STATUS_{status}"; }}
        int cudnnConvolutionForward(void) {{ return 1; }}"""
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-xc", "-", "-o", "cudnn.so"], input=source.encode(), check=True
    )
    found = SimpleNamespace(abs_path=str(tmp_path / "cudnn.so"))
    monkeypatch.setattr("cuda.pathfinder.load_nvidia_dynamic_lib", lambda name: found)
    library = nvidia.Library("cudnn", {"ConvolutionForward": ""}, "cudnnGetErrorString")
    for _ in range(2):
        with pytest.raises(DeviceError, match=status):
            library("ConvolutionForward")
    assert len(warned) == warnings


def test_the_packages_for_cuda_12_count(monkeypatch, tmp_path):
    for package in ("nvidia_cudnn_cu12", "nvidia_cublas_cu12"):
        (tmp_path / f"{package}-9.dist-info").mkdir()
        (tmp_path / f"{package}-9.dist-info" / "METADATA").write_text(f"Name: {package}\nVersion: 9\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("DEMITASSE_VENDOR_LIBRARIES", raising=False)
    assert libraries.installed("cudnn", "cublasLt") == ("cudnn", "cublasLt")
