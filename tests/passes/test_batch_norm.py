"""How a GPU trains with BatchNorm: which passes over memory are joined, and that the answers stay right."""

from dataclasses import replace

import numpy as np
import pytest
from devices.drivers import mock_device
from google.protobuf import text_format
from passes import published

from demitasse.devices.base import GpuTraits
from demitasse.formats import schema
from demitasse.kernels import registry
from demitasse.net.loading import load_net
from demitasse.ops.reduction import standardizing
from demitasse.ops.reference import relative_error
from demitasse.ops.tensor import Read, Tensor
from demitasse.runtime.free_plan import FreePlan
from demitasse.runtime.plan import Plan
from demitasse.runtime.tuning import Options
from demitasse.runtime.variable import Variable
from demitasse.selftest import step_checks
from demitasse.selftest import steps as selftest
from demitasse.solvers.solver import Solver


@pytest.fixture(scope="module")
def gpu(device):
    return device if isinstance(device.traits, GpuTraits) else mock_device("cuda")


def blocks():
    """A residual block with a depthwise convolution, and one whose shortcut has a BatchNorm too."""
    net = type(published.NETS["lenet"]())((3, 10, 9))
    x = net.relu(net.normalized("data", 8, 3))
    y = net.relu(net.normalized(net.relu(net.normalized(x, 12, 1)), 12, 3, group=12))
    x = net.relu(net.add("Eltwise", x, net.normalized(y, 8, 1)))
    x = net.relu(net.add("Eltwise", net.normalized(x, 8, 1), net.normalized(x, 8, 1)))
    net.add("Softmax", net.convolve(net.average(x), 4, 1))
    return text_format.Parse(net.prototxt(3, training=True), schema.NetParameter())


def changes(device, keep, choose=None, **fields):
    """What two steps do to each parameter and each statistic, and the steps of their plan."""
    settings = schema.SolverParameter(net_param=blocks(), lr_policy="fixed", base_lr=0.01, **fields)
    solver, random = Solver(settings, device, keep=keep), np.random.default_rng(0)
    net = solver.net
    net.options = replace(net.options, choose=choose)
    blobs = [net.blobs["data"], *(blob for node in net.nodes for blob in node.layer.blobs)]
    before = [random.uniform(-1, 1, blob.count).astype(np.float32) for blob in blobs]
    for blob, values in zip(blobs, before):
        blob.values.write(values)
    net.blobs["label"].values.write(np.array([1, 0, 3]))
    solver.step(2)
    steps = [choice.step for plan in solver._program.programs[0].plans for choice in plan.choices]
    return [blob.values.read() - values for blob, values in zip(blobs[1:], before[1:])], steps


def apart(step, candidates):
    return [item for item in candidates if item.name == registry.APART] or candidates


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keep", "choose", "fields"), [((), None, {}), ((), apart, {}), (None, None, {"clip_gradients": 0.5})]
)
def test_joined_passes_train_like_the_cpu(keep, choose, fields, gpu):
    actual, steps = changes(gpu, keep, choose, **fields)
    assert any(step.producer for step in steps) == (choose is None)
    for own, expected in zip(actual, changes("cpu", keep, **fields)[0], strict=True):
        np.testing.assert_allclose(own, expected, rtol=2e-3, atol=2e-6)


@pytest.mark.parametrize("kind", ["sweep", "two_passes"])
def test_a_large_mean_and_an_outlier_cost_the_variance_nothing(kind, gpu):
    values = np.random.default_rng(0).normal([1e4, -3e3, 0, 500], 0.01, (9, 700, 4)).astype(np.float32)
    values[0, 0, 2] = values[-1, -1, 3] = 1e3
    source, targets = Variable(values.size), [Variable(4) for _ in range(3)]
    source.write(values)
    moments = standardizing(Tensor(Read(source), [], values.shape).transpose(0, 2, 1), 1e-5)
    options = Options(choose=lambda step, found: [item for item in found if item.name == kind or not step.op])
    Plan(dict(zip(targets, moments)), gpu, options).run()
    exact = values.astype(np.float64).reshape(-1, 4)
    mean, variance, scale = (target.read() for target in targets)
    assert relative_error(mean, exact.mean(0)) < 1e-6
    np.testing.assert_allclose(variance, exact.var(0), rtol=0.02)
    np.testing.assert_allclose(scale, (exact.var(0) + 1e-5) ** -0.5, rtol=0.01)


@pytest.mark.slow
def test_the_kernels_for_16_bits_give_the_reference():
    card, cases = mock_device("cuda"), ("inverted bottleneck, in vectors", "depthwise in training, strided")
    checks = [item for case in cases for item in step_checks.checks(selftest.CASES[case], card, "bf16")]
    ran = [check() or name for name, check in checks if "inverted" in name or name.endswith("ahead3")]
    assert {name.split("_")[0] for name in ran} == {"Convolution, inverted", "SumAndDot, strips"}


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_no_activation_is_computed_again_before_the_backward_pass(name):
    steps = published.lean_training(name, "gpu bf16").steps
    backward = next(n for n, step in enumerate(steps) if "Gradient" in type(step.op).__name__)
    stored = [view for step in steps[:backward] if not step.op for view in step.outputs if view.is_16_bit]
    forward = sum(type(step.op).__name__ == "Convolution" for step in steps)
    assert 0 < len(stored) <= forward + 2


@pytest.mark.slow
def test_one_recording_serves_new_sizes(gpu, monkeypatch):
    served, run = [], FreePlan.run
    monkeypatch.setattr(FreePlan, "run", lambda plan, *given: served.append(plan) or run(plan, *given))
    nets = [load_net(blocks(), schema.TRAIN, device=device, keep=[]) for device in (gpu, "cpu")]
    for number, shape in enumerate(
        [(3, 3, 10, 9), (3, 3, 11, 13), (3, 3, 12, 15), (3, 3, 13, 14), (3, 3, 15, 11)]
    ):
        for net in nets:
            random = np.random.default_rng(number)
            net.blobs["data"].reshape(*shape)
            for blob in (net.blobs["data"], *(parameter.blob for parameter in net.parameters)):
                blob.values.write(random.uniform(-1, 1, blob.count))
            net.forward()
        assert nets[0].loss() == pytest.approx(nets[1].loss(), rel=1e-4)
    assert (len(served), len(set(served))) == (6, 2)  # from the third size on, one for each device
