"""What transform_param does beyond Caffe's, and shuffled databases, against NumPy, colorsys and Pillow."""

import colorsys
from pathlib import Path

import numpy as np
import pytest
from data.samples import batch, batches, data_net, net_of, pictures, write_database, write_list, write_text
from PIL import Image

from demitasse.errors import Error
from demitasse.formats import schema
from demitasse.layers import randomness

EVERYTHING = """transform_param {
  crop_size: 8 random_aspect_ratio_param { min_area_ratio: 0.2 aspect_ratio_change: 0.8 }
  distort_param { brightness_prob: 0.5 brightness_delta: 30 hue_prob: 0.5 hue_delta: 20 }
  max_rotation_angle: 20 erase_param {} }"""


def transformed(images, options, count=None, phase=schema.TRAIN):
    write_database(images)
    return batch(data_net(count or len(images), f"transform_param {{ {options} }}", phase))[0]


def listed(count, options, phase=schema.TRAIN, more=""):
    source = f'image_data_param {{ source: "list.txt" batch_size: {count} {more} }}'
    return net_of("ImageData", f"{source} transform_param {{ {options} }}", phase)


def resized(image, height, width, how=Image.Resampling.BILINEAR):
    return np.asarray(Image.fromarray(image.transpose(1, 2, 0)).resize((width, height), how)).transpose(
        2, 0, 1
    )


def ramps(height, width):
    """Its first two channels say where a pixel came from."""
    return np.array([*np.indices((height, width)), np.zeros((height, width))], np.uint8)


def test_channels_are_reversed_before_their_own_mean_and_scale():
    images = pictures(2)
    result = transformed(images, "bgr2rgb: true mean_value: [1, 2, 3] scale_value: [0.5, 2, 4]")
    np.testing.assert_array_equal(result, (images[:, ::-1] - [[[1]], [[2]], [[3]]]) * [[[0.5]], [[2]], [[4]]])


PADDED = dict(np.load(Path(__file__).with_name("pad_answers.npz")))


@pytest.mark.parametrize("options", [key for key in PADDED if key != "image"])
def test_pad_gives_the_images_recorded_from_intels_fork(options):
    result = transformed(PADDED["image"][None], options, 12, schema.TEST)
    np.testing.assert_allclose(np.unique(result, axis=0), PADDED[options], rtol=1e-6)


@pytest.mark.parametrize("layer", ["Data", "ImageData"])
@pytest.mark.parametrize(("shape", "cover"), [((30, 47), (16, 25)), ((41, 9), (72, 16))])
def test_a_test_resizes_the_shorter_side_and_takes_the_centre(shape, cover, layer):
    images = pictures(1, (3, *shape)) // 2 + 64  # so that neither of Pillow's two passes clips
    options = (
        "crop_size: 12 resize_param { resize_mode: FIT_SMALL_SIZE height: 16 width: 16 interp_mode: CUBIC }"
    )
    write_list(images)
    if layer == "Data":
        result = transformed(images, options, phase=schema.TEST)
    else:
        result = batch(listed(1, options, schema.TEST))[0]
    top, left = (np.array(cover) - 12) // 2
    expected = resized(images[0], *cover, Image.Resampling.BICUBIC)[:, top : top + 12, left : left + 12]
    np.testing.assert_allclose(result[0], expected, atol=1)


def test_images_of_any_size_are_stretched_or_padded():
    images = [pictures(1, (3, 20, 40))[0], pictures(1, (3, 16, 4))[0]]
    write_list(images)
    stretched = batch(listed(2, "resize_param { height: 8 width: 10 }"))[0]
    np.testing.assert_array_equal(stretched, [resized(image, 8, 10) for image in images])
    padding = "resize_mode: FIT_LARGE_SIZE_AND_PAD pad_value: [1, 2, 3]"
    expected = np.tile([[[1]], [[2]], [[3]]], (2, 1, 8, 10))
    expected[0, :, 1:6], expected[1, :, :, 4:6] = resized(images[0], 5, 10), resized(images[1], 8, 2)
    padded = batch(listed(2, f"resize_param {{ height: 8 width: 10 {padding} }}"))[0]
    np.testing.assert_array_equal(padded, expected)


def sides(crops):
    """Of the boxes that these crops of `ramps` show."""
    return np.ptp(crops[:, :2], axis=(2, 3)).T * crops.shape[2] / (crops.shape[2] - 1)


