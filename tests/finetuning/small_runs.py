"""A small trained net, pictures that it can learn, and the command."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from demitasse.cli.main import main
from demitasse.formats import prototxt, schema
from demitasse.net import weights
from demitasse.net.loading import load_net

BODY = """
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: 1 dim: 3 dim: 16 dim: 16 } } }
layer { name: "first" type: "Convolution" bottom: "data" top: "first"
        convolution_param { num_output: 8 kernel_size: 4 stride: 4
                            weight_filler { type: "gaussian" std: 0.002 } } }
layer { name: "relu" type: "ReLU" bottom: "first" top: "first" }
layer { name: "second" type: "Convolution" bottom: "first" top: "label"
        convolution_param { num_output: 16 kernel_size: 1 weight_filler { type: "xavier" } } }
"""
POOL = """layer { name: "pool" type: "Pooling" bottom: "label" top: "pool"
                  pooling_param { pool: AVE kernel_size: 4 } }"""
HEAD = """
layer { name: "fc" type: "InnerProduct" bottom: "%s" top: "fc"
        inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"""
COLOURS = {"2 reds": (200, 60, 60), "bleu, é": (60, 60, 200), "green": (60, 200, 60)}
COMMAND = [
    "finetune",
    "-data",
    "photos",
    "-output",
    "run",
    "-model",
    "base.prototxt",
    "-weights",
    "base.caffemodel",
    "-batch",
    "8",
]


def write_base(text=BODY + POOL + HEAD % "pool"):
    Path("base.prototxt").write_text(text)
    weights.save(load_net(prototxt.parse(text, schema.NetParameter()), schema.TEST), "base.caffemodel")


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(path, "PNG")


def write_photos(folder="photos", count=10, seed=0):
    random = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        for number in range(count):
            save(f"{folder}/{name}/photo {number}.png", random.normal(colour, 40, (20 + number, 24, 3)))


def finetune(*flags, device):
    return main([*COMMAND, "-device", device.name, *flags])


def record(folder="run"):
    return json.loads(Path(folder, "finetune.json").read_text())
