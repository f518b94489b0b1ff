import gzip
import json
import re
import struct
from pathlib import Path

import pytest
from workloads.wrong_kernels import plant

from demitasse.cli.main import main
from demitasse.errors import FileError
from demitasse.workloads.dl_mnist import nets

# In float64, from the original's weights and MNIST's first digit.
SUMS = {"nw_1.1": 8.509137e27, "nw_1.2": 6.703396e16, "nw_1.3": 6.020711e14, "nw_2": 3.466915e23}


def run(device, *flags):
    return main(["dl-mnist", "-iteration_count", "1", "-dry_run", "NO", "-device", device.name, *flags])


@pytest.mark.parametrize(
    ("name", "kind", "policy"),
    [
        ("ONEDNN_WINOGRAD", "winograd", "per_layer"),
        pytest.param("CUDNN_GEMM", "gemm", "prealloc_all", marks=pytest.mark.slow),
        pytest.param("MIOPEN_DIRECT", "direct", "per_layer", marks=pytest.mark.slow),
        pytest.param("CUDNN_IMPLICIT_GEMM", "implicit_gemm", "prealloc_all", marks=pytest.mark.slow),
    ],
)
def test_the_sums_under_each_kind_of_kernel(name, kind, policy, device, capsys, monkeypatch):
    monkeypatch.setenv("ONEDNN_VERBOSE", "1")
    flags = ["-conv_algo", name, "-tensor_mgmt", policy, "-json", "result.json", "-trace", "func,mem,conv"]
    assert run(device, *flags) == 0
    output = capsys.readouterr().out
    sums = {net: float(total) for net, total in re.findall(r"(\S+) output sum: (\S+)", output)}
    assert sums == pytest.approx(SUMS, rel=1e-4)
    assert all(words in output for words in ("BEGIN FUNC - ", "MEM_SIZE - ", "TIMER -  exec_time"))
    assert output.splitlines()[-1].startswith("dl-mnist - total time for whole calculation: ")
    assert output.count("onednn_verbose,v1,primitive,exec,") == 25
    results = json.loads(Path("result.json").read_text())["nets"]
    assert sum(layer["operations"] for layer in results[-1]["layers"]) == 13_809_738_240
    assert results[-1]["layers"][-1]["kind"] == kind
    for net in results:
        is_confessed = f"{net['name']}: no {kind} kernel" in output
        assert is_confessed == any(layer["kind"] != kind for layer in net["layers"])


@pytest.mark.slow
def test_a_wrong_kernel_fails_the_run(device, monkeypatch, capsys):
    plant(monkeypatch)
    assert run(device, "-conv_algo", "CUDNN_DIRECT") == 255
    assert "check: FAILED" in capsys.readouterr().out


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_only_the_first_image_is_read(pack):
    pixels = bytes(range(196)) * 4
    Path("images").write_bytes(pack(struct.pack(">4I", 2051, 60000, 28, 28) + pixels))
    assert nets.first_image(Path("images")).tolist() == list(pixels)


@pytest.mark.parametrize("header", [(2051, 0, 28, 28), (2051, 1, 14, 56), (2049, 784), (2051, 9, 29, 29), ()])
def test_other_files_are_refused(header):
    Path("images").write_bytes(struct.pack(f">{len(header)}I", *header) + bytes(784))
    with pytest.raises(FileError, match="images"):
        nets.first_image(Path("images"))


@pytest.mark.parametrize("start", [".", "CUDA/build"])
@pytest.mark.parametrize("name", ["train-images.idx3-ubyte", "train-images.idx3-ubyte.dat"])
def test_the_originals_folder_of_data_is_found(start, name, device, monkeypatch, capsys):
    for folder in ("datasets", start):
        Path(folder).mkdir(parents=True, exist_ok=True)
    Path("datasets", name).write_bytes(b"not images")
    monkeypatch.chdir(start)
    assert run(device) == 255
    assert str(Path("datasets", name)) in capsys.readouterr().err


def test_a_missing_data_set_fails_as_the_original_does(device, capsys):
    assert run(device, "-dataset", "nowhere") == 255
    assert "Workload execution failed" in capsys.readouterr().err