def test_random_boxes_have_the_areas_and_shapes_asked_for():
    box = "min_area_ratio: 0.1 max_area_ratio: 0.5 aspect_ratio_change: 0.866"
    crops = transformed([ramps(200, 240)], f"crop_size: 32 random_aspect_ratio_param {{ {box} }}", 1500)
    rows, columns = sides(crops)
    shares = [0, 0.25, 0.5, 0.75, 1]
    np.testing.assert_allclose(
        np.quantile(rows * columns / 48000, shares), [0.1, 0.2, 0.3, 0.4, 0.5], atol=0.03
    )
    np.testing.assert_allclose(np.quantile(rows / columns, shares), np.geomspace(3 / 4, 4 / 3, 5), atol=0.05)
    np.testing.assert_allclose(crops[:, :2].mean((0, 2, 3)), [100, 120], atol=5)
    assert crops[:, :2].min() < 4 and crops[:, 0].max() > 195 and crops[:, 1].max() > 235


def test_a_random_size_keeps_the_aspect():
    options = "crop_size: 32 random_resize_param { min_size: 40 max_size: 80 }"
    rows, columns = sides(transformed([ramps(200, 240)], options, 200))
    np.testing.assert_allclose(rows, columns, rtol=0.04)
    np.testing.assert_allclose(np.quantile(32 * 200 / rows, [0, 0.5, 1]), [40, 60, 80], atol=3)


@pytest.mark.parametrize(
    "orientation", [6, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3, 4, 5, 7, 8))]
)
def test_a_large_photo_gives_the_boxes_that_its_upright_pixels_give(orientation):
    """Although a JPEG is decoded at a fraction of its size."""
    waves = 127 + 120 * np.sin(np.indices((400, 704)) / 25)
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(np.uint8([*waves, waves.mean(0)]).transpose(1, 2, 0)).save("0.jpg", exif=exif, quality=98)
    write_text("list.txt", "0.jpg 0")
    upright = batch(listed(1, ""))[0].astype(np.uint8)
    options = "crop_size: 24 random_aspect_ratio_param { min_area_ratio: 0.02 aspect_ratio_change: 0.7 }"
    randomness.seed(1)
    result = batch(listed(40, options))[0]
    randomness.seed(1)
    assert abs(result - transformed(upright, options, 40)).mean((1, 2, 3)).max() < 2.5


def by_colorsys(image, hue=0, saturation=1):
    def turned(blue, green, red):
        h, s, v = colorsys.rgb_to_hsv(red, green, blue)
        return colorsys.hsv_to_rgb((h + hue / 180) % 1, min(s * saturation, 1), v)[::-1]

    return np.array([turned(*pixel) for pixel in image.reshape(3, -1).T.tolist()]).T.reshape(image.shape)


@pytest.mark.parametrize("factor", [0.4, 1.7])
@pytest.mark.parametrize("name", ["saturation", "contrast"])
def test_saturation_and_contrast(name, factor):
    (image,) = images = pictures(1)
    image[:, 0, :2] = 0, 90  # black, and a grey
    options = f"distort_param {{ {name}_prob: 1 {name}_lower: {factor} {name}_upper: {factor} }}"
    expected = by_colorsys(image, 0, factor) if name == "saturation" else np.minimum(image * factor, 255)
    np.testing.assert_allclose(transformed(images, options, 8), [expected] * 8, atol=1e-3)


def test_hue():
    (image,) = images = pictures(1)
    image[:, 0, 0] = 255, 255, 0  # cyan, in the middle of the circle
    results = transformed(images, "distort_param { hue_prob: 1 hue_delta: 80 }", 100)
    turns = [colorsys.rgb_to_hsv(*result[::-1, 0, 0].tolist())[0] * 180 - 90 for result in results]
    np.testing.assert_allclose(results, [by_colorsys(image, turn) for turn in turns], atol=2e-3)
    assert -80 <= min(turns) < -70 and 70 < max(turns) <= 80


@pytest.mark.parametrize("channels", [1, 3])
def test_brightness(channels):
    images = pictures(1, (channels, 6, 7))
    images[0, 0, 0, 0] = 100
    results = transformed(images, "distort_param { brightness_prob: 0.25 brightness_delta: 40 }", 400)
    shifts = results[:, :1, :1, :1] - 100
    np.testing.assert_allclose(results, np.clip(images + shifts, 0, 255), atol=1e-3)
    assert 70 < (abs(shifts) > 1e-3).sum() < 130 and -40 <= shifts.min() < -35 and 35 < shifts.max() <= 40


def test_channels_in_a_random_order():
    results = transformed(np.uint8([[[[10]], [[70]], [[200]]]]), "distort_param { random_order_prob: 1 }", 60)
    orders = set(map(tuple, results.reshape(60, 3).round()))
    assert len(orders) == 6 and all(sorted(order) == [10, 70, 200] for order in orders)


def test_rotation():
    results = transformed([ramps(21, 31)], "max_rotation_angle: 40 mean_value: [10, 15, 9]", 100)
    places = (np.indices((21, 31)) - [[[10]], [[15]]]).reshape(2, -1)
    angles = np.arctan2(results[:, 0, 10, 20], results[:, 1, 10, 20])
    for result, angle in zip(results.reshape(100, 3, -1), angles):
        sources = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) @ places
        beyond = (abs(sources) - [[10], [15]]).max(0)
        np.testing.assert_allclose(result[:2, beyond < 0], sources[:, beyond < 0], atol=1e-3)
        assert not result[:, beyond > 1.001].any()
    assert -40 <= np.degrees(angles.min()) < -35 and 35 < np.degrees(angles.max()) <= 40


