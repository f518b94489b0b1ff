"""What each pass does to a small graph, as users see it printed."""

import numpy as np
import pytest
from net.small_nets import GAUSSIAN, loaded
from passes import published
from solvers.runs import set_up

import caffe
from caffe import layers as L
from demitasse import ops, passes
from demitasse.devices.base import CpuTraits
from demitasse.errors import ModelError
from demitasse.kernels.step import Arguments
from demitasse.ops.tensor import Read, Tensor
from demitasse.ops.types import INT8, INT32, UINT8
from demitasse.passes import printing
from demitasse.passes.graph import Target
from demitasse.runtime.plan import Plan, graph_of
from demitasse.runtime.variable import Variable
from demitasse.solvers.solver import Solver

CPU, BF16 = Target(CpuTraits(8, 16, 1)), published.TARGETS["gpu bf16"]


def given(name, *shape, weights=False):
    variable = Variable(int(np.prod(shape)), constant=weights)
    variable.name = name
    return Tensor(Read(variable), [], shape)


def after(stage, target=CPU, **results):
    assignments = {given(name, *tensor.shape).op.source: tensor for name, tensor in results.items()}
    return printing.describe(passes.run_until(stage, graph_of(assignments, target), target)).splitlines()


def test_two_scales_and_shifts_become_one():
    x, (a, b, c, d) = given("x", 2, 3), (given(name, 3, weights=True) for name in "abcd")
    assert after("simplify", y=(x * a + b) * c + d)[4:] == [
        "%4: float32[3] = multiply(%1, %2)",
        "%5: float32[3] = multiply(%0, %2)",
        "%6: float32[3] = add(%4, %3)",
        "%7: float32[2x3] = input x",
        "%8: float32[2x3] = multiply(%7, %5)",
        "%9: float32[2x3] = add(%8, %6)",
        "output y = %9",
    ]


@pytest.mark.parametrize("why", ["wanted", "varying"])
def test_they_stay_apart_if_the_middle_is_wanted_or_a_factor_varies(why):
    x, a, b = given("x", 2, 3), given("a", 3, weights=True), given("b", 3, weights=why == "wanted")
    results = {"middle": x * a}
    results = {"y": results["middle"] * b} | (results if why == "wanted" else {})
    assert not any("[3] = multiply" in line for line in after("simplify", **results))


def test_common_work_is_shared():
    x = given("x", 2, 3)
    assert after("share", y=ops.total(x, [1]) + ops.total(x, [1]))[1:3] == [
        "%1: float32[2x1] = Reduce[sum; 1](%0)",
        "%2: float32[2x1] = add(%1, %1)",
    ]


def test_images_are_in_16_bits_until_they_stop_being_images():
    window = ops.Window((1, 1), (1, 1), (0, 0), (1, 1))
    y = ops.maximum(ops.convolve(given("x", 1, 8, 2, 2), given("w", 8, 8, 1, 1), window, (2, 2)), 0)
    lines = after("types", BF16, z=y.reshape(1, 32) + 1)
    assert [(line.split()[1], line.split()[3].partition("(")[0][:7]) for line in lines[2:-1]] == [
        ("bfloat16[1x8x2x2]", "Convolu"),
        ("bfloat16[1x8x2x2]", "maximum"),
        ("float32[1x8x2x2]", "cast"),
        ("float32[1x32]", "Reshape"),
        ("float32[1x32]", "add"),
    ]


def test_bytes_and_labels_stay_integers(monkeypatch, capsys):
    set_up(random=True)
    solver = Solver("solver.prototxt", keep=())
    monkeypatch.setenv("DEMITASSE_PRINT_GRAPH", "types")
    solver.step(1)
    text = capsys.readouterr().err
    types = {line.split()[0][:-1]: line.split()[1] for line in text.splitlines() if line}

    def arguments(function):
        inside = next(line for line in text.splitlines() if function in line).rpartition("(")[2][:-1]
        return [types[name].partition("[")[0] for name in inside.split(", ")]

    assert arguments("_cropped") == ["uint8", "float32"]
    assert arguments("_pick") == ["float32", "int32"]


