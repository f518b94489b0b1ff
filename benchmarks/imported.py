"""Nets that PyTorch exports, run from their ONNX files on the CPU, against ONNX Runtime and OpenVINO.

    python benchmarks/imported.py [NAME ...]

A NAME is timm's or torchvision's, and both are needed. The weights are random, the batch is one image of
224 x 224, and all engines compute in float32. It fails if the faster peer wins the geometric mean.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from rounds import Entrant, header, race, row

NAMES = [
    *("resnet18", "densenet121", "regnety_004", "shufflenet_v2_x1_0", "mobilenetv3_large_100"),
    *("efficientnet_b0", "convnext_atto", "vit_tiny_patch16_224", "lraspp_mobilenet_v3_large"),
]
OURS, PEERS = "demitasse, imported", ("ONNX Runtime", "OpenVINO")


def _module(name: str, images: torch.Tensor) -> torch.nn.Module:
    """With statistics that suit its weights, and no branch that starts at zero."""
    if timm.is_model(name):
        module = timm.create_model(name)
    elif name in torchvision.models.list_models(torchvision.models.segmentation):
        module = torchvision.models.get_model(name, weights_backbone=None)
    else:
        module = torchvision.models.get_model(name)
    for vector in (values for values in module.parameters() if values.ndim == 1):
        vector.add_(torch.randn_like(vector), alpha=0.1)
    torch.optim.swa_utils.update_bn([images], module)
    return module.eval()


@torch.no_grad()
def _prepare(name: str, folder: Path, threads: int) -> None:
    torch.manual_seed(0)
    images = torch.randn(8, 3, 224, 224)
    module, x = _module(name, images), images[:1]
    torch.onnx.export(module, (x,), folder / "net.onnx", input_names=["data"], verbose=False)
    y = module(x)
    np.savez(
        folder / "data.npz", x=x.numpy(), labels=[], expected=(y["out"] if isinstance(y, dict) else y).numpy()
    )
    (folder / "work.json").write_text(json.dumps({"threads": threads, "training": False}))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--brief", action="store_true", help="five rounds for each net")
    flags, ratios = parser.parse_args(), []
    threads = os.cpu_count() or 1
    warnings.simplefilter("ignore")
    header("Net", "demitasse, ms", *PEERS, "Faster peer / demitasse")
    for name in flags.names:
        with tempfile.TemporaryDirectory() as folder:
            _prepare(name, Path(folder), threads)
            entrants = {engine: Entrant(engine, threads) for engine in (OURS, *PEERS)}
            seconds = race(entrants, Path(folder), brief=flags.brief)
        ratios.append(min(seconds[peer] for peer in PEERS if peer in seconds) / seconds[OURS])
        cells = (f"{1e3 * seconds[engine]:.2f}" if engine in seconds else "failed" for engine in entrants)
        row(name, *cells, f"{ratios[-1]:.2f}")
    mean = statistics.geometric_mean(ratios)
    print(f"\nThe geometric mean is {mean:.2f}.")
    return mean < 1


if __name__ == "__main__":
    sys.exit(main())
