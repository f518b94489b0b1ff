"""MobileNet-YOLO's masks and lanes. The records and batches in mask_answers.npz are that fork's own."""

from pathlib import Path

import numpy as np
import pytest
from data.samples import write_image, write_records, write_text
from PIL import Image

from demitasse.cli.main import main
from demitasse.data import annotated, images
from demitasse.data.database import Database
from demitasse.errors import Error
from demitasse.formats import prototxt, schema
from demitasse.net.loading import load_net
from demitasse.selftest.layer_case import Case
from demitasse.solvers.solver import Solver

ANSWERS = dict(np.load(Path(__file__).with_name("mask_answers.npz")))
TYPES = {"masks": "detection_with_segmentation", "lanes": "lane_detection"}
LAYERS = {"masks": "AnnotatedData", "lanes": "LaneData"}


@pytest.fixture(autouse=True)
def files(_in_scratch_folder):
    for key, content in ANSWERS.items():
        if key.startswith("file:"):
            Path(key.removeprefix("file:")).write_bytes(content.tobytes())


def convert(kind, *words):
    flags = "-anno_type", TYPES[kind], "-label_map_file", "boxes.prototxt"
    return main(["convert_annoset", *flags, *words, ".", f"{kind}.txt", "db"])


def data_layer(kind, options, count):
    return f"""layer {{ name: "data" type: "{LAYERS[kind]}" top: ["data", "label", "masks"]
        data_param {{ source: "db" backend: LMDB batch_size: {count} }} {options} }}"""


def batch(kind, options, count):
    net = load_net(prototxt.parse(data_layer(kind, options, count), schema.NetParameter()), schema.TRAIN)
    net.nodes[0].layer.resume({"position": 0, "seed": 0})
    net.forward()
    return [net.blobs[name].data.copy() for name in ("data", "label", "masks")]


@pytest.mark.parametrize("name", ["one class", "classes", "given size", "lanes", "small lanes"])
def test_recorded_batches(name):
    kind = "lanes" if "lanes" in name else "masks"
    write_records([ANSWERS[f"record:{kind}"].tobytes()])
    pixels, labels, masks = batch(kind, str(ANSWERS[f"{name}:options"]), 8)
    mirrors = (pixels[:, 0, 0, 0] > pixels[:, 0, 0, -1]).astype(int)
    assert set(mirrors) == {0, 1}
    for at, mirror in enumerate(mirrors):
        np.testing.assert_allclose(masks[at], ANSWERS[f"{name}:masks{mirror}"][0], atol=1e-6)
        expected = ANSWERS[f"{name}:label{mirror}"][0].copy()
        if kind == "masks":
            np.testing.assert_allclose(labels[0, 0, at, 1:], expected[0, 0, 1:], atol=1e-6)
            continue
        if mirror:  # which the fork leaves out
            expected[..., 0] = np.where(expected[..., 2] >= 0, 1 - expected[..., 0], expected[..., 0])
        np.testing.assert_allclose(labels[at, :4, :9], expected[:4, :9], atol=1e-6)
        assert (labels[at, 4:] == -1).all()
        assert (labels[at, :, 9:] == -1).all()


@pytest.mark.parametrize("kind", TYPES)
def test_convert_annoset_makes_the_records_of_the_fork(kind):
    assert convert(kind) == 0
    ((_, value),) = Database("db", "lmdb")
    ours, theirs = annotated.parse(value), annotated.parse(ANSWERS[f"record:{kind}"].tobytes())
    if kind == "masks":
        np.testing.assert_array_equal(*(images.decode(one.datum.seg_label, False) for one in (ours, theirs)))
        np.testing.assert_array_equal(annotated.rows_of(ours), annotated.rows_of(theirs))
    else:
        assert ours.annotation_group == theirs.annotation_group
    assert (ours.type, ours.datum.data) == (theirs.type, theirs.datum.data)


def test_convert_annoset_resizes_a_mask_without_blending_it():
    Path("m.png").rename("my mask.png")
    write_text("masks.txt", '\ufeffa.png,"a.xml",my mask.png,\r\n')
    assert convert("masks", "-max_dim", "40") == 0
    ((_, value),) = Database("db", "lmdb")
    grays = images.decode(annotated.parse(value).datum.seg_label, False)
    assert (grays.shape, set(grays.flat)) == ((1, 29, 40), {0, 1, 2, 3, 4, 200, 255})


@pytest.mark.parametrize(
    ("kind", "path", "text", "words"),
    [
        ("masks", "masks.txt", "a.png a.xml", "masks.txt:1: expected a picture, its annotation and its mask"),
        ("masks", "masks.txt", "a.png a.xml absent.png", "absent.png"),
        ("masks", "masks.txt", "a.png a.xml small.png", "is 45 x 62, but its mask is 2 x 3"),
        ("lanes", "a.json", '{"h_samples": [1, 2], "lanes": [[1]]}', "a.json: TuSimple's format needs"),
    ],
    ids=range(4),
)
def test_bad_files_are_named_and_nothing_is_made(kind, path, text, words, capsys):
    Image.new("L", (3, 2)).save("small.png")
    write_text(path, text)
    assert convert(kind) == 1
    assert words in capsys.readouterr().err
    assert not Path("db").exists()


