"""Graphs in the forms that exporters write, against ONNX Runtime."""

import math
import random
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from importing.small_graphs import assert_agrees, normal, saved
from tools.small_nets import forward
from tools.test_export import CASES, assert_same, inputs_of, reference
from tools.test_ssd_layers import SETTINGS, random_detector

import demitasse
from demitasse.errors import ModelError
from demitasse.export.model import export
from demitasse.formats import schema
from demitasse.importing import sizes
from demitasse.importing.site import converters
from demitasse.layers.imported.formulas import ARITHMETIC, evaluate
from demitasse.net.loading import load_net, read_model
from demitasse.selftest.layer_case import Case


def types(path):
    return [spec.type for spec in read_model(path).definition.layer[1:]]


def attention():
    return saved(
        """g (float[n, 3, h, w] x) => (float[n, 5] y) {
            patches = Conv<strides = [4, 4]>(x, filters)
            shape = Shape(patches)  first = Slice(shape, zero, two)  flat = Concat<axis = 0>(first, minus)
            rows = Reshape(patches, flat)  tokens = Transpose<perm = [0, 2, 1]>(rows)
            n = Gather(shape, zero)  wanted = Concat<axis = 0>(n, minus, minus)
            is_kept = Equal(wanted, minus)  times = Where(is_kept, one, wanted)
            first_tokens = Expand(token, times)  all = Concat<axis = 1>(first_tokens, tokens)
            normed = LayerNormalization(all, scale, shift)
            product = MatMul(normed, weights)  qkv = Add(bias, product)
            heads = Concat<axis = 0>(n, minus, split)  apart = Reshape(qkv, heads)
            ordered = Transpose<perm = [2, 0, 3, 1, 4]>(apart)
            parts = SplitToSequence<keepdims = 0>(ordered)
            q = SequenceAt(parts, at0)  k = SequenceAt(parts, at1)  v = Gather(ordered, at2)
            sizes = Shape<start = -1>(q)  real = Cast<to = 1>(sizes)  root = Sqrt(real)
            scores = Einsum<equation = "bhid,bhjd->bhij">(q, k)  scaled = Div(scores, root)
            shares = Softmax(scaled)  mixed = MatMul(shares, v)
            back = Transpose<perm = [0, 2, 1, 3]>(mixed)  like = Shape(all)  joined = Reshape(back, like)
            sum = Add(all, joined)  own = Gather<axis = 1>(sum, at0)
            y = Gemm<transB = 1>(own, head, head_bias)
        }""",
        **{"filters": (8, 3, 4, 4), "token": (1, 1, 8), "scale": (8,), "shift": (8,), "weights": (8, 24)},
        **{
            "bias": (24,),
            "head": (5, 8),
            "head_bias": (5,),
            "split": [3, 2, 4],
            "at0": 0,
            "at1": 1,
            "at2": 2,
        },
        **{"zero": [0], "one": [1], "two": [2], "minus": [-1]},
    )


def detector():
    return saved(
        """g (float[n, 3, h, w] x) => (float[n, 6, boxes] y, float[n, 6, a, b] features) {
            sum = Conv<strides = [2, 2], auto_pad = "SAME_UPPER">(x, first)
            gate = Sigmoid(sum)  fine = Mul(sum, gate)
            coarse = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(fine)
            shape = Shape(fine)  grown = Resize<mode = "linear">(coarse, , , shape)
            both = Concat<axis = 1>(fine, grown)  features = Conv(both, second)
            height = Gather(shape, at2)  width = Gather(shape, at3)
            last = Cast<to = 1>(width)  across = Range(half, last, unit)
            rows = Unsqueeze(height, zero)  tiles = Tile(across, rows)
            flat = Reshape(features, six)  places, scores = Split<axis = 1>(flat, parts)
            moved = Add(places, tiles)  likely = Sigmoid(scores)
            pair = SequenceConstruct(moved, likely)  y = ConcatFromSequence<axis = 1>(pair)
        }""",
        **{"first": (4, 3, 3, 3), "second": (6, 8, 1, 1), "at2": 2, "at3": 3, "half": 0.5, "unit": 1.0},
        **{"zero": [0], "six": [0, 6, -1], "parts": [2, 4]},
    )


@pytest.mark.parametrize("make", [attention, detector])
def test_sizes_stay_free(make, device):
    model = assert_agrees(make(), (2, 3, 16, 12), (1, 3, 13, 22), device=device.name)
    assert model.inputs == {"x": (1, 3, 224, 224)}


