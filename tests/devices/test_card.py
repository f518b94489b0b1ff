"""Whole nets on a CUDA card: the device under test if it is one, and otherwise the mock."""

from pathlib import Path

import numpy as np
import pytest
from devices.drivers import mock_device
from net.small_nets import fully_convolutional, written
from solvers.runs import set_up, stored

import caffe
import demitasse
from caffe import layers as L
from demitasse.devices import selection
from demitasse.devices.kernel import Call, Kernel, Parameter
from demitasse.net.loading import load_net
from demitasse.ops.reference import relative_error
from demitasse.runtime.trial import Trial
from demitasse.runtime.tuning import Options, supported
from demitasse.selftest import layers, step_checks, steps
from demitasse.solvers.parallel import nccl, rendezvous
from demitasse.solvers.solver import Solver

LEARNED = {"weight_filler": {"type": "msra"}}


@pytest.fixture(scope="module")
def card(device):
    return device if device.name.startswith("cuda") else mock_device("cuda")


def branching():
    """It has no kinks, at which rounding would send a gradient another way."""
    spec = caffe.NetSpec()
    spec.data, spec.label = L.Input(shape=[{"dim": [2, 3, 9, 8]}, {"dim": [2]}], ntop=2)
    spec.stem = L.Convolution(spec.data, num_output=16, kernel_size=3, bias_term=False, **LEARNED)
    spec.normal = L.BatchNorm(spec.stem, in_place=True)
    spec.scaled = L.Scale(spec.normal, bias_term=True, in_place=True)
    spec.bent = L.TanH(spec.scaled, in_place=True)
    spec.side = L.Convolution(spec.bent, num_output=16, kernel_size=1, **LEARNED)
    spec.sum = L.Eltwise(spec.bent, spec.side)
    spec.pooled = L.Pooling(L.LRN(spec.sum), pool=caffe.params.Pooling.AVE, kernel_size=3, stride=2)
    spec.strided = L.Convolution(spec.sum, num_output=10, kernel_size=2, stride=2, **LEARNED)
    spec.joined = L.Concat(spec.pooled, spec.strided)
    spec.scores = L.InnerProduct(spec.joined, num_output=9, **LEARNED)
    spec.loss = L.SoftmaxWithLoss(spec.scores, spec.label)
    return spec


def filled(net):
    data = net.blobs["data"]
    data.values.write(np.random.default_rng(0).standard_normal(data.count))
    return net


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("fp32", 0, 2e-5), ("tf32", 5e-5, 4e-3), ("bf16", 1e-3, 3e-2), ("fp16", 1e-4, 4e-3)],
)
def test_each_precision_has_its_error_in_every_blob_and_gradient(card, precision, least, most):
    options = Options("never", precision=precision)
    net = filled(load_net(branching().to_proto(), caffe.TRAIN, device=card, options=options))
    for _ in range(3):  # the later ones are graphs
        net.clear_gradients()
        assert least <= layers.check_net(net) <= most


def test_large_uploads_keep_their_turn_while_the_ring_goes_round(card):
    arrays = (Parameter("batch", "float"), Parameter("total", "float", writable=True))
    add_ends = Kernel("add_ends", "ENTRY { total[0] += batch[0] + batch[749999]; }", arrays, ())
    batch, total, result = card.allocate(3_000_000), card.allocate(4), np.zeros(1, np.float32)
    card.upload(total, result)
    replay = card.record([Call(add_ends, (batch, total), (), 1)])
    for number in range(50):
        card.upload(batch, np.full(750_000, number, np.float32))
        replay()
    card.download(total, result)
    assert result[0] == 2 * sum(range(50))


def test_bfloat16_on_the_cpu():
    cpu = selection.named("cpu")
    if "bf16" not in cpu.traits.precisions:
        pytest.skip("this processor has no instructions for it")
    options = Options("never", precision="bf16")
    net = filled(load_net(branching().to_proto(), caffe.TRAIN, device=cpu, options=options))
    assert 1e-3 <= layers.check_net(net) <= 3e-2


