"""ONNX files as users have them: in every command, with their weights beside them, or broken."""

import json
import os
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from importing.small_graphs import assert_agrees, graph, normal, saved

import demitasse
from demitasse.cli.main import main
from demitasse.data import images
from demitasse.errors import Error, FileError, ModelError
from demitasse.net.loading import read_model

CLASSIFIER = """g (float[n, 3, 8, 8] x) => (float[n, 2] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, filters)  b = HardSwish(a)  c = GlobalAveragePool(b)  d = Flatten(c)
    y = Gemm(d, head, bias)
}"""
WEIGHTS = {"filters": (4, 3, 3, 3), "head": (4, 2), "bias": (2,)}


def test_a_folder_gives_the_same_answers_and_an_export_keeps_its_metadata(capsys):
    Path("names.txt").write_text("cat\ndog\n")
    Path("a.png").write_bytes(images.encode(np.full((3, 8, 8), 200, np.uint8), "PNG"))
    flags = ["-labels", "names.txt", "-scale", "1/255", "-channels", "RGB"]
    assert main(["import", "-model", saved(CLASSIFIER, **WEIGHTS), "-output", "folder", *flags]) == 0
    assert_agrees("net.onnx", (2, 3, 8, 8), source="folder")
    assert main(["export", "-model", "folder", "-output", "again.onnx"]) == 0
    assert read_model("again.onnx").metadata == read_model("folder").metadata
    assert read_model("folder").metadata.classes == ["cat", "dog"]
    answers = []
    for given in (["net.onnx", *flags], ["folder"], ["again.onnx"]):
        capsys.readouterr()
        assert main(["predict", "-json", "a.png", "-model", *given]) == 0
        answers.append(json.loads(capsys.readouterr().out))
    assert answers[0] == answers[1] == answers[2]
    assert main(["import", "-model", "net.onnx", "-output", "folder"]) == 1
    assert "exists already" in capsys.readouterr().err


@pytest.mark.parametrize(
    "words", ["summary", "draw -output net.svg", "time -iterations 1", "test -iterations 1"]
)
def test_commands_take_the_file(words):
    assert main([*words.split(), "-model", saved(CLASSIFIER, **WEIGHTS)]) == 0


def test_the_name_need_not_end_in_onnx():
    os.rename(saved(CLASSIFIER, **WEIGHTS), "model.bin")
    assert demitasse.load("model.bin").outputs == ("y",)


def with_external_weights(location=None):
    os.makedirs("inner", exist_ok=True)
    onnx.save(
        graph(CLASSIFIER, **WEIGHTS),
        "inner/net.onnx",
        save_as_external_data=True,
        location="w.data",
        size_threshold=0,
    )
    if location:
        model = onnx.load("inner/net.onnx", load_external_data=False)
        model.graph.initializer[-1].external_data[0].value = location
        Path("inner/net.onnx").write_bytes(model.SerializeToString())
    return "inner/net.onnx"


def test_weights_beside_the_model():
    assert_agrees(with_external_weights(), (1, 3, 8, 8))
    os.truncate("inner/w.data", 100)
    with pytest.raises(FileError, match="cut short"):
        demitasse.load("inner/net.onnx")
    os.remove("inner/w.data")
    with pytest.raises(FileError, match=r"'w\.data', which is missing"):
        demitasse.load("inner/net.onnx")


@pytest.mark.parametrize("location", ["../private", "ABSOLUTE", "link", "up/private"])
def test_no_path_leads_outside_the_folder(location):
    Path("private").write_bytes(bytes(4096))
    path = with_external_weights(location.replace("ABSOLUTE", os.path.abspath("private")))
    os.symlink("../private", "inner/link")
    os.symlink("..", "inner/up")
    with pytest.raises(FileError, match="outside the model's folder"):
        demitasse.load(path)


@pytest.mark.parametrize("in_a_list", [False, True])
def test_nor_does_the_path_of_an_attribute(in_a_list):
    Path("private").write_bytes(bytes(8))
    model = graph("g (float[2] x) => (float[2] y) { c = Constant<value = float[2] {1, 2}>()  y = Add(x, c) }")
    attribute = model.graph.node[0].attribute[0]
    tensor = attribute.tensors.add() if in_a_list else attribute.t
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="../private")
    os.mkdir("inner")
    Path("inner/net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(FileError, match="outside the model's folder"):
        demitasse.load("inner/net.onnx")


def test_all_that_is_missing_is_listed_at_once():
    text = """g (float[n, 3, 4, 4] x) => (float[] y) {
        a = Det(x)  b = Relu(a)  c = my.Magic(b)  d = Hardmax(c)  e = LRN<size = 2>(x)  unused = Atan(x)
        f = Loop<body = b (n, go) => (go, out) { out = Tan(x) }>(x)  y = Sum(d, e, f)
    }"""
    with pytest.raises(ModelError) as caught:
        demitasse.load(saved(text))
    assert str(caught.value).splitlines() == [
        "net.onnx: it cannot be imported:",
        "  it needs 5 operator(s) that demitasse lacks: 'Det', 'Hardmax', 'Loop', 'Tan', 'my.Magic'",
        "  'e' (LRN): its size must be odd, not 2",
    ]


def test_functions_are_expanded():
    text = """g (float[n, 3] x) => (float[n, 3] y) { y = my.Twice(x) }
        <domain: "my", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""
    np.testing.assert_array_equal(demitasse.load(saved(text))(normal(2, 3))["y"], 2 * normal(2, 3))


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("y = Relu(x)", 9, "operator set 9"),
        ("y = Relu(z)", 17, "'z' is read before"),
        ("y = Relu<beta = 2>(x)", 17, "not those of Relu"),
        ("a = ConstantOfShape(huge)  y = Add(x, a)", 17, "past the limit"),
        ("a = RandomNormal<shape = [3]>()  y = Add(x, a)", 17, "lacks: 'RandomNormal'"),
        ("y = Squeeze(x)", 17, "would depend on a free size"),
    ],
)
def test_refusals(text, opset, message):
    with pytest.raises(Error, match=message):
        demitasse.load(saved(f"g (float[n, 3] x) => (float[] y) {{ {text} }}", opset, huge=[2**20, 2**20]))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "an empty file"), (b"version https://git-lfs", "Git LFS"), (b"\x08\x07\x3a\x7f\x0a", "damaged")],
)
def test_other_files_are_named(content, message):
    Path("net.onnx").write_bytes(content)
    with pytest.raises(FileError, match=message):
        demitasse.load("net.onnx")


def test_a_damaged_file_loads_or_gives_our_error():
    chance, content = (
        random.Random(0),
        graph(CLASSIFIER, filters=(1, 3, 1, 1), head=(1, 2), bias=(2,)).SerializeToString(),
    )
    refused = 0
    for _ in range(600):
        damaged = bytearray(content)
        damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 2, 3, 8, 255, chance.randrange(256)])
        Path("net.onnx").write_bytes(damaged)
        try:
            demitasse.load("net.onnx")
        except Error:
            refused += 1
    assert 100 < refused < 600
