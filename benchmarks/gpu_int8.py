"""Time nets in int8 beside the same nets in bf16, on an NVIDIA card.

python benchmarks/gpu_int8.py resnet50 googlenet --batch 64

The weights are random, so it shows speed alone: the result is only checked to be near bf16's.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from gpu import ceilings, microseconds, race, shares
from gpu_engines import Ours, Problem, Work
from rounds import header, row

from demitasse.formats import model_folder
from demitasse.formats.schema import TEST
from demitasse.net.loading import load_net
from demitasse.quantization.calibration import TOLERANCE, Calibration
from demitasse.runtime.tuning import Options


def compare(work: Work, rates: dict[str, float], folder: Path) -> bool:
    problem = Problem(work)
    in_bf16 = Ours(work, problem, folder)
    (folder / "one.prototxt").write_text(problem.net.prototxt(1))
    source = load_net(folder / "one.prototxt", TEST, device=work.device, options=Options(tune="never"))
    for key, values in problem.module.caffe_weights().items():
        layer, index = key.split("/")
        source.nodes[source.index(layer)].layer.blobs[int(index)].values.write(values)
    model, _ = Calibration(source, [{"data": problem.x[:1]}], lambda line: None).quantized(math.inf)
    (folder / "int8").mkdir()
    model_folder.fill(folder / "int8", model.definition, model.layers, model_folder.Metadata())
    net = load_net(folder / "int8", TEST, device=work.device, keep=[])
    net.blobs["data"].reshape(*problem.x.shape)
    net.blobs["data"].values.write(problem.x)

    def run(count: int) -> None:
        for _ in range(count):
            net.forward()
        net.device.synchronize()

    run(2)
    net.tune()
    run(2)
    (expected,), actual = in_bf16.result(), net.blobs[net.outputs[0]].values.read()
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not error <= TOLERANCE:
        print(f"{work.net}: int8 is off by {error:.2g}", file=sys.stderr)
        return False
    times = race([in_bf16.run, run])
    row(
        work.net,
        *map(microseconds, times),
        f"**{times[0] / times[1]:.2f}**",
        *shares(net.program("forward").plans[0], times[1], rates, "int8"),
        f"{error:.0e}",
    )
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nets", nargs="*", default=["resnet50"])
    parser.add_argument("--batch", type=int, default=64)
    options, rates, right = parser.parse_args(), ceilings(), []
    header(f"Batch {options.batch}", "bf16, µs", "int8, µs", "Speed-up", "Arithmetic", "Memory", "Difference")
    for name in options.nets:
        with tempfile.TemporaryDirectory() as folder:
            right.append(compare(Work(name, options.batch, "bf16"), rates, Path(folder)))
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
