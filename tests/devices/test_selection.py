import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from devices.drivers import run_python

from demitasse.cli.main import main
from demitasse.devices import selection
from demitasse.devices.discovery import Found, unreadable
from demitasse.errors import DeviceError


def card(description="Tesla", address="", driver="a driver", **facts):
    return Found(
        description, lambda name: SimpleNamespace(name=name), address=address, driver=driver, **facts
    )


@pytest.fixture
def machine(monkeypatch):
    """Replaces the back ends. Each is given its devices, or what it raises. Returns the probed ones."""

    def install(**back_ends):
        probed = []
        for name in selection.BACK_ENDS:

            def discover(name=name):
                probed.append(name)
                if isinstance(back_ends.get(name), Exception):
                    raise back_ends[name]
                return back_ends.get(name, [])

            monkeypatch.setitem(sys.modules, f"demitasse.devices.{name}", SimpleNamespace(discover=discover))
        return probed

    monkeypatch.delenv("DEMITASSE_DEVICES", raising=False)
    monkeypatch.setattr(selection, "_opened", {})
    selection.survey.cache_clear()
    yield install
    selection.survey.cache_clear()


@pytest.mark.parametrize(
    ("back_ends", "expected"),
    [
        ({"cuda": [card("A", "1")], "opencl": [card("gfx", "2"), card("B", "1")]}, "cuda:0 opencl:0"),
        ({"cuda": [card("A", "1")], "opencl": [card("A", "2")]}, "cuda:0 opencl:0"),
        ({"cuda": [card("A", "1")], "opencl": [card(" a"), card("A")]}, "cuda:0 opencl:1"),
        ({"opencl": [card(), card()], "sycl": [card(), card()]}, "opencl:0 opencl:1"),
        ({"opencl": [card(driver="vendor's"), card(driver="Mesa")]}, "opencl:0"),
        ({"hip": [card("A", "1"), card("A", "1")], "opencl": [card("B", "1")] * 2}, "hip:0 hip:1"),
        ({"cuda": [card("A", "1", problem="too old")], "opencl": [card("A", "1")]}, "opencl:0"),
        (  # AMD's query has no domain
            {"hip": [card("MI", f"000{n}:02:00") for n in (0, 1)], "opencl": [card("gfx", ":02:00")] * 2},
            "hip:0 hip:1",
        ),
        ({"hip": [card("MI", "0000:02:00")], "opencl": [card("MI", ":12:00")]}, "hip:0 opencl:0"),
        ({"hip": [card("MI", "1")], "opencl": [card("gfx", "1")], "sycl": [card("gfx")]}, "hip:0"),
        (
            {"hip": [card("Radeon RX 6800", "1")], "opencl": [card("Radeon RX 6800 (navi21, LLVM 15)")]},
            "hip:0",
        ),
        ({"hip": [card("Radeon RX 6800", "1")], "opencl": [card("Radeon RX 6800 XT")]}, "hip:0 opencl:0"),
        (
            {
                "opencl": [
                    card("Intel(R) UHD 620 [0x5917]", "1"),
                    card("Mesa Intel(R) UHD 620", driver="Mesa"),
                ]
            },
            "opencl:0",
        ),
        (
            {"cuda": [card(), card(address="2")], "opencl": [card(address="2"), card(address="1")]},
            "cuda:0 cuda:1",
        ),
        ({"cuda": [unreadable("lost"), card()], "opencl": [card("CPU", is_gpu=False)]}, "cuda:1"),
        ({"cuda": ZeroDivisionError(), "hip": DeviceError("none"), "sycl": [card()]}, "sycl:0"),
    ],
)
def test_each_card_counts_once_under_its_best_back_end(machine, back_ends, expected):
    machine(**back_ends)
    assert selection.gpu_names() == expected.split()


def test_the_first_gpu_probes_no_more_than_it_must(machine):
    probed = machine(cuda=[card()], opencl=[card("other")])
    assert selection.best().name == "cuda:0"
    assert probed == ["cuda"]


def test_without_a_gpu_the_best_is_the_cpu_and_gpu_0_is_an_error(machine):
    machine(opencl=[card(is_gpu=False)])
    assert selection.best().name == "cpu"
    with pytest.raises(DeviceError, match="there is no GPU 0: none was found"):
        selection.gpu(0)


def test_the_variable_replaces_the_list(machine, monkeypatch):
    probed = machine(cuda=[card()], opencl=[card(is_gpu=False)])
    monkeypatch.setenv("DEMITASSE_DEVICES", " OpenCL:0 , cpu,sycl:0,")
    assert [selection.gpu(number).name for number in (0, 1)] == ["opencl:0", "cpu"]
    assert probed == ["opencl"]
    with pytest.raises(DeviceError, match="there is no device sycl:0"):
        selection.gpu(2)
    with pytest.raises(DeviceError, match="no GPU -1: GPU 0 is opencl:0, GPU 1 is cpu"):
        selection.gpu(-1)
    monkeypatch.setenv("DEMITASSE_DEVICES", "0,1")
    with pytest.raises(DeviceError, match="DEMITASSE_DEVICES: there is no device named '0'"):
        selection.best()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cdua:0", "Did you mean 'cuda:0'"),
        ("cuda:-1", "Names look like cpu, cuda:0"),
        ("cache:0", "no device named"),
        ("cuda:2", "this back end has cuda:0, cuda:1"),
        ("cuda:1", r"cuda:1 \(Tesla\) cannot be used: too old"),
        ("hip:0", "no device hip:0: ROCm is missing"),
    ],
)
def test_a_missing_device_is_an_error(machine, name, message):
    machine(cuda=[card(), card(problem="too old")], hip=DeviceError("ROCm is missing"))
    with pytest.raises(DeviceError, match=message):
        selection.named(name)


def test_a_device_is_one_object_in_every_thread_and_spelling(machine):
    machine(cuda=[card()])
    with ThreadPoolExecutor(4) as threads:
        devices = list(threads.map(selection.named, ["cuda", "cuda:0", "CUDA:00", " cuda:0"]))
    assert len(set(map(id, devices))) == 1


def test_the_table_gives_numbers_and_reasons(machine, capsys):
    machine(
        cuda=[card("Tesla [bold]", "1", memory=3 << 30), card("Old", problem="too old")],
        hip=DeviceError('pip install ".[hip]"'),
        opencl=[card("Tesla", "1")],
    )
    assert main(["devices"]) == 0
    rows = {
        words[0]: " ".join(words[1:])
        for words in map(str.split, capsys.readouterr().out.splitlines())
        if words
    }
    assert rows["cuda:0"] == "0 Tesla [bold] 3.0 GiB a driver"
    assert rows["opencl:0"].startswith("Tesla")
    assert rows["Driver"] == "for opencl: a driver"
    assert (rows["cuda:1"], rows["hip"]) == ("Old: too old", 'pip install ".[hip]"')


def test_choosing_the_cpu_imports_no_other_back_end():
    script = (
        "import sys; from demitasse.devices import selection; selection.named('cpu'); print(*sys.modules)"
    )
    modules = run_python("-c", script).stdout.split()
    assert "demitasse.devices.cpu" in modules
    others = ("cuda", "pyopencl", "dpctl", *(f"demitasse.devices.{name}" for name in selection.BACK_ENDS))
    assert not [module for module in modules if module.startswith(others)]
