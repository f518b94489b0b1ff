"""What a one-off run costs: the time from the start of a process to its first answer, and its peak memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from prepare import Work, prepare_caffemodel

_ANSWER = """
import caffe, numpy
data = numpy.load("data.npz")
net = caffe.Net("net.prototxt", caffe.TEST, weights="net.caffemodel"{options})
(answer,) = net.forward(data=data["x"]).values()
assert numpy.abs(answer - data["expected"]).max() < 1e-3 * answer.max()
"""
_TRAINING = """
import caffe, numpy
data, losses = numpy.load("data.npz"), []
solver = caffe.get_solver("solver.prototxt"{options})
solver.net.copy_from("net.caffemodel")
solver.net.blobs["data"].data[...], solver.net.blobs["label"].data[...] = data["x"], data["labels"]
for _ in data["expected"]:
    solver.step(1)
    losses.append(float(solver.net.blobs[solver.net.outputs[0]].data))
assert numpy.allclose(losses, data["expected"], rtol=1e-2)
if hasattr(solver, "tune"):  # the trials count too
    solver.tune()
    solver.step(1)
"""
_PEAK = 'print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))'


def _answer(
    python: str, folder: Path, options: str = "", script: str = _ANSWER, **environment: str
) -> tuple[float, int]:
    """The seconds and the peak bytes of one process."""
    start = time.perf_counter()
    command, variables = [python, "-c", script.format(options=options) + _PEAK], os.environ | environment
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its byte code
    if python != sys.executable:
        variables.pop("PYTHONPATH", None)  # where real Caffe might find our `caffe`
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, 1024 * int(done.stdout)


def first_answer(caffe: str, folder: Path) -> dict[str, float]:
    """Seconds, for ResNet-50."""
    prepare_caffemodel(Work("resnet50"), folder)
    times: dict[str, list[float]] = {"Caffe": [], "warm cache": [], "empty cache": []}
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            times["Caffe"].append(_answer(caffe, folder)[0])
            for name in ("empty cache", "warm cache"):
                times[name].append(_answer(sys.executable, folder, DEMITASSE_CACHE=cache)[0])
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def peak_memory(caffe: str, folder: Path) -> dict[str, int]:
    """Bytes, for ResNet-50 at batch 32."""
    prepare_caffemodel(Work("resnet50", 32), folder)
    return {
        "Caffe": _answer(caffe, folder)[1],
        "every blob": _answer(sys.executable, folder)[1],
        "only the outputs": _answer(sys.executable, folder, ", keep=[]")[1],
    }


def training_memory(caffe: str, folder: Path) -> dict[str, int]:
    """Bytes, for ResNet-50 at batch 8."""
    prepare_caffemodel(Work("resnet50", 8, training=True), folder)
    return {
        "Caffe": _answer(caffe, folder, "", _TRAINING)[1],
        "every blob": _answer(sys.executable, folder, "", _TRAINING)[1],
        "as `caffe train` does": _answer(sys.executable, folder, ", keep=[]", _TRAINING)[1],
    }
