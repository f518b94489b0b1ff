import gzip
import resource
import struct
from contextlib import contextmanager

import numpy as np
import pytest

from demitasse.data import database
from demitasse.errors import FileError, ModelError
from demitasse.formats import blobs, files, idx, schema, weights, wire

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


def field(number, content):
    return wire.header(number, len(content)) + content


def saved(name, *arrays, **options):
    return weights.SavedLayer(schema.LayerParameter(name=name, type="Scale"), arrays, **options)


@pytest.mark.parametrize("as_hdf5", [False, True])
def test_weights_come_back_under_any_name(tmp_path, as_hdf5):
    names = ["a", "a/b", "a/0", "/c", "d//e", ".", "", "é f"]
    layers = [saved(name, VALUES + index, np.float32(index)) for index, name in enumerate(names)]
    weights.write_weights(tmp_path / "w", "net", layers, as_hdf5=as_hdf5)
    found = {
        layer.name: [blob.tolist() for blob in layer.blobs] for layer in weights.read_weights(tmp_path / "w")
    }
    assert found == {name: [(VALUES + index).tolist(), index] for index, name in enumerate(names)}


def test_a_caffemodel_is_what_protobuf_would_write(tmp_path):
    weights.write_weights(tmp_path / "w", "net", [saved("a", VALUES.T, diffs=[-VALUES.T])])
    blob = {"shape": {"dim": [3, 2]}, "data": VALUES.T.ravel().tolist(), "diff": (-VALUES.T).ravel().tolist()}
    expected = schema.NetParameter(name="net", layer=[{"name": "a", "type": "Scale", "blobs": [blob]}])
    assert (tmp_path / "w").read_bytes() == expected.SerializeToString()


def test_hdf5_leaves_out_shared_parameters(tmp_path):
    weights.write_weights(tmp_path / "w", "", [saved("a", VALUES, VALUES, borrowed={0})], as_hdf5=True)
    (layer,) = weights.read_weights(tmp_path / "w")
    assert layer.blobs[0] is None and layer.fits(1, (2, 3))


def test_fields_of_forks_are_not_parsed(tmp_path):
    layer = (
        field(1, b"a")
        + field(143, b"\xff\xff no InputParameter")
        + field(7, b"".join(blobs.encode_blob(VALUES)))
    )
    (tmp_path / "w").write_bytes(field(100, layer))
    np.testing.assert_array_equal(weights.read_weights(tmp_path / "w")[0].blobs[0], VALUES)


@pytest.mark.parametrize(
    "values",
    [
        b"".join(b"\x2d" + struct.pack("<f", value) for value in range(6)),
        field(5, VALUES[0].tobytes()) + field(5, VALUES[1].tobytes()),
        field(8, VALUES.astype("<f8").tobytes()),
    ],
    ids=["unpacked", "in pieces", "double"],
)
def test_every_encoding_of_a_blob(values):
    shape = schema.BlobProto(shape={"dim": [2, 3]}).SerializeToString()
    np.testing.assert_array_equal(blobs.decode_blob(values + shape).values, VALUES)


def test_legacy_shapes_are_padded_at_the_front():
    stored = blobs.decode_blob(
        schema.BlobProto(num=1, channels=1, height=2, width=3, data=range(6)).SerializeToString()
    )
    assert [blobs.fits(stored, shape) for shape in [(2, 3), (1, 2, 3), (3, 2), (6,)]] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(("dim", "message"), [([7], "holds 6 values"), ([2**40], "limit"), ([-6], "limit")])
def test_a_blob_that_lies_about_its_shape(tmp_path, dim, message):
    net = schema.NetParameter(layer=[{"name": "fc", "blobs": [{"shape": {"dim": dim}, "data": range(6)}]}])
    (tmp_path / "w").write_bytes(net.SerializeToString())
    with pytest.raises(FileError, match=f"w: blob 0 of layer 'fc': .*{message}"):
        weights.read_weights(tmp_path / "w")


@contextmanager
def room_for(size):
    """Writes beyond a size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("as_hdf5", [False, True])
def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, as_hdf5):
    path = tmp_path / "w"
    weights.write_weights(path, "", [saved("a", VALUES)], as_hdf5=as_hdf5)
    with pytest.raises(FileError, match="w: cannot write"), room_for(1 << 20):
        weights.write_weights(path, "", [saved("a", np.ones(1 << 20))], as_hdf5=as_hdf5)
    np.testing.assert_array_equal(weights.read_weights(path)[0].blobs[0], VALUES)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("backend", database.BACKENDS)
def test_a_full_disk_leaves_no_half_database(tmp_path, backend):
    with (
        pytest.raises(FileError, match="db: cannot write"),
        room_for(1 << 20),
        database.create(tmp_path / "db", backend) as new,
    ):
        new.put("a", bytes(2 << 20))
    assert not list(tmp_path.iterdir())


def test_writing_follows_links_and_keeps_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with files.atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("code", "dtype"), [(0x08, "u1"), (0x0B, ">i2"), (0x0E, ">f8")])
def test_idx(tmp_path, pack, code, dtype):
    (tmp_path / "x").write_bytes(
        pack(struct.pack(">HBBII", 0, code, 2, 2, 3) + VALUES.astype(dtype).tobytes())
    )
    np.testing.assert_array_equal(idx.read_idx(tmp_path / "x"), VALUES)


@pytest.mark.parametrize(
    ("shape", "message"), [((2**31, 28), "limit"), ((2**20, 2**10), "cut short"), ((1, 3), "holds more")]
)
def test_an_idx_header_that_lies(tmp_path, shape, message):
    (tmp_path / "x").write_bytes(struct.pack(">HBBII", 0, 8, 2, *shape) + bytes(6))
    with pytest.raises(FileError, match=f"x: .*{message}"):
        idx.read_idx(tmp_path / "x")


def test_a_caffemodel_too_big_for_caffe_is_refused(tmp_path):
    layers = [saved("a", *[np.zeros(1 << 20, np.float32)] * 512)]
    with pytest.raises(ModelError, match="Use HDF5"):
        weights.write_weights(tmp_path / "w", "", layers)
    assert not list(tmp_path.iterdir())
