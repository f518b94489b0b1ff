"""Shapes that keep changing are planned once, with free sizes, and give what a fresh net gives."""

import gc
import random
import weakref

import numpy as np
import pytest
from devices.drivers import mock_device
from net.random_nets import GAUSSIAN, LEARNED, RandomNet
from net.test_random_nets import assert_close, both_passes

import caffe
import demitasse
from caffe import layers as L
from demitasse.devices import selection
from demitasse.devices.base import Device, GpuTraits
from demitasse.devices.kernel import Buffer
from demitasse.errors import ModelError
from demitasse.net import free_sizes, weights
from demitasse.net.loading import load_net
from demitasse.net.node import Node
from demitasse.runtime.free_plan import FreePlan
from demitasse.runtime.tuning import Options
from demitasse.selftest import layer_case, layers
from demitasse.selftest.layer_case import Values

LAYER_CASES = layers.cases()


@pytest.fixture
def calls(monkeypatch):
    """`calls(cls, name)` gives a list that gathers the objects on which the method is called."""

    def watch(cls, name):
        method, found = getattr(cls, name), []
        monkeypatch.setattr(cls, name, lambda self, *given: found.append(self) or method(self, *given))
        return found

    return watch


class AnySizeNet(RandomNet):
    """No step counts on the sizes of the input."""

    def _alike(self, x, shape):
        filler = {"type": "gaussian", "std": (9 * shape[1]) ** -0.5}
        return L.Convolution(x, num_output=shape[1], kernel_size=3, pad=1, weight_filler=filler)

    def eltwise(self, x, shape):
        return L.Eltwise(x, self._alike(x, shape)), shape

    def concat(self, x, shape):
        axis = self.random.choice([1, 1, 0, 2, 3])
        doubled = (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])
        return L.Concat(x, self._alike(x, shape), axis=axis), doubled

    def reshape(self, x, shape):
        return L.Permute(x, order=[0, 1, 3, 2]), (*shape[:2], shape[3], shape[2])

    def product(self, x, shape):
        pooled = L.Pooling(x, pool=self.random.choice(["AVE", "MAX"]), global_pooling=True)
        gate = L.Sigmoid(L.InnerProduct(pooled, num_output=shape[1], weight_filler=GAUSSIAN))
        return L.Scale(x, gate, axis=0), shape


def feed(net, shape, seed=0):
    net.blobs["data"].reshape(*shape)
    net.blobs["data"].values.write(np.random.default_rng(seed).standard_normal(shape))


def assert_like_a_fresh_net(net):
    fresh = load_net(net.definition, caffe.TRAIN, options=Options("never"))
    for ours, theirs in zip(net.parameters, fresh.parameters):
        theirs.blob.values.write(ours.blob.values.read())
    fresh.blobs["data"].reshape(*net.blobs["data"].shape)
    fresh.blobs["data"].values.write(net.blobs["data"].values.read())
    net.forward()
    fresh.forward()
    for name, blob in fresh.blobs.items():
        assert net.blobs[name].shape == blob.shape, name
        if net.blobs[name].is_stored:
            assert_close(net.blobs[name].values.read(), blob.values.read(), name)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_random_nets_at_random_sizes_agree_with_a_fresh_net_and_with_the_reference(seed, calls):
    caffe.set_random_seed(seed)
    net, choose = load_net(AnySizeNet(seed, 6).definition(), caffe.TRAIN), random.Random(seed)
    (batch, channels), free_runs = net.blobs["data"].shape[:2], calls(FreePlan, "run")
    for turn in range(16):
        batch = choose.randint(2, 4) if turn > 8 else batch
        feed(net, (batch, channels, choose.randint(16, 30), choose.randint(16, 30)), turn)
        if turn % 3 == 0:
            net.reshape()
        if turn % 2:
            assert_like_a_fresh_net(net)
        else:
            for name, actual, expected, floor in both_passes(net):
                assert_close(actual, expected, name, floor)
    assert len(free_runs) > len(set(free_runs)) + 6


def detector():
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [1, 3, 24, 24]})
    spec.first = L.Convolution(spec.data, num_output=16, kernel_size=3, **LEARNED)
    spec.rectified = L.PReLU(spec.first, in_place=True)
    spec.pooled = L.Pooling(spec.rectified, kernel_size=2, stride=2)
    spec.second = L.Convolution(spec.pooled, num_output=16, kernel_size=3, pad=1, **LEARNED)
    heads = [L.Convolution(x, num_output=6, kernel_size=1, **LEARNED) for x in (spec.pooled, spec.second)]
    spec.joined = L.Concat(*(L.Flatten(L.Permute(head, order=[0, 2, 3, 1])) for head in heads))
    spec.scores = L.Softmax(L.Reshape(spec.joined, shape={"dim": [0, -1, 2]}), axis=2)
    spec.priors = L.PriorBox(spec.second, spec.data, min_size=[4, 8], clip=True)
    spec.mean = L.Pooling(spec.second, pool="AVE", global_pooling=True)
    return spec.to_proto()


