"""Nets with types and fields that we lack, and the ways past them."""

from pathlib import Path

import numpy as np
import pytest
from tools.small_nets import definition, layer, normal

import caffe
import demitasse
from demitasse.cli.main import main
from demitasse.formats import forks, prototxt, schema, unknown
from demitasse.layers import registry

PRODUCT = layer("InnerProduct", "inner_product_param { num_output: 2 }", "a", "b", "fc")
STRANGER = layer("Yolov3", "yolov3_param { side: 13 }", "b", "y", "last")


def write(layers, shape=(1, 3)):
    Path("net.prototxt").write_text(definition(layers, shape))
    return "net.prototxt"


@pytest.fixture(autouse=True)
def _nothing_bound():
    yield
    registry.bound.clear()


def test_one_error_lists_everything():
    path = write(
        layer("Convolution", "convolution_param { relu: true\nnum_output: 1 }", "a", "b") * 2
        + layer("Pooling", "pooling_param { pool: MEDIAN }", "b", "c")
        + layer("Zebra", "zebra_param { stripes { wide: [1, 2] } } include { phase: TRAIN }", "c", "d", "z")
        + STRANGER
        + "zoo { }"
    )
    for attempt in (lambda: demitasse.load(path), lambda: caffe.Net(path, caffe.TEST)):
        with pytest.raises(demitasse.FileError) as caught:
            attempt()
        assert str(caught.value).splitlines()[0] == "7 types or fields are unknown:"
        for part in (
            "layer 'z': there is no layer type 'Zebra'.\n",
            "no layer type 'Yolov3'. It is from MobileNet-YOLO",
            "net.prototxt:3 and 1 more: ConvolutionParameter has no field 'relu'. It is from Intel's fork",
            "net.prototxt:7: MEDIAN is no value",
            "net.prototxt:8: LayerParameter has no field 'zebra_param'",
            "net.prototxt:9: LayerParameter has no field 'yolov3_param'. It is from MobileNet-YOLO",
            "net.prototxt:10: NetParameter has no field 'zoo'",
        ):
            assert part in str(caught.value)


def test_types_alone_are_listed_but_only_if_one_is_needed():
    unused = layer("Zebra", "include { phase: TRAIN }", "a", "z")
    assert demitasse.load(write(PRODUCT + unused)).outputs == ("b",)
    with pytest.raises(demitasse.ModelError, match=r"(?s)2 types.*'Zebra'.*'TRT'. It is from NVIDIA"):
        demitasse.load(write(unused + layer("TRT")))


def test_a_net_for_another_phase():
    path = write(layer("ReLU", "include { phase: TEST }", "a", "b", "first") + layer("ReLU", "", "b"))
    with pytest.raises(
        demitasse.ModelError, match="'first' has, but its rules leave it out of this TRAIN net"
    ):
        caffe.Net(path, caffe.TRAIN)


def test_solvers_and_old_nets_list_everything_too():
    Path("solver").write_text('net: "n"\nlarc_turbo: true\nbase_lr: 1\nmomentun: 1')
    with pytest.raises(demitasse.FileError, match=r"(?s)solver:2: .*NVIDIA.*solver:4: .*mean 'momentum'"):
        caffe.get_solver("solver")
    Path("old").write_text(
        "layers { type: VIDEO_DATA }\nlayers { type: POOLING pooling_param { kernel_depth: 2 } }"
    )
    with pytest.raises(demitasse.FileError, match=r"(?s)^2 .*'VIDEO_DATA'. It is from C3D.*'kernel_depth'"):
        caffe.Net("old", caffe.TEST)


@pytest.mark.parametrize(
    "name",
    [
        "PrROIPooling",
        "ROIPoolingV2",
        "ROIAlign",
        "CReLU",
        "HSwish",
        "Fish",
        "Pooling2",
        "Softmin",
        "SoftmaxWithFocalLoss",
    ],
)
def test_another_layer_is_never_suggested(name):
    assert "mean" not in unknown.about_type(name, registry.types())
    assert "mean" not in unknown.about_field(schema.LayerParameter.DESCRIPTOR, "roi_align_param")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Relu", "ReLU"),
        ("Convolutoin", "Convolution"),
        ("Poling", "Pooling"),
        ("inner_product", "InnerProduct"),
    ],
)
def test_slips_get_a_suggestion(typed, meant):
    assert f"Did you mean {meant!r}" in unknown.about_type(typed, registry.types())


def test_the_forks_names_are_ones_that_we_lack():
    assert not [name for name in registry.types() if forks.of_type(name)]
    messages = schema.DESCRIPTOR.message_types_by_name
    fields = [(owner, name) for owner, message in messages.items() for name in message.fields_by_name]
    assert not [pair for pair in fields if forks.of_field(*pair) and pair[1] != "interp_param"]  # V1 lacks it


