"""The memory that a piece of work takes on an NVIDIA card, in demitasse and in eager PyTorch.

python benchmarks/gpu_memory.py [resnet50,64,bf16,training]

Each runs in a process of its own while this one reads the card's free memory, so the figures hold all that
the process takes, its context too. Nothing else may use the card.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from multiprocessing.synchronize import Event
from pathlib import Path

import torch
from gpu_engines import Baseline, Ours, Problem, Work
from rounds import header, row

PROCESSES = multiprocessing.get_context("spawn")  # a forked one could not use the card


def run(engine: str, work: Work, is_tuned: Event) -> None:
    with tempfile.TemporaryDirectory() as folder:
        problem = Problem(work)
        runner = (
            Ours(work, problem, Path(folder), at_once=False)
            if engine == "demitasse"
            else Baseline(work, problem)
        )
        runner.run(3)
        torch.cuda.empty_cache()  # what cuDNN's search left behind
        is_tuned.set()
        runner.run(20)
        time.sleep(0.2)  # both keep their memory between steps, so the last readings cannot miss it


def peaks(engine: str, work: Work) -> list[int]:
    """The most bytes in use at any time, and once the kernels are chosen."""
    free, is_tuned = torch.cuda.mem_get_info()[0], PROCESSES.Event()
    process = PROCESSES.Process(target=run, args=(engine, work, is_tuned))
    process.start()
    ever = settled = 0
    while process.is_alive():
        counts = is_tuned.is_set()
        used = free - torch.cuda.mem_get_info()[0]
        ever, settled = max(ever, used), max(settled, used * counts)
        time.sleep(0.002)
    if process.exitcode:
        sys.exit(f"{engine} failed")
    time.sleep(1)  # for the driver to take the memory back
    return [ever, settled]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", nargs="?", type=Work.parse, default="resnet50,64,bf16,training")
    work = parser.parse_args().work
    header(f"{work}: peak megabytes", "With tuning", "After it")
    for engine in ("PyTorch, eager", "demitasse"):
        row(engine, *(f"{amount / 1e6:,.0f}" for amount in peaks(engine, work)))


if __name__ == "__main__":
    main()