@pytest.mark.slow
@pytest.mark.parametrize("make", [attention, detector])
def test_ever_new_sizes(make, device):
    chance = random.Random(0)
    shapes = [(chance.randint(1, 3), 3, chance.randint(8, 40), chance.randint(8, 40)) for _ in range(25)]
    assert_agrees(make(), *shapes, device=device.name)


@pytest.mark.parametrize("make", [attention, detector])
def test_an_imported_net_exports_again(make):
    onnx.save(export(load_net(make(), schema.TEST)).model, "again.onnx")
    assert_agrees("again.onnx", (2, 3, 16, 12), (1, 3, 13, 22), source="net.onnx")


@pytest.mark.parametrize("make", [attention, detector])
def test_every_weight_has_its_gradient(make):
    stored = read_model(make())
    stored.definition.layer[0].input_param.shape[0].dim[:] = 2, 3, 8, 12
    stored.definition.layer.add(
        name="square", type="Power", bottom=["y"], top=["square"], power_param={"power": 2}
    )
    stored.definition.layer[-1].loss_weight.append(1)
    net = load_net(stored, schema.TRAIN)
    net.blobs["x"].data[...] = normal(2, 3, 8, 12)
    net.forward()
    net.backward()
    assert len(net.parameters) == len(
        [x for x in onnx.load("net.onnx").graph.initializer if x.data_type == 1 and x.dims]
    )
    for blob in (parameter.blob for parameter in net.parameters):
        direction, start, losses = normal(*blob.shape, seed=9), blob.data.copy(), []
        for step in (2e-3, -2e-3):
            blob.data[...] = start + step * direction
            net.forward()
            losses.append(net.loss())
        blob.data[...] = start
        assert blob.diff.any()
        assert abs((losses[0] - losses[1]) / 4e-3 - np.vdot(blob.diff, direction)) < 0.05 * np.linalg.norm(
            blob.diff
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)", ["GELU"]),
        ("a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(half, c) y = Mul(x, d)", ["GELU"]),
        ("a = Div(x, root) b = Erf(a) c = Add(one, b) d = Mul(x, half) y = Mul(d, c)", ["GELU"]),
        ("a = Div(x, half) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)", None),
        ("a = Sigmoid(x) y = Mul(a, x)", ["Swish"]),
        ("a = MatMul(x, weights) y = Add(a, bias)", ["InnerProduct"]),
        ("a = Mul(x, bias) y = Add(bias, a)", ["Scale", "Bias"]),
        ("a = Transpose(weights) b = Sin(a) y = MatMul(x, b)", ["InnerProduct"]),
        ("a = Shape(x) b = ReduceProd(a) y = Reshape(x, b)", ["View"]),
    ],
)
def test_spelt_out_layers_are_recognised(text, expected):
    constants = {"root": math.sqrt(2), "one": 1.0, "half": 0.5, "weights": (4, 4), "bias": (4,)}
    path = saved(f"g (float[n, 3, 4] x) => (float[] y) {{ {text} }}", **constants)
    assert types(path) == expected if expected else "GELU" not in types(path)
    assert_agrees(path, (2, 3, 4))


def test_outputs_keep_their_order_and_may_be_anything():
    text = """g (float[n, 4] x) => (float[] z, float[] b, float[] a, float[2] c, int64[2] s, float[] d) {
        z = Relu(x)  b = Neg(z)  a = Identity(b)  c = Identity(two)
        s = Shape(x)  unused, d = Split<axis = 1>(x)
    }"""
    assert_agrees(saved(text, two=(2,)), (3, 4))


def test_a_declared_size_suits_the_net():
    text = "g (float[n, c, h, w] x) => (float[] y) { a = Conv(x, w)  y = SpaceToDepth<blocksize = 64>(a) }"
    assert demitasse.load(saved(text, w=(1, 1, 1, 1))).inputs == {"x": (1, 1, 256, 256)}


def test_another_size_than_the_files_is_right_or_refused():
    model = demitasse.load(saved("g (float[1, 2, 3] x) => (float[] y) { y = Reshape(x, s) }", s=[1, -1]))
    np.testing.assert_array_equal(model(normal(4, 2, 3))["y"], normal(4, 2, 3).reshape(4, 6))
    with pytest.raises(ModelError, match="axis 1 of the input 'x' is fixed, as in 1 x 2 x 3"):
        model(normal(1, 3, 2))
    model = demitasse.load(saved("g (float[1, 2, 3] x) => (float[] y) { y = Reshape(x, s) }", s=[2, -1]))
    with pytest.raises(ModelError, match="cannot be reshaped"):
        model(normal(4, 2, 3))


