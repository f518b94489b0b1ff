"""What a program feels of tuning, with an empty cache. Each row runs in a process of its own.

python benchmarks/stalls.py --device cuda:0 model:resnet50,64,bf16 net:resnet50 solver:resnet50,64,bf16
python benchmarks/stalls.py --device opencl:0 lenet

A row calls a demitasse.Model, a caffe.Net or a solver for some seconds, and then calls `tune()` for the rest.
No call after the first should take longer than two untuned calls and 50 ms. Each answer is compared with the
first, and the first with PyTorch's. `lenet` times the whole of `caffe train` with Caffe's stock LeNet solver.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from engines import difference
from rounds import header, row

import caffe
import demitasse

_TOLERANCES = {"fp32": 1e-3, "tf32": 2e-2, "bf16": 1e-1}
_UNTUNED = slice(3, 9)  # the calls after the graph's capture and before tuning
_STOCK_SOLVER = """net: "train_test.prototxt" test_iter: 100 test_interval: 500 display: 100 max_iter: 10000
base_lr: 0.01 momentum: 0.9 weight_decay: 0.0005 lr_policy: "inv" gamma: 0.0001 power: 0.75
snapshot: 5000 snapshot_prefix: "stock"
"""


def _prepare(text: str, training: bool, folder: Path) -> str:
    """Writes the net, its weights, an input and the start of PyTorch's answer. Returns the precision."""
    import torch  # which the processes that are timed do without
    from gpu_engines import Problem, Work

    work = Work.parse(text)._replace(training=training)
    problem = Problem(work)
    (folder / "net.prototxt").write_text(problem.net.prototxt(work.batch, training=training))
    # The weights stay as they are, so that each step has the same loss.
    (folder / "solver.prototxt").write_text('net: "net.prototxt" lr_policy: "fixed" base_lr: 1e-15')
    net = caffe.Net(str(folder / "net.prototxt"), caffe.TEST)
    for key, values in problem.module.caffe_weights().items():
        layer, index = key.split("/")
        net.params[layer][int(index)].data[...] = values
    net.save(str(folder / "net.caffemodel"))
    with torch.no_grad():
        scores = problem.module.train(training)(torch.from_numpy(problem.x[: None if training else 1]))
        loss = training and torch.nn.functional.cross_entropy(
            scores.flatten(1), torch.from_numpy(problem.labels)
        )
    np.savez(folder / "data.npz", x=problem.x, labels=problem.labels, expected=loss if training else scores)
    return work.precision


def _caller(kind: str, options: dict[str, str]) -> tuple[Callable[[], np.ndarray], Callable[[], None]]:
    """One call, and `tune`."""
    x, labels = (np.load("data.npz")[name] for name in ("x", "labels"))
    if kind == "model":
        model = demitasse.load("net.prototxt", "net.caffemodel", **options)
        return lambda: next(iter(model(x).values())), model.tune
    if kind == "net":
        net = caffe.Net("net.prototxt", caffe.TEST, weights="net.caffemodel", **options)
        return lambda: next(iter(net.forward(data=x).values())).copy(), net.tune
    solver = caffe.get_solver("solver.prototxt", keep=[], **options)
    solver.net.copy_from("net.caffemodel")
    solver.net.blobs["data"].data[...], solver.net.blobs["label"].data[...] = x, labels

    def step() -> np.ndarray:
        solver.step(1)
        return solver.net.blobs[solver.net.outputs[0]].data.copy()

    return step, solver.tune


def _measure(name: str, kind: str, options: dict[str, str], folder: Path, seconds: float) -> None:
    os.chdir(folder)
    os.environ["DEMITASSE_CACHE"] = str(folder / "cache")
    (call, tune), expected = _caller(kind, options), np.load("data.npz")["expected"]
    first, tolerance = call(), _TOLERANCES[options["precision"]]
    if not difference(first.ravel()[: expected.size], expected) <= tolerance:
        sys.exit(f"{name}: the first answer is not PyTorch's")

    def timed(seconds: float) -> list[float]:
        times, end = [], time.perf_counter() + seconds
        while len(times) < 20 or time.perf_counter() < end:
            start = time.perf_counter()
            answer = call()
            times.append(1e3 * (time.perf_counter() - start))
            if not difference(answer, first) <= tolerance:
                sys.exit(f"{name}: answer {len(times) + 1} differs from the first")
        return times

    times, start = timed(seconds), time.perf_counter()
    tune()
    left, tuned = time.perf_counter() - start, statistics.median(timed(0.3))
    untuned, slowest = statistics.median(times[_UNTUNED]), int(np.argmax(times))
    limit = 2 * untuned + 50
    over = f"{sum(item > limit for item in times)} of {len(times):,}"
    spent = [f"{untuned:.3g}", f"{limit:.0f}", f"{times[slowest]:.0f} (call {slowest + 2})", over]
    row(name, *spent, f"{statistics.median(times[-10:]):.3g}", f"{left:.2f}", f"{tuned:.3g}")


def _lenet(device: str, dataset: str | None, folder: Path) -> None:
    def run(*words: object, **variables: str) -> str:
        command = [sys.executable, "-m", "demitasse", *map(str, words)]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stderr

    digits = ["-dataset", Path(dataset).resolve()] if dataset else []
    run("demo", "-output", folder, "-iterations", 1, "-device", "cpu", *digits)
    (folder / "stock.prototxt").write_text(_STOCK_SOLVER)
    start = time.perf_counter()
    log = run("train", "-solver", "stock.prototxt", "-device", device, DEMITASSE_CACHE=str(folder / "cache"))
    seconds, accuracy = time.perf_counter() - start, float(re.findall(r"accuracy = (\S+)", log)[-1])
    if not accuracy > 0.95:
        sys.exit(f"the LeNet's accuracy is {accuracy}")
    header("The stock LeNet, empty cache", "Seconds", "Accuracy")
    row(device, f"{seconds:.1f}", f"{accuracy:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["model:resnet50", "net:resnet50", "solver:lenet,64"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=20, help="for which each row is called")
    parser.add_argument("--dataset", help="a folder with MNIST's four files; by default, the demo's sample")
    flags = parser.parse_args()
    if calls := [name for name in flags.rows if name != "lenet"]:
        columns = (
            "Untuned",
            "Limit",
            "Slowest",
            "Over the limit",
            "At the end",
            "Seconds left to tune()",
            "Tuned",
        )
        header(f"Milliseconds a call on {flags.device}", *columns)
    for name in calls:
        kind, _, work = name.partition(":")
        if kind not in ("model", "net", "solver"):
            parser.error(f"{name} starts with none of model:, net: and solver:")
        with tempfile.TemporaryDirectory() as folder:
            options = {"device": flags.device, "precision": _prepare(work, kind == "solver", Path(folder))}
            given = name, kind, options, Path(folder), flags.seconds
            process = multiprocessing.get_context("spawn").Process(target=_measure, args=given)
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(1)
    if "lenet" in flags.rows:
        with tempfile.TemporaryDirectory() as folder:
            _lenet(flags.device, flags.dataset, Path(folder))


if __name__ == "__main__":
    main()
