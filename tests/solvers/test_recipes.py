"""AdamW, the schedules and the average of the weights, against formulas in NumPy."""

import math
from pathlib import Path

import numpy as np
import pytest
from solvers.runs import stored

import caffe
from demitasse.errors import ModelError
from demitasse.formats import prototxt, schema
from demitasse.solvers.schedules import Schedule
from demitasse.solvers.solver import Solver

NET = """
layer { name: "in" type: "DummyData" top: "x" top: "y"
        dummy_data_param { shape { dim: [6, 4] } shape { dim: [6, 3] } data_filler { type: "gaussian" } } }
layer { name: "fit" type: "InnerProduct" bottom: "x" top: "fit" param {} param { lr_mult: 2 decay_mult: 0 }
        inner_product_param { num_output: 3 weight_filler { type: "gaussian" } } }
layer { name: "loss" type: "EuclideanLoss" bottom: "fit" bottom: "y" top: "loss" }
"""
NORMALIZED = NET.replace(
    'layer { name: "loss"',
    'layer { name: "norm" type: "BatchNorm" bottom: "fit" top: "fit" } layer { name: "loss"',
)
PLATEAU = 'lr_policy: "plateau" gamma: 0.5 plateau_winsize: [4, 3, 150] average_loss: 3'


def write_solver(settings, net=NET):
    policy = 'lr_policy: "fixed"' * ("lr_policy" not in settings)
    Path("solver.prototxt").write_text(
        f'net_param {{ {net} }} base_lr: 0.05 random_seed: 3 snapshot_prefix: "run" {policy} {settings}'
    )
    return "solver.prototxt"


def write_deployed():
    text = NORMALIZED.replace("DummyData", "Input").replace("dummy_data_param", "input_param")
    Path("deploy.prototxt").write_text(text.replace('data_filler { type: "gaussian" }', ""))
    return "deploy.prototxt"


def solver_of(settings, net=NET):
    return Solver(write_solver(settings, net))


def values(blob):
    return blob.values.read().reshape(blob.shape).astype(float)


def weights_of(net):
    return np.concatenate([values(parameter.blob).ravel() for parameter in net.parameters])


def rates(settings, iterations):
    schedule = Schedule(prototxt.parse(f"base_lr: 1 {settings}", schema.SolverParameter()))
    return [(schedule.advance(iteration), schedule.rate(iteration))[1] for iteration in iterations]


@pytest.mark.parametrize(("momentum", "first"), [("", 0.9), ("momentum: 0.5", 0.5), ("momentum: 0", 0)])
def test_adamw_is_that_of_loshchilov_and_hutter(momentum, first):
    solver = solver_of(f'type: "AdamW" {momentum} momentum2: 0.99 delta: 0.01 weight_decay: 0.3')
    blobs = [parameter.blob for parameter in solver.net.parameters]
    expected, means, squares = list(map(values, blobs)), [0, 0], [0, 0]
    for step in range(1, 8):
        solver.step(1)
        x, y = (values(solver.net.blobs[name]) for name in "xy")
        error = (x @ expected[0].T + expected[1] - y) / len(x)
        for at, (gradient, rate, decay) in enumerate([(error.T @ x, 0.05, 0.3), (error.sum(0), 0.1, 0)]):
            means[at] = first * means[at] + (1 - first) * gradient
            squares[at] = 0.99 * squares[at] + 0.01 * gradient**2
            direction = means[at] / (1 - first**step) / (np.sqrt(squares[at] / (1 - 0.99**step)) + 0.01)
            expected[at] = expected[at] * (1 - rate * decay) - rate * direction
            np.testing.assert_allclose(values(blobs[at]), expected[at], atol=2e-6)


def test_pycaffe_has_a_class_for_adamw():
    assert type(caffe.get_solver(write_solver('type: "AdamW"'))) is caffe.AdamWSolver
    assert caffe.AdamWSolver(write_solver("")).param.type == "AdamW"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('lr_policy: "cosine" max_iter: 6', {0: 1, 2: 0.75, 3: 0.5, 6: 0, 9: 0}),
        (
            'lr_policy: "cosine" max_iter: 10 warmup_iter: 4 warmup_start_lr: 0.2 min_lr: 0.2',
            {0: 0.2, 1: 0.4, 4: 1, 6: 0.8, 10: 0.2},
        ),
        ('lr_policy: "step" stepsize: 3 gamma: 0.5 warmup_iter: 4', {0: 0, 3: 0.75, 4: 0.5, 6: 0.25}),
        ('lr_policy: "fixed" rampup_interval: 4 rampup_lr: 0.2', {0: 0.2, 2: 0.4, 4: 1}),
        ('lr_policy: "poly" power: 2 max_iter: 4 min_lr: 0.2', {0: 1, 2: 0.4, 4: 0.2}),
        ('lr_policy: "exp" gamma: 0.5 min_lr: 0.2', {1: 0.5, 2: 0.25, 3: 0.2}),
    ],
)
def test_rates(settings, expected):
    assert rates(settings, expected) == pytest.approx(list(expected.values()))