def test_pooling_indices_are_integers_and_users_get_floats(monkeypatch, capsys):
    spec = caffe.NetSpec()
    spec.data = L.DummyData(shape={"dim": [1, 2, 4, 4]}, data_filler=GAUSSIAN)
    spec.pooled, spec.mask = L.Pooling(spec.data, kernel_size=4, stride=1, pad=1, ntop=2)
    net = loaded(spec)
    monkeypatch.setenv("DEMITASSE_PRINT_GRAPH", "outputs")
    net.forward()
    assert "int32[1x2x3x3] = MaxPoolIndex" in capsys.readouterr().err
    assert net.blobs["mask"].data.dtype == np.float32
    assert net.blobs["mask"].data[0, 0, 1, 1] == net.blobs["data"].data[0, 0].argmax()


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT32])
def test_a_cast_to_integers_truncates_and_saturates(dtype, device):
    x, result, limits = given("x", 6), Variable(6, dtype), np.iinfo(dtype)
    x.op.source.write(np.array([1.9, -0.9, 100.5, 1e20, -1e20, np.nan]))
    Plan({result: ops.cast(x, dtype)}, device).run()
    highest = 2**31 - 128 if dtype == INT32 else limits.max
    assert result.read().tolist() == [1, 0, 100, highest, limits.min, limits.min]


def test_every_stage_can_be_printed(monkeypatch, capsys):
    set_up(random=True)
    monkeypatch.setenv("DEMITASSE_PRINT_GRAPH", "all")
    Solver("solver.prototxt", keep=()).step(1)
    headings = [line for line in capsys.readouterr().err.splitlines() if line.startswith("# after")]
    assert headings == [f"# after {stage}" for stage in passes.STAGES]
    monkeypatch.setenv("DEMITASSE_PRINT_GRAPH", "fusion")
    with pytest.raises(ModelError, match="it may name trace, decompose"):
        Solver("solver.prototxt").step(1)


@pytest.mark.parametrize(("turns", "width"), [(1, 8), (2, 3), (37, 5), (20, 16)])
@pytest.mark.parametrize("backwards", [False, True])
def test_a_loop_gives_what_numpy_does(turns, width, backwards, device):
    x, first, weights = given("x", turns, 3, width), given("first", 3, width), given("w", width, width)
    arrays = [
        np.random.default_rng(tensor.size).standard_normal(tensor.shape) / 4 for tensor in (x, first, weights)
    ]
    for tensor, array in zip((x, first, weights), arrays):
        tensor.op.source.write(array)

    def body(rows, states):
        sums = ops.matmul(states[0], weights.transpose(1, 0)) + rows[0]
        return [ops.tanh(sums)], [ops.total(sums, [1])]

    results = {Variable(tensor.size): tensor for tensor in ops.scan(body, [x], [first], backwards=backwards)}
    Plan(results, device).run()
    order, states, totals = slice(None, None, -1 if backwards else 1), [arrays[1]], []
    for row in arrays[0][order]:
        sums = states[-1] @ arrays[2].T + row
        states.append(np.tanh(sums))
        totals.append(sums.sum(1))
    for variable, expected in zip(results, (states, totals)):
        np.testing.assert_allclose(variable.read(), np.ravel(expected[order]), atol=2e-5)


def test_planning_a_recurrent_net_does_not_grow_with_its_length(monkeypatch):
    built, launch = [], Arguments.launch
    monkeypatch.setattr(
        Arguments, "launch", lambda *given, **named: built.append(1) or launch(*given, **named)
    )
    counts = []
    for turns in (50, 500):
        spec = caffe.NetSpec()
        spec.x, spec.flags = L.Input(shape=[{"dim": [turns, 2, 3]}, {"dim": [turns, 2]}], ntop=2)
        spec.y = L.LSTM(spec.x, spec.flags, recurrent_param={"num_output": 4}, loss_weight=1)
        net = loaded(spec, caffe.TRAIN)
        built.clear()
        net.forward(), net.backward()
        counts.append(len(built))
    assert counts[1] < 1.1 * counts[0]


def test_like_steps_are_built_once_and_keep_their_own_buffers(monkeypatch):
    built, launch = [], Arguments.launch
    monkeypatch.setattr(
        Arguments, "launch", lambda *given, **named: built.append(1) or launch(*given, **named)
    )
    spec = caffe.NetSpec()
    top = spec.data = L.DummyData(shape={"dim": [6, 8]}, data_filler=GAUSSIAN)
    for number in range(30):
        top = spec[f"y{number}"] = L.InnerProduct(top, num_output=8, weight_filler={"type": "xavier"})
    net = loaded(spec)
    net.forward()
    expected = net.blobs["data"].data
    for parameter in net.parameters[::2]:
        expected = expected @ parameter.blob.data.T
    assert len(built) < 10
    np.testing.assert_allclose(net.blobs["y29"].data, expected, atol=1e-4 * np.abs(expected).max())
