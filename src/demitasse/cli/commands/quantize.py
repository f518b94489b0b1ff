"""`demitasse quantize`"""

import argparse
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from demitasse.cli import picture_flags
from demitasse.cli.flags import Parser, positive
from demitasse.cli.model_flags import add_model_flags, load_model, read_model, require_weights
from demitasse.data import folders
from demitasse.devices import selection
from demitasse.errors import FileError, ModelError, listing
from demitasse.formats import files, model_folder
from demitasse.formats.model_folder import Metadata
from demitasse.log import log
from demitasse.ops import Shape, describe
from demitasse.ops.tensor import Values
from demitasse.prediction.preparation import Preparer
from demitasse.quantization.calibration import TOLERANCE, Batch, Calibration, Report
from demitasse.reports.terminal import printable
from demitasse.runtime.tuning import Options

_NOT_SAMPLES = "{} is neither a folder of pictures nor a .npy or .npz file of numbers"


def _parser() -> Parser:
    parser = Parser(
        "quantize",
        "Make a model folder that runs in int8, and report how far its answers moved.\n"
        "It measures the net's values on samples like those that it will see. A hundred are usually enough.",
        "demitasse quantize -model net/ -output net-int8/ photos/",
    )
    parser.add_argument(
        "samples",
        metavar="FOLDER|FILE.npy|FILE.npz",
        help="pictures, or an array of prepared samples for each input",
    )
    add_model_flags(parser)
    parser.flag("output", "the new folder", metavar="DIR", required=True)
    picture_flags.add(parser)
    parser.flag("count", "the most samples to use (%(default)s)", metavar="N", type=positive, default=200)
    parser.flag(
        "tolerance",
        "layers stay in float until the answers move by at most this share (%(default)s)",
        metavar="X",
        type=float,
        default=TOLERANCE,
    )
    parser.flag("float", "layers to leave in float, with commas between them", default="", metavar="NAMES")
    return parser


def _spread(total: int, count: int) -> list[int]:
    """From all over, since samples are often sorted by class."""
    return [number * total // min(total, count) for number in range(min(total, count))]


def _arrays(path: str, inputs: list[str]) -> dict[str, Values]:
    with files.accessing(path):
        try:
            loaded = np.load(path, "r")
            if isinstance(loaded, np.ndarray):
                return {inputs[0]: loaded}
            with loaded:
                return {name: loaded[name] for name in inputs if name in loaded}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise FileError(_NOT_SAMPLES.format(path)) from None


def _prepared(path: str, declared: Mapping[str, Shape], count: int) -> dict[str, Values]:
    arrays = {} if os.path.isdir(path) else _arrays(path, list(declared))
    if len(arrays) < len(declared):
        raise FileError(f"{path} must be a .npz file with an array for each input: {listing(list(declared))}")
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise FileError(_NOT_SAMPLES.format(path))
        if array.ndim != len(declared[name]) or not array.size or not array.ndim:
            raise FileError(
                f"{path} holds {describe(array.shape)}, but the samples should be like "
                f"{describe(('N', *declared[name][1:]))} for the input {name!r}"
            )
    if len(set(map(len, arrays.values()))) > 1:
        counts = ", ".join(f"{len(array)} for {name!r}" for name, array in arrays.items())
        raise FileError(f"{path} must have as many samples for each input, but has {counts}")
    return {name: np.asarray(array[_spread(len(array), count)], np.float32) for name, array in arrays.items()}


def _pictures(flags: argparse.Namespace, metadata: Metadata) -> Values:
    if not metadata.preparation:
        raise ModelError(
            f"{flags.model} does not say how pictures are prepared: give -mean, -scale or -channels, "
            "or a .npy file of prepared inputs"
        )
    paths, preparer, found = (
        list(folders.pictures_in(Path(flags.samples))),
        Preparer(metadata.preparation),
        [],
    )
    for number in _spread(len(paths), flags.count):
        if isinstance(prepared := preparer(paths[number]), FileError):
            log.warning("Left out: %s", prepared)
        else:
            found.append(prepared.values)
    if not found:
        raise FileError(f"{flags.samples} holds no pictures that can be read")
    return np.stack(found)


def _batches(samples: Batch, count: int, size: int) -> list[Batch]:
    """Of the declared size, which a net may depend on. The last is filled up from the start."""
    return [
        {name: array.take(range(start, start + size), 0, mode="wrap") for name, array in samples.items()}
        for start in range(0, count, size)
    ]


def _lines(report: Report) -> list[str]:
    lines = [f"{len(report.int8)} layer(s) run in int8, with {report.ranges} ranges."]
    if report.spoiling:
        lines.append(f"Left in float, as they would spoil the answers: {', '.join(report.spoiling)}")
    lines += [
        f"On the samples, {name} moved by {error:.1%} of its spread." for name, error in report.errors.items()
    ]
    if report.same_class:
        lines.append("The best class is the same for {} of {}.".format(*report.same_class))
    return lines


def main(arguments: list[str]) -> int:
    parser = _parser()
    flags = parser.parse(arguments)
    if not flags.tolerance > 0:
        parser.error(f"-tolerance must be above 0, not {flags.tolerance}")
    stored = read_model(flags)
    require_weights(parser, flags, stored)
    with files.atomic_folder(flags.output) as folder:  # first, so that a name that is taken wastes no time
        net = load_model(flags, stored, selection.named("cpu"), Options(tune="never"), trained=True)
        if not net.inputs:
            raise ModelError("quantize needs a net with an Input, and this has none. Give the deploy net")
        declared, first = {name: net.blobs[name].shape for name in net.inputs}, net.inputs[0]
        metadata = picture_flags.metadata(flags, stored, net)
        if os.path.isdir(flags.samples) and len(declared) == 1:
            samples = {first: _pictures(flags, metadata)}
        else:
            samples = _prepared(flags.samples, declared, flags.count)
        count = len(samples[first])
        batches = _batches(samples, count, max(declared[first][0], 1))
        calibration = Calibration(net, batches, lambda line: print(line, flush=True))
        in_float = [name.strip() for name in flags.float.split(",") if name.strip()]
        model, report = calibration.quantized(flags.tolerance, in_float)
        model_folder.fill(folder, model.definition, model.layers, metadata)
    size = os.path.getsize(Path(flags.output, model_folder.WEIGHTS))
    for line in (
        f"Wrote {flags.output} ({size / 1e6:.1f} MB of weights, from {count} samples)",
        *_lines(report),
    ):
        print(printable(line))
    return 0
