import pytest

from demitasse.errors import FileError, ModelError
from demitasse.formats import prototxt, schema, upgrade, weights
from demitasse.formats.solver_state import read_state

NET = 'name: "n"\n# a comment\nlayer {\n  name: "é"\n  type: "Power"\n  power_param { scale: -5 }\n}\n'


def read(tmp_path, content, reader=prototxt.read_net):
    path = tmp_path / "my nét.prototxt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return reader(path)


def net_of(text):
    return prototxt.parse(text, schema.NetParameter())


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + NET.replace("\n", "\r\n"),
        NET.replace("\n", "\r"),
        NET.replace(" ", "\t").replace("\n", " \n\n"),
        NET.encode().replace(b"a comment", "注释 } '".encode("gbk")),
        NET.replace("-5", "- # five\n 5.0f"),
        NET.replace("é", r"\303\251"),
        NET.replace("é", r"\xc3\xa9"),
        NET.replace("é", r"\u00e9"),
        NET.replace('"Power"', "'Po' \"wer\";"),
        NET.replace("layer {", "layer: [{").removesuffix("\n") + "]",
    ],
)
def test_spellings_give_the_same_net(tmp_path, content):
    net = read(tmp_path, content)
    assert net == read(tmp_path, NET)
    assert (net.layer[0].name, net.layer[0].power_param.scale) == ("é", -5)


def test_spellings_that_only_caffes_parser_knows():
    layer = net_of(
        r'layer { name: "a\?# - 01\351" convolution_param { bias_term: 0x0 engine: 02 pad: 010 } }'
    ).layer[0]
    options = layer.convolution_param
    assert (layer.name, options.bias_term, options.engine, options.pad) == (r"a?# - 01\xe9", False, 2, [8])
    assert net_of("layer { loss_weight: [1e-05, 1.01, 100, -0.0625] }").layer[0].loss_weight == pytest.approx(
        [1e-5, 1.01, 100, -0.0625]
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("layer { convolution_parm {} }", "Did you mean 'convolution_param'"),
        ("layer { botom: 'x' }", "Did you mean 'bottom'"),
        ("layer { zebra_param {} }", "fork"),
        ("layer { kernel_size: 3 }", "belongs inside convolution_param"),
        ("layer { pooling_param { pool: max } }", "Did you mean 'MAX'"),
        ("layer { type: RELU }", "quotes"),
        ('layers { type: "ReLU" }', "belongs in `layer`"),
        (r'name: "D:\data"', r"\\d is not an escape"),
        ("layer { " * 100_000, "closing brace"),
        ('name: "a" name: "b"', "multiple"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_are_placed_and_explained(tmp_path, mistake, message):
    with pytest.raises(FileError, match=f"nét.prototxt:3: .*{message}") as caught:
        read(tmp_path, f"# one\n\n{mistake}\n")
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("content", "reader", "message"),
    [
        ('net: "a"\nbase_lr: 1', prototxt.read_net, "this is a solver definition"),
        (NET, prototxt.read_solver, "this is a net definition"),
        (NET, weights.read_weights, "this is a net definition"),
        (NET.encode("utf-16"), prototxt.read_net, "UTF-16"),
        (net_of(NET).SerializeToString(), prototxt.read_net, "this is a weights file"),
        (
            schema.SolverState(iter=3, learned_net="a").SerializeToString(),
            weights.read_weights,
            "solver state",
        ),
        ("version https://git-lfs.github.com/spec/v1\n", weights.read_weights, "Git LFS"),
        ("\n<!DOCTYPE html>", prototxt.read_net, "web page"),
        ("", prototxt.read_net, "empty"),
        ("", weights.read_weights, "empty"),
    ],
)
def test_files_in_the_wrong_role(tmp_path, content, reader, message):
    with pytest.raises(FileError, match=f"nét.prototxt: .*{message}"):
        read(tmp_path, content, reader)


FOREIGN = {
    "an ONNX model": b"\x08\x08\x12\x07pytorch\x1a\x032.1\x3a\x03\x12\x01g\x42\x02\x10\x11",
    "an ONNX model .*onnx": b"\x08\x08\x3a\x03\x12\x01g\x42\x02\x10\x11",  # it names no producer
    "a safetensors file": (56).to_bytes(8, "little")
    + b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}   x',
    "a PyTorch file": b"PK\x03\x04" + bytes(26) + b"archive/data.pkl",
}


