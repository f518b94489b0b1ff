"""`demitasse finetune` against the usual PyTorch recipe, on the CPU: accuracy, and the whole command's time.

    python benchmarks/finetuning.py photos/train photos/test

The peer needs torch, torchvision and timm. Neither side's time includes the download or scoring the test set.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rounds import header, row

from demitasse.finetuning import hub

LEAST_GAIN, LEAST_SPEED = 0.05, 1.2
PEER, FIRST, LATER = "PyTorch", "demitasse, first run (compiles its kernels)", "demitasse"


def _output(*command: object, **variables: str) -> str:
    done = subprocess.run([*map(str, command)], env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def _ours(flags: argparse.Namespace, cache: str, seed: int) -> tuple[float, float]:
    command = sys.executable, "-m", "demitasse"
    settings = "-epochs", flags.epochs, "-size", flags.size, "-seed", seed, "-device", "cpu"
    with tempfile.TemporaryDirectory() as folder:
        run, start = Path(folder, "run"), time.perf_counter()
        _output(*command, "finetune", "-data", flags.train, "-output", run, *settings, DEMITASSE_CACHE=cache)
        seconds = time.perf_counter() - start
        report = _output(*command, "evaluate", "-model", run, flags.test, "-output", folder, "-json")
    return json.loads(report)["accuracy"], seconds


def _peer(flags: argparse.Namespace) -> tuple[float, float]:
    line = _output(flags.peer_python, flags.peer, flags.train, flags.test, flags.epochs, flags.size)
    accuracy, seconds = map(float, line.split()[-2:])
    return accuracy, seconds


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", help="a folder with a subfolder for each class")
    parser.add_argument("test", help="another")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=2, help="turns of each side, after our first run")
    parser.add_argument("--peer", default=Path(__file__).with_name("torch_finetuning.py"), help="its script")
    parser.add_argument("--peer-python", default=sys.executable)
    flags = parser.parse_args()
    hub.pretrained(hub.DEFAULT)  # both sides read this download
    with tempfile.TemporaryDirectory() as cache:
        results = {PEER: [], FIRST: [_ours(flags, cache, 0)], LATER: []}
        for number in range(1, flags.rounds + 1):
            results[PEER].append(_peer(flags))
            results[LATER].append(_ours(flags, cache, number))
    medians = {name: [*map(statistics.median, zip(*runs))] for name, runs in results.items()}
    header("", "Accuracy", "Seconds", "Speed")
    for name, (_, seconds) in medians.items():
        accuracies = ", ".join(f"{accuracy:.1%}" for accuracy, _ in results[name])
        row(name, accuracies, f"{seconds:.1f}", f"{medians[PEER][1] / seconds:.2f}")
    (accuracy, seconds), (peer_accuracy, peer_seconds) = medians[LATER], medians[PEER]
    return int(accuracy < peer_accuracy + LEAST_GAIN or seconds * LEAST_SPEED > peer_seconds)


if __name__ == "__main__":
    sys.exit(main())
