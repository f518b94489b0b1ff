"""The trained nets on huggingface.co. The slow tests download them."""

import json
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from finetuning.small_runs import COLOURS, write_photos

import demitasse
from demitasse.cli.main import main
from demitasse.errors import FileError, MissingExtraError, ModelError
from demitasse.finetuning import hub
from demitasse.formats.schema import TEST
from demitasse.net.loading import load_net

# What timm 1.0.32 gives for `waves()`: the scores of every 200th class.
SCORES = {
    "resnet18": [-6.08834, -5.7729, -3.29151, -6.45143, -6.85673],
    "resnet50": [-10.71873, -5.6408, -8.70089, -4.75166, -4.13075],
}


def waves():
    return np.sin(np.arange(3 * 64 * 64) ** 1.3 / 50).reshape(1, 3, 64, 64)


def test_only_names_of_timm_are_looked_up():
    names = "ResNet-50", "timm/resnet50.a1_in1k", "https://huggingface.co/timm/resnet50.a1_in1k"
    assert set(map(hub.repository, names)) == {"timm/resnet50.a1_in1k"}
    Path("resnet50").mkdir()
    assert not any(map(hub.repository, ["resnet50", "private/net.onnx", "timm/../x", "run/"]))


def test_failures_say_what_to_do(monkeypatch):
    def unreachable(*_):
        raise ConnectionError("no route\nand more")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    with pytest.raises(FileError, match=r"cannot be fetched from huggingface\.co \(no route\)"):
        hub.pretrained(hub.DEFAULT)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, file: file)
    Path("config.json").write_text(json.dumps({"architecture": "resnet50d"}))
    with pytest.raises(ModelError, match="Export it as ONNX"):
        hub.pretrained("timm/resnet50d")
    Path("config.json").write_text("<html>")
    with pytest.raises(FileError, match="damaged"):
        hub.pretrained(hub.DEFAULT)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(MissingExtraError, match="'hub' extra"):
        hub.pretrained(hub.DEFAULT)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCORES)
def test_the_nets_give_the_scores_of_timm(name):
    stored = hub.pretrained(hub.repository(name))
    net = load_net(stored, TEST, keep=(), trained=True)
    net.blobs["data"].reshape(*waves().shape)
    net.blobs["data"].values.write(waves())
    net.forward()
    np.testing.assert_allclose(net.blobs["fc"].data[0, ::200], SCORES[name], rtol=1e-4)
    preparation = stored.metadata.preparation
    assert (preparation.channels, preparation.mean, preparation.size) == (
        "RGB",
        (123.675, 116.28, 103.53),
        (224, 224),
    )


@pytest.mark.slow
def test_from_pictures_to_onnx_with_the_default_net(device, capsys):
    write_photos()
    write_photos("unseen", 4, seed=1)
    flags = "-epochs", "2", "-size", "32", "-device", device.name
    assert main(["finetune", "-data", "photos", "-output", "run", *flags]) == 0
    capsys.readouterr()
    assert main(["evaluate", "-model", "run", "unseen", "-json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert main(["export", "-model", "run", "-output", "net.onnx"]) == 0
    assert demitasse.load("run").classes == tuple(COLOURS)
