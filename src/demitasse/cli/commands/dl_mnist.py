"""`demitasse dl-mnist`"""

import contextlib
import dataclasses
import json
import sys
import time
from pathlib import Path

from demitasse.cli.flags import Parser, chosen_device
from demitasse.data import mnist
from demitasse.devices.base import Device
from demitasse.errors import DataError, Error, FileError, ModelError
from demitasse.formats.files import atomic_write
from demitasse.kernels.step import Kind
from demitasse.workloads.dl_mnist import algorithms
from demitasse.workloads.dl_mnist.chain import Tracer
from demitasse.workloads.dl_mnist.run import TOLERANCE, Benchmark, NetResult, Settings
from demitasse.workloads.onednn import environment

# The original runs in dl-mnist/CUDA/build, and keeps its data in dl-mnist/datasets.
_DATASETS = ("datasets", "../datasets", "../../datasets")


def _parser() -> Parser:
    parser = Parser(
        "dl-mnist",
        "Time four chains of convolutions on one MNIST digit, and check their outputs.",
        "demitasse dl-mnist -conv_algo ONEDNN_WINOGRAD -iteration_count 20",
    )

    def one_of(name: str, purpose: str, *values: str) -> None:
        parser.flag(name, f"{purpose} (%(default)s)", choices=values, default=values[0])

    names = ", ".join(algorithms.KINDS)
    parser.flag(
        "conv_algo", f"{names} (a timed search)", type=str.upper, choices=algorithms.KINDS, metavar="NAME"
    )
    parser.flag("iteration_count", "for each net (%(default)s)", type=int, default=400, metavar="N")
    one_of("dry_run", "one more iteration when a net is created", "YES", "NO")
    one_of("tensor_mgmt", "when an iteration allocates and frees its outputs", "per_layer", "prealloc_all")
    parser.flag(
        "trace", "a comma list of func, mem and conv (%(default)s)", default="notrace", metavar="LIST"
    )
    one_of("dataset_reader_format", "the same for an image of one channel", "NCHW", "NHWC")
    one_of(
        "onednn_convpd_mem_format",
        "no effect: the planner chooses layouts",
        "ONEDNN_CONVPD_ANY",
        "ONEDNN_CONVPD_NCHW",
    )
    parser.flag(
        "dataset", "a folder with MNIST's training images (datasets/, or the packaged sample)", metavar="DIR"
    )
    parser.flag("json", "also write the results to this file", metavar="FILE")
    parser.flag("back_end", "use its first GPU, as dl-mnist-cuda does", choices=("cuda", "hip", "sycl"))
    parser.device_flags()
    return parser


def _print_net(net: NetResult, kind: Kind | None, device: Device) -> None:
    print(f"\n{net.name:8}{'input':12}{'output':12}{'kind':15}{'ms':>10}{'GFLOP/s':>10}  kernel")
    for number, layer in enumerate(net.layers):
        source, target = ("x".join(map(str, shape)) for shape in (layer.input, layer.output))
        figures = f"{layer.milliseconds:10.4f}{layer.gflops:10.1f}"
        print(f"{number:<8}{source:12}{target:12}{layer.kind:15}{figures}  {layer.kernel}")
    if kind and (others := [str(number) for number, layer in enumerate(net.layers) if layer.kind != kind]):
        print(
            f"{net.name}: no {kind} kernel can run layer{'s' * (len(others) > 1)} {', '.join(others)} "
            f"on {device.name}; the table shows what ran instead"
        )
    print(f"{net.name} output sum: {net.output_sum:.6e}")
    print(f"{net.name} check: {'PASSED' if net.passed else 'FAILED'} (error {net.relative_error:.1e})")


def _images(folder: str | None) -> Path:
    for nearby in _DATASETS if folder is None else ():
        with contextlib.suppress(FileError):
            return mnist.image_file("train", nearby)
    return mnist.image_file("train", folder)


def _run(arguments: list[str]) -> None:
    flags = _parser().parse(arguments)
    if flags.iteration_count < 1:
        raise ModelError(f"-iteration_count must be at least 1, not {flags.iteration_count}")
    settings = Settings(
        images=_images(flags.dataset),
        kind=algorithms.KINDS.get(flags.conv_algo),
        iterations=flags.iteration_count,
        dry_run=flags.dry_run == "YES",
        preallocate=flags.tensor_mgmt == "prealloc_all",
        tracer=Tracer(frozenset(word.strip() for word in flags.trace.split(","))),
    )
    start = time.perf_counter()
    device, reason = chosen_device(flags), ""
    if device is None:
        device, reason = algorithms.device_for(flags.back_end, flags.conv_algo)
    device = environment.limited(device)
    start_up_seconds = time.perf_counter() - start
    print(f"dl-mnist - device: {device.name} ({device.description}){reason and ', since ' + reason}")
    print(f"dl-mnist - images: {settings.images}")
    if settings.kind == "fft" and "cudnn" not in device.traits.libraries:
        print("dl-mnist - FFT kernels need a CUDA device and the 'cudnn' extra: other kinds run instead")
    sys.stdout.flush()

    results = Benchmark(settings, device).run()
    total_seconds = start_up_seconds + results.io_seconds + results.compute_seconds
    for net in results.nets:
        _print_net(net, settings.kind, device)
    print(f"\nFinal time across all networks: {results.convolution_seconds:.3g} s")
    print(f"dl-mnist - I/O time: {results.io_seconds:.3g} s")
    print(f"dl-mnist - compute time: {results.compute_seconds:.3g} s")
    print(f"dl-mnist - total time for whole calculation: {total_seconds:.3g} s")
    if flags.json:
        asked = {
            name: vars(flags)[name] for name in ("conv_algo", "iteration_count", "dry_run", "tensor_mgmt")
        }
        report = {"device": device.name, "hardware": device.description, **asked}
        report |= dataclasses.asdict(results) | {"total_seconds": total_seconds}
        with atomic_write(flags.json) as file:
            file.write(json.dumps(report, indent=2).encode() + b"\n")
    if wrong := [net.name for net in results.nets if not net.passed]:
        raise DataError(f"the output of {', '.join(wrong)} is off by more than {TOLERANCE:g}")


def main(arguments: list[str]) -> int:
    try:
        with environment.dumping():
            _run(arguments)
    except Error as error:
        # Scripts that were written for the original look for these words and this status.
        print(f"demitasse: error: {error}\nWorkload execution failed", file=sys.stderr)
        return 255
    return 0
