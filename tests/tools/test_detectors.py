"""From annotated pictures to a detector's mAP."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from data.samples import net_of, write_image, write_text

import caffe
from caffe import model_libs
from demitasse.cli.main import main
from demitasse.data import annotated, images
from demitasse.data.database import Database
from demitasse.data.warping import Window, warp
from demitasse.errors import Error
from demitasse.formats import prototxt, schema
from demitasse.formats.labels import read_label_map
from demitasse.solvers.solver import Solver

HEIGHT, WIDTH = 40, 50
BOXES = {  # class, corners, difficult
    "a": [("dog", (5, 4, 25, 24), 0), ("cat", (30, 10, 45, 30), 1), ("dog", (0, 20, 10, 40), 0)],
    "b c": [],
    "d": [("cat", (10, 10, 30, 30), 0)],
}
ROWS = [
    [[0, 2, 0, 0.1, 0.1, 0.5, 0.6, 0], [0, 2, 1, 0, 0.5, 0.2, 1, 0], [0, 1, 0, 0.6, 0.25, 0.9, 0.75, 1]],
    [],
    [[0, 1, 0, 0.2, 0.25, 0.6, 0.75, 0]],
]


def xml_of(boxes, size=(HEIGHT, WIDTH)):
    objects = "".join(
        f"<object><name> {name} </name><part><name>paw</name></part><bndbox>"
        + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners))
        + f"</bndbox><difficult>{difficult}</difficult></object>"
        for name, corners, difficult in boxes
    )
    return (
        f"<annotation><size><height>{size[0]}</height><width>{size[1]}</width></size>{objects}</annotation>"
    )


def coco_of(boxes, **more):
    return [
        {"category_id": {"cat": 3, "dog": 17}[name], "bbox": [x, y, right - x, bottom - y], "iscrowd": crowd}
        | more
        for name, (x, y, right, bottom), crowd in boxes
    ]


def write_voc(boxes=BOXES, size=(HEIGHT, WIDTH)):
    """A cat is a white box, and a dog a red one."""
    for folder in "JPEGImages", "Annotations", "ImageSets/Main":
        Path("voc", folder).mkdir(parents=True, exist_ok=True)
    for name, objects in boxes.items():
        pixels = np.full((3, *size), 40, np.uint8)
        for kind, (left, top, right, bottom), _ in objects:
            pixels[2 * (kind == "dog") :, top:bottom, left:right] = 250
        write_image(f"voc/JPEGImages/{name}.png", pixels)
        write_text(f"voc/Annotations/{name}.xml", xml_of(objects, size))
    write_text("voc/ImageSets/Main/all.txt", "\ufeff# all\n,,\n" + " \r\n\r\n".join(boxes))
    coco = {
        "images": [{"id": at, "file_name": f"JPEGImages/{name}.png"} for at, name in enumerate(boxes)],
        "categories": [{"id": 17, "name": "dog"}, {"id": 3, "name": "cat"}],
        "annotations": [item for at, one in enumerate(boxes.values()) for item in coco_of(one, image_id=at)],
    }
    write_text("voc/coco.json", json.dumps(coco))


def convert(*words, database="db"):
    return main(["convert_annoset", "-label_map_file", "map.prototxt", "voc", *words, database])


def records():
    return [annotated.parse(value) for _, value in Database("db", "lmdb")]


@pytest.mark.parametrize(
    "listed", [[], ["voc/ImageSets/Main/all.txt"], ["pairs.txt"], ["split.txt"], ["voc/coco.json"]]
)
def test_each_form_gives_the_same_records(listed):
    write_voc()
    write_text("pairs.txt", "".join(f'JPEGImages\\{name}.png,"Annotations/{name}.xml"\r\n' for name in BOXES))
    write_text("split.txt", "".join(f"JPEGImages/{name}.png {name}.json\n" for name in BOXES))
    for name, boxes in BOXES.items():
        write_text(f"voc/{name}.json", json.dumps({"annotation": coco_of(boxes)}))
    assert convert(*listed) == 0
    for record, rows, name in zip(records(), ROWS, BOXES, strict=True):
        np.testing.assert_allclose(annotated.rows_of(record), np.reshape(rows, (-1, 8)))
        assert record.datum.data == Path(f"voc/JPEGImages/{name}.png").read_bytes()
        assert (record.datum.height, record.datum.width, record.HasField("type")) == (HEIGHT, WIDTH, True)
    names = range(3) if "voc/coco.json" in listed else BOXES
    assert Path("db/name_size.txt").read_text() == "".join(f"{name} 40 50\n" for name in names)
    assert [item.label for item in read_label_map("map.prototxt")] == [0, 1, 2]


def test_get_image_size_writes_what_the_database_has():
    write_voc()
    convert()
    words = ["get_image_size", "voc", "voc/ImageSets/Main/all.txt", "sizes.txt"]
    assert main(words) == 0
    assert Path("sizes.txt").read_text() == Path("db/name_size.txt").read_text()
    write_text("ids.txt", "d 3\nb c 2\na 1")
    assert main([*words, "-name_id_file", "ids.txt"]) == 0
    assert Path("sizes.txt").read_text() == "1 40 50\n2 40 50\n3 40 50\n"


def test_a_label_map_that_exists_gives_the_numbers():
    write_voc()
    write_text("map.prototxt", 'item { name: "dog" label: 1 } item { name: "cat" label: 5 }')
    assert convert("voc/coco.json", "-max_dim", "25", "-noencoded") == 0
    assert annotated.rows_of(first := records()[0])[:, 1].tolist() == [1, 1, 5]
    assert (first.datum.height, first.datum.width, len(first.datum.data)) == (20, 25, 1500)


def test_a_coco_id_that_the_label_map_has_for_another_class_is_refused(capsys):
    write_voc()
    convert("voc/coco.json")
    write_text("voc/other.json", Path("voc/coco.json").read_text().replace("dog", "bird"))
    assert convert("voc/other.json", database="other") == 1
    assert "boxes of 'bird'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        (
            "map.prototxt",
            'item { name: "dogs" label: 1 } item { name: "cat" label: 2 }',
            "Did you mean 'dogs'",
        ),
        ("voc/Annotations/a.xml", "<annotation>", "a.xml: it is not XML"),
        ("voc/Annotations/a.xml", xml_of([("dog", (1, 2, "3,5", 4), 0)]), "object 1: bndbox/xmax is '3,5'"),
        ("voc/Annotations/a.xml", xml_of([], (WIDTH, HEIGHT)), "turned"),
        ("voc/ImageSets/Main/all.txt", "a\ne\n", "all.txt:2: 'e' is neither"),
        ("voc/ImageSets/Main/all.txt", "JPEGImages/a.png absent.xml", "no picture has its annotation"),
        ("voc/ImageSets/Main/all.txt", "JPEGImages/a.png yolo.txt", "YOLO"),
    ],
    ids=range(7),
)
def test_bad_annotations_are_named_and_nothing_is_made(path, text, words, capsys):
    write_voc()
    write_text("voc/yolo.txt", "0 0.5 0.5 0.2 0.2")
    write_text(path, text)
    assert convert("voc/ImageSets/Main/all.txt") == 1
    assert words in capsys.readouterr().err
    assert not Path("db").exists()
    assert Path("map.prototxt").exists() == (path == "map.prototxt")


def source(count, more="", phase=schema.TRAIN, options=""):
    text = f'data_param {{ source: "db" backend: LMDB batch_size: {count} {options} }} {more}'
    return net_of("AnnotatedData", text, phase)


def batch(net):
    net.forward()
    rows = net.blobs["label"].data[0, 0]
    return net.blobs["data"].data.copy(), rows[rows[:, 0] >= 0]


VARIED = """annotated_data_param { batch_sampler { sampler { min_scale: 0.4 min_aspect_ratio: 0.5 } } }
transform_param { mirror: true mean_value: 9 expand_param { prob: 0.7 max_expand_ratio: 3 }
                  resize_param { height: 48 width: 64 interp_mode: [LINEAR, AREA, NEAREST, CUBIC] %s } %s }"""


@pytest.mark.parametrize("fit", [("", ""), ("resize_mode: FIT_LARGE_SIZE_AND_PAD", "crop_h: 40 crop_w: 50")])
def test_boxes_move_with_the_image(fit):
    write_voc({"d": [("cat", (100, 100, 300, 300), 0)]}, (400, 500))
    convert()
    pixels, rows = batch(source(40, VARIED % fit))
    assert len(rows) > 20
    for image, *_, left, top, right, bottom, _ in rows:
        bright, (height, width) = pixels[int(image), 0] > 135, pixels.shape[2:]
        if min((right - left) * width, (bottom - top) * height) > 6:
            down, across = np.nonzero(bright)
            seen = across.min(), down.min(), across.max() + 1, down.max() + 1
            np.testing.assert_allclose(
                seen, np.array([left, top, right, bottom]) * ([width, height] * 2), atol=2
            )


def test_jitter_leaves_a_fifth_whole_and_cuts_the_rest_by_up_to_its_share():
    write_voc({"a": [("cat", (24, 19, 26, 21), 0)]})
    convert()
    text = "annotated_data_param { yolo_data_jitter: 0.4 }"
    text += "transform_param { resize_param { height: 2 width: 2 } }"
    rows = batch(source(400, text))[1]
    widths = 0.04 / (rows[:, 5] - rows[:, 3])
    assert 0.6 <= widths.min() < 0.63
    assert np.isclose(widths, 1).mean() == pytest.approx(0.2, abs=0.06)
    assert widths.mean() == pytest.approx(0.86, abs=0.02)


def test_only_the_picture_is_distorted():
    write_voc({"b": []})
    convert()
    colours = "distort_param { brightness_prob: 1 brightness_delta: 30 }"
    text = (VARIED % ("", colours)).replace("LINEAR, AREA, NEAREST, CUBIC", "NEAREST")
    plain, distorted = (source(30, one) for one in (text.replace(colours, ""), text))
    distorted.nodes[0].layer.resume(plain.nodes[0].layer.progress())
    plain, distorted = batch(plain)[0], batch(distorted)[0]
    assert 0.2 < (plain == 0).mean() < 0.8
    assert ((distorted != plain) == (plain != 0)).mean() > 0.97  # an edge may fall either way


def test_a_record_depends_only_on_its_number_and_the_seed():
    write_voc()
    convert()
    text = VARIED % ("", "distort_param { hue_prob: 0.5 hue_delta: 18 }")
    whole, part = (
        source(12, text, options="shuffle: true"),
        source(3, text, options="shuffle: true prefetch: 0"),
    )
    part.nodes[0].layer.resume(whole.nodes[0].layer.progress() | {"position": 6})
    part.nodes[0].layer.take_share(1, 2)
    (pixels, rows), (own_pixels, own_rows) = batch(whole), batch(part)
    np.testing.assert_array_equal(own_pixels, pixels[7::2])
    np.testing.assert_array_equal(own_rows[:, 1:], rows[np.isin(rows[:, 0], [7, 9, 11]), 1:])


def sizes(*chances):
    resizes = (
        f"resize_param {{ prob: {chance} height: {10 * at} width: {20 * at} }}"
        for at, chance in enumerate(chances, 1)
    )
    return f"transform_param {{ {' '.join(resizes)} }}"


def test_one_of_several_sizes_is_drawn_for_every_ten_batches():
    write_voc()
    convert()
    whole, part = (source(count, sizes(0.166, 0, 0.83)) for count in (6, 3))
    part.nodes[0].layer.resume(whole.nodes[0].layer.progress() | {"position": 6 * 205})
    part.nodes[0].layer.take_share(1, 2)
    seen = [batch(whole) for _ in range(400)]
    heights = np.array([pixels.shape[2] for pixels, _ in seen]).reshape(-1, 10)
    assert (heights == heights[:, :1]).all()
    assert set(heights.flat) == {10, 30}
    assert 0.04 < (heights == 10).mean() < 0.33
    singles = {
        height: batch(
            source(6, f"transform_param {{ resize_param {{ height: {height} width: {2 * height} }} }}")
        )
        for height in (10, 30)
    }
    for pixels, rows in seen:
        np.testing.assert_array_equal(pixels, singles[pixels.shape[2]][0])
        np.testing.assert_array_equal(rows, singles[pixels.shape[2]][1])
    for pixels, _ in seen[205:]:
        np.testing.assert_array_equal(batch(part)[0], pixels[1::2])


def test_the_labels_grow_when_they_must_and_then_keep_their_shape():
    write_voc({"a": [], "b": BOXES["a"] * 7, "c": BOXES["d"]})
    convert()
    net = source(1)
    seen = [(len(batch(net)[1]), net.blobs["label"].shape[2]) for _ in range(5)]
    assert seen == [(0, 1), (21, 32), (1, 32), (0, 32), (21, 32)]


def test_records_without_boxes_give_their_labels():
    write_voc()
    write_text("list.txt", "JPEGImages/a.png 7\nJPEGImages/d.png 4")
    assert main(["convert_annoset", "-anno_type=classification", "voc", "list.txt", "db"]) == 0
    (net := source(3)).forward()
    assert net.blobs["label"].data.ravel().tolist() == [7, 4, 7]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("transform_param { max_rotation_angle: 5 }", "would not move the boxes"),
        (sizes(0.5, 0.4), "must add up to 1, not 0.9"),
        (sizes(1.5, -0.5), "prob must be"),
        ("transform_param { crop_size: 45 }", "too small for a crop"),
        ("transform_param { expand_param { max_expand_ratio: 0.5 } }", "max_expand_ratio must be at least 1"),
        ("annotated_data_param { batch_sampler { sampler { min_scale: 0 } } }", "min_scale must be above 0"),
        ("annotated_data_param { batch_sampler { max_trials: 4000000000 } }", "at most 10000"),
        ('annotated_data_param { label_map_file: "other.prototxt" }', "'dog' is class 1 in other.prototxt"),
    ],
)
def test_what_a_data_layer_refuses(options, words):
    write_voc()
    convert()
    write_text("other.prototxt", 'item { name: "dog" label: 1 }')
    with pytest.raises(Error, match=words):
        source(2, options)


@pytest.mark.parametrize("interpolation", ["LINEAR", "AREA", "CUBIC", "LANCZOS4", "NEAREST"])
def test_a_window_past_the_image_sees_a_canvas(interpolation):
    cv2 = pytest.importorskip("cv2")
    random = np.random.default_rng(0)
    pixels, fill = random.integers(256, size=(3, 21, 30), dtype=np.uint8), (104, 117, 123)
    canvas = np.full((120, 120, 3), fill, np.uint8)
    canvas[40:61, 40:70] = pixels.transpose(1, 2, 0)
    for left, top, width, height in random.integers([-40, -40, 1, 1], [35, 25, 45, 55], (40, 4)).tolist():
        part = canvas[40 + top :, 40 + left :][:height, :width]
        expected = cv2.resize(part, (17, 23), interpolation=getattr(cv2, f"INTER_{interpolation}"))
        found = warp(pixels, Window(left, top, width, height), (23, 17), interpolation, fill)
        np.testing.assert_allclose(found.transpose(1, 2, 0), expected.astype(int), atol=1, rtol=0)


# Whatever the picture, it finds d's cat with 0.9, a's difficult cat with 0.8, and a's first dog with 0.7.
FIXED = """
layer { name: "zero" type: "Reduction" bottom: "data" top: "zero" reduction_param { axis: 1 coeff: 0 } }
layer { name: "column" type: "Reshape" bottom: "zero" top: "column" reshape_param { shape { dim: [-1, 1] } } }
layer { name: "offsets" type: "InnerProduct" bottom: "column" top: "offsets"
        inner_product_param { num_output: 12 } }
