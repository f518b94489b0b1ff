"""Timing engines in turns, so that all of them meet the same changes in the machine's speed."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

# Of the largest value. Rounding in float32 stays far below this; a wrong result or bfloat16 does not.
TOLERANCE = 1e-3
TRAINING_TOLERANCE = 1e-2  # of the fall in the loss; rounding flips a few ReLUs, which moves the gradients
# A virtual machine's speed changes from second to second, so a short race would mostly measure luck.
LEAST_ROUNDS, LEAST_SECONDS = 15, 60
ROUND_SECONDS = 0.15
_BRIEF_ROUNDS = 5


class Entrant(NamedTuple):
    engine: str  # a key of engines.ENGINES
    threads: int
    python: str = sys.executable


def milliseconds(seconds: float | None) -> str:
    return f"{float(f'{1e3 * seconds:.3g}'):g}" if seconds else "did not run"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def _start(entrant: Entrant, folder: Path, log: Path) -> subprocess.Popen[str]:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(entrant.threads))
    with log.open("w") as errors:
        return subprocess.Popen(
            [entrant.python, Path(__file__).with_name("engines.py").resolve(), entrant.engine],
            cwd=folder,
            env=os.environ | threads | {"GLOG_minloglevel": "2"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )


def race(
    entrants: Mapping[str, Entrant], folder: Path, tolerance: float = TOLERANCE, *, brief: bool = False
) -> dict[str, float]:
    """Each entrant's seconds: the median over the rounds of the median within a round."""
    workers = {}
    for name, entrant in entrants.items():
        worker = _start(entrant, folder, folder / "log")
        answer = worker.stdout.readline()
        if answer and float(answer) <= tolerance:
            workers[name] = worker
            if tolerance > TRAINING_TOLERANCE:
                print(f"{name} is off by {float(answer):.2g}", file=sys.stderr)
            continue
        worker.communicate()
        reason = (
            f"its result is off by {float(answer):.2g}" if answer else (folder / "log").read_text()[-500:]
        )
        if entrant.engine.startswith("demitasse"):
            sys.exit(f"demitasse failed: {reason}")
        print(f"{name} is left out: {reason}", file=sys.stderr)
    times = {name: [] for name in workers}
    rounds, end = 0, time.monotonic() + LEAST_SECONDS
    while rounds < _BRIEF_ROUNDS if brief else rounds < LEAST_ROUNDS or time.monotonic() < end:
        rounds += 1
        for name, worker in workers.items():
            print(ROUND_SECONDS, file=worker.stdin, flush=True)
            times[name].append(float(worker.stdout.readline()))
    for worker in workers.values():
        worker.communicate()
    return {name: statistics.median(seconds) for name, seconds in times.items()}
