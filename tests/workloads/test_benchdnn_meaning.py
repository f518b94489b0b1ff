"""A case is checked against the graph that its driver wrote. Here those graphs are checked against NumPy."""

import itertools
import math

import numpy as np
import pytest

from demitasse.ops.reference import evaluate
from demitasse.ops.tensor import Read, Tensor
from demitasse.workloads.benchdnn.case import Case
from demitasse.workloads.benchdnn.checking import Sample
from demitasse.workloads.benchdnn.drivers import DRIVERS
from demitasse.workloads.benchdnn.functions import FUNCTIONS, turning_points
from demitasse.workloads.benchdnn.settings import Settings


class Evaluated:
    """The contents of a case's memories, in the order in which its driver declares them."""

    def __init__(self, line):
        settings, (*words, descriptor) = Settings(), line.split()
        for word in words:
            settings.apply(word)
        self.case, driver = Case(next(settings.combinations()), checked=True), DRIVERS[settings.driver]
        driver.build(self.case, driver.parse(descriptor))
        Sample(self.case, "real").write()
        self.memory = [item.variable.read().astype(np.float64) for item in self.case.inputs.values()]
        self.inputs = self._values(list(self.case.inputs))

    def _values(self, tensors):
        return evaluate(tensors, dict(zip((i.variable for i in self.case.inputs.values()), self.memory)).get)

    def results(self):
        return self._values(list(self.case.assignments.values()))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1 / 16)


def lstm(x, h, c, w, u, b):
    (h, c, w, u, b), rows = (item[0, 0] for item in (h, c, w, u, b)), []
    for row in x:
        i, f, new, o = np.einsum("ns,sgh->gnh", row, w) + np.einsum("ns,sgh->gnh", h, u) + b[:, None]
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(new)
        rows.append(h := sigmoid(o) * np.tanh(c))
    return np.stack(rows)


def gru(x, h, w, u, b):
    x, h, w, u, b = x[0], *(item[0, 0] for item in (h, w, u, b))
    update, reset = (sigmoid(x @ w[:, gate] + h @ u[:, gate] + b[gate]) for gate in range(2))
    return update * h + (1 - update) * np.tanh(x @ w[:, 2] + (reset * h) @ u[:, 2] + b[2])


def to_bytes(x, w, scale, bias):
    return np.rint((np.maximum((x - 3) @ w * 2.0**-10 * scale + bias, 0) / 4 + 7).clip(0, 255))


MEANINGS = {
    "--matmul --dt=u8:s8:u8 --bia-dt=f32 --attr-scales=src:common:0.0009765625+wei:per_oc+dst:common:4 "
    "--attr-zero-points=src:common:3+dst:common:7 --attr-post-ops=eltwise_relu 5x9:9x6": to_bytes,
    "--matmul --attr-scales=wei:per_ocic:f32:2x1 3x6:6x4": lambda x, w, s: x @ (w * s.repeat(2, 0)),
    "--matmul --grouped=0:3:2+0+1 3x4:3x4x5": lambda x, w: np.concatenate([x[:2] @ w[0], x[2:] @ w[2]]),
    "--matmul --grouped=1:2:1+3 3x4:4x5": lambda x, w: np.stack([x[:, :1] @ w[:1], x[:, 1:] @ w[1:]]),
    "--reorder --dtag=aBx4b 2x3x5": lambda x: np.pad(x, [(0, 0), (0, 1), (0, 0)]).transpose(0, 2, 1),
    "--reorder --strides=:1x4 3x2": lambda x: np.pad(x.T, [(0, 0), (0, 1)]),
    "--shuffle --group=2 1x6": lambda x: x[:, [0, 2, 4, 1, 3, 5]],
    "--resampling ic1iw3ow5": lambda x: x[..., [0, 0, 1, 2, 2]],
    "--resampling --alg=linear ic1iw2ow4": lambda x: x @ np.array([[1, 0.75, 0.25, 0], [0, 0.25, 0.75, 1]]),
    "--reduction --alg=mul 3x7:3x1": lambda x: x.prod(1),
    "--reduction --alg=norm_lp_sum --p=3 --eps=0.5 3x7:3x1": lambda x: (
        ((abs(x) ** 3).sum(1) + 0.5) ** (1 / 3)
    ),
    "--binary --alg=sub --attr-scales=src1:common:2 2x3x4:1x3": lambda x, y: x - 2 * y,
    "--sum --sdt=f32:f32 --scales=2:0.5 2x3": lambda x, y: 2 * x + y / 2,
    "--lnorm --dir=FWD_I --flags=CH 3x5": lambda x, scale, shift: normalized(x, 1) * scale + shift,
    "--lnorm --dir=FWD_I --flags=M 3x5": lambda x: x / np.sqrt((x * x).mean(1, keepdims=True) + 1 / 16),
    "--gnorm --dir=FWD_I g2mb3ic6iw5": lambda x: normalized(x.reshape(3, 2, 15), 2),
    "--rnn --alg=VANILLA_LSTM t3sic4": lstm,
    "--rnn --alg=VANILLA_GRU sic4slc3": gru,
}