layer { name: "scores" type: "InnerProduct" bottom: "column" top: "scores"
        inner_product_param { num_output: 9 } }
layer { name: "priors" type: "Parameter" top: "priors" parameter_param { shape { dim: [1, 2, 12] } } }
layer { name: "found" type: "DetectionOutput" bottom: ["offsets", "scores", "priors"] top: "found"
        detection_output_param { num_classes: 3 confidence_threshold: 0.01 } }"""
TESTED = f"""layer {{ name: "data" type: "AnnotatedData" top: ["data", "label"]
                     data_param {{ source: "db" backend: LMDB batch_size: 1 }} }} {FIXED}
layer {{ name: "map" type: "DetectionEvaluate" bottom: ["found", "label"] top: "map"
         detection_evaluate_param {{ num_classes: 3 evaluate_difficult_gt: false
                                     name_size_file: "db/name_size.txt" }} }}"""
# The one cat is the third of its class's findings, and one of the two dogs is the first of its.
PRECISIONS = {"11point": (1 / 3, 6 / 11), "MaxIntegral": (1 / 3, 1 / 2)}


@pytest.fixture
def fixed_detector():
    write_voc()
    convert()
    write_text("test.prototxt", TESTED)
    write_text("deploy.prototxt", f'input: "data" input_shape {{ dim: [1, 3, 8, 8] }} {FIXED}')
    net = caffe.Net("deploy.prototxt", caffe.TEST)
    net.params["scores"][1].data[:] = [0, 0.9, 0, 0, 0.8, 0, 0, 0, 0.7]
    net.params["priors"][0].data[0, 0] = [0.2, 0.25, 0.6, 0.75, 0.6, 0.25, 0.9, 0.75, 0.1, 0.1, 0.5, 0.6]
    net.save("fixed.caffemodel")


@pytest.mark.parametrize("version", PRECISIONS)
def test_a_solver_and_the_test_command_log_the_map(version, fixed_detector, caplog):
    settings = f"""train_net: "deploy.prototxt" test_net: "test.prototxt" test_iter: 3 test_interval: 1
        weights: "fixed.caffemodel" base_lr: 0 lr_policy: "fixed" eval_type: "detection"
        ap_version: "{version}" show_per_class_result: true"""
    Solver(prototxt.parse(settings, schema.SolverParameter())).step(2)
    flags = "-model", "test.prototxt", "-weights", "fixed.caffemodel", "-iterations", "3"
    assert main(["test", *flags, "-ap_version", version]) == 0
    cat, dog = PRECISIONS[version]
    for line in f"class1: {cat:g}", f"class2: {dog:g}", f"map = {(cat + dog) / 2:g}":
        assert sum(message.endswith(line) for message in caplog.messages) == 3


def test_a_solver_names_the_choices_for_ap_version():
    with pytest.raises(Error, match="'11point', 'MaxIntegral', 'Integral', not '11Point'"):
        Solver(schema.SolverParameter(net="absent", ap_version="11Point"))


@pytest.mark.parametrize("pictures", ["db", "raw", "voc", "voc/ImageSets/Main/all.txt", "voc/coco.json"])
def test_evaluate_gives_the_same_map_for_each_form(pictures, fixed_detector, capsys):
    convert("-noencoded", "-backend", "leveldb", database="raw")
    flags = "-model", "deploy.prototxt", "-weights", "fixed.caffemodel", "-json"
    assert main(["evaluate", *flags, *["-labels", "map.prototxt"] * ("voc" in pictures), pictures]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [(row["name"], row["boxes"]) for row in report["classes"]] == [("cat", 1), ("dog", 2)]
    assert [row["ap"] for row in report["classes"]] == pytest.approx(PRECISIONS["11point"])
    assert (report["map"], report["images"]) == (pytest.approx(np.mean(PRECISIONS["11point"])), 3)


def test_the_forks_vgg_has_8732_priors():
    net = caffe.NetSpec()
    net.data = model_libs.L.Input(shape={"dim": [1, 3, 300, 300]})
    model_libs.VGGNetBody(net, "data", fully_conv=True, reduced=True, dilated=True, dropout=False)
    for number, channels, pad, stride in (6, 256, 1, 2), (7, 128, 1, 2), (8, 128, 0, 1), (9, 128, 0, 1):
        model_libs.ConvBNLayer(net, net.keys()[-1], f"conv{number}_1", False, True, channels, 1, 0, 1)
        model_libs.ConvBNLayer(
            net, f"conv{number}_1", f"conv{number}_2", False, True, 2 * channels, 3, pad, stride
        )
    model_libs.CreateMultiBoxHead(
        net, num_classes=21, from_layers=["conv4_3", "fc7", "conv6_2", "conv7_2", "conv8_2", "conv9_2"],
        normalizations=[20] + [-1] * 5, use_batchnorm=False, min_sizes=[30] * 6, max_sizes=[60] * 6,
        aspect_ratios=[[2], [2, 3], [2, 3], [2, 3], [2], [2]], kernel_size=3, pad=1,
    )  # fmt: skip
    write_text("net.prototxt", str(net.to_proto()))
    built = caffe.Net("net.prototxt", caffe.TEST)
    shapes = [built.blobs[f"mbox_{part}"].data.shape for part in ("loc", "conf", "priorbox")]
    assert shapes == [(1, 8732 * 4), (1, 8732 * 21), (1, 2, 8732 * 4)]
    assert built.params["conv4_3_norm_mbox_conf"][0].data.shape == (84, 512, 3, 3)


@pytest.mark.parametrize(
    ("body", "options", "weights", "last", "shape"),
    [
        (
            "ResNet101Body",
            {"use_pool5": False, "use_dilation_conv5": True},
            42_394_816,
            "res5c",
            (2048, 14, 14),
        ),
        (
            "ZFNetBody",
            {"fully_conv": True, "reduced": True, "dilated": True},
            7_132_960,
            "fc7",
            (1024, 15, 15),
        ),
    ],
)
def test_the_forks_other_bodies(body, options, weights, last, shape):
    net = caffe.NetSpec()
    net.data = model_libs.L.Input(shape={"dim": [1, 3, 224, 224]})
    definition = getattr(model_libs, body)(net, "data", **options).to_proto()
    for layer in definition.layer:
        layer.convolution_param.ClearField("weight_filler")  # which would take a second
    write_text("net.prototxt", str(definition))
    built = caffe.Net("net.prototxt", caffe.TEST)
    assert built.blobs[last].data.shape[1:] == shape
    assert sum(blobs[0].count for blobs in built.params.values() if len(blobs[0].shape) == 4) == weights


def test_a_top_may_have_the_name_of_one_of_the_forks_methods():
    net = caffe.NetSpec()
    net.update = top = model_libs.L.Input()
    assert (net.update, net.keys()) == (top, ["update"])


@pytest.mark.slow
def test_the_manuals_detector_learns_and_finds_the_same_boxes_in_opencv(capsys):
    cv2, random = pytest.importorskip("cv2"), np.random.default_rng(0)
    starts = random.integers(0, 30, (72, 2)).tolist()
    write_voc(
        {str(at): [(("cat", "dog")[at % 2], (x, y, x + 30, y + 30), 0)] for at, (x, y) in enumerate(starts)},
        (64, 64),
    )
    page = (Path(__file__).parents[2] / "docs/detectors.md").read_text()
    for name, text in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', page, re.MULTILINE | re.DOTALL):
        write_text(name, text.replace("4, 300", "3, 64").replace("max_iter: 2000", "max_iter: 150"))
    for database in "train_lmdb", "test_lmdb":
        assert convert(database=database) == 0
    subprocess.run([sys.executable, "make_nets.py"], check=True)
    assert main(["train", "-solver", "solver.prototxt"]) == 0
    model = ["-model", "deploy.prototxt", "-weights", "cells_iter_150.caffemodel"]
    assert main(["evaluate", *model, "-mean", "127.5", "-scale", "1/127.5", "-json", "test_lmdb"]) == 0
    assert json.loads(capsys.readouterr().out)["map"] > 0.9
    assert main(["export", *model, "-output", "cells.onnx"]) == 0
    pixels = (images.read_image("voc/JPEGImages/0.png")[None] / 127.5 - 1).astype(np.float32)
    ours = caffe.Net(model[1], caffe.TEST, weights=model[3]).forward(data=pixels)["detection_out"]
    (net := cv2.dnn.readNet("cells.onnx")).setInput(pixels)
    np.testing.assert_allclose(net.forward(), ours, atol=1e-4)
