"""The calls and constants that we bind, against NVIDIA's headers."""

import importlib.metadata
import re

from devices.drivers import installed, require_packages

from demitasse.kernels.vendor import cublaslt, cudnn_calls

_OBJECTS = r"\*|\[\]|Handle_t|Descriptor_t|Desc_t|Layout_t|Preference_t|Stream_t"


def headers(*packages):
    """Those of cuDNN and cuBLAS, and of some packages."""
    require_packages(*packages)
    files = [file.locate() for package in packages for file in importlib.metadata.files(package)]
    files += sorted(installed("nvidia-headers").rglob("*.h"))
    text = "".join(file.read_text(errors="replace") for file in files if file.suffix == ".h")
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)


def letter(parameter):
    kinds = {_OBJECTS: "p", "size_t|int64_t": "n", "double": "d", "": "i"}
    return next(letter for pattern, letter in kinds.items() if re.search(pattern, parameter))


def check(text, prefix, signatures, constants):
    for call, letters in signatures.items():
        declared = re.search(rf"WINAPI\s+{prefix}{call}\s*\((.*?)\)", text, re.S)
        assert "".join(map(letter, declared[1].split(","))) == letters, call
    for name, value in constants.items():
        members = re.search(rf"enum[^{{;]*{{([^}}]*?\b{name}\b[^,}}]*)", text)[1].split(",")
        given = re.search(r"=\s*(\d+)", members[-1])
        assert (int(given[1]) if given else len(members) - 1) == value, name


def test_cudnn():
    constants = {f"CUDNN_{name}": value for name, value in cudnn_calls.CONSTANTS.items()}
    check(headers(), "cudnn", cudnn_calls.SIGNATURES, constants)


def test_cublaslt():
    check(headers("nvidia-cuda-runtime"), "cublasLt", cublaslt.SIGNATURES, cublaslt.CONSTANTS)
