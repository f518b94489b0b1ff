"""`devices`, `device_query` and `selftest`, and through them SYCL on Intel's CPU driver."""

import re

import pytest
from devices.drivers import installed, mock_settings, run_python

from demitasse.cli.main import main
from demitasse.kernels import registry
from demitasse.selftest import interface, layers


def demitasse(*arguments, **settings):
    result = run_python("-m", "demitasse", *arguments, **settings)
    assert not result.returncode, result.stdout + result.stderr
    return result


def assert_ends_with_a_report(output):
    ending = output.partition("For a bug report:")[2]
    for fact in (
        r"demitasse: +\d",
        r"Python: .* 3\.",
        r"System: +\w",
        r"C compiler: .*\d",
        r"Packages: .*numpy \d",
    ):
        assert re.search(fact, ending), output


@pytest.mark.parametrize("check", interface.CHECKS)
def test_the_device_under_test_keeps_to_the_interface(device, check):
    check(device)


def test_cards_that_two_back_ends_reach_are_numbered_once():
    table = demitasse("devices", **mock_settings()).stdout
    assert re.findall(r"(\w+:\d) +(\d?) +Mock card", table) == [
        ("cuda:0", "0"),
        ("cuda:1", "1"),
        ("hip:0", ""),
        ("hip:1", ""),
    ]
    assert_ends_with_a_report(table)
    assert re.search(r"Driver for cuda: .*\d", table)


def test_device_query_prints_caffes_lines():
    log = demitasse("device_query", "-gpu", "1,0", **mock_settings()).stderr
    assert [line.partition("] ")[2] for line in log.splitlines()][:6] == [
        "Querying GPUs 1,0",
        "Device id:                     1",
        "Major revision number:         10",
        "Minor revision number:         0",
        "Name:                          Mock card",
        "Total global memory:           4294967296",
    ]
    assert log.count("Total shared memory per block: 49152") == 2


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ("-device cpu", 0, "Instruction set: "),
        ("-gpu all", 0, "Device name:                   cpu"),
        ("-gpu 1", 1, "there is no GPU 1"),
        ("-gpu 0,x", 1, "-gpu takes numbers"),
        ("-gpu 0 -device cpu", 1, "not both"),
    ],
)
def test_device_query_flags(flags, status, text, monkeypatch, capsys):
    monkeypatch.setenv("DEMITASSE_DEVICES", "cpu")
    assert main(["device_query", *flags.split()]) == status
    assert text in capsys.readouterr().err


def selftest(only, capsys):
    status = main(["selftest", "-device", "cpu", "-only", only])
    output = capsys.readouterr().out
    passed, failed = re.fullmatch(r"(\d+) passed, (\d+) failed", output.splitlines()[-1]).groups()
    return status, int(passed), int(failed), output


@pytest.mark.parametrize("only", ["op: neighbour", "layer: TanH"])
def test_the_selftest_passes_and_describes_the_machine(only, capsys):
    status, passed, failed, output = selftest(only, capsys)
    assert (status, failed) == (0, 0)
    assert passed
    assert "Device:" in output
    assert_ends_with_a_report(output)


def test_the_selftest_sees_a_wrong_kernel_and_goes_on(monkeypatch, capsys):
    candidates = registry.candidates

    def with_an_idle_one(step, traits):
        sound = candidates(step, traits)
        return [
            sound[0]._replace(name="idle", build=lambda: [i._replace(tasks=0) for i in sound[0].build()]),
            *sound,
        ]

    monkeypatch.setattr(registry, "candidates", with_an_idle_one)
    status, passed, failed, output = selftest("op: neighbour", capsys)
    assert status == 1
    assert passed >= failed > 0
    assert "NeighbourSum, idle, fp32: idle is off by" in output


def test_the_selftest_sees_a_layer_that_gives_nan(monkeypatch, capsys):
    monkeypatch.setattr(layers, "check", lambda case, device: float("nan"))
    status, passed, _, _ = selftest("layer: TanH", capsys)
    assert (status, passed) == (1, 0)


def test_a_selftest_of_nothing_is_an_error(capsys):
    assert main(["selftest", "-device", "cpu", "-only", "nothing"]) == 1
    assert "no group of checks" in capsys.readouterr().err


def test_sycl_keeps_to_the_interface():
    python = installed("sycl") / "bin" / "python"
    output = demitasse("selftest", "-device", "sycl:0", "-only", "back end", python=python).stdout
    assert output.endswith(f"{len(interface.CHECKS)} passed, 0 failed\n")
