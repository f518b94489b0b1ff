"""What a program feels of compiling and tuning, with an empty cache. Each row runs in a process of its own.

python benchmarks/stalls.py --device cuda:0
python benchmarks/stalls.py --device opencl:0
python benchmarks/stalls.py --caffe PYTHON first model:resnet50 net:googlenet solver:lenet,64

model:, net: and solver: call a demitasse.Model, a caffe.Net or a solver until it is tuned. No call after the
first should take longer than two untuned calls and 50 ms. Each answer is compared with the first, and the
first with PyTorch's. `first` times ResNet-50 on the CPU from the start of a process to its first answer,
beside real Caffe. `lenet` times the whole of `caffe train` with Caffe's stock LeNet solver.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np
from engines import difference
from rounds import header, row

import caffe
import demitasse
from demitasse.runtime.plan import Plan

_TOLERANCES = {"fp32": 1e-3, "tf32": 2e-2, "bf16": 1e-1}
_ROWS = {
    "cpu": ["model:resnet50", "net:resnet50", "solver:lenet,64"],
    "cuda": ["model:resnet50,64,bf16", "net:googlenet", "solver:lenet,64"],
    "opencl": ["lenet", "model:lenet,64"],
}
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


def _caller(kind: str, options: dict[str, str]) -> tuple[Callable[[], np.ndarray], Callable[[], list[Plan]]]:
    """One call, and the plans that will run in the end, if they are there yet."""
    x, labels = (np.load("data.npz")[name] for name in ("x", "labels"))
    if kind == "model":
        model = demitasse.load("net.prototxt", "net.caffemodel", **options)
        return lambda: next(
            iter(model(x).values())
        ), lambda: model._net.program("forward", 0, model._stop).plans
    if kind == "net":
        net = caffe.Net("net.prototxt", caffe.TEST, weights="net.caffemodel", **options)
        return (
            lambda: next(iter(net.forward(data=x).values())).copy(),
            lambda: net._sparing._program.plans if net._sparing.is_sparing else [],
        )
    solver = caffe.get_solver("solver.prototxt", keep=[], **options)
    solver.net.copy_from("net.caffemodel")
    solver.net.blobs["data"].data[...], solver.net.blobs["label"].data[...] = x, labels

    def step() -> np.ndarray:
        solver.step(1)
        return solver.net.blobs[solver.net.outputs[0]].data.copy()

    return step, lambda: [plan for program in solver._solver._program.programs for plan in program.plans]


class _Calls:
    """Times calls, and notes where the slow ones were."""

    def __init__(self, call: Callable[[], np.ndarray], check: Callable[[np.ndarray], None]) -> None:
        self._call, self._check, self._start = call, check, None
        self.milliseconds, self.places = [], {}
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not time.sleep(0.02):
            if (start := self._start) and time.perf_counter() - start > 0.04:
                stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
                names = [frame.f_code.co_qualname for frame, _ in stack]
                self.places.setdefault(len(self.milliseconds), []).append(" < ".join(names[:7]))

    def make(self, count: int) -> float:
        """Returns their median."""
        for _ in range(count):
            self._start = start = time.perf_counter()
            answer = self._call()
            self._start = None
            self.milliseconds.append(1e3 * (time.perf_counter() - start))
            self._check(answer)
        return statistics.median(self.milliseconds[-count:])


def _measure(name: str, kind: str, options: dict[str, str], folder: Path, seconds: float) -> None:
    os.chdir(folder)
    os.environ.update(_empty_caches(folder))
    (call, plans), expected = _caller(kind, options), np.load("data.npz")["expected"]
    first, tolerance = call(), _TOLERANCES[options["precision"]]
    if not difference(first.ravel()[: expected.size], expected) <= tolerance:
        sys.exit(f"{name}: the first answer is not PyTorch's")

    def check(answer: np.ndarray) -> None:
        if not difference(answer, first) <= tolerance:
            sys.exit(f"{name}: a later answer differs from the first")

    calls, start = _Calls(call, check), time.perf_counter()
    calls.make(2)  # these capture the graph
    untuned, tuned_after = calls.make(5), f"over {seconds:g}"
    while time.perf_counter() < start + seconds:
        calls.make(1)
        if plans() and all(plan.is_settled for plan in plans()):
            tuned_after = f"{time.perf_counter() - start:.1f}"
            break
    last, times, limit = calls.make(20), calls.milliseconds, 2 * untuned + 50
    over = sorted((n for n, spent in enumerate(times) if spent > limit), key=times.__getitem__, reverse=True)
    spent = [f"{untuned:.3g}", f"{limit:.0f}", f"{max(times):.0f}", f"{len(over)} of {len(times):,}"]
    row(name, *spent, tuned_after, f"{last:.3g}")
    for number in over[:12]:
        place = statistics.mode(calls.places.get(number, ["no known place"]))
        print(f"  call {number + 2} took {times[number]:.0f} ms, in {place}", file=sys.stderr)


def _empty_caches(folder: Path) -> dict[str, str]:
    """Ours, and those of NVIDIA's driver and of PoCL."""
    names = "DEMITASSE_CACHE", "CUDA_CACHE_PATH", "POCL_CACHE_DIR"
    return {name: str(folder / name.lower()) for name in names}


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
    header(f"The stock LeNet on {device}", "Seconds", "Until iteration 100", "From then on", "Accuracy")
    for name in ("empty cache", "second run"):
        start = time.perf_counter()
        log = run("train", "-solver", "stock.prototxt", "-device", device, **_empty_caches(folder))
        seconds, accuracy = time.perf_counter() - start, float(re.findall(r"accuracy = (\S+)", log)[-1])
        if not accuracy > 0.95:
            sys.exit(f"the LeNet's accuracy is {accuracy}")
        later = sum(100 / float(rate) for rate in re.findall(r"\((\S+) iter/s", log)[2:])
        row(name, f"{seconds:.1f}", f"{seconds - later:.1f}", f"{later:.1f}", f"{accuracy:.2%}")


