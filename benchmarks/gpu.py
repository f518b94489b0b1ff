"""Time demitasse against PyTorch with cuDNN on an NVIDIA card, and print the table of docs/performance.md.

pip install ".[cudnn,opencl]" torch
python benchmarks/gpu.py [PATTERN]
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from gpu_engines import Baseline, Ours, Problem, Work
from nets import DL_MNIST
from rounds import header, row

from demitasse.plan.tuning import operations

WORKS = [
    *(Work(name, device=device) for name in DL_MNIST for device in ("cuda:0", "opencl:0")),
    Work("lenet", 64, training=True),
    *(Work("resnet50", 1, precision) for precision in ("fp32", "tf32")),
    *(Work(name, 64, precision) for name in ("resnet50", "googlenet") for precision in ("tf32", "bf16")),
    *(Work("resnet50", 64, precision, training=True) for precision in ("tf32", "bf16")),
]
ROUNDS, ROUND_SECONDS = 7, 0.03
# Our error may be twice PyTorch's, or this where PyTorch's happens to be tiny.
LEAST_TOLERANCES = {"fp32": 2e-5, "tf32": 1e-3, "bf16": 8e-3}
MOST_TOLERANCE = 0.5


def race(runs: Sequence[Callable[[int], None]]) -> list[float]:
    """The median seconds of each, over rounds in which they take turns."""

    def seconds(run: Callable[[int], None], count: int) -> float:
        start = time.perf_counter()
        run(count)
        return (time.perf_counter() - start) / count

    counts = [max(int(ROUND_SECONDS / seconds(run, 3)), 5) for run in runs]
    rounds = [list(map(seconds, runs, counts)) for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds)]


def ceilings() -> dict[str, float]:
    """Per second: the operations of a large matrix product in each precision, and the bytes of a copy."""

    def rate(amount: int, function: Callable[..., object], *arguments: torch.Tensor) -> float:
        def run(count: int) -> None:
            for _ in range(count):
                function(*arguments)
            torch.cuda.synchronize()

        run(1)
        return amount / race([run])[0]

    square, rates = torch.randn(8192, 8192, device="cuda"), {}
    for precision in LEAST_TOLERANCES:
        torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
        factor = square.bfloat16() if precision == "bf16" else square
        rates[precision] = rate(2 * 8192**3, torch.matmul, factor, factor)
    return rates | {"copy": rate(2 * square.nbytes, torch.empty_like(square).copy_, square)}


def errors(engine: Ours | Baseline, expected: list[np.ndarray]) -> np.ndarray:
    return np.array([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(engine.result(), expected)])


def winners(ours: Ours) -> str:
    """How many of the convolutions and matrix products went to each kind of kernel."""
    heavy = [c for c in ours.plan.choices if re.match("Convolution|MatrixProduct", type(c.step.op).__name__)]
    kinds = Counter(re.match("[a-zA-Z]+(_gemm)?", choice.candidate.name)[0] for choice in heavy)
    return ", ".join(f"{kind} {count}" for kind, count in kinds.most_common())


def compare(work: Work, rates: dict[str, float], folder: Path) -> tuple[float, float]:
    """Check both, print a row, and return the baseline's seconds and ours."""
    problem = Problem(work)
    expected = Baseline(work._replace(precision="fp64"), problem).result()
    baselines = [Baseline(work, problem, channels_last=last) for last in (False, True)]
    theirs = np.max([errors(baseline, expected) for baseline in baselines], axis=0)
    for baseline in baselines:
        baseline.capture()
    ours = Ours(work, problem, folder)
    own = errors(ours, expected)
    if not (own <= np.clip(2 * theirs, LEAST_TOLERANCES[work.precision], MOST_TOLERANCE)).all():
        sys.exit(f"{work}: demitasse is off by {own}, and PyTorch by {theirs}")
    seconds, *times = race([ours.run, *(baseline.run for baseline in baselines)])
    steps = [choice.step for choice in ours.plan.choices]
    arithmetic = sum(operations(step) for step in steps if step.op) / rates[work.precision]
    regions = [r for step in steps for r in step.inputs + step.tail_regions]
    traffic = sum(min(r.size, r.slot.size) * r.slot.dtype.itemsize for r in regions) / rates["copy"]
    shares = [f"{least / seconds:.0%}" for least in (arithmetic, traffic)]
    figures = [f"{1e6 * value:,.{int(value < 1e-4)}f}" for value in (min(times), seconds)]
    row(
        work,
        *figures,
        f"**{min(times) / seconds:.2f}**",
        *shares,
        winners(ours),
        f"{own[-1]:.0e}, {theirs[-1]:.0e}",
    )
    return min(times), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects rows")
    pattern, rates = parser.parse_args().pattern, ceilings()
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    )
    print(
        "Ceilings, in 10^12 a second:", ", ".join(f"{name} {rate / 1e12:.3g}" for name, rate in rates.items())
    )
    header("Work", "PyTorch", "demitasse", "Ratio", "Arithmetic", "Memory", "Kernels that won", "Errors")
    with tempfile.TemporaryDirectory() as folder:
        times = {work: compare(work, rates, Path(folder)) for work in WORKS if re.search(pattern, str(work))}
    if opencl := [pair for work, pair in times.items() if work.device.startswith("opencl")]:
        theirs, ours = np.sum(opencl, axis=0)
        print(f"\nThrough OpenCL in total: {1e6 * theirs:.0f} / {1e6 * ours:.0f} = {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
