"""A user's kernel gives Python's answer, or an error that names the line."""

import importlib
import itertools
import math
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import caffe
from demitasse import CompileError, DataError, ModelError

MODULE = """
import math
from demitasse import Array, KernelLayer, compute

def body({parameters}, x: Array) -> {result}:
{body}

def kernel(row: int, x: Array) -> float:
    return {call}

class Own(KernelLayer):
    def forward(self, x):
        return compute(kernel, x.shape[:1], x)
"""
LOWEST, HIGHEST = -(2**31), 2**31 - 1
INTEGERS = [LOWEST, LOWEST + 1, -65536, -46341, -7, -5, -4, -1, 0, 1, 3, 4, 32768, 46341, 2**24 + 1, HIGHEST]
FLOATS = [-math.inf, -(2.0**32), -(2.0**31), -2.5, -1.0, -0.0, 0.0, 0.5, 3.0, 2.0**31, math.inf, math.nan]
PRIME = 65521  # a float holds a remainder by it exactly


@pytest.fixture(autouse=True)
def _own_module(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own", None)


def write_net(source, shape, more=""):
    Path("own.py").write_text(textwrap.dedent(source))
    importlib.invalidate_caches()
    dims = " ".join(f"dim: {size}" for size in shape)
    Path("net.prototxt").write_text(f"""
        layer {{ type: "Input" top: "x" input_param {{ shape {{ {dims} }} }} }}
        layer {{ name: "own" type: "Python" bottom: "x" top: "y"
                python_param {{ module: "own" layer: "Own" }} }}
        {more}""")
    return "net.prototxt"


def run(net, rows):
    net.blobs["x"].reshape(*np.shape(rows))
    net.blobs["x"].data[...] = rows
    return net.forward(["y"])["y"]


class Rows(list):
    """Two axes, with Python's own numbers and errors."""

    def __getitem__(self, index):
        return super().__getitem__(index[0])[index[1]]


def compare_with_python(net, rows):
    """Returns how many rows gave an answer, and how many an error."""
    answers, failing = [], []
    for row in rows:
        try:
            answers.append((row, float(sys.modules["own"].kernel(0, Rows([row])))))
        except (ArithmeticError, ValueError, IndexError, UnboundLocalError, TypeError):
            failing.append(row)
    for row in failing:
        with pytest.raises(DataError, match=r"layer 'own' .*own\.py:\d+: "):
            run(net, [row])
    for row, expected in answers:
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(run(net, [row]), np.float32(expected), rtol=1e-6, err_msg=str(row))
    return len(answers), len(failing)


def integer_net(body):
    whole = "int(x[row, {}]) * 65536 + int(x[row, {}])"
    call = f"body({whole.format(0, 1)}, {whole.format(2, 3)}, x) % {PRIME}"
    body = textwrap.indent(body, "    ")
    source = MODULE.format(parameters="a: int, b: int", result="int", body=body, call=call)
    return caffe.Net(write_net(source, (1, 4)), caffe.TEST)


def halves(a, b):
    return [*divmod(a, 65536), *divmod(b, 65536)]


@pytest.mark.parametrize(
    "expression",
    ["a + b", "a - b", "a * b", "a // b", "a % b", "-a", "abs(a)", "math.floor(a)", "a or b and 7"],
)
def test_integers_are_exact_or_refused(expression):
    net = integer_net(f"return {expression}")
    for a, b in itertools.product(INTEGERS, repeat=2):
        try:
            expected = eval(expression)
        except ZeroDivisionError:
            with pytest.raises(DataError, match=rf"own.py:6: division by zero: {expression}"):
                run(net, [halves(a, b)])
            continue
        if LOWEST <= expected <= HIGHEST:
            assert run(net, [halves(a, b)])[0] == expected % PRIME, (a, b)
        else:
            with pytest.raises(DataError, match="does not fit in 32 bits"):
                run(net, [halves(a, b)])


@pytest.mark.parametrize(
    "body",
    [
        "return int(x[a, b])",
        "if a > 0:\n    found = b\nreturn found",
        "total = 0\nfor at in range(0, 9, b):\n    total += at\nreturn total",
        "for at in range(a, b, 1073741824):\n    pass\nreturn at",
        "for at in range(a, b, -2147483648):\n    pass\nreturn at",
        "total = 0\nfor at in range(b):\n    total += int(x[0, at])\nreturn total",
    ],
)
def test_indices_loops_and_variables_follow_python(body):
    rows = [halves(a, b) for a, b in itertools.product(INTEGERS, repeat=2)]
    assert all(compare_with_python(integer_net(body), rows))


@pytest.mark.parametrize(
    "expression",
    [
        "a / b",
        "(a if abs(a) < 9 else 2.0) ** (b if abs(b) < 9 else 2.0)",
        "int(min(a, 3.0)) if a > -3e9 or a != a else math.log(b)",
        "math.log1p(a) if b > 0 else math.sqrt(a)",
        "a * 10000000000 if b > 0 else (-3) ** int(max(-3.0, b)) / a",
    ],
)
def test_floats_follow_python(expression):
    source = MODULE.format(
        parameters="a: float, b: float",
        result="float",
        body=f"    return {expression}",
        call="body(x[row, 0], x[row, 1], x)",
    )
    net = caffe.Net(write_net(source, (1, 2)), caffe.TEST)
    assert all(compare_with_python(net, list(itertools.product(FLOATS, repeat=2))))


@pytest.mark.parametrize("function", ["int", "math.floor", "math.ceil"])
def test_a_float_that_is_no_integer_is_refused(function):
    source = MODULE.format(
        parameters="a: float", result="int", body=f"    return {function}(a)", call="body(x[row, 0], x)"
    )
    net = caffe.Net(write_net(source, (1, 1)), caffe.TEST)
    for a in FLOATS:
        if LOWEST <= a <= HIGHEST:
            assert run(net, [[a]])[0] == eval(function)(a)
        else:
            with pytest.raises(DataError, match="NaN or too large"):
                run(net, [[a]])


def test_one_fault_among_many_elements_is_found_in_any_place_and_at_any_run():
    source = MODULE.format(
        parameters="a: float", result="float", body="    return 1 / a", call="body(x[row, 0], x)"
    )
    relu = 'layer { type: "ReLU" bottom: "y" top: "y" }'
    net, rows = caffe.Net(write_net(source, (1, 1), relu), caffe.TEST), np.ones((1000, 1))
    rows[500] = math.nan
    for place in [0, 31, 32, 127, 128, 991, 992, 999] * 3:
        with pytest.raises(DataError, match="division by zero"):
            run(net, np.where(np.arange(1000)[:, None] == place, 0, rows))
        np.testing.assert_array_equal(run(net, rows), rows[:, 0])


def test_an_empty_array_has_no_elements():
    source = MODULE.format(
        parameters="a: int", result="float", body="    return x[a, -1]", call="body(row, x)"
    )
    net = caffe.Net(write_net(source, (2, 3)), caffe.TEST)
    assert run(net, np.ones((0, 3))).shape == (0,)
    with pytest.raises(DataError, match=r"axis 1 is out of range: x\[a, -1\]"):
        run(net, np.ones((2, 0)))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return a << b", "this operator is not"),
        ("return a >> b", "this operator is not"),
        ("for at in range(2):\n    if at:\n        a = min\n    min = at\nreturn a", "no number yet"),
    ],
)
def test_what_has_no_sure_meaning_is_not_compiled(body, message):
    with pytest.raises(CompileError, match=message):
        integer_net(body).forward()