def plateau_rates(losses, windows, warm_up):
    expected, drops, lowest, event = [], 0, math.inf, warm_up
    for iteration in range(len(losses)):
        expected.append(0.05 * (iteration / warm_up if iteration < warm_up else 0.5**drops))
        smoothed = np.mean(losses[: iteration + 1][-3:])
        if iteration >= warm_up and smoothed < lowest:
            lowest, event = smoothed, iteration
        if drops < len(windows) and iteration - event >= windows[drops]:
            drops, event = drops + 1, iteration
    assert drops == len(windows)
    return expected


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("warm_up", [0, 9])
def test_a_plateau_lowers_the_rate(warm_up, by_hand):
    solver, seen, losses = solver_of(f"{PLATEAU} warmup_iter: {warm_up}"), [], []
    for _ in range(700):
        if by_hand:
            solver.net.forward()
            solver.net.backward()
            solver.apply_update()
        else:
            solver.step(1)
        seen.append(solver.rate)
        losses.append(solver.net.loss())
    assert seen == pytest.approx(plateau_rates(losses, [4, 3, 150], warm_up))


def test_tests_and_snapshots_use_the_average_and_training_does_not():
    tests = "test_iter: 1 test_interval: 4"
    plain, solver = solver_of(tests, NORMALIZED), solver_of(f"{tests} ema_decay: 0.5", NORMALIZED)
    expected = weights_of(solver.net)
    for count in range(14):
        np.testing.assert_allclose(weights_of(solver.test_nets[0]), expected, atol=1e-5)
        solver.step(1)
        kept = min(0.5, count / (count + 9))
        expected = kept * expected + (1 - kept) * weights_of(solver.net)
    solver.snapshot()
    np.testing.assert_allclose(stored("run_iter_14.caffemodel"), expected, atol=1e-5)
    tested, saved = (
        solver.test_nets[0],
        caffe.Net(write_deployed(), caffe.TEST, weights="run_iter_14.caffemodel"),
    )
    tested.forward()
    outputs = saved.forward(x=values(tested.blobs["x"]), y=values(tested.blobs["y"]))
    assert outputs["loss"] == pytest.approx(tested.loss(), rel=1e-5)
    plain.step(14)
    np.testing.assert_allclose(weights_of(solver.net), weights_of(plain.net), atol=1e-5)


@pytest.mark.parametrize("ending", ["", ".h5"])
@pytest.mark.parametrize("stop", [0, 2, 13])
def test_a_resumed_run_is_exact(stop, ending, warned):
    settings = f'type: "AdamW" weight_decay: 0.1 ema_decay: 0.9 {PLATEAU} test_iter: 1 test_interval: 7 '
    settings += "snapshot_format: HDF5" * bool(ending)
    whole = solver_of(settings, NORMALIZED)
    whole.step(stop)
    whole.snapshot()
    whole.step(60 - stop)
    resumed = solver_of(settings, NORMALIZED)
    resumed.step(3)
    resumed.restore(f"run_iter_{stop}.solverstate{ending}")
    resumed.step(60 - stop)
    assert resumed.rate == whole.rate < 0.02 and not warned
    np.testing.assert_array_equal(weights_of(resumed.net), weights_of(whole.net))
    np.testing.assert_array_equal(weights_of(resumed.test_nets[0]), weights_of(whole.test_nets[0]))


@pytest.mark.parametrize(("before", "after"), [("ema_decay: 0.9", ""), ("", f"ema_decay: 0.9 {PLATEAU}")])
def test_a_recipe_may_change_at_a_snapshot(before, after, warned):
    first = solver_of(f"momentum: 0.9 {before}")
    first.step(5)
    first.snapshot()
    second = solver_of(f"momentum: 0.9 {after}")
    second.restore("latest")
    first.step(2)
    second.step(2)
    np.testing.assert_allclose(weights_of(second.net), weights_of(first.net), atol=1e-6)
    assert not warned


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("ema_decay: 1", "ema_decay must be at least 0 and below 1, not 1"),
        ("warmup_iter: -1", "warmup_iter must be at least 0"),
        ("warmup_iter: 2 rampup_interval: 2", "not both"),
        ("warmup_start_lr: 0.01", "needs a warmup_iter"),
        ("min_lr: 1", "above base_lr"),
        ('lr_policy: "cosine"', "needs a max_iter"),
        ('lr_policy: "cosine" max_iter: 5 warmup_iter: 6', "would start after"),
        ('lr_policy: "plateau" gamma: 0.1', "needs a plateau_winsize"),
        ('lr_policy: "plateau" plateau_winsize: 5', "needs a gamma"),
        ('type: "AdamW" momentum2: 1', "AdamW needs a momentum2"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ModelError, match=message):
        solver_of(settings)