@pytest.mark.parametrize("line", MEANINGS)
def test_a_driver_computes_what_it_names(line):
    case = Evaluated(line)
    np.testing.assert_allclose(case.results()[0], np.ravel(MEANINGS[line](*case.inputs)), 1e-6, 1e-7)


def test_a_strided_input_is_read_from_its_places():
    case = Evaluated("--reorder --strides=2x9x40: 4x3x2")
    places = np.add.outer(np.add.outer(2 * np.arange(4), 9 * np.arange(3)), 40 * np.arange(2))
    assert case.inputs[0].tolist() == case.memory[0][places].tolist()


def slopes(forward, weights, count):
    """By finite differences: of the weighted results, for each element of the first inputs."""

    def loss():
        return sum(result @ weight for result, weight in zip(forward.results(), weights))

    found, before = [], loss()
    for values in forward.memory[:count]:
        found.append(np.zeros_like(values))
        for place in range(min(values.size, 12)):
            values[place] += 1e-7
            found[-1][place] = (loss() - before) / 1e-7
            values[place] -= 1e-7
    return found


@pytest.mark.parametrize(
    "words",
    [
        "--alg=VANILLA_LSTM --with-peephole=true --with-projection=true --direction=concat "
        "l2t2mb1sic2dhc3dic2",
        "--alg=VANILLA_GRU --direction=sum t2sic2",
        "--alg=LBR_AUGRU t2sic2slc3",
        "--activation=LOGISTIC --direction=right2left mb1sic2",
    ],
)
def test_a_recurrent_nets_gradients(words):
    forward, backward = Evaluated(f"--rnn {words}"), Evaluated(f"--rnn --prop=BWD_DW --flags=O {words}")
    count = len(forward.memory)
    for actual, expected in zip(
        backward.results(), slopes(forward, backward.memory[count:], count), strict=True
    ):
        np.testing.assert_allclose(actual[:12], expected[:12], atol=1e-5)


@pytest.mark.parametrize(
    ("words", "view", "axes"),
    [
        ("--lnorm 2x5", (2, 5), 1),
        ("--gnorm g2mb1ic4iw3", (2, 6), 1),
        ("--bnorm mb2ic3iw2", (2, 3, 2), (0, 2)),
    ],
)
def test_a_normalizations_gradients(words, view, axes):
    driver, descriptor = words.split()
    forward, backward = (
        Evaluated(f"{driver} --flags=CH --dir={way} {descriptor}") for way in ("FWD_I", "BWD_DW")
    )
    (x, scale, _), given = forward.memory, backward.memory[-1]
    backward.memory[:4] = x, x.reshape(view).mean(axes), x.reshape(view).var(axes), scale
    for actual, expected in zip(backward.results(), slopes(forward, [given], 3), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


TEXTBOOK = {
    "elu": lambda x: np.where(x > 0, x, 0.5 * np.expm1(x)),
    "gelu_erf": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "logistic": sigmoid,
    "tanh": np.tanh,
}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_rearranged_function_and_its_slope_are_the_textbooks(name):
    x, function, expected = np.linspace(-9, 9, 200), FUNCTIONS[name], TEXTBOOK[name]
    given = Tensor(Read(0), [], x.shape)
    y, slope = evaluate([function.value(given, 0.5, 0), function.slope(given, 0.5, 0)], [x].__getitem__)
    np.testing.assert_allclose(y, expected(x), 0, 3e-7)
    np.testing.assert_allclose(slope, (expected(x + 1e-5) - expected(x - 1e-5)) / 2e-5, 0, 1e-7)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_turns_only_where_the_check_looks(name):
    alpha, beta = 0.5, 2.0
    ends = sorted([-9, *turning_points(name, alpha, beta), 9])
    for low, high in itertools.pairwise(ends):
        x = np.linspace(low, high, 2000)[1:-1]
        (y,) = evaluate([FUNCTIONS[name].value(Tensor(Read(0), [], x.shape), alpha, beta)], [x].__getitem__)
        assert not ((np.diff(y) > 1e-7).any() and (np.diff(y) < -1e-7).any())
