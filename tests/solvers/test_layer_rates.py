"""The solver's settings from Intel's and NVIDIA's forks, against their formulas."""

from pathlib import Path

import numpy as np
import pytest

import caffe
import demitasse

NET = """net_param {
    layer { name: "w" type: "Parameter" top: "w" param { lr_mult: 2 } parameter_param { shape { dim: 3 } } }
    layer { name: "loss" type: "Power" bottom: "w" top: "loss" loss_weight: 1 power_param { power: 3 } } }"""
START = np.array([1, -2, 0.5])


def solver_with(settings):
    Path("solver").write_text(f"{NET} {settings}")
    solver = caffe.get_solver("solver")
    solver.net.params["w"][0].data[...] = START
    return solver


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ("local_lr_auto: true local_gw_ratio: 0.3", lambda w, g: 0.1 * 0.3 * w / (g + 0.2 * w)),
        ("larc: true larc_eta: 0.3 iter_size: 2", lambda w, g: 0.1 * 0.5 * 0.3 * w / g),
        ("larc: true larc_eta: 0.3 larc_policy: 'clip'", lambda w, g: 0.5 * 0.3 * w / g),
        ("larc: true larc_eta: 30 larc_policy: 'clip'", lambda w, g: 0.1),
    ],
)
def test_rates_from_norms(settings, rate):
    solver = solver_with(f"base_lr: 0.1 lr_policy: 'fixed' momentum: 0.5 weight_decay: 0.2 {settings}")
    weights, velocity = START, 0
    for _ in range(3):
        gradient = 3 * weights**2
        own = rate(np.linalg.norm(weights), np.linalg.norm(gradient))
        velocity = 0.5 * velocity + own * (gradient + 0.2 * weights)
        weights = weights - velocity
    solver.step(3)
    np.testing.assert_allclose(solver.net.params["w"][0].data, weights, 1e-4)


def test_multifixed():
    solver = solver_with("lr_policy: 'multifixed' stagelr: [0.01, 0.002] stageiter: [1, 2]")
    weights = START
    for rate in (0.01, 0.01, 0.002, 0.002):
        weights = weights - 2 * rate * 3 * weights**2
    solver.step(4)
    np.testing.assert_allclose(solver.net.params["w"][0].data, weights, 1e-5)


def test_test_offset(caplog):
    solver_with("base_lr: 0 lr_policy: 'fixed' test_iter: 1 test_interval: 3 test_offset: 1").step(6)
    assert [line.split(",")[0] for line in caplog.messages if "Testing net" in line] == [
        "Iteration 1",
        "Iteration 4",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("lr_policy: 'fixed' larc: true type: 'Adam'", "only with SGD"),
        ("lr_policy: 'fixed' larc: true larc_policy: 'cap'", "larc_policy must be"),
        ("lr_policy: 'multifixed' stagelr: 1", "for each stageiter"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(demitasse.ModelError, match=message):
        solver_with(settings)
