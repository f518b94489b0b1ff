"""Crops without offsets, as in the nets of HED."""

from pathlib import Path

import numpy as np
import pytest
from tools.small_nets import definition, layer

import demitasse
from demitasse.cli.main import main
from demitasse.formats import prototxt, schema
from demitasse.net import alignment


def fixed(kind, options, bottom, top, filler="bilinear"):
    options = f"num_output: 1 bias_term: false weight_filler {{ type: '{filler}' value: 1 }} {options}"
    return layer(kind, f"param {{ lr_mult: 0 }} convolution_param {{ {options} }}", bottom, top, top)


def net(pad="pad: 5", crop=""):
    layers = (
        fixed("Convolution", f"kernel_size: 3 {pad}", "a", "b", "constant")
        + layer("ReLU", "", "b", "b")
        + layer("Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }", "b", "c")
        + fixed("Deconvolution", "kernel_size: 4 stride: 2", "c", "d")
        + layer("Crop", crop, "da", "y")
    )
    return definition(layers, (1, 1, 16, 16))


def centre(path):
    x = np.zeros((1, 1, 16, 16))
    x[..., 6:8, 4:6] = 1
    y = demitasse.load(path)(x)["y"][0, 0]
    return [(y.sum(1 - axis) @ np.arange(16)) / y.sum() for axis in (0, 1)]


def test_the_warning_has_the_offsets_and_the_command_applies_them(caplog):
    Path("net.prototxt").write_text(net())
    assert centre("net.prototxt") == pytest.approx([11.5, 9.5], abs=0.01)
    assert "offsets of 5 for 'y'" in caplog.text
    command = caplog.text.partition("with: demitasse ")[2].partition(". If")[0]
    assert main(command.split()) == 0
    caplog.clear()
    assert centre("aligned.prototxt") == pytest.approx([6.5, 4.5])
    assert "displaced" not in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (net("pad_h: 2 pad_w: 7"), [[2, 7]]),
        (net(crop="crop_param { offset: 0 }"), []),
        (net("pad: 0"), []),
        (net("pad: 5 stride: 2"), []),  # the scales differ
        (net().replace("kernel_size: 4", "kernel_size: 3"), []),  # half a pixel
        (net().replace('"ReLU"', '"Tile"'), []),
        (net() + layer("Crop", "", "by", "z"), [[5], [4]]),
    ],
)
def test_offsets(text, expected):
    found = alignment.missing_offsets(prototxt.parse(text, schema.NetParameter()))
    assert [offsets for _, offsets in found] == expected


def test_rcfs_crop_lines_its_bottoms_up_unasked(caplog):
    Path("net.prototxt").write_text(net().replace('"Crop"', '"AutoCrop"'))
    assert centre("net.prototxt") == pytest.approx([6.5, 4.5])
    assert "displaced" not in caplog.text
    Path("net.prototxt").write_text(definition(layer("AutoCrop", "", "aa"), (1, 1, 16, 16)))
    assert centre("net.prototxt") == pytest.approx([6.5, 4.5])


def test_rcfs_crop_refuses_bottoms_that_cannot_line_up():
    Path("net.prototxt").write_text(net().replace('"Crop"', '"AutoCrop"').replace("size: 4", "size: 5"))
    with pytest.raises(demitasse.ModelError, match="do not tell where"):
        demitasse.load("net.prototxt")


def test_the_first_fcns_crop_lines_its_bottoms_up_unasked():
    Path("net.prototxt").write_text(
        """input: "a" input_dim: [1, 1, 16, 16]
        layers { type: POOLING bottom: "a" top: "b" pooling_param { pool: AVE kernel_size: 5 pad: 4 } }
        layers { type: CROP bottom: "b" bottom: "a" top: "y" }"""
    )
    assert centre("net.prototxt") == pytest.approx([6.5, 4.5])
