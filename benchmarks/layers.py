"""Convolutions, layer by layer, in our benchdnn and in oneDNN's own.

    python benchmarks/layers.py PATH/TO/benchdnn PATH/TO/oneDNN/tests/benchdnn/inputs

Both get the same words, and take turns. Ours may not call oneDNN. A layer's time is the least of its runs.
Each kernel that we timed is then checked.

Ours times small whole numbers, on which oneDNN's sums are exact too.
`--fill real` gives ours bytes of the whole range.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from rounds import header, row

LISTS = ("resnet_50", "mobilenet", "mobilenet_dw")
TYPES = {
    "f32": ["--dt=f32"],
    "u8:s8:u8": ["--dt=u8:s8:u8", "--attr-scales=src:common:0.25+wei:per_oc+dst:common:2"],
}
OURS = [sys.executable, "-m", "demitasse", "benchdnn"]


class Timing(NamedTuple):
    milliseconds: float
    kernel: str
    descriptor: str


def output_of(command: list[str]) -> str:
    result = subprocess.run(
        command, env=os.environ | {"DEMITASSE_VENDOR_LIBRARIES": "0"}, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout


def timings(program: list[str], words: list[str]) -> dict[str, Timing]:
    lines = output_of(
        [*program, "--mode=F", "--conv", "--perf-template=timed,%name%,%-time%,%impl%,%desc%", *words]
    )
    fields = [
        line.split(",")[1:]
        for line in lines.splitlines()
        if line.startswith("timed,") and "min_time" not in line
    ]
    return {name.strip('"'): Timing(float(time), *rest) for name, time, *rest in fields}


def check(options: list[str], timed: dict[str, Timing]) -> None:
    cases = [word for own in timed.values() for word in (f"--impl={own.kernel}", own.descriptor)]
    if f" passed:{len(timed)} " not in (text := output_of([*OURS, "--conv", *options, *cases])):
        sys.exit(f"Not every kernel passed:\n{text}")


def race(
    programs: tuple[list[str], list[str]], options: list[str], batch: Path, rounds: int
) -> tuple[dict[str, Timing], dict[str, Timing]]:
    best: tuple[dict[str, Timing], dict[str, Timing]] = {}, {}
    for _ in range(rounds):
        for program, own in zip(programs, best):
            for name, timing in timings(program, [*options, f"--batch={batch}"]).items():
                own[name] = min(timing, own.get(name, timing._replace(milliseconds=math.inf)))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--lists", nargs="+", default=LISTS)
    parser.add_argument("--types", nargs="+", default=list(TYPES), choices=TYPES)
    parser.add_argument("--alg", default="direct", choices=("direct", "auto"), help="auto allows Winograd")
    parser.add_argument("--fill", default="integer", choices=("integer", "real"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--unchecked", action="store_true")
    flags = parser.parse_args()
    programs = [*OURS, f"--fill={flags.fill}"], [str(flags.peer)]
    for name in flags.lists:
        for types in flags.types:
            options = ["--dir=FWD_B", f"--alg={flags.alg}", *TYPES[types]]
            ours, theirs = race(programs, options, flags.inputs / "conv" / f"shapes_{name}", flags.rounds)
            ratios = {layer: theirs[layer].milliseconds / own.milliseconds for layer, own in ours.items()}
            header(f"{name}, {types}", "ours, ms", "kernel", "oneDNN, ms", "kernel", "times as fast")
            for layer, ratio in ratios.items():
                cells = [
                    cell
                    for own in (ours[layer], theirs[layer])
                    for cell in (f"{own.milliseconds:.3g}", own.kernel)
                ]
                row(layer, *cells, f"{ratio:.2f}")
            row("geometric mean", "", "", "", "", f"{statistics.geometric_mean(ratios.values()):.2f}")
            if not flags.unchecked:
                check(options, ours)


if __name__ == "__main__":
    main()
