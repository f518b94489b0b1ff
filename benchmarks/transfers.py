"""What a call takes on an NVIDIA card when its input is a host array, and what bounds that.

python benchmarks/transfers.py [resnet50] [--batch 64] [--precision bf16]

Two arrays take turns, so none is in a core's cache. After each row, the input on the card must equal the
array, and the output must match that for a PyTorch tensor on the card, which involves no transfer of ours.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from nets import NETS
from rounds import header, row

import caffe
import demitasse
from demitasse.blob import Blob
from demitasse.devices import copying, selection
from demitasse.devices.base import Device

DEVICE = "cuda:0"
TOLERANCE = 3e-2  # of the largest value: another plan may round to 16 bits in other places
WARMING_CALLS = 30


def milliseconds(call: Callable[[np.ndarray], object], arrays: list[np.ndarray], calls: int = 20) -> float:
    """The median. The last call gets the last array."""
    times = []
    for array in arrays * (calls // len(arrays)):
        start = time.perf_counter()
        call(array)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def raw_rates(device: Device, floats: list[np.ndarray], pixels: list[np.ndarray]) -> None:
    size = floats[0].nbytes
    pinned = torch.empty(floats[0].shape, pin_memory=True)
    staged, buffer = pinned.numpy(), device.allocate(size)

    def uploaded(array: np.ndarray) -> None:
        device.upload(buffer, array)
        device.synchronize()

    header(f"{size / 1e6:.1f} MB, in ms", "Piece, KB", "Into pinned", "To the card", "A quarter, as bytes")
    for threads, piece in [(1, 1024), *itertools.product((4, 8, 16), (256, 1024, 4096))]:
        with patch.multiple(copying, MOST_THREADS=threads, PIECES_FOR_A_THREAD=1, PIECE=piece << 10):
            times = [milliseconds(lambda array: copying.copy(staged, array), floats, 10)]
            times += [milliseconds(uploaded, arrays, 10) for arrays in (floats, pixels)]
        row(f"{threads} threads", piece, *(f"{taken:.2f}" for taken in times))

    def fetched(piece: int) -> None:
        with device.queue:
            for start in range(0, size, piece):
                places = buffer.handle + start, staged.ctypes.data + start
                device.card.driver.upload(*places, min(piece, size - start), device.stream)
        device.synchronize()

    header("Pinned to the card: piece, KB", "ms", "GB/s")
    for piece in (1 << 20, 4 << 20, size):
        taken = milliseconds(fetched, [piece], 10)
        row(piece >> 10, f"{taken:.2f}", f"{size / taken / 1e6:.1f}")

    header("Other transfers", "ms")
    fresh = milliseconds(lambda array: device.download(buffer, np.empty_like(array)), floats, 10)
    row("From the card into a new array", f"{fresh:.2f}")
    for name, arrays in (("float32", floats), ("uint8", pixels)):
        taken = milliseconds(lambda array: (torch.from_numpy(array).cuda(), torch.cuda.synchronize()), arrays)
        row(f"PyTorch's copy of {name} to the card", f"{taken:.2f}")


def save_random_weights(net: caffe.Net, path: Path) -> None:
    random = np.random.default_rng(0)
    for name, blobs in net.params.items():
        kind, first = net.layer_dict[name].type, blobs[0].data
        if kind == "BatchNorm":
            blobs[1].data[...] = blobs[2].data[...] = 1
        elif kind == "Scale":
            first[...] = 0.8
        else:
            first[...] = random.standard_normal(first.shape, np.float32) * (1.5 / first[0].size) ** 0.5
    net.save(path)


def check(
    name: str, device: Device, blob: Blob, array: np.ndarray, got: np.ndarray, expected: np.ndarray
) -> None:
    device.download(blob.values.buffer(device, None), arrived := np.empty(array.shape, np.float32))
    error = np.abs(got - expected).max() / np.abs(expected).max()
    if not np.array_equal(arrived, array) or not error <= TOLERANCE:
        sys.exit(f"{name}: {np.sum(arrived != array)} inputs are wrong, and the output is off by {error:.2g}")


def whole_calls(prototxt: Path, precision: str, floats: list[np.ndarray], pixels: list[np.ndarray]) -> None:
    device, weights = selection.named(DEVICE), prototxt.with_suffix(".caffemodel")
    net = caffe.Net(prototxt, caffe.TEST, device=DEVICE, precision=precision)
    save_random_weights(net, weights)
    model = demitasse.load(prototxt, weights, device=DEVICE, precision=precision)
    (output,), on_card = model.outputs, torch.from_numpy(floats[-1]).cuda()
    model(on_card)
    model.tune()
    milliseconds(model, [on_card], WARMING_CALLS)
    expected = model(on_card)[output]

    def assigned(array: np.ndarray) -> dict[str, np.ndarray]:
        net.blobs["data"].data[...] = array
        return net.forward()

    def report(name: str, call: Callable, arrays: list[np.ndarray], blob: Blob) -> None:
        taken = milliseconds(call, arrays)
        call(arrays[0])
        check(name, device, blob, arrays[-1], call(arrays[-1])[output], expected)
        row(name, f"{taken:.2f}")

    header("A call", "ms")
    row("model(a tensor on the card)", f"{milliseconds(model, [on_card]):.2f}")
    channels_last = [np.ascontiguousarray(a.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2) for a in pixels]
    forms = {"float32": floats, "uint8": pixels, "float64": [array.astype(float) for array in floats]}
    for name, arrays in (forms | {"uint8, transposed from channels last": channels_last}).items():
        report(f"model({name})", model, arrays, model._net.blobs["data"])
    net.forward(data=floats[0])
    net.tune()
    milliseconds(lambda array: net.forward(data=array), floats, WARMING_CALLS)
    for name in ("float32", "uint8"):
        report(
            f"net.forward(data={name})", lambda array: net.forward(data=array), forms[name], net.blobs["data"]
        )
    report("net.blobs['data'].data[...] = float32; net.forward()", assigned, floats, net.blobs["data"])
    own = milliseconds(lambda array: np.copyto(net.blobs["data"].data, array), floats)
    row("Of that, the program's own assignment", f"{own:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("net", nargs="?", choices=NETS, default="resnet50")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--precision", default="bf16")
    flags = parser.parse_args()
    net, random = NETS[flags.net](), np.random.default_rng(0)
    net.layers = [layer for layer in net.layers if layer.type != "Softmax"]  # it would hide errors
    pixels = [random.integers(256, size=(flags.batch, *net.image), dtype=np.uint8) for _ in range(2)]
    floats = [array.astype(np.float32) for array in pixels]
    raw_rates(selection.named(DEVICE), floats, pixels)
    with tempfile.TemporaryDirectory() as folder:
        (prototxt := Path(folder, "net.prototxt")).write_text(net.prototxt(flags.batch))
        whole_calls(prototxt, flags.precision, floats, pixels)


if __name__ == "__main__":
    main()
