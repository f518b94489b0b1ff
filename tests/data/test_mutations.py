"""Damaged files of every kind give a result or one of our errors. DEMITASSE_MUTATIONS asks for more tries."""

import gzip
import io
import os
import random
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from data import samples
from data.samples import pictures
from PIL import Image

from demitasse.data import images, windows
from demitasse.data.database import Database
from demitasse.data.datums import DatumSource
from demitasse.data.hdf5_source import Hdf5Source
from demitasse.data.image_list import read_list
from demitasse.data.image_source import Framing
from demitasse.errors import Error
from demitasse.formats import blobs, idx, prototxt, schema, weights

TRIES = int(os.environ.get("DEMITASSE_MUTATIONS", "200"))
NETS = [
    r"""name: "n\303\251" input: "x" input_shape { dim: [1, 2] } # comment
    layer { name: "c" type: "Convolution" bottom: "x" include { phase: TEST } param { lr_mult: -1e-2 }
            convolution_param { pad: 0x1 bias_term: false weight_filler { type: 'xavier' } }
            blobs { shape { dim: 2 } data: [1, 2] } }""",
    """input: "x" input_dim: [1, 2, 3, 4] layers { name: "d" type: DATA data_param { scale: 2 } blobs_lr: 1
    blobs { num: 1 channels: 1 height: 1 width: 2 double_data: [1, 2] } }""",
    """layers { layer { type: "padding" pad: 1 } bottom: "x" top: "p" }
    layers { layer { name: "c" type: "conv" stride: 2 blobs { shape {} data: 1 } } bottom: "p" top: "c" }""",
]
WORDS = [*"{}<>[]:,;-\"'\\#\n\0é", "99999999999999999999", "-1", "1e999", "nan", "layers", "layer", "\\777"]


def mutated_bytes(content, chance):
    content = bytearray(content)
    # Padding matters little, so aim at the bytes near those that are set.
    used = np.flatnonzero(np.frombuffer(content, np.uint8)).tolist() or [0]
    for _ in range(chance.choice([1, 1, 2, 8])):
        place = chance.choice(used) + chance.choice([0, 0, 1, 3])
        match chance.randrange(8):
            case 0:
                del content[place : place + chance.choice([1, 4, len(content)])]
            case 1:
                content[place:place] = chance.randbytes(chance.randint(1, 4))
            case 2:
                content[place : place + 4] = chance.choice(
                    [b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", bytes(4)]
                )
            case _:
                content[place : place + 1] = chance.randbytes(1)
    return bytes(content)


def mutated_text(content, chance):
    if chance.random() < 0.3:
        return mutated_bytes(content, chance)
    words = re.split(r"(\W)", content.decode())
    for _ in range(chance.randint(1, 3)):
        words[chance.randrange(len(words))] = chance.choice([chance.choice(WORDS), chance.choice(words), ""])
    return "".join(words).encode()


def survives(read, originals, mutate=mutated_bytes, path="mutant"):
    for content in originals:
        Path(path).write_bytes(content)
        read(path)
    refused = 0
    for seed in range(TRIES):
        chance = random.Random(seed)
        Path(path).write_bytes(mutate(chance.choice(originals), chance))
        try:
            read(path)
        except Error:
            refused += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert refused


def binary_nets():
    return [prototxt.parse(text, schema.NetParameter()).SerializeToString() for text in NETS]


def test_nets():
    survives(prototxt.read_net, [text.encode() for text in NETS], mutated_text)


def test_solvers():
    texts = [f"base_lr: 0.1 solver_type: ADAM test_iter: [1, 2] net_param {{ {text} }}" for text in NETS]
    survives(prototxt.read_solver, [text.encode() for text in texts], mutated_text)


def test_caffemodels():
    survives(weights.read_weights, binary_nets())


def test_hdf5_weights():
    layers = [
        weights.SavedLayer(schema.LayerParameter(name=name), [np.ones((2, 3))]) for name in ("a", "b/c")
    ]
    weights.write_weights("original", "", layers, as_hdf5=True)
    survives(weights.read_weights, [Path("original").read_bytes()])


def test_hdf5_data():
    samples.write_hdf5(pictures(4, (2,)), [2])
    names = ["data", "label"]
    survives(
        lambda _: Hdf5Source("list.txt", names, False).batch(range(5), 0),
        [Path("1.h5").read_bytes()],
        path="1.h5",
    )


def test_mean_files():
    blobs.write_image_blob("original", np.ones((1, 2, 2)))
    survives(blobs.read_blob, [Path("original").read_bytes()])


def test_idx_files():
    content = struct.pack(">4I", 2051, 2, 2, 3) + bytes(range(12))
    survives(idx.read_idx, [content, gzip.compress(content, mtime=0)])


def encoded(image_format):
    file = io.BytesIO()
    Image.fromarray(pictures(1, (6, 7, 3))[0]).save(file, image_format)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_images():
    survives(images.read_image, list(map(encoded, ["PNG", "JPEG", "BMP", "PPM", "GIF", "TIFF"])))


def test_records():
    image = pictures(1, (1, 2, 3))[0]
    first, floats = blobs.array_to_datum(image, 300), blobs.array_to_datum(image / 2, 1)
    originals = [first, floats, schema.Datum(data=images.encode(image, "PNG"), encoded=True)]

    def read(path):
        shutil.rmtree("db", ignore_errors=True)
        samples.write_records([first.SerializeToString(), Path(path).read_bytes()], backend="leveldb")
        source = DatumSource(Database("db", "leveldb"), Framing(), None)
        pixels, labels = source.batch(range(2), 0)
        # The path that skips the parser must agree with the parser.
        datum = schema.Datum.FromString(Path(path).read_bytes())
        assert labels[1] == np.float32(datum.label)
        if not datum.encoded:
            np.testing.assert_array_equal(pixels[1], blobs.datum_to_array(datum))

    survives(read, [datum.SerializeToString() for datum in originals])


def read_both_ways(backend):
    reader = Database("db", backend)
    return reader.pick(range(reader.index().count)), list(reader)


def test_lmdb_files():
    samples.write_records([bytes(size) for size in [300] * 30 + [5000]])
    survives(lambda _: read_both_ways("lmdb"), [Path("db/data.mdb").read_bytes()], path="db/data.mdb")


@pytest.mark.parametrize("pattern", ["*5.ldb", "*.log", "MANIFEST*", "CURRENT"])
@pytest.mark.parametrize("checksums", [True, False], ids=["checked", "unchecked"])
def test_leveldb_files(pattern, checksums, monkeypatch):
    class Anything(bytes):
        def __ne__(self, other):
            return False

    for module in () if checksums else ("journal", "table"):  # to reach the code behind them
        monkeypatch.setattr(f"demitasse.formats.leveldb.{module}.checksum", lambda _: Anything())
    (path,) = shutil.copytree(Path(__file__).parents[1] / "formats/snappy_leveldb", Path("db")).glob(pattern)
    survives(lambda _: read_both_ways("leveldb"), [path.read_bytes()], path=path)


def test_lists():
    survives(lambda path: read_list(path, "", 2), [b"a b.png 1 2\nc.png 0.5 -3\n"], mutated_text)
    survives(windows.read_windows, [b"# 0\na.png\n3\n6\n7\n2\n1 0.9 0 0 4 4\n0 0 1 1 5 5\n"], mutated_text)