@pytest.mark.parametrize("field", ["relu: [1, 2],", "x { y < z: 'a}' \"b\" > };", "x [{ y: 1 }, { y: - 2 }]"])
def test_the_rest_is_read_as_without_the_unknown_field(field):
    text = 'layer { name: "a" convolution_param { pad: 1 %s pad: 2 } } name: "n"'
    net = prototxt.parse(text % field, schema.NetParameter(), keeps_unknown=True)
    assert len(net.layer[0].unknown_field) == 1
    net.layer[0].ClearField("unknown_field")
    assert net == prototxt.parse(text % "", schema.NetParameter())


class Affine(caffe.Layer):
    def reshape(self, bottom, top):
        Affine.seen = self.params
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.params["factor"]


class Times(demitasse.KernelLayer):
    def forward(self, x):
        return x * self.params["factor"]


@pytest.mark.parametrize("bound", [Affine, Times])
@pytest.mark.parametrize(("kind", "block"), [("Times", "times_param"), ("Power", "power_param")])
def test_a_class_is_bound_to_a_type(kind, block, bound):
    path = write(layer(kind, f"{block} {{ factor: 2.5 }}"))
    demitasse.register_layer(kind, bound)
    assert demitasse.load(path)([[1, 2, 4]])["y"].tolist() == [[2.5, 5, 10]]
    demitasse.unregister_layer(kind)
    with pytest.raises(demitasse.FileError, match="has no field"):
        demitasse.load(path)


def test_a_bound_class_reads_every_kind_of_parameter(capsys):
    demitasse.register_layer("Crop", Affine)
    options = """crop_param { axis: 1 factor: 2 } my_param { size: 3 size: 4 mode: FAST on: true
        title: "a \\"b\\" # c" filler { std: 1e-2 } rates: [0.5f, -1] }"""
    demitasse.load(write(layer("Crop", options)))
    assert Affine.seen == {
        **{"axis": 1, "factor": 2, "size": [3, 4], "mode": "FAST", "on": True, "title": 'a "b" # c'},
        **{"filler": {"std": 0.01}, "rates": [0.5, -1]},
    }
    caffe.Net("net.prototxt", caffe.TEST).save("weights")
    assert main(["export", "-model", "net.prototxt", "-weights", "weights", "-output", "net.onnx"]) == 1
    assert "runs Python code" in capsys.readouterr().err
    with pytest.raises(demitasse.FileError, match="Did you mean 'bottom'"):
        demitasse.load(write(layer("Crop", "botom: 'a'")))
    with pytest.raises(demitasse.ModelError, match="no subclass"):
        demitasse.register_layer("Crop", dict)


def test_an_inner_output_needs_no_layer_after_it_or_beside_it():
    beside = layer("Python", "python_param { module: 'absent' layer: 'A' }", "a", "c", "beside")
    weights, x = [normal(2, 3), normal(2)], normal(4, 3)
    path = write(beside + PRODUCT + layer("ReLU", "", "b", "b") + STRANGER)
    model = demitasse.load(path, outputs=["b"], layer_weights={"fc": weights})
    np.testing.assert_allclose(model(x)["b"], np.maximum(x @ weights[0].T + weights[1], 0), 1e-5, 1e-6)
    with pytest.raises(demitasse.FileError, match="Yolov3"):
        demitasse.load(path, outputs=["y"])


def test_an_inner_output_is_what_its_last_writer_left():
    path = write(layer("Power", "", "a", "b") + layer("Flatten", "", "b", "c") + layer("ReLU", "", "c", "c"))
    assert demitasse.load(path, outputs=["b"])([[-1, 2, 3]])["b"].tolist() == [[0, 2, 3]]


def test_a_models_weights_are_set():
    caffe.Net(write(PRODUCT), caffe.TEST).save("weights")
    path = write(PRODUCT + layer("Scale", "", "b", "y", "gain"))
    with pytest.raises(demitasse.ModelError, match="no weights for 'gain'"):
        demitasse.load(path, "weights")
    model = demitasse.load(path, "weights", layer_weights={"gain": [[2, 3]]})
    assert model([[1, 1, 1]])["y"].tolist() == [[0, 0]]
    model.set_weights("fc", [np.ones((2, 3)), [1, 2]])
    for name, arrays, message in [
        ("fc", [np.zeros((2, 3)), [1, 2, 3]], "parameter 1 is 2, but 3"),
        ("fc", [np.zeros((2, 3))], "2 parameter blob"),
        ("fc", np.zeros((2, 3)), "a list of arrays"),
        ("fcc", [[1]], "Did you mean 'fc'"),
    ]:
        with pytest.raises(demitasse.ModelError, match=message):
            model.set_weights(name, arrays)
    model.get_weights("fc")[1][...] = 0
    assert model.get_weights("fc")[1].tolist() == [1, 2]
    assert model([[1, 1, 1]])["y"].tolist() == [[8, 15]]
