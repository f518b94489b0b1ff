"""What is particular to each data layer, and what it says about bad data."""

import io
import struct
import zlib

import h5py
import numpy as np
import pytest
from data import samples
from data.samples import batch, batches, data_net, net_of, pictures
from PIL import Image

from demitasse.data import images
from demitasse.errors import DataError, FileError, ModelError
from demitasse.formats import blobs, prototxt, schema
from demitasse.net.loading import load_net


def image_net(options="", more=""):
    return net_of("ImageData", f'image_data_param {{ source: "list.txt" batch_size: 2 {options} }} {more}')


def test_labels_of_every_width_and_records_of_every_kind():
    labels, images = [0, 127, 128, -1, 70_000, None, 3, 4], pictures(8)
    datums = list(map(blobs.array_to_datum, [*images[:7], images[7] + 0.5], labels))
    datums[1].encoded = False
    samples.write_records([datum.SerializeToString() for datum in datums])
    data, found = batches(data_net(2), 8)
    assert found.tolist() == [0, 127, 128, -1, 70_000, 0, 3, 4] * 2
    np.testing.assert_array_equal(data, [*images[:7], images[7] + 0.5] * 2)


@pytest.mark.parametrize("phase", [schema.TRAIN, schema.TEST])
def test_a_crop_lets_sizes_differ(phase):
    sources = [pictures(1, shape)[0] for shape in [(3, 6, 7), (3, 9, 5)]]
    samples.write_database(sources)
    data, _ = batches(data_net(2, "transform_param { crop_size: 4 mean_value: 1 scale: 2 }", phase), 120)
    for source, crops in zip(sources, (data[::2], data[1::2])):
        windows = np.lib.stride_tricks.sliding_window_view((source - 1.0) * 2, (3, 4, 4))[0]
        if phase == schema.TEST:
            windows = windows[(len(windows) - 1) // 2, (windows.shape[1] - 1) // 2]
        np.testing.assert_array_equal(
            np.unique(crops, axis=0), np.unique(windows.reshape(-1, 3, 4, 4), axis=0)
        )


@pytest.mark.parametrize(
    ("shape", "more", "message"),
    [
        ((3, 7, 6), "", "is 3 x 7 x 6, but db, key 'k000002' in the same batch is 3 x 6 x 7"),
        ((1, 6, 7), "", "force_color"),
        ((3, 3, 7), "transform_param { crop_size: 4 }", "crop_size is 4"),
        ((3, 7, 7), 'transform_param { crop_size: 4 mean_file: "mean" }', "mean_file is 3 x 6 x 7"),
    ],
)
def test_records_of_mixed_shapes(shape, more, message):
    samples.write_database([*pictures(3), *pictures(1, shape)])
    blobs.write_image_blob("mean", pictures(1)[0])
    net = data_net(2, more)
    batch(net)
    with pytest.raises(DataError, match=f"db, key 'k000003'.*{message}"):
        batch(net)


def png_of_declared_size(height, width):
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + file.getvalue()[24:29]
    return file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (b"not a Datum", "damaged"),
        (b"", "no values"),
        (blobs.array_to_datum(pictures(1)[0]).SerializeToString()[:-5], "damaged"),
        (schema.Datum(channels=3, height=6, width=7, data=bytes(100)), "holds 100 values"),
        (schema.Datum(channels=3, height=2**30, width=2**30, data=bytes(1)), "limit"),
        (schema.Datum(data=b"not a picture", encoded=True), "not an image"),
        (schema.Datum(data=png_of_declared_size(9000, 9000), encoded=True), "limit"),
        (schema.Datum(data=png_of_declared_size(10**6, 10**6), encoded=True), "limit"),
    ],
    ids=range(8),
)
def test_a_damaged_record_is_named(record, message):
    record = record if isinstance(record, bytes) else record.SerializeToString()
    samples.write_records([blobs.array_to_datum(pictures(1)[0]).SerializeToString(), record])
    with pytest.raises(FileError, match=f"db, key 'k000001': .*{message}"):
        batch(data_net(2))


def test_fields_that_caffe_ignores_get_a_warning(warned):
    samples.write_database(pictures(2))
    net = net_of("Data", 'data_param { source: "db" backend: LMDB batch_size: 2 scale: 0.5 mirror: false }')
    np.testing.assert_array_equal(batch(net)[0], pictures(2))
    assert len(warned) == 1 and "scale" in warned[0] and "transform_param" in warned[0]


@pytest.mark.parametrize(
    ("text", "count", "labels"),
    [
        ("\ufeffmy phöto 1.png\t1 \r\n\r\n  b.png   2\r\n \r\n", 1, [1, 2]),
        ("my phöto 1.png -0.25\nb.png 1e3", 1, [-0.25, 1000]),
        ("my phöto 1.png 1 2.5\t3\nb.png 4 5 6\n", 3, [[1, 2.5, 3], [4, 5, 6]]),
        ("my phöto 1.png\nb.png\n", 1, [0, 0]),
        ('"my phöto 1.png"\t"1"\n"b.png"\t"2"', 1, [1, 2]),
        ("Photos,,\nfile,x,y\nmy phöto 1.png,1,2\n,,\nb.png, 3, 4,\n", 2, [[1, 2], [3, 4]]),
        ("# 2\n.\\my pho\u0308to 1.png;1\n# c.png 5\nb.png; 2", 1, [1, 2]),
    ],
)
def test_image_lists_as_people_write_them(text, count, labels):
    for name, image in zip(["my phöto 1.png", "b.png"], pictures(2)):
        samples.write_image(name, image)
    samples.write_text("list.txt", text)
    np.testing.assert_equal(batch(image_net(f'label_count: {count} root_folder: "."')), (pictures(2), labels))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.png 1\n1.png cat\n", r"list.txt:2: expected .* found '1.png cat'"),
        ("0.png 1\n1.png 0,5\n", "list.txt:2: expected"),
        ("0.png 1\n1.png nan\n", "list.txt:2: expected"),
        ("0.png;0,5\n", "list.txt:1: expected"),
        ("0.png one\n1.png 1\n", "list.txt:1: expected"),
        ("0.png 1 2\n", "list.txt:1: .*label_count"),
        ("0.png 1\n\n1.pgn 1\n", r"list.txt:3: 1.pgn: .*Did you mean '1.png'"),
        ("\n", "lists no images"),
    ],
)
def test_mistakes_in_image_lists(text, message):
    samples.write_list(pictures(2))
    samples.write_text("list.txt", text)
    with pytest.raises(FileError, match=message):
        batch(image_net())


