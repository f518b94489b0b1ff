"""A small training set-up in the working folder, and `train` as a process of its own."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np

from demitasse.data import mnist
from demitasse.net import weights

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))

_NET = """
layer {{ name: "digits" type: "Data" top: "data" top: "label"
        data_param {{ source: "db" backend: LMDB batch_size: {batch} }}
        transform_param {{ scale: 0.00390625 {augmentation} }} }}
layer {{ name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
        convolution_param {{ num_output: 20 kernel_size: 5 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "pool1" type: "Pooling" bottom: "conv1" top: "pool1"
        pooling_param {{ pool: MAX kernel_size: 2 stride: 2 }} }}
layer {{ name: "conv2" type: "Convolution" bottom: "pool1" top: "conv2"
        convolution_param {{ num_output: 50 kernel_size: 5 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "pool2" type: "Pooling" bottom: "conv2" top: "pool2"
        pooling_param {{ pool: MAX kernel_size: 2 stride: 2 }} }}
layer {{ name: "ip1" type: "InnerProduct" bottom: "pool2" top: "ip1"
        inner_product_param {{ num_output: {hidden} weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "relu1" type: "ReLU" bottom: "ip1" top: "ip1" }}
{more}
layer {{ name: "ip2" type: "InnerProduct" bottom: "ip1" top: "ip2"
        inner_product_param {{ num_output: 10 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "ip2" bottom: "label" top: "loss" }}
"""
_STATEFUL = """
layer { name: "norm" type: "BatchNorm" bottom: "ip1" top: "ip1" }
layer { name: "drop" type: "Dropout" bottom: "ip1" top: "ip1" }
"""


def set_up(settings="", *, batch=8, hidden=32, random=False, smooth=False):
    """LeNet on 300 digits. With `random` it crops, mirrors, drops out and keeps statistics.

    A `smooth` one has no kinks, at which a difference in rounding would send a gradient another way.
    """
    if not os.path.exists("db"):
        digits = mnist.load("train", None)
        mnist.write_database(digits.images[:300], digits.labels[:300], "db")
    extras = {"augmentation": "crop_size: 24 mirror: true" * random, "more": _STATEFUL * random}
    net = _NET.format(batch=batch, hidden=hidden, **extras)
    Path("net.prototxt").write_text(net.replace("MAX", "AVE").replace("ReLU", "TanH") if smooth else net)
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0.01 lr_policy: "inv" gamma: 0.01 power: 0.75 weight_decay: 0.0005\n'
        f'momentum: 0.9 random_seed: 5 solver_mode: CPU snapshot_prefix: "out/run"\n{settings}\n'
    )


def command(*flags, ranks=1):
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, sys.executable, "-m", "demitasse", "train", "-solver", "solver.prototxt", *flags]


def train(*flags, ranks=1):
    """The log of a run that must succeed."""
    result = subprocess.run(command(*flags, ranks=ranks), capture_output=True, text=True, timeout=300)
    assert not result.returncode, result.stderr
    return result.stderr


def start(*flags, ranks=1):
    with open("train.log", "w") as log:
        return subprocess.Popen(command(*flags, ranks=ranks), stderr=log, stdout=log)


def wait_for(text, process):
    deadline = time.monotonic() + 120
    while text not in (log := Path("train.log").read_text()):
        assert process.poll() is None and time.monotonic() < deadline, log
        time.sleep(0.005)


def stored(path):
    """All of a file's weights in a row."""
    return np.concatenate([blob.ravel() for layer in weights.read(path).layers for blob in layer.blobs])
