"""A net of nets.py as a PyTorch module."""

import math
from collections.abc import Callable

import numpy as np
import torch
from nets import Layer, Net
from torch import nn


def _function(layer: Layer, x: torch.Tensor) -> Callable[..., torch.Tensor]:
    given = layer.settings
    geometry = [given.get(key) for key in ("kernel_size", "stride", "pad")]
    match layer.type:
        case "Convolution":
            options = {"groups": given.get("group", 1), "bias": given.get("bias_term", True)}
            return nn.Conv2d(x.shape[1], given["num_output"], *geometry, **options)
        case "Pooling":
            return nn.MaxPool2d(*geometry, ceil_mode=True) if geometry[0] else nn.AdaptiveAvgPool2d(1)
        case "InnerProduct":
            return nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), given["num_output"]))
        case "BatchNorm":
            return nn.BatchNorm2d(x.shape[1])  # this holds the Scale that follows it too
        case "Eltwise":
            return torch.add
        case "Concat":
            return lambda *parts: torch.cat(parts, 1)
        case "Scale" if len(layer.bottoms) == 2:
            return lambda images, gates: images * gates[:, :, None, None]
    return {
        "LRN": nn.LocalResponseNorm(5),
        "ReLU": nn.ReLU(inplace=True),
        "Scale": nn.Identity(),
        "Sigmoid": nn.Sigmoid(),
        "Softmax": nn.Softmax(1),
        "Swish": nn.SiLU(),
    }[layer.type]


class Module(nn.Module):
    """With random weights that keep the values of all layers near one in size."""

    def __init__(self, net: Net, *, softmax: bool = True) -> None:
        super().__init__()
        self.steps, self.parts = [], nn.ModuleDict()
        blobs = {"data": torch.randn(2, *net.image)}
        torch.manual_seed(0)
        for layer in net.layers:
            if softmax or layer.type != "Softmax":
                function = _function(layer, blobs[layer.bottoms[0]])
                if isinstance(function, nn.Module):
                    self.parts[layer.name] = function.eval()
                    _randomize(function)
                with torch.no_grad():
                    blobs[layer.top] = function(*(blobs[name] for name in layer.bottoms))
                self.steps.append((layer, function))
        # As in a module written by hand, a blob is let go after its last use.
        self.last_use = {name: layer for layer, _ in self.steps for name in layer.bottoms}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        blobs = {"data": x}
        for layer, function in self.steps:
            x = function(*(blobs.pop(n) if self.last_use[n] is layer else blobs[n] for n in layer.bottoms))
            blobs[layer.top] = x
        return x

    def steady(self) -> None:
        """Without this, rounding alone turns a deep random net's gradients around."""
        norms = {layer.top: function for layer, function in self.steps if layer.type == "BatchNorm"}
        for layer, _ in self.steps:
            if layer.type == "Eltwise":
                norms[layer.bottoms[1]].weight.data *= 0.05  # weak branches
        for (layer, norm), (after, _) in zip(self.steps, self.steps[2:]):
            if (layer.type, after.type) == ("BatchNorm", "ReLU"):
                norm.bias.data += 1  # few values are cut off

    def caffe_weights(self) -> dict[str, np.ndarray]:
        """The parameters as Caffe's layers hold them, under the keys "LAYER/INDEX"."""
        arrays = {}
        for number, (layer, function) in enumerate(self.steps):
            if layer.type == "BatchNorm":
                blobs = [function.running_mean, function.running_var, torch.ones(1)]
            else:
                owner = self.steps[number - 1][1] if layer.type == "Scale" else function
                blobs = list(owner.parameters()) if isinstance(owner, nn.Module) else []
            arrays |= {f"{layer.name}/{index}": blob.detach().numpy() for index, blob in enumerate(blobs)}
        return arrays


def _randomize(module: nn.Module) -> None:
    for parameter in module.parameters():
        if parameter.dim() > 1:
            nn.init.normal_(parameter, std=math.sqrt(1.5 / parameter[0].numel()))
    if isinstance(module, nn.BatchNorm2d):
        for values in (module.weight, module.running_var):
            nn.init.uniform_(values, 0.7, 1.1)
        for values in (module.bias, module.running_mean):
            nn.init.normal_(values, std=0.1)
