"""Nets in int8, from the prototxt's fields to the command."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
import demitasse
from demitasse.cli.main import main
from demitasse.errors import ModelError
from demitasse.formats import prototxt
from demitasse.layers.quantization import as_bytes
from demitasse.quantization import calibration
from demitasse.selftest.layer_case import Case

NET, STORED = Path(__file__).with_name("net.prototxt"), Path(__file__).with_name("stored")
SAMPLES = np.random.default_rng(0).standard_normal((12, 3, 12, 12), np.float32)


def moved(actual, expected):
    return np.sqrt(np.mean(np.square(actual - expected))) / expected.std()


def answers(*model, **options):
    return demitasse.load(*model, **options)(SAMPLES)["scores"]


def quantize(folder, *more, model=NET, weights="float.caffemodel", samples="samples.npy", output="int8"):
    words = ["-model", model, "-output", folder / output, *more, folder / samples]
    return main(["quantize", *map(str, words + (["-weights", folder / weights] if weights else []))])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    caffe.set_random_seed(1)
    caffe.Net(str(NET), caffe.TEST).save(str(folder / "float.caffemodel"))
    np.save(folder / "samples.npy", SAMPLES)
    assert quantize(folder) == 0
    return folder


def test_the_answers_move_a_little_and_the_weights_are_bytes(made, device):
    assert (
        1e-4
        < moved(answers(made / "int8", device=device.name), answers(NET, made / "float.caffemodel"))
        < 0.05
    )
    assert (made / "int8/weights.caffemodel").stat().st_size < 0.3 * (
        made / "float.caffemodel"
    ).stat().st_size


def test_only_bytes_pass_between_the_kernels(made, monkeypatch, capsys):
    monkeypatch.setenv("DEMITASSE_PRINT_GRAPH", "schedule")
    answers(made / "int8")
    steps = capsys.readouterr().err
    assert steps.count("IntegerConvolution") == 4
    assert set(re.findall(r"writes \w+: (\w+)\[12x\d+x\d+x\d+", steps)) == {"uint8"}


def test_a_net_that_keeps_its_blobs_agrees(made):
    net = caffe.Net(str(made / "int8/deploy.prototxt"), str(made / "int8/weights.caffemodel"), caffe.TEST)
    net.blobs["x"].reshape(*SAMPLES.shape)
    assert moved(net.forward(x=SAMPLES)["scores"], answers(made / "int8")) < 0.005


def test_ever_new_sizes(made):
    model, expected = demitasse.load(made / "int8"), answers(made / "int8")
    for count in range(2, 9):
        assert moved(model(SAMPLES[:count])["scores"], expected[:count]) < 1e-5


def test_a_stored_folder_opens():
    assert moved(answers(STORED / "version_1"), np.load(STORED / "version_1.npy")) < 0.005


def test_a_spoiling_layer_stays_in_float(made, capsys):
    """One channel is a thousand times the others, and the next layer takes that back."""
    net = caffe.Net(str(NET), str(made / "float.caffemodel"), caffe.TEST)
    net.params["depthwise"][0].data[0] *= 1000
    net.params["second"][0].data[:, 0] /= 1000
    net.params["scores"][0].data[16 * 36 : 17 * 36] /= 1000
    net.save(str(made / "uneven.caffemodel"))
    assert quantize(made, weights="uneven.caffemodel", output="uneven") == 0
    assert "spoil the answers: second, scores\n" in capsys.readouterr().out
    assert moved(answers(made / "uneven"), answers(NET, made / "uneven.caffemodel")) < 0.05


def test_biases_take_back_what_rounding_adds(tmp_path):
    (tmp_path / "net.prototxt").write_text(
        'layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 3, 12, 12] } } }'
        'layer { name: "a" type: "InnerProduct" bottom: "x" top: "scores" '
        "inner_product_param { num_output: 1 } }"
    )
    net = caffe.Net(str(tmp_path / "net.prototxt"), caffe.TEST)
    net.params["a"][0].data[...] = 0.003  # which rounds to 0 beside the 1
    net.params["a"][0].data[0, 0] = 1
    net.save(str(tmp_path / "float.caffemodel"))
    np.save(tmp_path / "samples.npy", SAMPLES + 5)
    assert quantize(tmp_path, model=tmp_path / "net.prototxt") == 0
    assert demitasse.load(tmp_path / "int8")(SAMPLES + 5)["scores"].mean() == pytest.approx(11.465, abs=0.7)


def test_several_inputs(tmp_path, capsys):
    (model := tmp_path / "net.prototxt").write_text(
        'layer { name: "in" type: "Input" top: "x" top: "y" input_param { shape { dim: [5, 3, 12, 12] } } }'
        'layer { name: "both" type: "Concat" bottom: "x" bottom: "y" top: "both" }'
        'layer { name: "a" type: "InnerProduct" bottom: "both" top: "scores" '
        'inner_product_param { num_output: 9 weight_filler { type: "xavier" } } }'
    )
    caffe.Net(str(model), caffe.TEST).save(str(tmp_path / "float.caffemodel"))
    inputs = {"y": SAMPLES[::-1] * 20, "x": SAMPLES}
    np.save(tmp_path / "one.npy", SAMPLES)
    np.savez(tmp_path / "uneven.npz", x=SAMPLES, y=SAMPLES[1:])
    np.savez(tmp_path / "samples.npz", **inputs)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "samples.npz").read_bytes()[:-99])
    for name, words in {
        "one.npy": "for each input",
        "uneven.npz": "11 for 'y'",
        "cut.npz": "neither",
    }.items():
        assert quantize(tmp_path, model=model, samples=name) == 1
        assert words in capsys.readouterr().err
    assert quantize(tmp_path, model=model, samples="samples.npz") == 0
    expected = demitasse.load(model, tmp_path / "float.caffemodel")(**inputs)["scores"]
    assert 1e-4 < moved(demitasse.load(tmp_path / "int8")(**inputs)["scores"], expected) < 0.05


def test_pictures(made, capsys):
    (made / "photos").mkdir()
    for number, sample in enumerate(SAMPLES):
        pixels = (sample.transpose(1, 2, 0) * 30 + 128).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(made / f"photos/{number}.png")
    (made / "photos/broken.png").write_bytes(b"no picture")
    assert quantize(made, samples="photos", output="pictures") == 1
    assert "does not say how pictures are prepared" in capsys.readouterr().err
    flags = "-mean", "128", "-scale", "1/30", "-float", "first"
    assert quantize(made, *flags, samples="photos", output="pictures") == 0
    assert "from 12 samples)\n3 layer(s) run in int8" in capsys.readouterr().out
    assert demitasse.load(made / "pictures").predict(made / "photos/0.png")[0]["predictions"]


@pytest.mark.parametrize(
    ("samples", "flags", "message"),
    [
        (SAMPLES[0], [], "should be like N x 3 x 12 x 12"),
        (SAMPLES[:0], [], "holds 0 x 3"),
        (SAMPLES * np.nan, [], "not finite for sample 1"),
        (np.array(["text"]), [], "nor a .npy or .npz file of numbers"),
        (SAMPLES, ["-float", "secnd"], "'second'"),
    ],
)
def test_bad_input_leaves_nothing(made, samples, flags, message, capsys):
    np.save(made / "bad.npy", samples)
    assert quantize(made, *flags, samples="bad.npy", output="bad") == 1
    assert message in capsys.readouterr().err
    assert not (made / "bad").exists()


def test_int8_is_not_quantized_again(made, capsys):
    assert quantize(made, model=made / "int8", weights=None, output="again") == 1
    assert "in int8 already" in capsys.readouterr().err


def one_layer(folder, fields):
    (folder / "net.prototxt").write_text(
        'layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 1, 1, 5] } } }'
        'layer { name: "a" type: "Convolution" bottom: "x" top: "y" '
        "convolution_param { num_output: 1 kernel_size: 1 weight_filler { value: -3 } } "
        f"quantization_param {{ bw_layer_in: 8 bw_params: 8 {fields} }} }}"
    )
    return demitasse.load(folder / "net.prototxt")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("scale_in: 2 zero_point_in: 4", [6, 3, 0, -3, -376.5]),
        ("scale_in: 2 weight_step: 2", [0, 0, 0, -4, -510]),
        # As Intel's fork writes them.
        (
            "bw_layer_out: 8 scale_in: 2 scale_out: 9 scale_params: 15080 is_negative_input: true",
            [192, 3, 0, -3, -190.5],
        ),
        ("precision: DYNAMIC_FIXED_POINT fl_layer_in: 1 fl_layer_out: 2 fl_params: 7", [0, 0, 0, -3, -382.5]),
        ("scale_in: 4 force_u8_input: true", [0, 0, 0, -0.75, -191.25]),
    ],
)
def test_the_fields(tmp_path, fields, expected):
    x = np.array([-np.inf, -1.1, 0.25, 0.75, 1e20]).reshape(1, 1, 1, 5)
    np.testing.assert_allclose(one_layer(tmp_path, fields)(x)["y"].ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "fields",
    [
        "",
        "scale_in: -1",
        "scale_in: nan",
        "scale_in: 0",
        "scale_in: 1 zero_point_in: 256",
        "scale_in: 1 weight_step: [1, 2]",
    ],
)
def test_bad_fields_are_named(tmp_path, fields):
    with pytest.raises(ModelError, match=r"layer 'a'.*(scale_in|zero_point_in|weight_step)"):
        one_layer(tmp_path, fields)


def convolution(fields, x, phase):
    options = "convolution_param { num_output: 4 kernel_size: 3 }"
    options += f"quantization_param {{ bw_layer_in: 8 bw_params: 8 scale_in: 107.6 {fields} }}" * bool(fields)
    net = Case("Convolution", options, (x,), phase=phase).net()
    for blob in net.nodes[-1].layer.blobs:
        blob.values.write(np.sin(np.arange(blob.count)))
    net.forward()
    net.blobs["y0"].gradients.write(1)
    net.backward()
    return net


def test_forced_input_is_the_bytes_that_the_layer_would_make():
    numbers = np.random.default_rng(0).integers(256, size=(2, 3, 5, 6))
    forced, plain = (
        convolution("force_u8_input: true", numbers, "TEST"),
        convolution(" ", numbers / 107.6, "TEST"),
    )
    np.testing.assert_allclose(forced.blobs["y0"].data, plain.blobs["y0"].data, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(forced.blobs["x0"].diff * 107.6, plain.blobs["x0"].diff, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(*(net.nodes[-1].layer.blobs[0].diff for net in (forced, plain)), rtol=1e-5)


@pytest.mark.parametrize("fields", ["force_u8_input: true", "scale_out: 9"])
def test_intels_layers_train_in_float(fields):
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 6))
    tops = (convolution(given, x, "TRAIN").blobs["y0"].data for given in (fields, ""))
    np.testing.assert_allclose(*tops, rtol=1e-5, atol=1e-5)


def test_forced_input_is_exported(tmp_path):
    onnxruntime, x = pytest.importorskip("onnxruntime"), np.float32([[[[-3, 0.6, 7, 200, 300]]]])
    one_layer(tmp_path, "scale_in: 4 force_u8_input: true")
    caffe.Net("net.prototxt", caffe.TEST).save("net.caffemodel")
    assert (
        main(["export", "-model", "net.prototxt", "-weights", "net.caffemodel", "-output", "net.onnx"]) == 0
    )
    (y,) = onnxruntime.InferenceSession("net.onnx").run(None, {"x": x})
    np.testing.assert_allclose(y.ravel(), [0, -0.75, -5.25, -150, -191.25], rtol=1e-6)


def test_only_a_convolution_takes_forced_input():
    options = "quantization_param { bw_layer_in: 8 scale_in: 2 force_u8_input: true }"
    with pytest.raises(ModelError, match="force_u8_input works only in a Convolution"):
        Case("ReLU", options, phase="TEST").net()


def test_small_pairs_fit_and_come_back_from_floats_as_the_same_bytes(tmp_path):
    (tmp_path / "net.prototxt").write_text(
        'layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [45, 5, 3, 3] } } }'
        'layer { name: "a" type: "Convolution" bottom: "x" top: "y" '
        "convolution_param { num_output: 64 kernel_size: 3 bias_term: false } "
        "quantization_param { bw_layer_in: 8 scale_in: 1 bw_params: 8 small_pairs: true } }"
    )
    spec = prototxt.read_net(tmp_path / "net.prototxt").layer[1]
    numbers, steps = as_bytes(spec, np.random.default_rng(0).standard_normal((64, 5, 3, 3), np.float32))
    rows = numbers.transpose(0, 2, 3, 1).reshape(64, 45).astype(int)
    pairs, singles = np.abs(rows[:, :44].reshape(64, 22, 2).sum(2)).max(1), np.abs(rows).max(1)
    assert pairs.max() == 128
    assert ((pairs == 128) | (singles == 127)).all()
    net = caffe.Net(str(tmp_path / "net.prototxt"), caffe.TEST)
    net.params["a"][0].data[...] = numbers * steps
    used = net.forward(x=np.eye(45, dtype=np.float32).reshape(45, 5, 3, 3))["y"].reshape(45, 64).T
    np.testing.assert_allclose(used, (numbers * steps).reshape(64, 45), rtol=1e-6)


@pytest.mark.parametrize(("cost", "is_used"), [(100, True), (0, False)])
def test_small_pairs_are_used_only_if_they_cost_little(made, cost, is_used, monkeypatch):
    monkeypatch.setattr(calibration, "_COST_OF_SMALL_PAIRS", cost)
    folder = made / f"cost{cost}"
    assert quantize(made, output=folder.name) == 0
    assert ("small_pairs: true" in (folder / "deploy.prototxt").read_text()) == is_used
    assert moved(answers(folder), answers(NET, made / "float.caffemodel")) < 0.05


def test_onnx_goes_out_and_comes_in(made):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", "-model", str(made / "int8"), "-output", str(made / "int8.onnx")]) == 0
    assert (made / "int8.onnx").stat().st_size < 0.4 * (made / "float.caffemodel").stat().st_size
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    (theirs,) = onnxruntime.InferenceSession(made / "int8.onnx", options).run(None, {"x": SAMPLES})
    assert moved(theirs, answers(made / "int8")) < 0.005
    assert moved(answers(made / "int8.onnx"), theirs) < 0.005
    assert main(["import", "-model", str(made / "int8.onnx"), "-output", str(made / "back")]) == 0
    assert moved(answers(made / "back"), theirs) < 0.005
    assert (
        sum(
            spec.quantization_param.bw_params == 8
            for spec in prototxt.read_net(made / "back/deploy.prototxt").layer
        )
        == 4
    )


@pytest.mark.parametrize(("kind", "per_channel"), [("QUInt8", True), ("QInt8", False)])
def test_onnx_runtimes_own_files_run_in_int8(made, kind, per_channel, monkeypatch, capsys):
    onnxruntime, tools = pytest.importorskip("onnxruntime"), pytest.importorskip("onnxruntime.quantization")

    class Reader(tools.CalibrationDataReader):
        left = iter([{"x": SAMPLES}])

        def get_next(self):
            return next(self.left, None)

    source, path = str(made / f"float {kind}.onnx"), str(made / f"{kind}.onnx")
    main(
        [
            "export",
            "-model",
            str(NET),
            "-weights",
            str(made / "float.caffemodel"),
            "-output",
            source,
            "-unchecked",
        ]
    )
    tools.quantize_static(
        source, path, Reader(), per_channel=per_channel, activation_type=tools.QuantType[kind]
    )
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    (theirs,) = onnxruntime.InferenceSession(path, options).run(None, {"x": SAMPLES})
    monkeypatch.setenv("DEMITASSE_PRINT_GRAPH", "schedule")
    assert moved(answers(path), theirs) < 0.01
    assert capsys.readouterr().err.count("IntegerConvolution") == 4
