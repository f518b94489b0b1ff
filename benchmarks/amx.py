"""Time a net in int8 and in bf16 on a processor with AMX, beside float32, the peers and a bare loop of AMX.

Run it with the Python that `make benchmark` sets up. The weights are random. Each result is compared with
PyTorch's in float32, and how far it is off is printed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engines import AMX_OPERATIONS
from rounds import Entrant, header, milliseconds, race, row

from demitasse import system
from demitasse.devices.cpu import host

THREADS = host.thread_count()
_SAMPLES = 3  # images for inference, which a batch repeats: exporting and calibrating a whole one is slow


class Part(NamedTuple):
    ours: str
    others: list[str]
    ceiling: str
    tolerance: float  # of the largest probability, or of the fall in the loss


PARTS = {
    "int8": Part("demitasse, int8", ["ONNX Runtime, int8"], "ceiling, int8", 0.25),
    "bf16": Part("demitasse, imported, bf16", ["demitasse, imported", "PyTorch, bf16"], "ceiling, bf16", 0.1),
    "training": Part("demitasse, lean, bf16", ["demitasse, lean", "PyTorch, bf16"], "ceiling, bf16", 0.1),
}


def quantize(folder: Path) -> None:
    import onnx
    from onnxruntime import quantization

    x, source = np.load(folder / "data.npz")["x"], folder / "net.onnx"
    np.save(folder / "samples.npy", x)
    words = ["-model", source, "-output", folder / "int8", "-tolerance", "inf", folder / "samples.npy"]
    subprocess.run([sys.executable, "-m", "demitasse", "quantize", *words], check=True, capture_output=True)

    class Reader(quantization.CalibrationDataReader):
        left = iter([{"data": x}])

        def get_next(self) -> dict | None:
            return next(self.left, None)

    quantization.quantize_static(
        source,
        folder / "int8.onnx",
        Reader(),
        # It would round probabilities to 256ths, and so lose the small ones.
        nodes_to_exclude=[node.name for node in onnx.load(source).graph.node if node.op_type == "Softmax"],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def repeat_up_to(batch: int, folder: Path) -> None:
    import onnx

    arrays = {key: np.resize(x, (batch, *x.shape[1:])) for key, x in np.load(folder / "data.npz").items()}
    np.savez(folder / "data.npz", **arrays)
    for path in folder.glob("*.onnx"):
        model = onnx.load(path)
        del model.graph.value_info[:]
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_value = batch
        onnx.save(model, path)


def prepared(name: str, net: str, batch: int, folder: Path) -> int:
    """Fill the folder unless that was done before, and return the operations of the work."""
    if not (count := folder / "operations").exists():
        from prepare import Work, prepare

        folder.mkdir(parents=True, exist_ok=True)
        trains = name == "training"
        work = Work(net, batch if trains else _SAMPLES, trains, THREADS, steady=trains)
        operations = prepare(work, folder, for_ncnn=False) * batch // work.batch
        if name == "int8":
            quantize(folder)
        if not work.training:
            repeat_up_to(batch, folder)
        count.write_text(str(operations))
    return int(count.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--net", default="resnet50")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--brief", action="store_true", help="five rounds, in place of a minute")
    parser.add_argument("--folder", type=Path, help="where the models stay for the next run")
    parser.add_argument("--prepare", action="store_true", help="make the models, and time nothing")
    options = parser.parse_args()
    print(f"{system.processor_name()}, {THREADS} threads, {options.net}, batch {options.batch}")
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.parts:
            folder = Path(options.folder or temporary, f"{options.net}-{options.batch}-{name}")
            operations, (ours, others, ceiling, tolerance) = (
                prepared(name, options.net, options.batch, folder),
                PARTS[name],
            )
            if options.prepare:
                continue
            entrants = {engine: Entrant(engine, THREADS) for engine in (ours, *others, ceiling)}
            times = race(entrants, folder, tolerance, brief=options.brief)
            peak = AMX_OPERATIONS / times.get(ceiling, np.nan)
            header(name, "Milliseconds", "Over ours", f"Share of {peak / 1e12:.1f} T operations a second")
            for engine in (ours, *others):
                seconds = times.get(engine, np.nan)
                share = f"{operations / seconds / peak:.0%}"
                row(engine, milliseconds(times.get(engine)), f"{seconds / times[ours]:.2f}", share)


if __name__ == "__main__":
    main()
