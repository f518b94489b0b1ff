"""Time demitasse against its peers on this CPU. `make benchmark` installs them and runs this.

It prints the tables of docs/performance.md, and draws that page's chart.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import commands
import footprint
import matplotlib.pyplot as plt
from engines import CEILING_OPERATIONS
from nets import DL_MNIST
from prepare import Work, prepare
from rounds import TOLERANCE, TRAINING_TOLERANCE, Entrant, header, milliseconds, race, row

from demitasse import system
from demitasse.devices.cpu import host

PUBLISHED = ["alexnet", "googlenet", "resnet50", "vgg16", "squeezenet", "mobilenet_v1_160", "mobilenet_v2"]
PEERS = ["PyTorch", "ONNX Runtime", "OpenVINO", "ncnn"]
TRAINING_PEERS = ["PyTorch", "PyTorch, channels last", "PyTorch, compiled"]
PARTS = ["inference", "batch", "training", "threads", "ranks", "backprop", "start", "memory"]
THREADS = host.thread_count()


def compare(works: list[Work], peers: list[str], folder: Path) -> dict[str, float]:
    """Print a table in milliseconds, and return the fastest peer's time over ours for each work."""
    header("Work", *peers, "demitasse", "Fastest peer / ours", "Share of the ceiling")
    ratios = {}
    for work in works:
        operations = prepare(work, folder)
        entrants = {name: Entrant(name, THREADS) for name in ("demitasse", *peers, "ceiling")}
        times = race(entrants, folder, TRAINING_TOLERANCE if work.training else TOLERANCE)
        ours, ceiling = times.pop("demitasse"), CEILING_OPERATIONS / times.pop("ceiling")
        ratios[str(work)] = min(times.values()) / ours
        share = f"{operations / ours / ceiling:.0%} of {ceiling / 1e9:.0f} GFLOP/s"
        row(work, *map(milliseconds, [*map(times.get, peers), ours]), f"**{ratios[str(work)]:.2f}**", share)
    return ratios


def compare_threads(folder: Path) -> None:
    prepare(Work("resnet50"), folder, export=False)
    entrants = [Entrant(engine, count) for engine in ("demitasse", "ceiling") for count in (1, 2)]
    one, two, ceiling_one, ceiling_two = race({str(item): item for item in entrants}, folder).values()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            (crowded,) = race({"crowded": Entrant("demitasse", THREADS)}, folder).values()
        finally:
            rival.kill()
    header("ResNet-50", "Time", "Speed over one thread's")
    for name, seconds in {"1 thread": one, "2 threads": two, "all, beside a busy process": crowded}.items():
        row(name, milliseconds(seconds), f"{one / seconds:.2f}")
    print(f"\nIn the same rounds, two threads raised the ceiling {ceiling_one / ceiling_two:.2f} times.")


def draw(ratios: dict[str, float], path: Path) -> None:
    plt.rcParams |= {"svg.hashsalt": "demitasse", "svg.fonttype": "none"}
    figure, axes = plt.subplots(figsize=(7.5, 1.1 + 0.27 * len(ratios)), layout="constrained")
    bars = axes.barh(
        list(ratios), list(ratios.values()), color=["#8b5a2b" if r >= 1 else "#aaa" for r in ratios.values()]
    )
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"the fastest peer's time over demitasse's (float32, {THREADS} cores)")
    title = "Against the fastest of PyTorch, ONNX Runtime, OpenVINO and ncnn"
    title += " (in training, PyTorch)" * any("training" in name for name in ratios)
    figure.suptitle(title, fontsize=11)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def run(options: argparse.Namespace, folder: Path) -> None:
    print(f"{system.processor_name()}, {THREADS} threads, {host.instruction_set().name}")
    ratios = {}
    if "inference" in options.parts:
        ratios |= compare([Work(name, threads=THREADS) for name in options.nets], PEERS, folder)
        if published := [ratio for name, ratio in ratios.items() if name in PUBLISHED]:
            print(f"\nGeometric mean of the published nets: {statistics.geometric_mean(published):.2f}")
    if "batch" in options.parts:
        ratios |= compare([Work("resnet50", 32, threads=THREADS)], PEERS, folder)
    if "training" in options.parts:
        works = [Work("lenet", 64, True, THREADS), Work("resnet50", 8, True, THREADS)]
        ratios |= compare(works, TRAINING_PEERS, folder)
    if "threads" in options.parts:
        compare_threads(folder)
    if "ranks" in options.parts:
        work = Work("googlenet", 4, True)
        one, two = commands.images_per_second(work, folder).values()
        print(f"\n{work}: 1 rank {one:.3g} images/s, 2 ranks {two:.3g}: {two / one:.2f} times")
    if "backprop" in options.parts:
        header("backprop", "Kernel", "Whole process")
        for name, seconds in commands.backprop(folder).items():
            row(name, *map(milliseconds, seconds))
    for part, measure, unit, scale in [
        ("start", footprint.first_answer, "Seconds to the first answer", 1),
        ("memory", footprint.peak_memory, "Peak megabytes at batch 32", 1e6),
        ("memory", footprint.training_memory, "Peak megabytes in training, batch 8", 1e6),
    ]:
        if part in options.parts and options.caffe:
            values = measure(options.caffe, folder)
            header("ResNet-50", unit, "Over Caffe's")
            for name, value in values.items():
                row(name, f"{float(f'{value / scale:.3g}'):g}", f"{value / values['Caffe']:.2f}")
    if options.chart:
        draw({name: ratio for name, ratio in ratios.items() if name not in DL_MNIST}, options.chart)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--nets", nargs="+", default=[*PUBLISHED, *DL_MNIST], help="for the part `inference`")
    parser.add_argument(
        "--caffe", help="the Python of a real Caffe, without which `start` and `memory` are left out"
    )
    parser.add_argument("--chart", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        run(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()
