"""Exported graphs under ONNX Runtime and OpenCV, against the nets that they came from."""

import dataclasses
import itertools

import cv2
import numpy as np
import onnx
import pytest
from devices.drivers import require_packages
from layers.test_fork_answers import RECORDS, arrays, case_of
from tools.small_nets import build, definition, forward, layer, normal, one_layer
from tools.test_ssd_layers import SETTINGS, detector, random_detector

from demitasse.cli.main import main
from demitasse.errors import ModelError
from demitasse.export import comparison, model
from demitasse.export.layers import ssd
from demitasse.export.site import converters
from demitasse.layers import registry
from demitasse.net import weights
from demitasse.net.node import Tape
from demitasse.ops.reference import evaluate
from demitasse.selftest import layers
from demitasse.selftest.layer_case import Case


def exported_session(net, **options):
    exported = model.export(net, **options)
    onnx.checker.check_model(exported.model, full_check=True)
    return comparison.open_session(exported.model.SerializeToString())


class OpenCVSession:
    def __init__(self, net, **options):
        exported = model.export(net, **options).model
        self.outputs = [output.name for output in exported.graph.output]
        self.net = cv2.dnn.readNetFromONNX(np.frombuffer(exported.SerializeToString(), np.uint8))

    def run(self, _, inputs):
        for name, values in inputs.items():
            self.net.setInput(np.ascontiguousarray(values), name)
        return self.net.forward(self.outputs)


@pytest.fixture(params=[exported_session, OpenCVSession], ids=["onnxruntime", "opencv"])
def runtime(request):
    return request.param


def inputs_of(net):
    return {name: net.blobs[name].data.copy() for name in net.inputs}


def reference(net):
    """The outputs in float64, which needs no kernels."""
    tape = Tape()
    for node in net.nodes:
        if node.layer.type != "Input":
            node.trace_forward(tape)
    return evaluate([tape.values(net.blobs[name]) for name in net.outputs], lambda source: source.read())


def assert_same(actual, expected):
    assert [np.shape(values) for values in actual] == [values.shape for values in expected]
    for got, wanted in zip(actual, expected):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