def shapes(count, low=24, high=48):
    every = [(1, 3, height, width) for height in range(low, high) for width in range(low, high)]
    return random.Random(0).sample(every, count)


def warmed(**options):
    net = load_net(detector(), caffe.TEST, **options)
    for shape in [(1, 3, 30, 31), (1, 3, 33, 29), (1, 3, 35, 37)]:
        feed(net, shape)
        net.reshape()
        net.forward()
    return net


@pytest.mark.parametrize("keep", [None, []])
def test_a_new_size_traces_no_layer_and_packs_no_weights(keep, calls):
    net = warmed(keep=keep)
    traced, prepared = calls(Node, "trace_forward"), calls(FreePlan, "_prepare")
    for shape in shapes(40):
        feed(net, shape)
        net.reshape()
        assert net.blobs["first"].shape == (1, 16, shape[2] - 2, shape[3] - 2)
        net.forward()
    assert traced == prepared == []
    assert_like_a_fresh_net(net)


def test_new_weights_reach_the_plans_for_all_sizes():
    net = warmed()
    for turn, shape in enumerate([(1, 3, 26, 27), (1, 3, 90, 99), (1, 3, 27, 26), (1, 3, 99, 91)] * 2):
        if turn >= 2:
            net.parameters[turn % len(net.parameters)].blob.data[...] *= 1.5
        feed(net, shape)
        assert_like_a_fresh_net(net)


def test_sizes_that_take_another_way_through_the_planner_are_right():
    net = warmed()
    for size in [(3, 40), (40, 4), (3, 3), (18, 18), (34, 34), (8, 8), (200, 150), (31, 36)]:
        feed(net, (1, 3, *size))
        assert_like_a_fresh_net(net)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 3, 2, 300), "layer 'first'.* too small"),
        ((1, 4, 30, 30), "take 3 channels"),
        ((1, 3, 30), "axes"),
    ],
)
def test_a_shape_that_the_net_cannot_take_is_named_and_does_no_harm(shape, message):
    net = warmed()
    feed(net, shape)
    for action in (net.reshape, net.forward):
        with pytest.raises(ModelError, match=message):
            action()
    feed(net, (1, 3, 32, 38))
    assert_like_a_fresh_net(net)


def test_a_size_that_recurs_gets_a_plan_of_its_own(calls):
    net, free_runs = warmed(), calls(FreePlan, "run")
    feed(net, (1, 3, 40, 41))
    for _ in range(2 * free_sizes.RECURRING):
        net.forward()
    assert len(free_runs) == free_sizes.RECURRING - 1
    assert_like_a_fresh_net(net)


def test_a_loaded_model_takes_ever_new_sizes(tmp_path, calls, device):
    (path := tmp_path / "net.prototxt").write_text(str(detector()))
    weights.save(load_net(detector(), caffe.TEST), stored := tmp_path / "net.caffemodel", hdf5=False)
    model, free_runs = demitasse.load(path, stored, device=device.name), calls(FreePlan, "run")
    for shape in shapes(8):
        images = np.random.default_rng(0).standard_normal(shape)
        actual, expected = model(images), demitasse.load(path, stored, device=device.name)(images)
        for name, values in expected.items():
            assert actual[name].shape == values.shape
            assert_close(actual[name], values, name)
    assert len(free_runs) == 6


def test_a_solver_trains_on_ever_new_sizes_as_it_does_with_full_plans(tmp_path, calls, monkeypatch):
    spec = caffe.NetSpec()
    spec.data, spec.label = L.Input(shape=[{"dim": [2, 3, 9, 9]}, {"dim": [2, 1, 9, 9]}], ntop=2)
    hidden = L.TanH(L.BatchNorm(L.Convolution(spec.data, num_output=8, kernel_size=3, pad=1, **LEARNED)))
    scores = L.Convolution(L.Dropout(hidden), num_output=3, kernel_size=1, **LEARNED)
    spec.loss = L.SoftmaxWithLoss(scores, spec.label)
    (tmp_path / "net.prototxt").write_text(str(spec.to_proto()))
    settings = 'net: "net.prototxt" base_lr: 0.1 momentum: 0.9 lr_policy: "fixed"'
    (tmp_path / "solver.prototxt").write_text(settings)

    def trained():
        caffe.set_random_seed(1)
        solver, draw = caffe.get_solver("solver.prototxt"), np.random.default_rng(0)
        for _, _, *size in shapes(8, 10, 16):
            given = {"data": draw.standard_normal((2, 3, *size)), "label": draw.integers(0, 3, (2, 1, *size))}
            for name, values in given.items():
                solver.net.blobs[name].reshape(*values.shape)
                solver.net.blobs[name].data[...] = values
            solver.step(1)
        return np.concatenate([blob.data.ravel() for blobs in solver.net.params.values() for blob in blobs])

    free_runs, recorded = calls(FreePlan, "run"), calls(FreePlan, "record")
    actual = trained()
    assert len(free_runs) == 6 > 2 * len(recorded)
    monkeypatch.setattr(free_sizes, "_TRACED_FIRST", 100)
    assert_close(actual, trained(), "the weights")


