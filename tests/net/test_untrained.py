"""`load`, `predict` and `export` give no answers from weights that were never trained."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
import demitasse
from demitasse.cli.main import main

INPUT = 'layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 3, 4, 4] } } }\n'
FROZEN = "param { lr_mult: 0 } "
X = np.ones((1, 3, 4, 4), np.float32)


def layer(name, kind, fields="", bottom="x", top=None):
    return f'layer {{ name: "{name}" type: "{kind}" bottom: "{bottom}" top: "{top or name}" {fields} }}\n'


def product(name, bottom="x", top=None, fields=""):
    options = 'inner_product_param { num_output: 3 weight_filler { type: "xavier" } }'
    return layer(name, "InnerProduct", fields + options, bottom, top)


def files(saved, deployed):
    """A net of the layers `deployed`, with the weights of a net of the layers `saved`."""
    Path("net.prototxt").write_text(INPUT + saved)
    caffe.Net("net.prototxt", caffe.TEST).save("net.caffemodel")
    Path("net.prototxt").write_text(INPUT + deployed)
    return "net.prototxt", "net.caffemodel"


@pytest.mark.parametrize(
    "saved",
    [product("old"), product("body"), "", layer("head", "ReLU")],
    ids=["no name matches", "one is missing", "no weights at all", "a namesake without weights"],
)
def test_every_way_in_refuses(saved, capsys):
    model, weights = files(saved, product("body") + product("head", "body"))
    with pytest.raises(demitasse.ModelError, match=r"no weights for .*'head' are in net\.caffemodel"):
        demitasse.load(model, weights)
    Image.new("RGB", (4, 4)).save("photo.png")
    for command in (["predict", "photo.png"], ["export", "-output", "net.onnx"]):
        assert main([*command, "-model", model, "-weights", weights]) == 1
        output = capsys.readouterr()
        assert "untrained" in output.err and not output.out
    assert not Path("net.onnx").exists()


def test_export_needs_weights_if_the_net_has_any(capsys):
    for layers, status in ((product("head"), 1), (layer("y", "ReLU"), 0)):
        Path("net.prototxt").write_text(INPUT + layers)
        assert main(["export", "-model", "net.prototxt", "-output", "net.onnx", "-unchecked"]) == status
    assert "no weights for 'head' were given" in capsys.readouterr().err


def test_only_the_layers_behind_the_outputs_count():
    layers = product("side") + product("body") + layer("y", "TanH", bottom="body")
    paths = files(product("body"), layers + layer("z", "TanH") + layer("scale", "Scale", bottom="z", top="z"))
    assert demitasse.load(*paths, outputs=["y"])(X)["y"].any()
    for outputs, name in ((["y", "side"], "side"), (["z"], "scale")):
        with pytest.raises(demitasse.ModelError, match=f"no weights for '{name}' are"):
            demitasse.load(*paths, outputs=outputs)


def test_a_layer_may_have_its_weights_from_one_that_it_shares_with():
    shared = 'param { name: "w" } param { name: "b" } '
    first = product("a", fields=shared)
    answers = demitasse.load(*files(first, first + product("b", fields=shared)))(X)
    np.testing.assert_array_equal(answers["a"], answers["b"])


def upsampling(filler):
    return f"convolution_param {{ num_output: 3 group: 3 kernel_size: 4 stride: 2 pad: 1 {filler} }}"


@pytest.mark.parametrize(
    ("kind", "fields", "centre"),
    [
        ("Deconvolution", FROZEN + upsampling('weight_filler { type: "bilinear" }'), 1),
        ("Deconvolution", FROZEN + upsampling("weight_filler { value: 1 }"), 4),
        ("Scale", FROZEN + "scale_param { filler { value: 0.5 } }", 0.5),
        ("Scale", FROZEN * 2 + "scale_param { bias_term: true bias_filler { value: -3 } }", -2),
        ("Bias", FROZEN + "bias_param { filler { value: 2 } }", 3),
        ("Deconvolution", upsampling('weight_filler { type: "bilinear" }'), None),
        ("Deconvolution", FROZEN + upsampling('weight_filler { type: "msra" }'), None),
        ("Deconvolution", FROZEN * 2 + upsampling("bias_filler { value: 0.2 }"), None),
        ("Scale", FROZEN + "scale_param { filler { value: 1 } }", None),
        ("Scale", FROZEN, None),
        ("BatchNorm", FROZEN * 3, None),
        ("PReLU", "", None),
    ],
)
def test_fillers_count_only_where_they_are_the_frozen_weights(kind, fields, centre):
    paths = files(product("other"), layer("y", kind, fields))
    if centre is None:
        with pytest.raises(demitasse.ModelError, match=r"no weights for 'y'.*'other' there are not used"):
            demitasse.load(*paths)
    else:
        assert demitasse.load(*paths)(X)["y"][0, 0, 2, 2] == pytest.approx(centre)


def test_fine_tuning_and_a_load_without_weights_warn(warned):
    model, weights = files(product("old"), product("head"))
    caffe.Net(model, caffe.TEST, weights=weights)
    assert "No weights for 'head'" in warned[-1]
    demitasse.load(model)
    assert "'head' are untrained" in warned[-1]


@pytest.mark.parametrize("text", ['name: "none"', INPUT + 'layer { name: "s" type: "Silence" bottom: "x" }'])
def test_a_model_without_outputs_says_so(text):
    Path("net.prototxt").write_text(text)
    with pytest.raises(demitasse.ModelError, match="no outputs"):
        demitasse.load("net.prototxt")


def test_bytes_are_paths_and_other_things_are_named():
    model, weights = files(product("y"), product("y"))
    answer = demitasse.load(os.fsencode(model), os.fsencode(weights))(X)["y"]
    np.testing.assert_array_equal(answer, demitasse.load(model, weights)(X)["y"])
    text, stored = Path(model).read_bytes(), Path(weights).read_bytes()
    for wrong in (text, text.decode(), bytearray(text), io.BytesIO(text), None):
        with pytest.raises(demitasse.ModelError, match="give the path of the prototxt, not a"):
            demitasse.load(wrong, weights)
    for wrong in (stored, np.frombuffer(stored, np.uint8), 3):
        with pytest.raises(demitasse.ModelError, match="give the path of the weights, not a"):
            demitasse.load(model, wrong)
