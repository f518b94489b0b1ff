import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from data import samples
from data.samples import pictures

from demitasse.cli.main import main
from demitasse.data import datums, images
from demitasse.data.database import BACKENDS, Database
from demitasse.formats import blobs, prototxt, schema, weights


def contents(path, backend="lmdb"):
    keys, values = zip(*Database(path, backend))
    pixels, labels = zip(*map(datums.decode, values))
    return [key.decode() for key in keys], np.array(pixels), list(labels)


def fails(command, capsys):
    assert main(command.split()) == 1
    return capsys.readouterr().err


@pytest.mark.parametrize("backend", BACKENDS)
def test_mnist_and_its_mean(backend, capsys):
    digits = pictures(3, (1, 4, 5))
    Path("images.gz").write_bytes(gzip.compress(struct.pack(">4I", 2051, 3, 4, 5) + digits.tobytes()))
    Path("labels").write_bytes(struct.pack(">2I3B", 2049, 3, 7, 0, 9))
    assert main(["convert_mnist_data", "images.gz", "labels", "db", f"--backend={backend}"]) == 0
    np.testing.assert_equal(
        contents("db", backend), (["00000000", "00000001", "00000002"], digits, [7, 0, 9])
    )
    assert main(["compute_image_mean", "-backend", backend, "db", "mean"]) == 0
    np.testing.assert_allclose(blobs.read_blob("mean"), digits.mean(0)[None], 1e-6)
    assert f"mean_value channel [0]: {digits.mean():g}" in capsys.readouterr().err
    assert "images come first" in fails("convert_mnist_data labels images.gz other", capsys)
    assert "exists already" in fails("convert_mnist_data images.gz labels db", capsys)


def test_siamese_pairs():
    digits = np.arange(50, dtype=np.uint8).repeat(6)
    Path("images").write_bytes(struct.pack(">4I", 2051, 50, 2, 3) + digits.tobytes())
    Path("labels").write_bytes(struct.pack(">2I", 2049, 50) + bytes(number % 3 for number in range(50)))
    assert main(["convert_mnist_siamese_data", "images", "labels", "db"]) == 0
    keys, pairs, alike = contents("db", "leveldb")
    assert (keys[-1], pairs.shape) == ("00000049", (50, 2, 2, 3))
    left, right = pairs[:, :, 1, 2].T
    assert alike == (left % 3 == right % 3).tolist() and set(alike) == {0, 1}
    assert (left != right).mean() > 0.8 and len(set(left)) > 25


def test_cifar(capsys):
    photos = pictures(6, (3, 32, 32))
    for number, name in enumerate([*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]):
        Path(f"{name}.bin").write_bytes(bytes([number]) + photos[number].tobytes())
    assert main(["convert_cifar_data", ".", "out", "lmdb"]) == 0
    np.testing.assert_equal(contents("out/cifar10_train_lmdb")[1:], (photos[:5], [0, 1, 2, 3, 4]))
    np.testing.assert_equal(contents("out/cifar10_test_lmdb"), (["00000"], photos[5:], [5]))
    Path("test_batch.bin").write_bytes(bytes(3000))
    assert "test_batch.bin: it is cut short" in fails("convert_cifar_data . again lmdb", capsys)


@pytest.mark.parametrize("flags", ["", "-encoded", "--encode_type=bmp", "-shuffle -check_size"])
def test_imageset(flags):
    samples.write_list(pictures(60))
    assert main(["convert_imageset", *flags.split(), "./", "list.txt", "db"]) == 0
    keys, pixels, labels = contents("db")
    assert keys == [f"{number:08d}_{label}.png" for number, label in enumerate(labels)]
    assert sorted(labels) == list(range(60)) and (labels != sorted(labels)) == ("shuffle" in flags)
    np.testing.assert_array_equal(pixels, pictures(60)[labels])


def test_imageset_resized_and_grey():
    samples.write_list(pictures(1))
    assert (
        main(["convert_imageset", "-gray", "-resize_height", "3", "-resize_width=9", ".", "list.txt", "db"])
        == 0
    )
    np.testing.assert_array_equal(
        contents("db")[1][0], images.resize(images.read_image("0.png", False), 3, 9)
    )


def test_imageset_and_bad_images(capsys, warned):
    samples.write_list([*pictures(2), *pictures(1, (3, 2, 2))])
    Path("1.png").write_text("no picture")
    assert "list.txt:3: 2.png is 3 x 2 x 2" in fails("convert_imageset -check_size ./ list.txt db", capsys)
    assert not Path("db").exists()
    assert main(["convert_imageset", "./", "list.txt", "db"]) == 0
    assert "list.txt:2: ./1.png" in warned[-2] and "1 of the 3" in warned[-1]
    assert "key '00000002_2.png': the image is 3 x 2 x 2" in fails("compute_image_mean db", capsys)
    samples.write_text("list.txt", "0.png 0.5")
    assert "list.txt:1: a database holds whole" in fails("convert_imageset ./ list.txt other", capsys)


def test_extract_features(capsys):
    samples.write_database(pictures(4))
    samples.write_text(
        "net",
        """layer { type: "Data" top: "data" top: "label"
          data_param { source: "db" batch_size: 2 backend: LMDB } }
        layer { name: "fc" type: "InnerProduct" bottom: "data" top: "sum"
                inner_product_param { num_output: 1 bias_term: false } }""",
    )
    weights.write_weights(
        "model", "", [weights.SavedLayer(schema.LayerParameter(name="fc"), [np.ones((1, 126))])]
    )
    assert main(["extract_features", "model", "net", "sum,data", "a,b", "2", "leveldb", "CPU"]) == 0
    keys, sums, _ = contents("a", "leveldb")
    assert keys[-1] == "0000000003"
    np.testing.assert_array_equal(sums, pictures(4).sum((1, 2, 3), keepdims=True))
    np.testing.assert_array_equal(contents("b", "leveldb")[1], pictures(4))
    assert "Did you mean 'sum'" in fails("extract_features model net summ c 1 lmdb", capsys)


def test_upgrades():
    old = 'layers { name: "é" type: INNER_PRODUCT blobs { num: 1 channels: 1 height: 1 width: 1 data: 0.1 } }'
    new = prototxt.parse(
        old.replace("layers", "layer").replace("INNER_PRODUCT", '"InnerProduct"'), schema.NetParameter()
    )
    samples.write_text("text", old)
    samples.write_text("solver", "solver_type: ADAM")
    Path("binary").write_bytes(prototxt.parse(old, schema.NetParameter()).SerializeToString())
    for tool, path in [
        ("net_proto_text", "text"),
        ("net_proto_binary", "binary"),
        ("solver_proto_text", "solver"),
    ]:
        assert main([f"upgrade_{tool}", path, path]) == 0
    assert prototxt.parse(Path("text").read_text("utf-8"), schema.NetParameter()) == new
    assert Path("binary").read_bytes() == new.SerializeToString()
    assert Path("solver").read_text() == 'type: "Adam"\n'