@pytest.mark.parametrize(
    "reader", [prototxt.read_net, prototxt.read_solver, weights.read_weights, read_state]
)
@pytest.mark.parametrize("role", FOREIGN)
def test_other_frameworks_files_are_named(tmp_path, role, reader):
    with pytest.raises(FileError, match=f"this is {role}"):
        read(tmp_path, FOREIGN[role], reader)


def test_an_input_with_no_shape(tmp_path):
    with pytest.raises(ModelError, match="the input 'x' has no shape"):
        read(tmp_path, 'input: "x" layer { bottom: "x" top: "x" }', prototxt.read_net)


def test_a_missing_file_gets_a_suggestion(tmp_path):
    (tmp_path / "deploy.prototxt").touch()
    with pytest.raises(FileError, match=r"Did you mean 'deploy\.prototxt'"):
        prototxt.read_net(tmp_path / "deploy.prototext")


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(upgrade, "MAX_LAYERS", 10)
    assert len(read(tmp_path, "layer {}" * 10).layer) == 10
    for text in ("layer {}" * 11, "layer {}" * 30 + "never parsed"):
        with pytest.raises(ModelError, match="limit of 10 layers"):
            read(tmp_path, text)
    monkeypatch.setattr(prototxt, "MAX_BYTES", 1 << 20)
    with pytest.raises(FileError, match="limit of 1 MiB"):
        read(tmp_path, " " * (2 << 20))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            """layers { layer { name: "p" type: "padding" pad: 2 } bottom: "x" top: "p" }
            layers { layer { name: "c" type: "conv" kernelsize: 3 biasterm: false blobs_lr: 2 } bottom: "p" }
            layers { layer { type: "window_data" cropsize: 5 det_context_pad: 1 } }""",
            """layer { name: "c" type: "Convolution" bottom: "x" param { lr_mult: 2 }
                    convolution_param { kernel_size: 3 bias_term: false pad: 2 } }
            layer { type: "WindowData" transform_param { crop_size: 5 }
                    window_data_param { context_pad: 1 } }""",
        ),
        (
            """layers { type: INNER_PRODUCT param: "w" blobs_lr: [1, 2] weight_decay: 0 }
            layers { type: DATA data_param { source: "db" scale: 2 } } layers { type: SOFTMAX_LOSS }""",
            """layer { type: "InnerProduct"
                    param { name: "w" lr_mult: 1 decay_mult: 0 } param { lr_mult: 2 } }
            layer { type: "Data" data_param { source: "db" } transform_param { scale: 2 } }
            layer { type: "SoftmaxWithLoss" }""",
        ),
        (
            'input: ["a", "b"] input_dim: [1, 2, 3, 4, 5, 6, 7, 8] layer { type: "ReLU" }',
            """layer { name: "input" type: "Input" top: ["a", "b"]
                    input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } }
            layer { type: "ReLU" }""",
        ),
    ],
    ids=["V0", "V1", "inputs"],
)
def test_old_nets(tmp_path, old, new):
    assert read(tmp_path, old) == net_of(new)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layers {} layer {}", "mixes"),
        ('input: "a" input_dim: [1, 2, 3]', "four input_dim"),
        ('input: ["a", "b"] input_shape { dim: 1 }', "each of the 2 inputs"),
        ('layers { layer { type: "inner_product" } }', "Did you mean 'innerproduct'"),
    ],
)
def test_old_nets_that_make_no_sense(tmp_path, text, message):
    with pytest.raises(ModelError, match=message):
        read(tmp_path, text)


def test_old_solvers(tmp_path):
    solver = read(tmp_path, "solver_type: RMSPROP net_param { layers { type: TANH } }", prototxt.read_solver)
    assert (solver.type, solver.net_param.layer[0].type) == ("RMSProp", "TanH")
    with pytest.raises(ModelError, match="both"):
        read(tmp_path, 'solver_type: ADAM type: "SGD"', prototxt.read_solver)