def _first(python: str, folder: Path) -> None:
    from footprint import first_answer  # it needs PyTorch

    seconds = first_answer(python, folder)
    header("ResNet-50, from process start to the first answer", "Seconds", "Over Caffe's")
    for name, spent in seconds.items():
        row(name, f"{spent:.2f}", f"{spent / seconds['Caffe']:.2f}")


def _row(name: str, flags: argparse.Namespace, folder: Path) -> None:
    if name == "lenet":
        return _lenet(flags.device, flags.dataset, folder)
    if name == "first":
        return _first(flags.caffe, folder)
    kind, _, work = name.partition(":")
    options = {"device": flags.device, "precision": _prepare(work, kind == "solver", folder)}
    given = name, kind, options, folder, flags.seconds or (300 if flags.device == "cpu" else 8)
    process = multiprocessing.get_context("spawn").Process(target=_measure, args=given)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--seconds", type=float, help="the longest that a row is called: 8, or 300 on the CPU"
    )
    parser.add_argument("--dataset", help="a folder with MNIST's four files; by default, the demo's sample")
    parser.add_argument("--caffe", metavar="PYTHON", help="one that can import real Caffe")
    flags = parser.parse_args()
    usual = _ROWS.get(flags.device.partition(":")[0], _ROWS["cuda"]) + ["first"] * bool(flags.caffe)
    names = sorted(flags.rows or usual, key=lambda name: ":" in name)
    for name in names:
        if not re.fullmatch("lenet|first|(model|net|solver):.+", name):
            parser.error(f"{name} is not lenet or first, and starts with none of model:, net: and solver:")
    if "first" in names and not flags.caffe:
        parser.error("first needs --caffe")
    for number, name in enumerate(names):
        if ":" in name and not (number and ":" in names[number - 1]):
            columns = "Untuned", "Limit", "Slowest", "Over the limit", "Tuned after, in seconds", "At the end"
            header(f"Milliseconds a call on {flags.device}", *columns)
        with tempfile.TemporaryDirectory() as folder:
            _row(name, flags, Path(folder))


if __name__ == "__main__":
    main()