def test_erasing():
    box = "prob: 0.75 min_area_ratio: 0.1 max_area_ratio: 0.3 max_aspect_ratio: 2"
    results = transformed(np.full((1, 2, 50, 60), 9, np.uint8), f"mean_value: 4 erase_param {{ {box} }}", 400)
    assert set(np.unique(results)) == {0, 5} and (results[:, 0] == results[:, 1]).all()
    erased = results[~results.all((1, 2, 3)), 0] == 0
    rows, columns = erased.any(2).sum(1), erased.any(1).sum(1)
    assert (
        270 < len(erased) < 330
        and (erased.sum((1, 2)) == rows * columns).all()
        and erased.any(0).mean() > 0.99
    )
    np.testing.assert_allclose(np.quantile(rows * columns / 3000, [0, 0.5, 1]), [0.1, 0.2, 0.3], atol=0.02)
    np.testing.assert_allclose(np.quantile(rows / columns, [0, 0.5, 1]), [0.5, 1, 2], atol=0.1)


def test_a_test_is_not_augmented():
    images = pictures(3, (3, 8, 8))
    write_database(images)
    np.testing.assert_array_equal(batch(data_net(3, EVERYTHING, schema.TEST))[0], images)


def shuffled(batch_size, more="", backend="lmdb"):
    randomness.seed(4)
    options = f'source: "db" backend: {backend.upper()} batch_size: {batch_size} shuffle: true'
    return net_of("Data", f"data_param {{ {options} }} {more}")


@pytest.mark.parametrize("cache", ["0", "100"])
@pytest.mark.parametrize("shape", [(3, 6, 7), (3, 50, 60)])  # within an LMDB's page, and over several
@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_each_epoch_has_every_record_in_a_new_order(backend, shape, cache, monkeypatch):
    monkeypatch.setenv("DEMITASSE_DATA_CACHE_MEGABYTES", cache)
    write_database(images := pictures(100, shape), backend=backend)
    data, labels = batches(shuffled(30, backend=backend), 10)
    np.testing.assert_array_equal(data, images[labels.astype(int)])
    epochs = labels.reshape(3, 100)
    assert (np.sort(epochs) == np.arange(100)).all()
    assert len({*map(tuple, epochs), tuple(range(100))}) == 4


def test_an_image_depends_only_on_its_number_and_the_seed():
    write_database(pictures(5, (3, 12, 15)))
    expected = batches(shuffled(12, EVERYTHING), 2)[0]
    assert len({image.tobytes() for image in expected}) == 24
    np.testing.assert_array_equal(batches(shuffled(4, EVERYTHING), 6)[0], expected)
    net = shuffled(4, EVERYTHING)
    layer = net.nodes[0].layer
    layer.take_share(1, 3)
    layer.resume(layer.progress() | {"position": 12})
    np.testing.assert_array_equal(batch(net)[0], expected[13::3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("scale_value: [1, 2]", "scale_value has 2 channels, but the images have 3"),
        ("scale: 2 scale_value: 1", "not both"),
        ("resize_param { height: 8 }", "a height and a width"),
        ("resize_param { height: 8 width: 8 } crop_size: 9", "too small for crop_size 9"),
        ("resize_param { height: 99999 width: 99999 }", "limit"),
        ("resize_param { height: 8 width: 8 pad_value: 3 }", "pad_value has no meaning here"),
        ("resize_param {} random_resize_param {}", "only one of"),
        ("random_aspect_ratio_param {}", "needs a crop_size"),
        ("crop_size: 4 random_aspect_ratio_param { min_area_ratio: 8 }", "min_area_ratio must be"),
        ("random_resize_param { min_size: 9 max_size: 8 }", "above max_size"),
        ("distort_param { hue_delta: 9 }", "give a hue_prob too"),
        ("distort_param { contrast_prob: 1 }", "contrast_upper must be above 0"),
        ("max_rotation_angle: nan", "max_rotation_angle must be"),
        ("erase_param { prob: 50 }", "prob must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(Error, match=message):
        transformed(pictures(1), options)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_records_of_any_channels_are_resized(channels, dtype):
    images = pictures(2, (channels, 4, 6)).astype(dtype)
    result = transformed(images, "resize_param { height: 2 width: 3 interp_mode: AREA }")
    expected = images.reshape(2, channels, 2, 2, 3, 2).mean((3, 5))
    np.testing.assert_allclose(result, expected, atol=1 if dtype == np.uint8 else 1e-4)
