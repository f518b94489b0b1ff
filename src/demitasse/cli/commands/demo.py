"""`demo`: from nothing to a trained model, with files to go on from."""

import logging
import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from google.protobuf import text_encoding

from demitasse import log, system
from demitasse.cli import watching
from demitasse.cli.flags import Parser, chosen_device, positive
from demitasse.data import images, mnist
from demitasse.devices import selection
from demitasse.errors import FileError
from demitasse.formats.files import accessing, atomic_write
from demitasse.net import weights
from demitasse.solvers.reporting import Observer
from demitasse.solvers.scoring import Outputs
from demitasse.solvers.solver import Solver

_EPOCHS, _BATCH, _TESTS = 7, 64, 4
_BACKEND = "lmdb" if find_spec("lmdb") else "leveldb"  # lmdb has no wheels for the newest Python
_MARK = ".demitasse-demo"  # in a folder whose files the demo may replace


class _LastAccuracy(Observer):
    value = 0.0

    def tested(self, iteration: int, index: int, outputs: Outputs) -> None:
        (self.value,) = outputs["accuracy"]


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def _claim(folder: Path) -> None:
    with accessing(folder, "write to"):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / _MARK).exists():
            raise FileError(f"{folder} holds other files. Give -output a new folder.")
        (folder / _MARK).touch()


def _write_data(folder: Path, train: mnist.Digits, test: mnist.Digits) -> None:
    for name, digits in ((f"train_{_BACKEND}", train), (f"test_{_BACKEND}", test)):
        shutil.rmtree(folder / name, ignore_errors=True)
        mnist.write_database(*digits, folder / name, _BACKEND)
    _write(folder / "digit.png", images.encode(test.images[:1], "PNG"))


def _write_definitions(folder: Path, iterations: int, test_digits: int) -> None:
    def template(name: str) -> str:
        return files("demitasse.cli").joinpath("lenet", f"{name}.prototxt").read_text(encoding="utf-8")

    test_batch = math.gcd(test_digits, 100)  # so that each digit counts once
    values = {
        "folder": text_encoding.CEscape(os.fsencode(folder), as_utf8=False),
        "layers": template("layers").strip(),
        "backend": _BACKEND,
        "BACKEND": _BACKEND.upper(),
        "iterations": iterations,
        "test_batch": test_batch,
        "test_batches": test_digits // test_batch,
        "test_interval": iterations // math.gcd(iterations, _TESTS),
    }
    for name in ("train_test", "deploy", "solver"):
        _write(folder / f"{name}.prototxt", Template(template(name)).substitute(values).encode())


@contextmanager
def _log_only_to(path: Path) -> Iterator[None]:
    log.handler.setLevel(logging.WARNING)
    try:
        with log.copied_to(path):
            yield
    finally:
        log.handler.setLevel(logging.NOTSET)


def main(arguments: list[str]) -> int:
    parser = Parser(
        "demo",
        "Train a LeNet on handwritten digits, on the best device, and leave all of its files in a folder.",
        "demitasse demo -dataset ~/mnist",
    )
    parser.flag("dataset", "a folder with MNIST's four files (default: a sample of it)", metavar="DIR")
    parser.flag("output", "the folder to write (default demo-output)", metavar="DIR", default="demo-output")
    parser.flag(
        "iterations", f"how many (default: {_EPOCHS} times through the digits)", metavar="N", type=positive
    )
    parser.device_flags()
    flags = parser.parse(arguments)

    started, folder = time.monotonic(), Path(flags.output)
    device = chosen_device(flags) or selection.best()
    train, test = mnist.load("train", flags.dataset), mnist.load("test", flags.dataset)
    iterations = flags.iterations or 100 * math.ceil(_EPOCHS * len(train.labels) / _BATCH / 100)
    print(f"Training a LeNet on {len(train.labels):,} digits of MNIST (LeCun, Cortes and Burges)")
    print(f"Device: {device.name} ({device.description})", flush=True)
    _claim(folder)
    _write_data(folder, train, test)
    _write_definitions(folder, iterations, len(test.labels))
    accuracy, model = _LastAccuracy(), folder / "lenet.caffemodel"
    with _log_only_to(folder / "train.log"):
        solver = Solver(folder / "solver.prototxt", device, snapshot_after_train=False)
        solver.observers.append(accuracy)
        with watching.progress_bar(solver):
            solver.solve()
    weights.save(solver.net, model)
    seconds = time.monotonic() - started
    print(f"Test accuracy: {accuracy.value:.2%} of {len(test.labels):,} other digits, after {seconds:.1f} s")
    print(f"Saved model: {model}")
    words = ["-model", folder / "deploy.prototxt", "-weights", model, "-scale", "1/256", folder / "digit.png"]
    print(f"\nTry it: demitasse predict {system.command_line(list(map(str, words)))}")
    return 0
