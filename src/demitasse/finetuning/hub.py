"""The ResNets that timm publishes on huggingface.co, as Caffe nets."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import FileError, ModelError, concerning, import_extra
from demitasse.formats import files, schema
from demitasse.formats.model_folder import Metadata
from demitasse.formats.preparation import Preparation
from demitasse.formats.weights import StoredLayer
from demitasse.net.loading import StoredModel
from demitasse.net.weights import WeightsFile

DEFAULT = "timm/resnet18.a1_in1k"

_SHORT_NAMES = {"resnet18": DEFAULT, "resnet50": "timm/resnet50.a1_in1k"}
_ARCHITECTURES = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")


def repository(model: str) -> str | None:
    """The one that `model` names. A file goes first, and a mistyped path is never sent anywhere."""
    if os.path.lexists(model):
        return None
    name = re.sub(r"^(https://huggingface\.co/|hf[-_]hub:)", "", model).rstrip("/")
    name = _SHORT_NAMES.get(name.lower().replace("-", ""), name)
    return name if re.fullmatch(r"timm/\w[\w.-]*", name) else None


class _ResNet:
    """The weights' names and shapes say which blocks there are. Layers keep those names."""

    def __init__(self, tensors: Mapping[str, NDArray[Any]], size: tuple[int, int]) -> None:
        self._tensors = tensors
        self.definition, self.weights = schema.NetParameter(), list[StoredLayer]()
        x = self._add("data", "Input", [], input_param={"shape": [{"dim": [1, 3, *size]}]})
        x = self._relu(self._convolution("conv1", "bn1", x, 2))
        window = {"pool": "MAX", "kernel_size": 3, "stride": 2, "pad": 1, "round_mode": "FLOOR"}
        x = self._add("maxpool", "Pooling", [x], pooling_param=window)
        for stage in 1, 2, 3, 4:
            number = 0
            while f"layer{stage}.{number}.conv1.weight" in tensors:
                x = self._block(f"layer{stage}.{number}", x, 2 if stage > 1 and not number else 1)
                number += 1
        x = self._add("pool", "Pooling", [x], pooling_param={"pool": "AVE", "global_pooling": True})
        weights, bias = tensors["fc.weight"], tensors["fc.bias"]
        self._add("fc", "InnerProduct", [x], weights, bias, inner_product_param={"num_output": len(bias)})

    def _add(
        self, name: str, kind: str, bottoms: list[str], *blobs: Any, top: str = "", **fields: Any
    ) -> str:
        self.definition.layer.add(name=name, type=kind, bottom=bottoms, top=[top or name], **fields)
        self.weights.append(StoredLayer(name, kind, list(blobs), [False] * len(blobs)))
        return top or name

    def _relu(self, x: str) -> str:
        return self._add(f"{x}.relu", "ReLU", [x], top=x)

    def _convolution(self, name: str, norm: str, x: str, stride: int) -> str:
        filters = self._tensors[f"{name}.weight"]
        count, _, size, _ = filters.shape
        options = {"kernel_size": [size], "stride": [stride], "pad": [size // 2], "bias_term": False}
        x = self._add(name, "Convolution", [x], filters, convolution_param=options | {"num_output": count})
        mean, variance, scale, shift = (
            self._tensors[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        self._add(norm, "BatchNorm", [x], mean, variance, np.ones(1, np.float32), top=x)
        return self._add(f"{norm}.scale", "Scale", [x], scale, shift, top=x, scale_param={"bias_term": True})

    def _block(self, name: str, x: str, stride: int) -> str:
        strides = (1, stride, 1) if f"{name}.conv3.weight" in self._tensors else (stride, 1)
        y = x
        for number, step in enumerate(strides, 1):
            y = self._convolution(f"{name}.conv{number}", f"{name}.bn{number}", y, step)
            if number < len(strides):
                self._relu(y)
        if f"{name}.downsample.0.weight" in self._tensors:
            x = self._convolution(f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
        return self._relu(self._add(name, "Eltwise", [x, y]))


def _download(name: str, file: str) -> str:
    hub = import_extra("huggingface_hub", "hub")
    try:
        return str(hub.hf_hub_download(name, file))
    except Exception as error:  # its HTTP library's errors come through as they are
        reason = str(error).strip().partition("\n")[0]
        raise FileError(
            f"{file} cannot be fetched from huggingface.co ({reason}). "
            "Check the name and the connection, or give -model a file or a model folder"
        ) from None


def _preparation(settings: Mapping[str, Any]) -> Preparation:
    _, height, width = settings["input_size"]
    mean = tuple(round(255 * share, 4) for share in settings["mean"])
    scale = tuple(1 / (255 * share) for share in settings["std"])
    return Preparation((height, width), (height, width), channels="RGB", mean=mean, scale=scale)


def pretrained(name: str) -> StoredModel:
    safetensors = import_extra("safetensors", "hub")
    with concerning(name):
        try:
            config = json.loads(bytes(files.read_bytes(_download(name, "config.json"))))
            if (architecture := config["architecture"]) not in _ARCHITECTURES:
                raise ModelError(
                    f"it is a {architecture}, and only {', '.join(_ARCHITECTURES)} are read from "
                    "huggingface.co. Export it as ONNX, and give -model that file"
                )
            preparation = _preparation(config["pretrained_cfg"])
            with safetensors.safe_open(_download(name, "model.safetensors"), "numpy") as file:
                net = _ResNet({key: file.get_tensor(key) for key in file.keys()}, preparation.size)  # noqa: SIM118
        except (KeyError, json.JSONDecodeError, safetensors.SafetensorError) as error:
            raise FileError(f"its files are damaged, or not those of a timm ResNet: {error!r}") from None
    net.definition.name = architecture
    return StoredModel(name, net.definition, [WeightsFile(name, net.weights)], Metadata((), preparation))