@pytest.mark.parametrize("number", ["2**31", "1.5", "float('nan')", "None", "'1'"])
def test_an_argument_that_is_no_integer_is_refused(number):
    source = f"""
        from demitasse import KernelLayer, compute
        def kernel(row: int, by: int) -> float:
            return row + by
        class Own(KernelLayer):
            def forward(self, x):
                return compute(kernel, x.shape, {number})"""
    with pytest.raises(ModelError, match=r"kernel is given .* for by"):
        caffe.Net(write_net(source, (2,)), caffe.TEST)


LEARNING = """
    from demitasse import Array, KernelLayer, compute
    def picked(at: int, diff: Array, x: Array) -> float:
        return diff[int(x[at])]
    class Own(KernelLayer):
        def setup(self, bottom):
            return [[1.0, 1.0]]
        def forward(self, x, gain):
            return x * gain
        def backward(self, x, gain, diff):
            return None, compute(picked, gain.shape, diff, x)"""
LOSS = 'layer { type: "Reduction" bottom: "y" top: "loss" loss_weight: 1 }'


def test_a_solver_reports_a_fault_of_the_backward_pass_and_saves_nothing():
    write_net(LEARNING, (2,), LOSS)
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0.5 lr_policy: "fixed" snapshot: 25 snapshot_prefix: "own"'
    )
    solver = caffe.get_solver("solver.prototxt")
    solver.net.blobs["x"].data[...] = -2, 1
    solver.step(20)
    assert solver.net.params["own"][0].data.tolist() == [-9, -9]
    solver.net.blobs["x"].data[...] = 0, 2
    with pytest.raises(DataError, match=r"own.py:4: the index of axis 0 is out of range"):
        solver.step(10)
    assert not list(Path().glob("own_iter*"))


def test_a_backward_pass_reports_its_own_fault():
    net = caffe.Net(write_net(LEARNING, (2,), LOSS), caffe.TRAIN)
    run(net, [0, 2])
    with pytest.raises(DataError, match=r"own.py:4: the index of axis 0 is out of range"):
        net.backward()
    run(net, [0, 1])
    net.backward()


def test_faults_in_two_layers_do_not_outlive_their_pass():
    source = MODULE.format(
        parameters="a: float", result="int", body="    return int(a)", call="body(x[row], x)"
    )
    second = 'layer { type: "Python" bottom: "y" top: "y" python_param { module: "own" layer: "Own" } }'
    net = caffe.Net(write_net(source, (1,), second), caffe.TEST)
    with pytest.raises(DataError, match="layer 'own'"):
        run(net, [math.inf])
    assert run(net, [2.5]) == 2
