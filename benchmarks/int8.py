"""Time nets in int8 beside ONNX Runtime's and OpenVINO's, each quantised by its own tool.

Run it with the Python that `make benchmark` sets up, with nncf added. The weights are random, so it shows
speed alone: each result is only checked to be near that of float32.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import nncf
import numpy as np
import onnx
import openvino
from cpu import THREADS, milliseconds
from engines import CEILING_OPERATIONS
from onnxruntime import quantization
from prepare import Work, prepare
from rounds import Entrant, header, race, row

from demitasse import system

OURS, PEERS = "demitasse, int8", ["ONNX Runtime, int8", "OpenVINO, int8"]
TOLERANCE = 0.25  # of the largest probability, which rounding to bytes moves by several percent


class Reader(quantization.CalibrationDataReader):
    def __init__(self, x: np.ndarray) -> None:
        self.left = iter([{"data": x}])

    def get_next(self) -> dict | None:
        return next(self.left, None)


def quantize(folder: Path) -> None:
    x, source = np.load(folder / "data.npz")["x"], folder / "net.onnx"
    np.save(folder / "samples.npy", x)
    words = [
        "quantize",
        "-model",
        source,
        "-output",
        folder / "int8",
        "-tolerance",
        "inf",
        folder / "samples.npy",
    ]
    subprocess.run([sys.executable, "-m", "demitasse", *words], check=True, stdout=subprocess.DEVNULL)
    quantization.quantize_static(
        source,
        folder / "int8.onnx",
        Reader(x),
        # It would round probabilities to 256ths, and so lose the small ones.
        nodes_to_exclude=[node.name for node in onnx.load(source).graph.node if node.op_type == "Softmax"],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range="vnni" not in system.processor_fact("flags"),  # as it advises, since its sums saturate
    )
    openvino.save_model(
        nncf.quantize(openvino.Core().read_model(source), nncf.Dataset([x])), folder / "int8.xml"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=["resnet50", "mobilenet_v2", "googlenet"])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--brief", action="store_true", help="five rounds, in place of a minute")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    columns = [*PEERS, "demitasse, imported", OURS]
    header("Work", *PEERS, "demitasse, float32", OURS, "Fastest peer / ours", "Share of float32's ceiling")
    for work in (Work(net, options.batch, threads=THREADS) for net in options.nets):
        with tempfile.TemporaryDirectory() as name:
            operations = prepare(work, folder := Path(name))
            quantize(folder)
            entrants = {engine: Entrant(engine, THREADS) for engine in (*columns, "ceiling")}
            times = race(entrants, folder, TOLERANCE, brief=options.brief)
        ratio = min((times[peer] for peer in PEERS if peer in times), default=np.nan) / times[OURS]
        ceiling = CEILING_OPERATIONS / times["ceiling"]
        share = f"{operations / times[OURS] / ceiling:.0%} of {ceiling / 1e9:.0f} GFLOP/s"
        row(work, *(milliseconds(times.get(engine)) for engine in columns), f"**{ratio:.2f}**", share)


if __name__ == "__main__":
    main()
