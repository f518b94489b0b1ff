"""The first training step of very deep and very long nets, which is nearly all planning.

python benchmarks/planning.py

Each net runs in a process of its own, with its kernels cached.
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

from rounds import header, row

import caffe


def layer(name: str, kind: str, bottoms: list[str], settings: str = "") -> str:
    names = "".join(f' bottom: "{bottom}"' for bottom in bottoms)
    return f'layer {{ name: "{name}" type: "{kind}"{names} top: "{name}" {settings} }}\n'


def given(name: str, *shape: int) -> str:
    return layer(name, "Input", [], f"input_param {{ shape {{ dim: {list(shape)} }} }}")


def deep(depth: int) -> str:
    """Fully connected layers and ReLUs in turn."""
    product = 'inner_product_param { num_output: 4 weight_filler { type: "xavier" } }'
    kinds = [("InnerProduct", product), ("ReLU", "")] * (depth // 2)
    layers = [layer(f"x{n + 1}", kind, [f"x{n}"], settings) for n, (kind, settings) in enumerate(kinds)]
    loss = layer("loss", "EuclideanLoss", [f"x{depth}", "target"])
    return "".join([given("x0", 2, 4), given("target", 2, 4), *layers, loss])


def long(steps: int) -> str:
    inputs = given("x", steps, 2, 8) + given("flags", steps, 2) + given("target", steps, 2, 16)
    settings = 'recurrent_param { num_output: 16 weight_filler { type: "xavier" } }'
    return (
        inputs
        + layer("y", "LSTM", ["x", "flags"], settings)
        + layer("loss", "EuclideanLoss", ["y", "target"])
    )


def first_step(text: str) -> tuple[float, float, int]:
    caffe.init_log(2)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "net.prototxt").write_text(text)
        Path(folder, "solver.prototxt").write_text(
            f'net: "{folder}/net.prototxt" base_lr: 0.001 lr_policy: "fixed" '
            "momentum: 0.9 weight_decay: 0.001"
        )
        start = time.perf_counter()
        solver = caffe.get_solver(f"{folder}/solver.prototxt")
    loaded = time.perf_counter()
    solver.step(1)
    return (
        loaded - start,
        time.perf_counter() - loaded,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    )


def main() -> None:
    header("Net", "Loading, s", "First step, s", "Peak megabytes")
    nets = {"1,000 layers": deep(1000), "10,000 layers": deep(10_000), "LSTM of 1,000 steps": long(1000)}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(first_step, [deep(10), long(1000)], 1)
        for name, text in nets.items():
            loading, step, megabytes = pool.apply(first_step, [text])
            row(name, f"{loading:.2f}", f"{step:.2f}", megabytes)


if __name__ == "__main__":
    main()