def test_resizing_gives_opencvs_pixels():
    image = np.array([[[0, 100, 255, 7], [31, 200, 64, 90], [255, 0, 13, 180]]], np.uint8)
    assert images.resize(image, 2, 7).tolist() == [
        [[8, 50, 116, 166, 194, 92, 28], [199, 146, 60, 38, 35, 110, 158]]
    ]


def test_kinds_of_image_file():
    grey = pictures(1)[0, 0]
    Image.fromarray(grey.astype(np.uint16) * 256 + 255).save("deep.png")
    np.testing.assert_array_equal(images.read_image("deep.png"), [grey] * 3)
    Image.fromarray(np.stack([grey, grey // 2, grey // 3, grey // 4], -1)).save("alpha.png")
    np.testing.assert_array_equal(
        images.read_image("alpha.png", None), [grey // 3, grey // 2, grey, grey // 4]
    )
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was on its side
    Image.fromarray(grey).save("turned.jpg", exif=exif)
    np.testing.assert_array_equal(
        images.read_image("turned.jpg", False)[0], np.rot90(images.read_image("turned.jpg", None)[0], -1)
    )


@pytest.mark.parametrize(
    ("datasets", "error", "message"),
    [
        ({"data": np.zeros((2, 3, 6, 7)), "labels": [1, 2]}, FileError, "Did you mean 'labels'"),
        ({"data": np.zeros((2, 3, 6, 7)), "label": [1]}, DataError, "a row for each record"),
        (
            {"data": np.zeros((1, 3, 7, 6)), "label": [1]},
            DataError,
            r"\(3, 7, 6\), but \(3, 6, 7\) in .*0.h5",
        ),
        ({"data": np.zeros((1, 3, 6, 7)), "label": [b"cat"]}, FileError, "not an array of numbers"),
    ],
)
def test_mistakes_in_hdf5_files(datasets, error, message):
    samples.write_hdf5(pictures(8))
    with h5py.File("1.h5", "w") as file:
        file.update(datasets)
    with pytest.raises(error, match=f"list.txt:2: 1.h5: .*{message}"):
        net_of("HDF5Data", 'hdf5_data_param { source: "list.txt" batch_size: 2 }')


def test_hdf5_output_adds_rows():
    samples.write_hdf5(pictures(8))
    samples.write_text("list.txt", "\ufeff0.h5 \r\n\r\n1.h5\t2.h5")
    text = """layer { type: "HDF5Data" top: ["data", "label"]
        hdf5_data_param { source: "list.txt" batch_size: 2 } }
    layer { type: "HDF5Output" bottom: ["data", "label"] hdf5_output_param { file_name: "out.h5" } }"""
    batches(load_net(prototxt.parse(text, schema.NetParameter()), schema.TEST), 4)
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["data"], pictures(8))
        np.testing.assert_array_equal(file["label"], np.arange(8).reshape(8, 1, 1, 1))


def test_memory_data_checks_its_arrays_and_sees_later_changes():
    net = net_of("MemoryData", "memory_data_param { batch_size: 2 channels: 3 height: 6 width: 7 }")
    layer, data = net.nodes[0].layer, pictures(4).astype(np.float32)
    with pytest.raises(ModelError, match="set_input_arrays"):
        batch(net)
    for bad, message in [
        ((data[:3], np.ones(3)), "multiple"),
        ((data, np.ones(2)), "label"),
        ((data[:, 0], np.ones(4)), "N x 3 x 6 x 7"),
    ]:
        with pytest.raises(ModelError, match=message):
            layer.set_arrays(*bad)
    layer.set_arrays(data, np.arange(4))
    data += 1
    np.testing.assert_array_equal(batches(net, 2)[0], pictures(4) + 1.0)


@pytest.mark.parametrize(
    ("window", "error", "message"),
    [
        ("1 0.9 0 0 7 4", DataError, r"w.txt:5: the box \[0, 0, 7, 4\] is outside"),
        ("0 0.9 0 0 4 4", DataError, "w.txt:5: a foreground window's label"),
        ("1 0.1 0 0 4 4", DataError, "no window has an overlap at or above"),
        ("1 high 0 0 4 4", FileError, "w.txt:5: expected an overlap"),
        ("1 0.9 0 0", FileError, "ends before a corner"),
    ],
)
def test_mistakes_in_window_files(window, error, message):
    samples.write_image("a b.png", pictures(1)[0])
    samples.write_text("w.txt", f"# 0\r\na b.png\r\n3 6 7 2\n0 0 0 0 4 4\n{window}\n")
    with pytest.raises(error, match=message):
        batch(
            net_of(
                "WindowData",
                'window_data_param { source: "w.txt" batch_size: 4 } transform_param { crop_size: 4 }',
            )
        )
