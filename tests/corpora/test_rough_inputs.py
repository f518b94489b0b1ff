import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CASES = sorted(path.parent for path in Path(__file__).parent.glob("rough-inputs/*/case.json"))
SCRIPT_ON_DEVICE = "import caffe, runpy, sys; caffe.set_mode_gpu(); runpy.run_path(sys.argv[1])"


def command(case, device):
    program, *words = case["run"]
    on_cpu = device.name == "cpu"
    if program == "python":
        words = words if on_cpu else ["-c", SCRIPT_ON_DEVICE, *words]
    else:
        words = ["-m", "demitasse", *words, *([] if on_cpu or "-gpu" in words else ["-device", device.name])]
    limit = f"ulimit -v {case['address_space_gb'] << 20}; " if "address_space_gb" in case else ""
    return ["sh", "-c", limit + 'exec "$@"', "sh", sys.executable, *words]


def has_words(text, words):
    return all(any(option in text.lower() for option in word.lower().split("|")) for word in words)


def has_value(text, name, expected):
    found = re.findall(rf"(?<![\w/]){re.escape(name)} = (-?[\d.]+(?:e[-+]?\d+)?|\S+)", text)
    return bool(found) and float(found[-1]) == pytest.approx(expected, rel=1e-3, abs=1e-3)


def is_accepted(accept, status, text):
    lines = [line for line in text.splitlines() if line.strip()]
    if status:
        return "error" in accept and has_words("\n".join(lines[-10:]), accept["error"])
    if "result" in accept and all(has_value(text, *item) for item in accept["result"].items()):
        return True
    warnings = [line for line in lines if re.search(r"(?i:warn)|^[WE]\d{4} ", line)]
    return "warning" in accept and any(has_words(line, accept["warning"]) for line in warnings)


def test_no_case_is_lost():
    assert len(CASES) == 48


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(folder, tmp_path, device):
    case = json.loads((folder / "case.json").read_text())
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GLOG_")}
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])  # for `caffe`
    if device.name != "cpu":
        environment["DEMITASSE_DEVICES"] = device.name
    result = subprocess.run(
        command(case, device),
        cwd=shutil.copytree(folder, tmp_path / "case"),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    assert 0 <= result.returncode < 128 and "Traceback" not in result.stdout, result.stdout
    assert is_accepted(case["accept"], result.returncode, result.stdout), result.stdout
