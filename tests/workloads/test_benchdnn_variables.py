"""oneDNN's variables, and the programs' own names."""

import re
import sys
from pathlib import Path

import pytest

from demitasse.cli import main as cli
from demitasse.devices import selection
from demitasse.devices.cpu import host
from demitasse.devices.discovery import Found
from demitasse.errors import DeviceError
from demitasse.workloads.dl_mnist import algorithms
from demitasse.workloads.onednn import environment

SMALL = ["--eltwise", "3x50"]


def events(text, operation="exec"):
    return [line.split(",")[4:] for line in text.splitlines() if f",primitive,{operation}" in line]


@pytest.mark.parametrize("name", ["ONEDNN_VERBOSE", "DNNL_VERBOSE"])
def test_a_verbose_line_has_the_originals_fields(name, monkeypatch, capsys):
    monkeypatch.setenv(name, "1")
    words = "--dir=FWD_I --dt=u8:s8:u8 --attr-scales=src:common:0.5+wei:per_oc"
    words += " --attr-post-ops=relu+add:f32:per_oc"
    assert cli.main(["benchdnn", "--conv", *words.split(), "--stag=nhwc", "ic4oc4ih8kh3"]) == 0
    output = capsys.readouterr().out
    ((engine, primitive, _, *fields, milliseconds),) = events(output)
    assert (engine, primitive, float(milliseconds) > 0) == ("cpu", "convolution", True)
    assert fields == [
        "forward_inference",
        "src:u8::blocked:acdb::f0 wei:s8:a:blocked:abcd::f0 dst:u8:a:blocked:acdb::f0",
        "attr-scales:src0:0:f32+wei:1:f32 attr-post-ops:eltwise_relu+binary_add:f32:2",
        "alg:convolution_direct",
        "mb2_ic4oc4_ih8oh6kh3sh1dh0ph0_iw8ow6kw3sw1dw0pw0",
    ]
    assert "onednn_verbose,v1,primitive,info,template:operation,engine," in output


@pytest.mark.parametrize(
    ("value", "counts"),
    [
        ("0", (0, 0)),
        ("2", (1, 3)),
        ("profile_create", (1, 0)),
        ("all,filter=conv", (0, 0)),
        ("1,filter=elt", (0, 3)),
    ],
)
def test_the_levels_of_verbosity(value, counts, monkeypatch, capsys):
    monkeypatch.setenv("ONEDNN_VERBOSE", value)
    assert cli.main(["benchdnn", "--mode=P", "--fix-times-per-prb=3", *SMALL]) == 0
    output = capsys.readouterr().out
    assert (len(events(output, "create")), len(events(output))) == counts


@pytest.mark.parametrize("name", ["ONEDNN_VERBOSE", "ONEDNN_MAX_CPU_ISA", "ONEAPI_DEVICE_SELECTOR"])
def test_a_mistyped_variable_is_an_error(name, monkeypatch, capsys):
    monkeypatch.setenv(name, "profil")
    assert cli.main(["benchdnn", "--engine=gpu", *SMALL]) == 1
    assert name in capsys.readouterr().err


@pytest.mark.skipif(host.MACHINE != "x86_64", reason="the caps are for x86")
def test_the_cap_reaches_the_kernels_that_are_dumped(monkeypatch, capsys):
    for name, value in {"ONEDNN_MAX_CPU_ISA": "sse41", "ONEDNN_JIT_DUMP": "1", "ONEDNN_VERBOSE": "1"}.items():
        monkeypatch.setenv(name, value)
    assert cli.main(["benchdnn", *SMALL]) == 0
    assert ",isa:sse2\n" in capsys.readouterr().out
    (source,) = Path().glob("dnnl_dump_cpu_map.*.c")
    assert re.search(r"#define LANES 4\b", source.read_text())
    assert source.with_suffix(".bin").stat().st_size


@pytest.mark.skipif(host.MACHINE != "x86_64", reason="the caps are for x86")
def test_a_cap_leaves_out_later_extensions(monkeypatch):
    monkeypatch.setattr(host, "byte_products", lambda _: ("avx512_vnni", "amx"))
    monkeypatch.setattr(environment, "_capped", environment.CpuDevice)
    for cap, products in {"AVX512_CORE": (), "AVX512_CORE_VNNI": ("avx512_vnni",)}.items():
        monkeypatch.setenv("DNNL_MAX_CPU_ISA", cap)
        traits = environment.limited(selection.named("cpu")).traits
        assert (traits.byte_products, traits.precisions) == (products, ("fp32",))


@pytest.fixture
def cards(monkeypatch):
    """Opening one of these gives its name."""
    found = {"cuda": {"cuda:0": True, "cuda:1": True}, "hip": {"hip:0": True}, "opencl": {"opencl:0": False}}

    def survey(back_end):
        devices = {name: Found(name, str, is_gpu) for name, is_gpu in found.get(back_end, {}).items()}
        return selection.Survey(devices, "" if devices else "no driver")

    monkeypatch.setattr(selection, "survey", survey)
    monkeypatch.setattr(selection, "named", str)


@pytest.mark.parametrize(
    ("selector", "name"),
    [
        ("cuda:gpu", "cuda:0"),
        ("hip:gpu", "hip:0"),
        ("CUDA:1", "cuda:1"),
        ("*:gpu;!cuda:*", "hip:0"),
        ("!cuda:0", "cuda:1"),
    ],
)
def test_the_selector_chooses_the_back_end(selector, name, cards, monkeypatch):
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", selector)
    assert environment.gpu(0) == algorithms.device_for("sycl", "ONEDNN_AUTO")[0] == name


@pytest.mark.parametrize("selector", ["level_zero:gpu", "opencl:gpu", "hip:1"])
def test_a_selector_never_falls_back(selector, cards, monkeypatch):
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", selector)
    with pytest.raises(DeviceError, match="no such device"):
        algorithms.device_for("sycl", None)


def test_a_programs_name_chooses_its_back_end(cards, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["bin/dl-mnist-hip", "-dry_run", "NO"])
    assert cli._command_line() == ["dl-mnist", "-back_end=hip", "-dry_run", "NO"]
    assert algorithms.device_for("hip", "CUDNN_GEMM") == ("hip:0", "")
    assert algorithms.device_for("sycl", None)[1] == "there is no sycl GPU"
