"""The data layers of SegNet, DeepLab and HED, and NVIDIA's resizing. OpenCV does the forks' image work."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from tools.small_nets import layer

import caffe
import demitasse
from demitasse.formats import prototxt, schema

MEAN = "mean_value: [10, 20, 30] scale: 0.5"


def pair(name, height=9, width=12):
    """Each pixel says where it is, and so does its label."""
    rows, columns = np.indices((height, width))
    image = np.dstack([rows, columns, np.random.default_rng(height).integers(256, size=rows.shape)])
    image, labels = image.astype(np.uint8), (rows * 16 + columns).astype(np.uint8)
    for path, pixels in ((f"{name}.png", image), (f"{name}_map.png", labels)):
        Path(path).write_bytes(cv2.imencode(".png", pixels)[1])
    return image, labels


def net_of(kind, options="", transform="", lines="a.png a_map.png", phase=caffe.TRAIN, tops="xy", more=""):
    Path("list").write_bytes(lines.encode())
    block = "dense_image_data_param" if kind == "DenseImageData" else "image_data_param"
    options += " batch_size: 1" * ("batch_size" not in options)
    options += " label_type: PIXEL" * (kind == "ImageSegData" and "label_type" not in options)
    text = layer(kind, f"{block} {{ source: 'list' {options} }} transform_param {{ {transform} }}", "", tops)
    Path("net").write_text(text + more)
    return caffe.Net("net", phase)


def prepared(image):
    return (image.astype(float) - [10, 20, 30]).transpose(2, 0, 1) * 0.5


@pytest.mark.parametrize("kind", ["DenseImageData", "ImageSegData", "ImageLabelmapData"])
def test_resizing_is_opencvs(kind):
    image, labels = pair("a")
    tops = net_of(kind, "new_height: 14 new_width: 7", MEAN).forward()
    np.testing.assert_array_equal(tops["x"][0], prepared(cv2.resize(image, (7, 14))))
    if kind == "ImageLabelmapData":
        expected = cv2.divide(cv2.resize(labels, (7, 14)), 255)
    else:
        expected = cv2.resize(labels, (7, 14), interpolation=cv2.INTER_NEAREST)
    np.testing.assert_array_equal(tops["y"], expected[None, None])


@pytest.mark.parametrize(
    ("kind", "options", "transform"),
    [
        ("DenseImageData", "crop_height: 4 crop_width: 5 mirror: true", ""),
        ("ImageSegData", "", "crop_height: 4 crop_width: 5 mirror: true"),
    ],
)
def test_labels_are_cropped_and_mirrored_with_their_images(kind, options, transform):
    pair("a")
    tops = net_of(kind, f"batch_size: 200 {options}", transform).forward()
    x, y = tops["x"], tops["y"]
    assert y.shape == (200, 1, 4, 5)
    np.testing.assert_array_equal(y[:, 0], x[:, 0] * 16 + x[:, 1])
    assert set(x[:, 0, 0, 0]) == set(range(6))
    assert set(x[:, 1, 0].min(1)) == set(range(8))
    assert set(x[:, 1, 0, 1] - x[:, 1, 0, 0]) == {-1, 1}


def test_deeplab_scales_pads_and_centres():
    image, labels = pair("a")
    transform = f"{MEAN} crop_size: 15 scale_factors: 1.5"
    tops = net_of("ImageSegData", "ignore_label: 254", transform, phase=caffe.TEST, tops="xyz").forward()
    x = prepared(cv2.resize(image, (18, 13)))[:, :, 1:16]
    y = cv2.resize(labels, (18, 13), interpolation=cv2.INTER_NEAREST)[:, 1:16]
    np.testing.assert_array_equal(tops["x"][0], np.pad(x, [(0, 0), (0, 2), (0, 0)]))
    np.testing.assert_array_equal(tops["y"][0, 0], np.pad(y, [(0, 2), (0, 0)], constant_values=254))
    assert tops["z"].tolist() == [[[[9, 12]]]]


@pytest.mark.parametrize(
    ("kind", "line", "label"), [("IMAGE", "a.png 7", 7), ("NONE", "a.png", 255), ("NONE", "a.png b.png", 255)]
)
def test_deeplabs_labels_of_whole_images(kind, line, label):
    pair("a")
    assert set(net_of("ImageSegData", f"label_type: {kind}", lines=line).forward()["y"].flat) == {label}


def test_each_epoch_has_every_image_at_its_own_size():
    for number in range(4):
        pair(f"{number}", 200 + number, 130)  # large enough for the workers
    lines = "".join(f"{number}.png {number}_map.png\n" for number in range(4))
    net = net_of("DenseImageData", "shuffle: true", lines=lines)
    epochs = [[net.forward()["y"].shape[2] for _ in range(4)] for _ in range(3)]
    assert all(sorted(epoch) == [200, 201, 202, 203] for epoch in epochs)
    assert len(set(map(tuple, epochs))) > 1
    with pytest.raises(demitasse.DataError, match=r"list:2 .* is 201 x 130, but list:1"):
        net_of("DenseImageData", "batch_size: 2", lines=lines).forward()


@pytest.mark.parametrize(
    "lines",
    [
        "\ufeffmy é.png my é_map.png\r\n\r\n",
        "# pairs\nmy é.png\tmy é_map.png",
        'image,labels\n"my é.png","my é_map.png",',
        "my é.png;my é_map.png",
    ],
)
def test_lists_as_people_save_them(lines):
    labels = pair("my é")[1]
    np.testing.assert_array_equal(net_of("DenseImageData", lines=lines).forward()["y"][0, 0], labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lines": "a.png"}, "list:1: expected the paths"),
        ({"lines": "a.png b_map.png"}, "the image is 9 x 12, but its labels are 5 x 12"),
        ({"lines": "a.png a_mpa.png"}, "Did you mean 'a_map.png'"),
        ({"options": "crop_height: 10 crop_width: 3"}, "but the crop is 10 x 3"),
        ({"options": "crop_height: 3"}, "give both"),
        ({"transform": "scale_factors: 2"}, "only in ImageSegData"),
    ],
)
def test_refusals(arguments, message):
    pair("a"), pair("b", 5)
    with pytest.raises(demitasse.Error, match=message):
        net_of("DenseImageData", **arguments)


def test_stock_layers_mean_what_they_do_in_the_data_layers_fork():
    def upgraded(kind, layers):
        return prototxt.upgrade_net(prototxt.parse(layer(kind) + layers, schema.NetParameter())).layer[-1]

    loss = layer("SigmoidCrossEntropyLoss")
    assert upgraded("ImageLabelmapData", loss).loss_param.balance_classes
    assert not upgraded("ImageData", loss).loss_param.balance_classes
    scoring = layer("SoftmaxWithLoss", "loss_param { ignore_label: 11 }", "ab") + layer("Accuracy", "", "ab")
    assert upgraded("DenseImageData", scoring).accuracy_param.ignore_label == 11
    assert not upgraded("ImageData", scoring).accuracy_param.HasField("ignore_label")


def test_rcf_keeps_faint_edges_out_of_its_loss_and_weights_the_zeros():
    gray = pair("a")[1]
    scoring = layer("AutoCrop", "", "yx", "c") + layer("SigmoidCrossEntropyLoss", "", "cy", "l")
    net = net_of("ImageLabelmapData", more=scoring)
    loss = net.forward()["l"]
    np.testing.assert_allclose(net.blobs["y"].data[0, 0], np.where(gray > 127, 1, gray / 255), rtol=1e-6)
    ones, zeros = (gray > 127).sum(), (gray == 0).sum()
    assert loss == pytest.approx(ones * zeros / (ones + zeros) * (np.log1p(1 / np.e) + 1.1 * np.log(2)), 1e-5)


def test_enets_labels_are_resized_to_a_fraction_and_then_mirrored():
    small = cv2.resize(pair("a")[1], (5, 2), interpolation=cv2.INTER_NEAREST)
    options = "new_height: 6 new_width: 15 label_divide_factor: 3 mirror: true batch_size: 30"
    tops = net_of("DenseImageData", options).forward()
    is_mirrored = tops["x"][:, 1, 0, 0] > 0
    assert tops["x"].shape == (30, 3, 6, 15)
    assert 0 < is_mirrored.sum() < 30
    np.testing.assert_array_equal(
        tops["y"], np.where(is_mirrored[:, None, None, None], small[:, ::-1], small)
    )
    with pytest.raises(demitasse.ModelError, match="that it divides"):
        net_of("DenseImageData", options.replace("15", "16"))


def test_heds_training_nets_get_their_crops_offsets():
    labels = pair("a")[1]
    padded = layer("Pooling", "pooling_param { kernel_size: 3 pad: 2 pool: AVE }", "y", "p")
    net = net_of("ImageLabelmapData", more=padded + layer("Crop", "", "px", "c"))
    expected = cv2.blur((labels >= 128).astype(float), (3, 3), borderType=cv2.BORDER_CONSTANT)
    np.testing.assert_allclose(net.forward()["c"][0, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("transform", "shapes"),
    [
        ("img_rand_resize_lower: 6 img_rand_resize_upper: 7", {(6, 8), (7, 9)}),
        ("img_rand_resize_lower: 18 img_rand_resize_upper: 18", {(9, 12)}),
        ("img_rand_resize_lower: 18 img_rand_resize_upper: 18 allow_upscale: true", {(18, 24)}),
        ("vertical_stretch_lower: 0.5 vertical_stretch_upper: 0.72", {(5, 12), (6, 12)}),
        ("rand_resize_ratio_lower: 1 rand_resize_ratio_upper: 1.15", {(9, 9), (9, 10)}),
        ("img_rand_resize_lower: 3 img_rand_resize_upper: 9 crop_size: 5", {(5, 5)}),
    ],
)
def test_nvidias_random_sizes(transform, shapes):
    pair("a")
    net = net_of("ImageData", "", transform, "a.png 0")
    assert {net.forward()["x"].shape[2:] for _ in range(30)} == shapes


def test_nvidias_crop_takes_the_middle_of_the_mean():
    image, mean = pair("a")[0].transpose(2, 0, 1), np.arange(3.0 * 49).reshape(1, 3, 7, 7)
    Path("mean").write_bytes(caffe.io.array_to_blobproto(mean).SerializeToString())
    transform = "img_rand_resize_lower: 9 img_rand_resize_upper: 9 crop_size: 5 mean_file: 'mean'"
    x = net_of("ImageData", "", transform, "a.png 0", caffe.TEST).forward()["x"]
    np.testing.assert_array_equal(x, image[:, 2:7, 3:8] - mean[..., 1:6, 1:6])