@pytest.mark.parametrize(
    ("made", "kind", "options", "words"),
    [
        ("lanes", "masks", "", "lanes, which need a LaneData"),
        ("masks", "lanes", "", "no lanes"),
        ("masks", "masks", "transform_param { crop_size: 8 }", "would not move masks"),
        ("masks", "masks", "annotated_data_param { seg_scales: 50 }", "seg_scales is 50"),
        ("masks", "masks", "annotated_data_param { yolo_data_type: 1 }", "YOLO's losses"),
        (
            "masks",
            "masks",
            'annotated_data_param { single_class: false label_map_file: "boxes.prototxt" }',
            "label_id",
        ),
    ],
    ids=range(6),
)
def test_what_does_not_fit_is_refused(made, kind, options, words):
    convert(made)
    with pytest.raises(Error, match=words):
        batch(kind, options, 1)


def write_patches(count):
    """A road is a red patch, and a car a blue one."""
    random, lines = np.random.default_rng(0), []
    for number in range(count):
        grays = random.choice([0, 1, 3, 4], (3, 4)).astype(np.uint8).repeat(15, 0).repeat(16, 1)[:, :62]
        Image.fromarray(grays).save(f"mask{number}.png")
        write_image(f"{number}.png", np.uint8(255) * np.stack([grays == 3, grays == 4, grays == 1]))
        lines.append(f"{number}.png a.xml mask{number}.png\n")
    write_text("masks.txt", "".join(lines))
    assert convert("masks") == 0


CLASSES = 'single_class: false label_map_file: "classes.prototxt"'


def test_masks_move_with_the_image():
    write_patches(3)
    options = f"""annotated_data_param {{ {CLASSES} seg_scales: 1 yolo_data_jitter: 0.5 }} transform_param {{
        mirror: true expand_param {{ prob: 0.5 max_expand_ratio: 2 }}
        resize_param {{ height: 20 width: 30 }} }}"""
    pixels, _, masks = batch("masks", options, 24)
    assert masks.mean() > 0.1
    np.testing.assert_allclose(masks, pixels[:, [2, 0]] / 255, atol=1e-6)


HEAD = """layer { name: "scores" type: "Convolution" bottom: "data" top: "scores"
    convolution_param { num_output: 2 kernel_size: 2 stride: 2 } }"""
LOSS = """layer { name: "sums" type: "Reduction" bottom: "masks" top: "sums" reduction_param { axis: 2 } }
layer { name: "loss" type: "YoloSeg" bottom: ["scores", "masks", "sums"] top: "loss" }
layer { name: "silence" type: "Silence" bottom: "label" }"""
SCORE = """layer { name: "shares" type: "Sigmoid" bottom: "scores" top: "shares" }
layer { name: "overlap" type: "SegmentationEvaluate" bottom: ["shares", "masks"] top: "overlap" }
layer { name: "silence" type: "Silence" bottom: "label" }"""


def test_a_solver_learns_masks_and_logs_their_overlap(caplog):
    write_patches(20)  # some lack a class, which must not lower its mean
    for name, more, count, end in (
        ("train", "seg_scales: 2 yolo_data_jitter: 0.3", 4, LOSS),
        ("test", "seg_scales: 1", 1, SCORE),
    ):
        options = f"""annotated_data_param {{ {CLASSES} {more} }}
            transform_param {{ scale: 0.004 mirror: true resize_param {{ height: 24 width: 32 }} }}"""
        write_text(f"{name}.prototxt", data_layer("masks", options, count) + HEAD + end)
    settings = """train_net: "train.prototxt" test_net: "test.prototxt" test_iter: 20 test_interval: 40
        base_lr: 0.002 lr_policy: "fixed" eval_type: "detection_segmentation" random_seed: 1"""
    Solver(prototxt.parse(settings, schema.SolverParameter())).step(41)
    before, after = (float(line.split()[-1]) for line in caplog.messages if line.startswith("Seg mIOU"))
    assert before < 0.3
    assert after > 0.93


def test_every_image_of_a_batch_is_scored(device):
    shares = np.array([[1, 1], [1, 0], [1, 1]]).reshape(3, 1, 1, 2)
    masks = np.array([[1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0]]).reshape(3, 1, 1, 4)
    net = Case("SegmentationEvaluate", "", (shares, masks)).net(device)
    net.forward()
    assert net.blobs["y0"].data.item() == pytest.approx(0.75)


@pytest.mark.parametrize("covered", [7, 8])
def test_a_class_that_fills_the_batch_is_not_unlearned(covered, device):
    masks = (np.arange(8) < covered).reshape(1, 1, 2, 4)
    net = Case("YoloSeg", "", (masks * 0, masks, masks.sum((2, 3))), smooth_tops=0).net(device)
    net.forward()
    net.backward()
    np.testing.assert_allclose(net.blobs["x0"].diff, np.where(masks, 0, 2.5))
