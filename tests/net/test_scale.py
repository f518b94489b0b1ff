"""Many shapes, many layers, huge blobs and several threads."""

import gc
import random
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from net.small_nets import fully_convolutional, loaded, perceptron, written

import caffe
from caffe import layers as L
from demitasse.devices import base
from demitasse.devices.cpu.device import CpuDevice
from demitasse.errors import DeviceError, ModelError
from demitasse.net import capacity, free_sizes, program
from demitasse.net.node import Tape
from demitasse.ops import reference
from demitasse.runtime.tuning import Options


def run(net, *shape):
    net.blobs["data"].reshape(*shape)
    net.blobs["data"].values.write(np.random.default_rng(shape).standard_normal(shape))
    net.forward()


def assert_outputs_are_right(net):
    tape = Tape()
    for action in net.forward_actions():
        action.trace(tape)
    for name in net.outputs:
        (expected,) = reference.evaluate([tape.values(net.blobs[name])], lambda source: source.read())
        assert reference.relative_error(net.blobs[name].data, expected) < 1e-4


def chain(shape, length, layer):
    spec = caffe.NetSpec()
    top = spec.data = L.Input(shape={"dim": shape})
    for number in range(length):
        top = spec[f"blob{number}"] = layer(top, number)
    return spec


def test_new_image_sizes_compile_nothing_after_the_first_few(monkeypatch):
    net, choose = loaded(fully_convolutional()), random.Random(0)
    sizes = choose.sample([(height, width) for height in range(12, 200) for width in range(12, 200)], 33)
    for size in sizes[:3]:
        run(net, 1, 3, *size)
    new_kernels = []
    monkeypatch.setattr(base, "compile_observers", [lambda _, kernel, *rest: new_kernels.append(kernel.name)])
    for size in sizes[3:]:
        run(net, 1, 3, *size)
    assert new_kernels == []
    assert_outputs_are_right(net)


def test_shapes_that_come_back_reuse_their_plans_and_stay_right():
    net, plans = loaded(fully_convolutional()), set()
    for size in [(20, 24), (31, 17), (40, 45)] * (free_sizes.RECURRING + 1):
        run(net, 1, 3, *size)
        assert_outputs_are_right(net)
        plans.update(net.program("forward").plans)
    assert len(plans) == 3


def test_the_plans_that_are_kept_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(program, "_BYTES_KEPT", 1)
    net, first = loaded(fully_convolutional(), keep=[], options=Options("never")), []
    for width in (20, 22, 24, 20):
        run(net, 1, 3, 20, width)
        first += net.program("forward").plans
    assert first[0] is not first[-1]


@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_memory_is_flat_over_many_shapes(count):
    net = loaded(fully_convolutional())
    sizes = random.Random(0).sample([(h, w) for h in range(14, 64) for w in range(14, 64)], count)
    run(net, 1, 3, 64, 64)

    def held_after(part):
        for size in part:
            run(net, 1, 3, *size)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = held_after(sizes[:50]), held_after(sizes[50:])
    finally:
        tracemalloc.stop()
    assert late < 1.25 * early


def seconds_to_load_and_run(depth, path):
    def layer(top, number):
        if number % 3 == 0:
            return L.InnerProduct(top, num_output=3, weight_filler={"type": "xavier"})
        return L.TanH(top) if number % 3 == 1 else L.Eltwise(top, top.fn.inputs[0])

    written(chain([2, 3], depth, layer), path, "force_backward: true\n")
    start = time.process_time()
    net = caffe.Net(path, caffe.TEST)
    net.forward()
    net.backward()
    return time.process_time() - start


@pytest.mark.slow
def test_loading_and_planning_take_linear_time(tmp_path):
    path = tmp_path / "net.prototxt"
    short = min(seconds_to_load_and_run(500, path) for _ in range(3))
    assert seconds_to_load_and_run(5000, path) < 20 * short


def test_a_net_deeper_than_the_recursion_limit_runs():
    depth = sys.getrecursionlimit() + 100
    net = loaded(chain([2], depth, lambda top, _: L.Power(top, shift=1)))
    net.forward()
    assert net.blobs[net.outputs[0]].data.tolist() == [depth] * 2


def test_a_blob_past_32_bit_indices_is_refused():
    with pytest.raises(ModelError, match=r"'data'.*2 x 1073741824 is past the limit"):
        loaded(chain([2, 2**30], 0, None))
    net = loaded(chain([1, 4], 1, lambda top, _: L.Tile(top, tiles=4)))
    net.blobs["data"].reshape(1, 2**29)
    with pytest.raises(ModelError, match=r"'blob0'.*past the limit"):
        net.forward()
    run(net, 1, 4)
    assert_outputs_are_right(net)


def test_blobs_that_together_exceed_the_host_are_refused_before_they_are_touched():
    length = capacity.memory_bytes() // 2**32 + 1
    net = loaded(chain([2**30], length, lambda top, _: L.TanH(top)), device="cpu")
    with pytest.raises(DeviceError, match=r"out of memory.*the blob 'blob0' \(4,294,967,296 bytes\)"):
        net.forward()


class SmallCard(CpuDevice):
    shares_host_memory = False

    def allocate(self, size):
        if size > 4000:
            raise DeviceError("the card is out of memory")
        return super().allocate(size)


def test_a_full_device_names_the_blob_and_the_net_lives_on():
    net = loaded(perceptron(outputs=100), device=SmallCard())
    with pytest.raises(DeviceError, match=r"the blob 'score' \(8,000 bytes\): the card is out of memory"):
        run(net, 20, 3)
    net.device.allocate = CpuDevice.allocate.__get__(net.device)
    run(net, 20, 3)
    assert_outputs_are_right(net)


def test_nets_in_several_threads_give_right_answers(device):
    source, devices = loaded(fully_convolutional()), [device, device, device, CpuDevice()]

    def work(number):
        net = loaded(fully_convolutional(), device=devices[number], shares=source if number % 2 else None)
        for step in range(12):
            run(net, 1, 3, 20 + number, 20 + step % 3)
            assert_outputs_are_right(net)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