def test_a_blob_of_16_bits_can_be_read_and_written(card):
    net = filled(
        load_net(branching().to_proto(), caffe.TRAIN, device=card, options=Options(precision="bf16"))
    )
    net.forward()
    assert net.blobs["side"].values.layout.dtype.itemsize == 2
    net.blobs["side"].data[...] = 0
    net.forward(net.index("sum"))
    np.testing.assert_array_equal(net.blobs["sum"].data, net.blobs["stem"].data)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_no_kernel_lets_a_relu_hide_nan(card, precision):
    step, _ = step_checks.lower(steps.CASES["convolution with a residual"](), card.traits, precision)
    trial, images = Trial(step, card), step.inputs[0].buffer
    card.upload(trial.inputs[images], np.full(images.size, np.nan, images.dtype))
    candidates = supported(step, card)
    for candidate in [candidates[0], *(item for item in candidates if item.is_vendors)]:
        assert np.isnan(trial.run(candidate.build())[0]).all(), candidate.name


def trained(card, precision, steps=1, loss_weight=1, settings=""):
    """A solver, and how far its steps have moved the first layer's weights."""
    spec = branching()
    spec.loss.fn.params["loss_weight"] = loss_weight
    written(spec, Path("net.prototxt"))
    Path("solver.prototxt").write_text(
        f'net: "net.prototxt" base_lr: {0.01 / loss_weight} lr_policy: "fixed" random_seed: 1 {settings}'
    )
    solver = Solver("solver.prototxt", card, precision=precision)
    weights = filled(solver.net).parameters[0].blob
    before = weights.values.read().copy()
    solver.step(steps)
    return solver, weights.values.read() - before


@pytest.mark.parametrize("settings", ["", "iter_size: 2"])
def test_float16_keeps_gradients_that_are_too_small_for_it(card, settings):
    (_, expected), (solver, moved) = (trained(card, p, 1, 1e-6, settings) for p in ("fp32", "fp16"))
    assert relative_error(moved, expected) < 1e-2
    assert solver.net.blobs["loss"].diff == np.float32(1e-6)


def test_float16_skips_the_steps_that_overflow_and_then_goes_on(card):
    solver, moved = trained(card, "fp16", loss_weight=1000)
    assert not moved.any()
    first = solver.net.loss()
    solver.step(10)
    assert solver.net.loss() < 0.9 * first


def test_a_precision_that_a_device_lacks_is_refused():
    path = written(fully_convolutional(), Path("net.prototxt"))
    with pytest.raises(demitasse.DeviceError, match="cannot compute in tf32, only in fp32"):
        caffe.Net(path, caffe.TEST, device="cpu", precision="tf32")
    with pytest.raises(demitasse.ModelError, match="one of fp32, tf32, bf16, fp16, not 'half'"):
        demitasse.load(path, precision="half")


def test_one_rank_trains_through_nccl(card, device, monkeypatch):
    calls, call = [], nccl._call
    monkeypatch.setattr(nccl, "is_installed", lambda: True)
    monkeypatch.setattr(
        nccl, "_call", lambda *given: calls.append(given[0]) or (card is device and call(*given))
    )
    set_up("max_iter: 3", smooth=True)
    Solver("solver.prototxt", selection.named("cpu"), snapshot_prefix="alone").solve()
    solver = Solver("solver.prototxt", card)
    solver.connect(rendezvous.meet(rendezvous.new_token(), 0, 1, card))
    solver.broadcast()
    solver.solve()
    assert calls.count("ncclAllReduce") > 3
    np.testing.assert_allclose(
        stored("out/run_iter_3.caffemodel"), stored("alone_iter_3.caffemodel"), atol=1e-6
    )


def test_pytorch_and_a_model_share_the_cards_memory(card, device):
    if card is not device:
        pytest.skip("this needs a real card")
    torch = pytest.importorskip("torch")
    model = demitasse.load(written(fully_convolutional(), Path("net.prototxt")), device=card.name)
    x = torch.randn(1, 3, 20, 20, device=card.name)
    expected = model(x.cpu().numpy())
    for name, shared in model.run_on_device(x).items():
        assert torch.from_dlpack(shared).is_cuda
        np.testing.assert_array_equal(torch.from_dlpack(shared).cpu().numpy(), expected[name])
