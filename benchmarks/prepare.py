"""The files from which every engine runs the same net, with the same random weights and input."""

import json
import subprocess
import sys
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

import engines
import numpy as np
import torch
from nets import NETS
from torch.utils.flop_counter import FlopCounterMode
from torch_nets import Module

_CHECKED_STEPS = 3
_SAVE = """
import caffe, numpy
net = caffe.Net("net.prototxt", caffe.TEST)
for key, values in numpy.load("weights.npz").items():
    net.params[key.split("/")[0]][int(key.split("/")[1])].data[...] = values
net.save("net.caffemodel")
"""


@dataclass(frozen=True)
class Work:
    net: str
    batch: int = 1
    training: bool = False
    threads: int = 1
    device: str = "cpu"
    steady: bool = False  # whether the loss is to fall by far more than rounding to 16 bits moves it

    def __str__(self) -> str:
        return self.net + ", training" * self.training + f", batch {self.batch}" * (self.batch > 1)


def _export(module: Module, x: torch.Tensor, folder: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (x,), folder / "net.onnx", input_names=["data"], dynamo=False)


def _convert_for_ncnn(module: Module, x: torch.Tensor, folder: Path) -> None:
    import pnnx

    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(module, x[:1]).save(folder / "net.pt")
    shape = ",".join(map(str, x[:1].shape))
    command = [Path(pnnx.__file__).with_name("pnnx"), "net.pt", "fp16=0", f"inputshape=[{shape}]"]
    subprocess.run(command, cwd=folder, capture_output=True)  # if this fails, ncnn is reported as not run


def prepare(work: Work, folder: Path, *, export: bool = True, for_ncnn: bool = True) -> int:
    """Fill the folder, and return the operations that the work takes when done the plain way."""
    net, random = NETS[work.net](), np.random.default_rng(0)
    module = Module(net, softmax=not work.training).eval()
    if work.steady:
        module.steady()
    x = random.standard_normal((work.batch, *net.image), np.float32)
    labels = random.integers(10, size=work.batch).astype(np.float32)
    (folder / "work.json").write_text(json.dumps(asdict(work)))
    (folder / "net.prototxt").write_text(net.prototxt(work.batch, training=work.training))
    np.savez(folder / "weights.npz", **module.caffe_weights())
    with FlopCounterMode(display=False) as counter, torch.set_grad_enabled(work.training):
        y = module(torch.from_numpy(x))
        if work.training:
            y.sum().backward()
    if work.training:
        (folder / "solver.prototxt").write_text(
            f'net: "net.prototxt" lr_policy: "fixed" base_lr: {engines.rate(asdict(work))} solver_mode: CPU\n'
            f"momentum: {engines.MOMENTUM} weight_decay: {engines.WEIGHT_DECAY} max_iter: 1000000\n"
        )
        step = engines.pytorch(asdict(work), x, labels)
        expected = [step() for _ in range(_CHECKED_STEPS)]
    else:
        expected = y.numpy()
        if export:
            _export(module, torch.from_numpy(x), folder)
        if export and for_ncnn:
            _convert_for_ncnn(module, torch.from_numpy(x), folder)
    np.savez(folder / "data.npz", x=x, labels=labels, expected=expected)
    return counter.get_total_flops()


def prepare_caffemodel(work: Work, folder: Path) -> None:
    """For the commands and for real Caffe, the weights as net.caffemodel too."""
    prepare(work, folder, export=False)
    subprocess.run([sys.executable, "-c", _SAVE], cwd=folder, capture_output=True, check=True)