class Remembering(demitasse.KernelLayer):
    def forward(self, x):
        self.count = x.size
        return x / self.count

    def backward(self, x, diff):
        return diff / self.count


def test_a_users_layer_is_called_for_each_new_shape():
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [2, 3]})
    spec.y = L.Python(spec.data, module=__name__, layer="Remembering")
    definition = spec.to_proto()
    definition.force_backward = True
    net = load_net(definition, caffe.TEST)
    for width in range(4, 10):
        feed(net, (2, width))
        net.forward()
        net.blobs["y"].gradients.write(1)
        net.backward()
        np.testing.assert_allclose(net.blobs["data"].diff, 1 / (2 * width), rtol=1e-6)


def test_work_that_no_recording_serves_is_seldom_recorded(calls):
    spec = caffe.NetSpec()
    spec.data, spec.flags = L.Input(shape=[{"dim": [2, 2, 4]}, {"dim": [2, 2]}], ntop=2)
    spec.y = L.RNN(spec.data, spec.flags, recurrent_param={"num_output": 4, "weight_filler": GAUSSIAN})
    net, recordings = load_net(spec.to_proto(), caffe.TEST), calls(free_sizes._Forms, "_record")
    for steps in range(3, 40):
        feed(net, (steps, 2, 4))
        net.blobs["flags"].reshape(steps, 2)
        net.forward()
        assert net.blobs["y"].shape == (steps, 2, 4)
    assert 0 < len(recordings) <= 5


def test_a_dropped_net_frees_its_free_plans_at_once(calls):
    free_runs = calls(FreePlan, "run")
    gc.disable()
    try:
        net = warmed()
        plan = weakref.ref(free_runs.pop())
        del net
        assert plan() is None
    finally:
        gc.enable()


class IdleCard(Device):
    """It is planned for like a large GPU, and runs nothing."""

    name = description = identity = "idle"
    traits = GpuTraits(1024, 48 << 10, 132, ("fp32", "bf16"), (), 200 << 10)
    overlaps_calls = True
    upload = download = translate = build = load = synchronize = lambda *_: None

    def allocate(self, size):
        return Buffer(size, None)

    def compile(self, kernels):
        return {}

    def record(self, calls):
        return lambda: None


@pytest.mark.parametrize("precision", IdleCard.traits.precisions)
def test_a_gpus_kernels_take_free_sizes_too(precision, calls):
    selection.make_current(IdleCard())
    net, traced = warmed(options=Options(precision=precision)), calls(Node, "trace_forward")
    for shape in shapes(40):
        feed(net, shape)
        net.forward()
    assert traced == []


def grown(shape, first, steps):
    """The batch and the positions grow, where they are like those of the first bottom."""
    return [
        size + steps[axis % len(steps)] * (axis != 1 and first[axis : axis + 1] == (size,))
        for axis, size in enumerate(shape)
    ]


@pytest.mark.slow
def test_each_layer_is_right_at_free_sizes(calls):
    free_runs, choose, served = calls(FreePlan, "run"), random.Random(0), set()
    for case in LAYER_CASES:
        net, draw, recorded = case.net(), np.random.default_rng(0), len(free_runs)
        node = net.nodes[-1]
        if node.layer.shares_gradients or any(isinstance(item, np.ndarray) for item in case.bottoms):
            continue
        first = [blob.shape for blob in node.bottoms]
        for turn in range(6):
            steps = [turn, *(turn + choose.randrange(3) * bool(turn) for _ in range(3))]
            for blob, shape, bottom in zip(node.bottoms, first, case.bottoms):
                blob.reshape(*grown(shape, first[0], steps))
                given = bottom._replace(shape=blob.shape) if isinstance(bottom, Values) else blob.shape
                blob.values.write(layer_case._draw(given, draw))
            try:
                net.reshape()
            except ModelError:
                continue
            for blob in node.tops[: case.smooth_tops]:
                blob.gradients.write(draw.standard_normal(blob.count))
            assert layers.check_net(net) <= layers.TOLERANCE, (case.name, turn)
        if len(free_runs) - recorded > len(set(free_runs[recorded:])):
            served.add(case.type)
    assert len(served) > 30


@pytest.mark.slow
def test_a_mock_card_is_right_at_free_sizes(calls):
    card, free_runs = mock_device("cuda"), calls(FreePlan, "run")
    net = warmed(device=card)
    for shape in shapes(6):
        feed(net, shape)
        assert_like_a_fresh_net(net)
    assert len(free_runs) == 7


def test_a_blob_that_grows_within_its_capacity_has_no_stray_values_on_a_card():
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [1000]})
    spec.y = L.Power(spec.data, shift=1)
    net = load_net(spec.to_proto(), caffe.TEST, device=mock_device("cuda"))
    for size in (10, 600):
        net.blobs["data"].reshape(size)
        net.forward()
        np.testing.assert_array_equal(net.blobs["y"].data, np.ones(size))
