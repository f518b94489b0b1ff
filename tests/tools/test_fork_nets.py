"""The layers of forks in whole nets: detectors through the commands, and faces under a solver."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tools.small_nets import build, definition, forward, layer, normal, one_layer

import caffe
import demitasse
from demitasse.cli.main import main

YOLO = "num_classes: 2 num_box: 2 biases: [10, 14, 23, 27] mask: [0, 1] mask_group_num: 1 anchors_scale: 8"
ONE_PRIOR = (1, 4), (1, 2), (1, 2, 4)
EVALUATION = "eval_detection_param { side: 2 num_class: 2 num_object: 1 biases: [1, 1] %s }"


def convolution(channels, top, stride=8):
    options = (
        f"num_output: {channels} kernel_size: {stride} stride: {stride} weight_filler {{ type: 'xavier' }}"
    )
    return layer("Convolution", f"convolution_param {{ {options} }}", "a", top, top)


def reshaped(bottom, top, shape):
    return layer("Reshape", f"reshape_param {{ shape {{ dim: {shape} }} }}", bottom, top, top)


def saved(layers, *shapes):
    Path("net.prototxt").write_text(definition(layers, *shapes))
    caffe.Net("net.prototxt", caffe.TEST).save("weights")
    return ["-model", "net.prototxt", "-weights", "weights"]


def yolo(threshold):
    options = f"yolov3_detection_output_param {{ {YOLO} confidence_threshold: {threshold} }}"
    return saved(convolution(14, "c") + layer("Yolov3DetectionOutput", options, "c"), (1, 3, 32, 48))


def test_yolo_is_exported_and_compared_on_some_boxes(capsys):
    assert main(["export", *yolo(0.99), "-output", "net.onnx"]) == 0
    output = capsys.readouterr().out
    assert "neither finds a box" in output
    assert "with a lower threshold: 0 of" in output


def test_predict_gives_yolos_boxes(capsys):
    Image.fromarray(np.full((32, 48, 3), 1, np.uint8)).save("a.png")
    Path("labels").write_text("background\ncat\ndog")
    assert main(["predict", *yolo(0.01), "-labels", "labels", "-threshold", "0", "a.png"]) == 0
    output = capsys.readouterr().out
    assert "cat" in output or "dog" in output
    assert "background" not in output


def test_yolo_keeps_a_batchs_images_apart():
    net = one_layer("Yolov3DetectionOutput", f"yolov3_detection_output_param {{ {YOLO} }}", (1, 14, 3, 4))
    x = normal(2, 14, 3, 4)
    apart = [forward(net, x[[n]]) + np.eye(7)[0] * n for n in range(2)]
    np.testing.assert_allclose(forward(net, x), np.concatenate(apart, 2))


def test_a_grids_boxes_are_marked_with_any_number_of_anchors():
    net = one_layer("EvalDetection", EVALUATION % "nms: 0.5", (1, 7, 2, 2), (1, 1, 1, 8))
    grid = np.zeros((1, 7, 2, 2))
    grid[0, 4], grid[0, 5:, 0, 1], grid[0, 5:, 1, 0] = [[-30, 30], [0, -30]], [0, 30], [30, 0]
    marks = forward(net, grid, [[[[0, 2, 0, 0.5, 0, 1, 0.5, 0]]]])
    assert marks.tolist() == [[0, 1, 0, 0.5, 0, 1, 1, 1, 1, 0, *[0] * 8]]
    with pytest.raises(demitasse.DataError, match="label 3"):
        forward(net, grid, [[[[0, 3, 0, 0.5, 0, 1, 0.5, 0]]]])


@pytest.mark.parametrize("finishes", [False, True])
def test_rfcn_is_exported(finishes, capsys):
    def pooled(channels, bottom, top):
        options = f"psroi_pooling_param {{ spatial_scale: 0.125 output_dim: {channels} group_size: 1 }}"
        return convolution(channels, bottom) + layer("PSROIPooling", options, bottom + "r", top, top)

    layers = (
        convolution(6, "c")
        + convolution(12, "d")
        + layer("Proposal", "proposal_param { feat_stride: 8 scale: 2 min_size: 4 }", "cdb", "r", "r")
        + pooled(2, "e", "f")
        + pooled(8, "g", "h")
    )
    options = """num_classes: 2 share_location: false code_type: CENTER_SIZE variance_encoded_in_target: true
        normalized_bbox: false"""
    ending = (  # as in OpenCV's files
        layer("Slice", "slice_param { slice_point: 1 }", "r", "ij", "j")
        + layer("Silence", "", "i", "")
        + reshaped("h", "k", [1, -1])
        + reshaped("f", "l", [1, -1])
        + reshaped("j", "m", [1, 1, -1])
        + layer("DetectionOutput", f"detection_output_param {{ {options} }}", "klm")
    )
    flags = saved(layers + ending * finishes, (1, 3, 64, 48), (1, 3))
    assert main(["export", *flags, "-output", "net.onnx"]) == 0
    output = capsys.readouterr().out
    assert "boxes differ" in output
    assert "neither" not in output


def test_a_solver_that_only_tests_may_have_a_policy_that_needs_a_length():
    source = "dummy_data_param { shape { dim: 2 } data_filler { value: 3 } }"
    Path("net").write_text(layer("DummyData", source, "", "a", "a") + layer("Reduction", "loss_weight: 1"))
    Path("solver").write_text(
        'net: "net" test_iter: 1 test_interval: 9 display: 1 lr_policy: "poly" power: 0.5 max_iter: 0 '
        "snapshot_after_train: false"
    )
    solver = caffe.get_solver("solver")
    solver.solve()
    assert solver.test_nets[0].blobs["y"].data == 6
    with pytest.raises(demitasse.ModelError, match="needs a max_iter above 0"):
        solver.step(1)


def test_faces_train_and_resume():
    x = normal(12, 2) * 0.3 + np.tile([[2, 0], [-1, 2], [-1, -2]], (4, 1))
    margin = (
        "num_output: 3 type: QUADRUPLE base: 100 gamma: 0.5 lambda_min: 5 weight_filler { type: 'xavier' }"
    )
    layers = (
        layer(
            "InnerProduct",
            "inner_product_param { num_output: 2 weight_filler { type: 'xavier' } }",
            "a",
            "f",
            "f",
        )
        + layer("MarginInnerProduct", f"margin_inner_product_param {{ {margin} }}", "fb", "sl", "margin")
        + layer("SoftmaxWithLoss", "", "sb", "y", "y")
        + layer("CenterLoss", "center_loss_param { num_output: 3 } loss_weight: 0.01", "fb", "c", "centres")
    )
    Path("net").write_text(definition(layers, x.shape, (12,)))
    Path("solver").write_text(
        "net: 'net' base_lr: 0.3 lr_policy: 'fixed' snapshot_prefix: 's' random_seed: 1"
    )
    first, second = (caffe.get_solver("solver") for _ in range(2))
    for solver in first, second:
        solver.net.blobs["a"].data[...], solver.net.blobs["b"].data[...] = x, np.arange(12) % 3
    first.step(10)
    first.snapshot()
    first.step(50)
    second.restore("s_iter_10.solverstate")
    second.step(50)
    blobs, features = first.net.blobs, first.net.blobs["f"].data.reshape(4, 3, 2)
    assert blobs["y"].data < 0.1
    assert blobs["l"].data == 5
    np.testing.assert_allclose(first.net.params["centres"][0].data, features.mean(0), atol=0.2)
    np.testing.assert_allclose(np.linalg.norm(first.net.params["margin"][0].data, axis=1), 1, atol=0.05)
    np.testing.assert_array_equal(second.net.blobs["s"].data, blobs["s"].data)


def test_a_reader_learns_its_texts():
    texts = np.array([[1, 2, 2], [3, 0, 0], [2, 1, 0]])
    layers = layer("InnerProduct", "inner_product_param { num_output: 4 axis: 2 }", "a", "s", "scores")
    layers += layer("WarpCTCLoss", "", "sb", "l", "loss") + layer("CTCGreedyDecoder", "", "s", "y", "texts")
    layers += layer("CTCGreedyDecoder", "", "sb", "r", "right")
    Path("net").write_text(definition(layers, (6, 3, 18), texts.shape))
    Path("solver").write_text("net: 'net' base_lr: 1 lr_policy: 'fixed'")
    blobs = (solver := caffe.get_solver("solver")).net.blobs
    blobs["a"].data[...], blobs["b"].data[...] = np.eye(18).reshape(6, 3, 18), texts
    solver.step(60)
    assert blobs["y"].data.reshape(3, 6)[:, :4].tolist() == [[1, 2, 2, -1], [3, -1, -1, -1], [2, 1, -1, -1]]
    assert blobs["r"].data.ravel().tolist() == [1, 1]
    blobs["b"].data[0, 0] = 4
    with pytest.raises(demitasse.Error, match="the label 4 is out of range"):
        solver.net.forward()


@pytest.mark.parametrize(("sign", "scales"), [("", 1), (layer("Flip", "", "a", "f", "flip"), 0)])
def test_normalize_learns_no_scale_in_a_net_from_normface(sign, scales):
    assert len(build(sign + layer("Normalize"), (1, 3, 2, 2)).nodes[-1].layer.blobs) == scales


@pytest.mark.parametrize("boxes", [3, 21])
def test_faceboxes_is_known_by_its_number_of_offsets(boxes):
    priors = layer("PriorBox", "prior_box_param { min_size: [32, 64, 128] }", "aa")
    net = build(convolution(4 * boxes, "o") + priors, (1, 3, 2, 2))
    assert net.blobs["y"].shape == (1, 2, 2 * 2 * 4 * boxes)


def test_the_first_stage_of_refinedet_learns_from_all_classes():
    first = layer("MultiBoxLoss", "multibox_loss_param { num_classes: 2 }", "abcd", "y", "first")
    second = layer("MultiBoxLoss", "multibox_loss_param { num_classes: 3 }", "aecdba", "z", "second")
    box = [0, 0, 1, 1]
    inputs = [[0] * 4], [[0, 0]], [[box, [1] * 4]], [[[[0, 2, 0, *box, 0]]]], [[0, 0, 0]]
    net = build(first + second, *map(np.shape, inputs))
    np.testing.assert_allclose([forward(net, *inputs), net.blobs["z"].data], np.log([2, 3]), 1e-5)
    with pytest.raises(demitasse.Error, match="has the label 2"):
        forward(build(first, *map(np.shape, inputs[:4])), *inputs)


@pytest.mark.parametrize(
    ("kind", "options", "shapes", "message"),
    [
        ("Reorg", "reorg_param { stride: 2 }", [(1, 4, 3, 4)], "multiples of 2"),
        ("Resample", "", [(1, 1, 3, 4)], "give a height"),
        ("Resample", "resample_param { factor: 0.1 }", [(1, 1, 3, 4)], "leaves nothing"),
        ("Resample", "resample_param { factor: 1e30 }", [(1, 1, 3, 4)], "past the limit"),
        ("CropCenter", "crop_center_param { crop_size: [0, 2] }", [(1, 4)], "below half"),
        (
            "Correlation",
            "correlation_param { kernel_size: 1 max_displacement: 2 }",
            [(1, 1, 4, 9)] * 2,
            "fit",
        ),
        ("PSROIPooling", "psroi_pooling_param { output_dim: 1 }", [(1, 4, 3, 4), (1, 5)], "spatial_scale"),
        ("Proposal", "", [(2, 18, 3, 4), (2, 36, 3, 4), (2, 3)], "one image"),
        ("Yolov3DetectionOutput", f"yolov3_detection_output_param {{ {YOLO} }}", [(1, 15, 2, 2)], "1 x 14"),
        ("YoloDetectionOutput", "yolo_detection_output_param { num_classes: 1 }", [(1, 30, 2, 2)], "biases"),
        ("EvalDetection", EVALUATION % "", [(1, 7, 2, 2), (1, 1, 1, 8)], "nms must be above 0"),
        ("EvalDetection", EVALUATION % "nms: 0.5", [(1, 7, 2, 3), (1, 1, 1, 8)], "1 x 7 x 2 x 2"),
        ("EvalDetection", EVALUATION % "nms: 0.5", [(1, 7, 2, 2), (1, 150)], "boxes x 8"),
        ("Lstm", "lstm_param { num_output: 2 }", [(4, 3)], "streams x inputs"),
        ("Lstm", "", [(4, 3, 2)], "num_output"),
        ("Transpose", "transpose_param { dim: [1, 0] }", [(4, 3, 2)], "each axis"),
        ("SigmoidCrossEntropyLoss", "loss_param { negative_weight: 2 }", [(4,)] * 2, "only with balance"),
        ("CtcLoss", "", [(5, 2, 3), (2,)], "a row of labels for each of 2 streams"),
        ("CtcLoss", "ctc_loss_param { time_step: 4 }", [(5, 2, 3), (2, 2)], "time_step is 4"),
        ("WarpCTCLoss", "ctc_loss_param { blank_index: 3 }", [(5, 2, 3), (2, 2)], "blank_index"),
        ("CTCGreedyDecoder", "", [(5, 1, 3), (5, 1)], "a row of labels"),
        ("CTCGreedyDecoder", "", [(5, 3)], "time x streams x classes"),
        ("Normalize", "normalize_param { normalize_type: 'L1' }", [(2, 3)], "'L1' is not supported"),
        ("Scale", "scale_param { min_value: 0 }", [(2, 3), (3,)], "for a learned scale"),
        (
            "PriorBox",
            "prior_box_param { min_size: 32 max_size: 40 densify: true }",
            [(1, 1, 2, 2)] * 2,
            "alone",
        ),
        (
            "DetectionOutput",
            "detection_output_param { num_classes: 2 }",
            [*ONE_PRIOR, (1, 3)],
            "scores of 1 x 2",
        ),
        (
            "MultiBoxLoss",
            "multibox_loss_param { num_classes: 2 mining_type: HARD_EXAMPLE }",
            [*ONE_PRIOR, (1, 1, 1, 8), (1, 2)],
            "with a first stage",
        ),
        ("CenterLoss", "center_loss_param { num_output: 2 }", [(3, 4), (2,)], "need 3 labels"),
    ],
)
def test_refusals(kind, options, shapes, message):
    with pytest.raises(demitasse.ModelError, match=message):
        one_layer(kind, options, *shapes)
