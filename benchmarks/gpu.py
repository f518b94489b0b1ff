"""Time demitasse against PyTorch and XLA on an NVIDIA card, and print the table of docs/performance.md.

pip install ".[cudnn,opencl]" torch "jax[cuda13]"
python benchmarks/gpu.py
python benchmarks/gpu.py resnet50,64,bf16,training nw_2,opencl --peers compiled
"""

import argparse
import itertools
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
from gpu_engines import PEERS, Baseline, Ours, Problem, Work
from nets import DL_MNIST
from rounds import header, row

from demitasse.runtime.plan import Plan

WORKS = [
    *(Work(name, device=device) for name in DL_MNIST for device in ("cuda:0", "opencl:0")),
    Work("lenet", 64, training=True),
    *(Work("resnet50", 1, precision) for precision in ("fp32", "tf32", "bf16")),
    *(Work(name, 64, precision) for name in ("googlenet", "resnet50") for precision in ("tf32", "bf16")),
    Work("resnet50", 64, "bf16", own=True),
    Work("mobilenet_v2", 64, "bf16"),
    *(Work("resnet50", 64, precision, training=True) for precision in ("tf32", "bf16")),
    Work("mobilenet_v2", 64, "bf16", training=True),
]
ROUNDS, ROUND_SECONDS = 7, 0.03
# Our error may be twice PyTorch's, or this where PyTorch's happens to be tiny.
LEAST_TOLERANCES = {"fp32": 2e-5, "tf32": 1e-3, "bf16": 8e-3}
MOST_TOLERANCE = 0.1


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
    whole = (square * 32).to(torch.int8)
    rates["int8"] = rate(2 * 8192**3, torch._int_mm, whole, whole.T)
    return rates | {"copy": rate(2 * square.nbytes, torch.empty_like(square).copy_, square)}


def microseconds(seconds: float) -> str:
    return f"{1e6 * seconds:,.{int(seconds < 1e-4)}f}"


def errors(engine: Ours | Baseline, expected: list[np.ndarray]) -> np.ndarray:
    return np.array([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(engine.result(), expected)])


def winners(ours: Ours) -> str:
    """How many of the convolutions and matrix products went to each kind of kernel."""
    heavy = [c for c in ours.plan.choices if re.match("Convolution|MatrixProduct", type(c.step.op).__name__)]
    kinds = Counter(re.match("[a-zA-Z]+(_gemm)?", choice.candidate.name)[0] for choice in heavy)
    return ", ".join(f"{kind} {count}" for kind, count in kinds.most_common())


def entrant(peer: str, work: Work, problem: Problem) -> Baseline:
    if peer != "xla":
        return Baseline(work, problem, peer)
    from xla_engine import Xla  # only this peer needs JAX

    return Xla(work, problem)


def shares(plan: Plan, seconds: float, rates: dict[str, float], precision: str) -> list[str]:
    """Of the arithmetic's ceiling and of the memory's."""
    steps = [choice.step for choice in plan.choices]
    arithmetic = sum(step.operations for step in steps if step.op) / rates[precision]
    views = [r for step in steps for r in step.sources + step.outputs]
    traffic = sum(min(r.size, r.buffer.size) * r.buffer.dtype.itemsize for r in views) / rates["copy"]
    return [f"{least / seconds:.0%}" for least in (arithmetic, traffic)]


def compare(works: Sequence[Work], peers: Sequence[str], rates: dict[str, float], folder: Path) -> bool:
    """Check all results, and print rows of times if ours are right. To the peers, the works are the same."""
    torch.compiler.reset()
    work = works[0].for_peers()
    problem = Problem(work)
    expected = Baseline(work._replace(precision="fp64"), problem, channels_last=False).result()
    eager = [Baseline(work, problem, channels_last=last) for last in (False, True)]
    theirs = np.max([errors(baseline, expected) for baseline in eager], axis=0)
    tolerance = np.clip(2 * theirs, LEAST_TOLERANCES[work.precision], MOST_TOLERANCE)
    engines = [Ours(own, problem, folder) for own in works]
    our_errors = [errors(ours, expected) for ours in engines]
    if not (np.array(our_errors) <= tolerance).all():
        print(f"{work}: demitasse is off by {our_errors}, and PyTorch by {theirs}", file=sys.stderr)
        return False
    entrants = [("eager", baseline) for baseline in eager if "eager" in peers]
    left_out = {"eager", "autotuned"} if work.training else {"eager"}
    entrants += [(peer, entrant(peer, work, problem)) for peer in peers if peer not in left_out]
    for peer, baseline in entrants:
        if not ((error := errors(baseline, expected)) <= tolerance).all():
            print(
                f"{work}: the {peer} peer is off by {error}, and eager PyTorch by {theirs}", file=sys.stderr
            )
        baseline.capture()
    times = race([*(baseline.run for _, baseline in entrants), *(ours.run for ours in engines)])
    best = {
        peer: min(taken for (name, _), taken in zip(entrants, times) if name == peer) for peer, _ in entrants
    }
    for own, ours, error, seconds in zip(works, engines, our_errors, times[len(entrants) :]):
        row(
            own,
            *(microseconds(best[peer]) if peer in best else "" for peer in peers),
            microseconds(seconds),
            f"**{min(best.values()) / seconds:.2f}**" if best else "",
            *shares(ours.plan, seconds, rates, work.precision),
            winners(ours),
            f"{error[-1]:.0e}, {theirs[-1]:.0e}",
        )
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "rows", nargs="*", type=Work.parse, help="NET[,BATCH][,PRECISION][,training][,opencl][,own]"
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=PEERS,
        default=PEERS[:3],
        help="all but autotuned by default, and with no names none; that one is slow, and for inference",
    )
    options, rates = parser.parse_args(), ceilings()
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    )
    print(
        "Ceilings, in 10^12 a second:", ", ".join(f"{name} {rate / 1e12:.3g}" for name, rate in rates.items())
    )
    peers = ["XLA" if peer == "xla" else f"PyTorch, {peer}" for peer in options.peers]
    header(
        "Work",
        *peers,
        "demitasse",
        "Fastest peer / ours",
        "Arithmetic",
        "Memory",
        "Kernels that won",
        "Errors",
    )
    with tempfile.TemporaryDirectory() as folder:
        groups = itertools.groupby(options.rows or WORKS, Work.for_peers)
        right = [compare(list(works), options.peers, rates, Path(folder)) for _, works in groups]
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