MORE_CASES = [
    Case("BatchNorm", "batch_norm_param { use_global_stats: false }"),
    Case("BatchNorm", bottoms=((5,),), parameters=(0.5, 2)),
    Case("BatchNorm", "batch_norm_param { scale_bias: true }"),
    Case("BatchNorm", "batch_norm_param { scale_bias: true }", ((5,),)),
    Case("ArgMax", "argmax_param { axis: -1 top_k: 2 }", (np.array([[1.0, 3, 3, 3], [0, 0, 0, 0]]),)),
    Case("ArgMax", "argmax_param { axis: 2 out_max_val: true }"),
    Case("Pooling", "pooling_param { global_pooling: true }", tops=2),
    Case("Pooling", "pooling_param { kernel_size: 1 stride: 4 }", tops=2),
    Case("Slice", bottoms=((2, 6),), tops=3),
    Case("Reshape", "reshape_param { axis: 1 num_axes: 2 shape { dim: [0, 1, -1] } }"),
    Case("Reshape", "reshape_param { axis: -1 shape { dim: 1 } }"),
    Case("Interp", bottoms=((2, 3, 5, 7), (1, 1, 9, 2))),
    Case("Axpy", bottoms=((2, 3), (2, 3, 5), (2, 3, 5))),
    Case("SPP", "spp_param { pyramid_height: 1 }"),
    Case("PriorBox", "prior_box_param { min_size: 3 img_h: 9 img_w: 4 step_h: 2 step_w: 3 }"),
]
NEED_VARIANCES = ("BN", "BatchNorm")
CASES = [
    dataclasses.replace(
        case, phase="TEST", parameters=(0.5, 2) if case.type in NEED_VARIANCES else case.parameters
    )
    for case in layers.cases() + MORE_CASES
    if case.type in converters and case.tops and "antialias" not in case.options
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_layer(case, runtime):
    net = case.net()
    inputs, expected = inputs_of(net), reference(net)
    if runtime is OpenCVSession and case.type.endswith("onvolution") and expected[0].ndim > 5:
        pytest.skip("OpenCV convolves at most three axes")
    for fixed in (False, True):
        assert_same(runtime(net, fixed=fixed).run(None, inputs), expected)


@pytest.mark.parametrize(
    "number",
    [
        number
        for number, record in enumerate(RECORDS)
        if record["type"] in converters
        and (record["type"], len(arrays(number, "bottom"))) != ("CTCGreedyDecoder", 2)
    ],
)
def test_layers_of_forks_on_their_recorded_inputs(number, runtime):
    net = dataclasses.replace(case_of(number), phase="TEST").net()
    inputs = inputs_of(net)
    session = runtime(net)
    for name, values in inputs.items():  # the export has tried other sizes
        net.blobs[name].data[...] = values
    net.forward()
    assert_same(session.run(None, inputs), [net.blobs[name].data for name in net.outputs])


def test_nvidias_batch_norm_on_the_batchs_statistics(runtime):
    net = one_layer("BatchNorm", "phase: TRAIN batch_norm_param { scale_bias: true }", (2, 3, 4, 5))
    for blob in (net.blobs["a"], *net.nodes[-1].layer.blobs[3:]):
        blob.data[...] = normal(*blob.shape)
    assert_same(runtime(net).run(None, inputs_of(net)), reference(net))


def test_only_training_layers_and_code_have_no_onnx_form():
    names = ("Input", "Python", "HDF5Output", "Mixup", "MarginInnerProduct", "EvalDetection")
    names += ("LabelSpecificAdd", "YoloSeg")
    endings = ("Loss", "Data", "OHEM", "Accuracy", "Evaluate")
    built_in = [name for name, maker in registry.types().items() if maker.__module__.startswith("demitasse.")]
    left = [name for name in built_in if name not in converters]
    assert [name for name in left if name not in names and not name.endswith(endings)] == []


@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_one_graph_pools_every_size_as_caffe_does(method, runtime):
    for size, stride, pad in itertools.product((1, 2, 3, 4), (1, 2, 3), (0, 1, 2)):
        if pad < size:
            options = f"pooling_param {{ pool: {method} kernel_size: {size} stride: {stride} pad: {pad} }}"
            net = one_layer("Pooling", options, (1, 16, 8, 8))
            session = runtime(net)
            for height in (4, 5, 6):
                net.blobs["a"].reshape(2, 16, height, height + 1)
                net.blobs["a"].data[...] = normal(2, 16, height, height + 1)
                assert_same(session.run(None, inputs_of(net)), reference(net))


@pytest.mark.parametrize("options", [options for options in SETTINGS if "eta" not in options])
def test_detection_output(options, runtime):
    net, inputs, _ = random_detector(options)
    assert_same(runtime(net).run(None, dict(zip("abc", inputs))), [forward(net, *inputs)])


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(("images", "priors"), [(1, 1), (1, 2), (2, 1), (2, 2)])
@pytest.mark.parametrize("limits", ["", "keep_top_k: 9", "keep_top_k: 1 nms_param { top_k: 1 }"])
def test_every_number_of_detections(limits, images, priors, fixed, runtime):
    boxes = np.float32([[[0, 0, 0.3, 0.3], [0.5, 0.5, 0.9, 0.9]], np.ones((2, 4))])[:, :priors]
    offsets, shape = np.zeros((images, priors, 4)), (images, priors, 2)
    net, inputs = detector(f"confidence_threshold: 0.5 {limits}", offsets, np.zeros(shape), boxes)
    session = runtime(net, fixed=fixed)
    for scores in itertools.product((0, 0.9), repeat=images * priors):
        given = inputs[0], np.repeat(np.float32(scores), 2).reshape(images, -1), inputs[2]
        assert_same(session.run(None, dict(zip("abc", given))), [forward(net, *given)])


def test_boxes_without_area_suppress_nothing(runtime):
    boxes = [[0.5, 0.5, 0.5, 0.5], [0.5, 0.5, 0.5, 0.5], [0.9, 0.9, 0.1, 0.1], [0.1, 0.1, 0.9, 0.9]]
    scores = [[[0, 0.9], [0, 0.8], [0, 0.7], [0, 0.6]]]
    net, inputs = detector("", np.zeros((1, 4, 4)), scores, [boxes, np.ones((4, 4))])
    expected = forward(net, *inputs)
    assert expected.shape[2] == 4
    assert_same(runtime(net).run(None, dict(zip("abc", inputs))), [expected])


def test_filter_and_constant_data(runtime):
    dummy = "dummy_data_param { shape { dim: [1, 2] } data_filler { value: 3 } }"
    layers = layer("Filter", "", "ab") + layer("DummyData", dummy, "", "z", "dummy")
    session = runtime(build(layers + layer("Silence", "", "c", "", "unused"), (3, 2), (3,), (1,)))
    for selector in np.float32([[0.5, 0, -1], [0, 1, 0]]):
        inputs = {"a": normal(3, 2), "b": selector, "c": normal(1)}
        assert_same(session.run(None, inputs), [inputs["a"][selector != 0], np.full((1, 2), 3)])


@pytest.mark.parametrize("count", [1, 200])
def test_regions_of_every_kind(count, runtime):
    random = np.random.default_rng(count)
    regions = np.hstack([random.integers(0, 2, (count, 1)), random.integers(-20, 140, (count, 4))])
    options = "roi_pooling_param { pooled_h: 3 pooled_w: 7 spatial_scale: 0.5 }"
    net = one_layer("ROIPooling", options, (1, 2, 5, 7), (3, 5))
    session, inputs = runtime(net), {"a": normal(2, 2, 41, 60), "b": np.float32(regions)}
    assert_same(session.run(None, inputs), [forward(net, *inputs.values())])


CONVOLUTION = "convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: 'xavier' } }"
PRODUCT = "inner_product_param { num_output: 3 weight_filler { type: 'xavier' } }"
TRUNK = (
    layer("Power", "power_param { scale: 2 }", "a", "a", "in place on the input")
    + layer("Convolution", CONVOLUTION, "a", "c", "conv")
    + layer("ReLU", "", "c", "c", "relu")
    + layer("Dropout", "", "c", "c", "drop")
    + layer("Eltwise", "", "cc", "s", "sum")
)


def ends(values):
    return {value.name: value.shape for value in values}


def test_names_and_free_sizes():
    session = exported_session(build(TRUNK, (5, 2, 6, 7)))
    assert ends(session.get_inputs()) == {"a": ["batch", 2, "height", "width"]}
    assert ends(session.get_outputs()) == {"s": ["batch", 4, "s_2", "s_3"]}
    graph = model.export(build(TRUNK, (5, 2, 6, 7))).model.graph
    assert [node.output[0] for node in graph.node] == ["in place on the input/Mul", "conv/Conv", "c", "s"]


def test_sizes_that_are_not_free():
    net = build(TRUNK + layer("InnerProduct", PRODUCT, "s"), (5, 2, 6, 7))
    assert ends(exported_session(net).get_inputs()) == {"a": ["batch", 2, 6, 7]}
    assert ends(exported_session(net, fixed=True).get_outputs()) == {"y": [5, 3]}


def test_inputs_share_a_size_only_if_they_must():
    net = one_layer("Eltwise", "", (1, 2), (1, 2))
    assert ends(exported_session(net).get_inputs()) == {"a": ["batch", 2], "b": ["batch", 2]}
    net = one_layer("ROIPooling", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }", (1, 1, 4, 4), (1, 5))
    assert ends(exported_session(net).get_inputs())["b"] == ["b_batch", 5]


def test_options_without_an_onnx_form_are_all_named():
    random = "dummy_data_param { shape { dim: 1 } data_filler { type: 'uniform' } }"
    net = build(layer("Dropout", "phase: TRAIN") + layer("DummyData", random, "", "z", "noise"), (1, 2))
    with pytest.raises(ModelError, match=r"(?s)2 layer.*'it' \(Dropout\).*'noise' \(DummyData\)"):
        model.export(net)
    with pytest.raises(ModelError, match="eta"):
        model.export(random_detector("nms_param { nms_threshold: 0.9 eta: 0.9 }")[0])


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.prototxt").write_text(definition(TRUNK, (5, 2, 6, 7)))
    weights.save(build(TRUNK, (5, 2, 6, 7)), "net.caffemodel")
    return ["export", "-model", "net.prototxt", "-weights", "net.caffemodel", "-output", "é/net.onnx"]


def test_the_command_compares_two_shapes(command, capsys):
    require_packages("onnxruntime")
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert "a: batch x 2 x height x width" in printed
    assert "2 x 2 x 6 x 7" in printed and "3 x 2 x 5 x 6" in printed and printed.count("agrees") == 2
    onnx.checker.check_model("é/net.onnx")


def test_the_comparison_can_fail(command, capsys, monkeypatch):
    require_packages("onnxruntime")
    monkeypatch.setitem(converters, "ReLU", lambda site, x: x)
    assert main(command) == 1
    assert "DIFFERS s" in capsys.readouterr().out


@pytest.mark.parametrize("spoiled", [None, "decoding", "suppression", "scores"])
def test_a_detector_that_sees_nothing_in_noise_is_compared_on_boxes(spoiled, monkeypatch):
    settings = (
        "num_classes: 2 confidence_threshold: 0.9 code_type: CENTER_SIZE nms_param { nms_threshold: 0.3 }"
    )
    net = build(
        layer("PriorBox", "prior_box_param { min_size: 3 }", "aa", "p", "priors")
        + layer("Flatten", "", "a", "o", "offsets")
        + layer("Sigmoid", "", "b", "s", "scores")
        + layer("DetectionOutput", f"detection_output_param {{ {settings} }}", "osp"),
        (1, 4, 6, 6),
        (1, 72),
    )
    decoded = ssd._decoded
    if spoiled == "decoding":
        monkeypatch.setattr(ssd, "_decoded", lambda *given: decoded(*given) + 0.01)
    elif spoiled == "suppression":
        monkeypatch.setattr(
            ssd, "_survivors", lambda site, _, x: x.op("Greater", site.layer.least_score).cast(1)
        )
    elif spoiled == "scores":
        monkeypatch.setitem(converters, "Sigmoid", lambda site, x: x * 0.5)
    exported = model.export(net)
    session = comparison.open_session(exported.model.SerializeToString())
    for _, results in comparison.compare(exported, session):
        assert results[0].verdict == "neither finds a box"
        assert spoiled or int(results[-1].verdict.split()[2]) > 3
        assert all(result.agrees for result in results) == (spoiled is None)


def test_the_command_sets_a_shape(command, capsys):
    assert main([*command, "-fixed", "-unchecked", "-shape", "a=1x2x9x9"]) == 0
    assert "s: 1 x 4 x 7 x 7" in capsys.readouterr().out


def test_the_command_names_layers_before_it_runs_them(command, tmp_path, capsys):
    python = layer("Python", "python_param { module: 'absent' layer: 'X' }", "s", "p", "mine")
    loss = layer("EuclideanLoss", "", "ps", "l", "cost")
    (tmp_path / "net.prototxt").write_text(definition(TRUNK + python + loss, (5, 2, 6, 7)))
    assert main(command) == 1
    message = capsys.readouterr().err
    assert "'mine' (Python)" in message and "'cost' (EuclideanLoss)" in message
    assert not (tmp_path / "é").exists()


def test_the_command_keeps_its_inputs(command, capsys):
    assert main([*command, "-output", "net.caffemodel"]) == 1
    assert "one of the inputs" in capsys.readouterr().err
