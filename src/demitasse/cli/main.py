"""The one program behind `demitasse`, `caffe` and the tools that Caffe installs under their own names."""

import contextlib
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from demitasse import system
from demitasse.errors import Error, suggestion
from demitasse.version import __version__

COMMANDS = {
    "Train and run": {
        "demo": "train a LeNet on a sample of MNIST, in seconds",
        "finetune": "train a classifier on a folder of pictures",
        "evaluate": "score a classifier or a detector on pictures",
        "train": "run a solver",
        "test": "score a model on its own data layers",
        "predict": "classify images, or find objects in them",
        "export": "write a model as ONNX",
        "import": "make a model folder of an ONNX file",
        "quantize": "make a model folder that runs in int8",
        "extract_features": "store a model's blobs in databases",
    },
    "Look": {
        "summary": "list a net's layers, shapes, parameters, arithmetic and memory",
        "draw": "draw a net",
        "plot": "plot loss and accuracy from training logs",
        "time": "time a model, layer by layer",
    },
    "Prepare data and files": {
        "convert_imageset": "make a database from images",
        "convert_annoset": "make a detector's database from images and their boxes",
        "get_image_size": "list images' sizes, for a detector's tests",
        "convert_mnist_data": "make a database from MNIST's files",
        "convert_mnist_siamese_data": "make a database of pairs from MNIST's files",
        "convert_cifar_data": "make databases from CIFAR-10's files",
        "compute_image_mean": "compute the mean image of a database",
        "upgrade_net_proto_text": "rewrite an old net definition in today's form",
        "upgrade_net_proto_binary": "rewrite old weights in today's form",
        "upgrade_solver_proto_text": "rewrite an old solver in today's form",
    },
    "Devices": {
        "devices": "list the devices, and why any back end is absent",
        "device_query": "describe a device",
        "selftest": "check every op and layer on a device",
        "cache": "show or clear the kernel cache",
    },
    "Benchmarks": {
        "dl-mnist": "time four convolutional nets on MNIST",
        "benchdnn": "check and time single primitives",
        "backprop": "run Rodinia's backprop",
    },
}
_NAMES = [name for group in COMMANDS.values() for name in group]
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Python's own 700 would add a tenth to a command's start


def _overview() -> str:
    lines = ["usage: demitasse COMMAND [FLAGS]    (`caffe` is the same program)"]
    for title, group in COMMANDS.items():
        lines += ["", title, *(f"  {name:28}{purpose}" for name, purpose in group.items())]
    lines += ["", "`demitasse COMMAND --help` gives a command's flags and an example."]
    return "\n".join([*lines, "Any command takes `-profile FILE`, which writes a trace for Perfetto."])


def _command_line() -> list[str]:
    program = Path(sys.argv[0]).stem
    if variant := re.fullmatch("dl-mnist-(cuda|hip|sycl)", program):
        return ["dl-mnist", f"-back_end={variant[1]}", *sys.argv[1:]]
    return [program, *sys.argv[1:]] if program in _NAMES else sys.argv[1:]


def _profiling(words: list[str]) -> contextlib.AbstractContextManager[None]:
    """Take -profile FILE, which every command accepts, out of its words."""
    for place, word in enumerate(words):
        if flag := re.fullmatch(r"--?profile(?:=(.*))?", word, re.DOTALL):
            del words[place]
            path = words.pop(place) if flag[1] is None and place < len(words) else flag[1]
            if not path:
                raise Error("-profile needs the name of the file to write")
            from demitasse.runtime.inspection import profile

            return profile(path)
    return contextlib.nullcontext()


def _command_first(arguments: Sequence[str]) -> list[str]:
    """Caffe takes flags before the command too, and `help train` is `train --help`."""
    words = ["--help", *arguments[1:]] if not arguments or arguments[0] == "help" else list(arguments)
    if words[0].startswith("-") and (name := next((word for word in words if word in _NAMES), None)):
        words.remove(name)
        return [name, *words]
    return words


def _run(arguments: Sequence[str]) -> int:
    name, *words = _command_first(arguments)
    if name.lstrip("-") in ("h", "help"):
        print(_overview())
    elif name.lstrip("-") == "version":
        print(f"demitasse {__version__}")
    elif name in _NAMES:
        command = importlib.import_module(f"demitasse.cli.commands.{name.replace('-', '_')}")
        with _profiling(words):
            return int(command.main(words))
    else:
        raise Error(f"there is no command {name!r}.{suggestion(name, _NAMES)} See `demitasse --help`.")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A user's names may not fit the locale.
        sys.stdout.reconfigure(encoding=system.OUTPUT_ENCODING, errors="backslashreplace")
    if arguments is None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        return _run(_command_line() if arguments is None else arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit
        return 1
    except (Error, OSError, MemoryError) as error:
        print(f"demitasse: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