def test_masks_and_numbers_do_not_learn():
    text = "g (float[n, 3] x) => (float[] y) { a = Add(x, mask)  b = Mul(a, learned)  y = Div(b, three) }"
    net = load_net(saved(text, mask=[0, -100.0, 0], learned=(3,), three=3.0), schema.TRAIN)
    assert [parameter.spec.lr_mult for parameter in net.parameters] == [0, 1, 0]


def test_large_weights_that_are_used_twice_learn_as_one():
    text = """g (float[n, 40] x) => (float[] y) {
        a = MatMul(x, w)  b = MatMul(a, w)  equal = Identity(w)  c = MatMul(b, equal)
        d = Mul(c, s)  y = Mul(d, s)
    }"""
    assert_agrees(saved(text, w=(40, 40), s=(40,)), (2, 40))
    assert [x.blob.count for x in load_net("net.onnx", schema.TRAIN).parameters] == [1600, 1600, 40, 40]


def test_a_recurrent_export_refuses_another_length():
    model = loaded_again(Case("RNN", "recurrent_param { num_output: 3 }", ((4, 2, 5), (4, 2))).net())
    assert model(normal(4, 1, 5), np.ones((4, 1)))["y0"].shape == (4, 1, 3)
    with pytest.raises(ModelError, match="cannot be reshaped"):
        model(normal(5, 2, 5), np.ones((5, 2)))


def test_arithmetic_on_free_sizes_is_that_on_numbers():
    chance = random.Random(0)

    def draw(depth, actual):
        if not depth:
            number = chance.randrange(6)
            return (sizes.Size.free(number), actual[number]) if number < 2 else (chance.randint(-3, 6),) * 2
        name = chance.choice(["+", "+", "-", "*", "*", "//", "%", "==", "<", "<=", "min", "max"])
        (a, first), (b, second) = (draw(chance.randrange(depth), actual) for _ in range(2))
        if name in ("//", "%") and not second:
            return a, first
        return sizes.apply(name, a, b), ARITHMETIC[name](first, second)

    for _ in range(3000):
        actual = chance.randint(0, 9), chance.randint(1, 9)
        number, expected = draw(4, actual)
        text = re.sub(r"<(\d)>", r"bottom0[\1]", sizes.formula(number))
        assert evaluate(text, lambda _, axis: actual[axis]) == expected, text  # noqa: B023
        assert expected >= 0 or not sizes.is_natural(number)


def loaded_again(net, fixed=False):
    onnx.save(export(net, fixed=fixed).model, "net.onnx")
    return demitasse.load("net.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_our_own_exports_load_again(case):
    net = case.net()
    inputs, expected = inputs_of(net), reference(net)
    for fixed in (False, True):
        model = loaded_again(net, fixed)
        assert model.inputs == {name: values.shape for name, values in inputs.items()}
        assert_same(list(model(**inputs).values()), expected)


def test_max_roi_pool_is_onnx_runtimes():
    images = np.random.default_rng(0).standard_normal((2, 3, 9, 11), np.float32)
    inputs = {"x": images, "rois": np.float32([[1, 0, 2, 17, 13], [0, 5, 5, 6, 7], [0, 14, 9, 40, 30]])}
    helper = onnx.helper
    node = helper.make_node("MaxRoiPool", list(inputs), ["y"], pooled_shape=[2, 3], spatial_scale=0.5)
    ends = [helper.make_tensor_value_info(name, 1, array.shape) for name, array in inputs.items()]
    graph = helper.make_graph([node], "pool", ends, [helper.make_tensor_value_info("y", 1, None)])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "net.onnx")
    (expected,) = onnxruntime.InferenceSession("net.onnx").run(None, inputs)
    np.testing.assert_array_equal(demitasse.load("net.onnx")(**inputs)["y"], expected)


@pytest.mark.slow
@pytest.mark.parametrize("options", [options for options in SETTINGS if "eta" not in options][:3])
def test_our_own_detectors_load_again(options):
    net, inputs, _ = random_detector(options)
    assert_same(list(loaded_again(net)(*inputs).values()), [forward(net, *inputs)])


def test_the_manual_lists_the_operators():
    section = (
        (Path(__file__).parents[2] / "docs/onnx.md").read_text().split("## Operators")[1].split("\n\n")[1]
    )
    assert re.findall(r"\w+", section) == sorted(converters, key=str.lower)
