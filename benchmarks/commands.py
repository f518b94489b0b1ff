"""Whole commands, timed from outside: backprop against plain C, and training on one rank and on two."""

import os
import re
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
from prepare import Work, prepare_caffemodel

from demitasse.data import database
from demitasse.formats.blobs import array_to_datum

_DEMITASSE = [sys.executable, "-m", "demitasse"]
_BACKPROP_INPUTS = 555_365
_DATA = """layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.004 }
data_param { source: "images" backend: LMDB batch_size: %d } }\n"""


def _run(command: list[object], folder: Path, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)


def _backprop_commands(inputs: int, gap: int, folder: Path) -> dict[str, list[object]]:
    source = Path(__file__).with_name("plain_backprop.c").resolve()
    flags = ["-O3", "-march=native", "-fopenmp", f"-DINPUTS={inputs}", f"-DGAP={gap}"]
    _run(["cc", *flags, source, "-o", "plain", "-lm"], folder)
    return {
        "plain C": [folder / "plain"],
        "demitasse": [*_DEMITASSE, "backprop", f"--inputs={inputs}", f"--gap={gap}"],
    }


def _check_backprop(inputs: int, gap: int, folder: Path) -> None:
    plain, ours = _backprop_commands(inputs, gap, folder).values()
    expected, trained, untrained = (
        np.array(_run(command, folder).stdout.split(), float)
        for command in (plain, ours, [*ours, "--iterations=0"])
    )
    if not np.abs(trained - expected).max() <= 2e-6 < np.abs(untrained - expected).max() / 10:
        sys.exit(
            f"with {inputs} inputs, backprop's weights are not those of plain C, or do not show training"
        )


def backprop(folder: Path) -> dict[str, list[float]]:
    """The seconds of the kernel and of the whole process."""
    _check_backprop(_BACKPROP_INPUTS, 33, folder)  # the default gap misses every weight that changes
    _check_backprop(4, 1, folder)  # with so few inputs the first layer learns too
    commands = _backprop_commands(_BACKPROP_INPUTS, 100, folder)
    times = {name: [] for name in commands}
    for _ in range(15):
        for name, command in commands.items():
            start = time.perf_counter()
            done = _run(command, folder)
            whole = time.perf_counter() - start
            times[name].append((float(re.search(r"kernel time: (\S+)", done.stderr)[1]), whole))
    return {name: np.median(seconds, axis=0).tolist() for name, seconds in times.items()}


def images_per_second(work: Work, folder: Path) -> dict[int, float]:
    """By the number of ranks, each with one thread. The tests hold their weights to those of one process."""
    prepare_caffemodel(work, folder)
    random = np.random.default_rng(0)
    with database.create(folder / "images", "lmdb") as new:
        for number in range(64):
            image = random.integers(256, size=(3, 224, 224), dtype=np.uint8)
            new.put(f"{number:08d}", array_to_datum(image, number % 10).SerializeToString())
    layers = [line for line in (folder / "net.prototxt").open() if '"Input"' not in line]
    (folder / "net.prototxt").write_text(_DATA % work.batch + "".join(layers))
    solver = (folder / "solver.prototxt").read_text().replace("max_iter: 1000000", "max_iter: 31")
    (folder / "solver.prototxt").write_text(solver + "display: 5 snapshot_after_train: false")
    train = [*_DEMITASSE, "train", "-solver", "solver.prototxt", "-weights", "net.caffemodel"]
    tune = "import caffe; caffe.get_solver('solver.prototxt').tune()"
    _run([sys.executable, "-c", tune], folder, OMP_NUM_THREADS="1")  # the runs find the results in the cache
    rates = {1: [], 2: []}
    for _ in range(3):
        for ranks, found in rates.items():
            launcher = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-n", str(ranks)]
            log = _run([*launcher, *train], folder, OMP_NUM_THREADS="1").stderr
            steady = re.findall(r"\((\S+) iter/s", log)[-3:]
            found += [float(rate) * work.batch * ranks for rate in steady]
    return {ranks: statistics.median(found) for ranks, found in rates.items()}
