"""Large inputs go straight to a GPU, and nobody can tell."""

from pathlib import Path

import numpy as np
import pytest
from devices.drivers import mock_device

import caffe
import demitasse
from demitasse.devices import selection
from demitasse.runtime import variable, widening

SHAPE = (4, 3, 19, 23)
NET = """
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: 4 dim: 3 dim: 19 dim: 23 } } }
layer { name: "out" type: "Power" bottom: "data" top: "out" power_param { shift: 1 } }
"""


@pytest.fixture(scope="module")
def gpu(device):
    return mock_device("cuda") if device.shares_host_memory else device


@pytest.fixture(autouse=True)
def _all_is_large(gpu, monkeypatch):
    monkeypatch.setattr(variable, "_FEWEST_SENT", 1000)
    monkeypatch.setattr(widening, "_FEWEST", 1000)
    monkeypatch.setitem(selection._opened, gpu.name, gpu)
    Path("net.prototxt").write_text(NET)


@pytest.fixture
def traffic(gpu, monkeypatch):
    """The bytes of each large transfer: positive to the device, and negative from it."""
    sizes, upload_as, download = [], gpu.upload_as, gpu.download

    def up(buffer, array, dtype):
        sizes.append(array.size * dtype.itemsize)
        upload_as(buffer, array, dtype)

    monkeypatch.setattr(gpu, "upload_as", up)
    monkeypatch.setattr(gpu, "download", lambda *given: (sizes.append(-given[1].nbytes), download(*given)))
    return sizes


def pixels(seed, dtype=np.uint8, batch=4):
    return np.random.default_rng(seed).integers(256, size=(batch, *SHAPE[1:])).astype(dtype)


def test_a_model_takes_any_types_and_sizes_in_turn(gpu):
    model, results = demitasse.load("net.prototxt", device=gpu.name), []
    types = [np.uint8, np.uint8, np.float32, np.float64, np.uint8, np.int8, bool, np.uint8, np.uint8]
    for seed, (dtype, batch) in enumerate(zip(types, [4, 4, 4, 2, 2, 4, 4, 6, 4])):
        array = pixels(seed, dtype, batch)[:, :: (-1) ** seed]
        results.append((model(array)["out"], array.astype(np.float32) + 1))
        array[...] = 0
    for result, expected in results:
        np.testing.assert_array_equal(result, expected, strict=True)


def test_bytes_cross_as_bytes_and_compile_nothing_after_the_first_call(gpu, traffic, monkeypatch):
    model, array = demitasse.load("net.prototxt", device=gpu.name), pixels(0)
    model(array)
    traffic.clear()
    monkeypatch.setattr(gpu, "compile", lambda kernels: pytest.fail("it compiled"))
    model(array)
    assert traffic == [array.size, -4 * array.size]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_pycaffe_sees_floats_whichever_way_they_went(gpu, dtype):
    net, held = caffe.Net("net.prototxt", caffe.TEST, device=gpu.name), None
    steps = "give give give look give give fill give give hold give give drop give give give look"
    for seed, step in enumerate(steps.split()):
        if step == "give":
            net.forward(data=(array := pixels(seed, dtype)))
        elif step == "fill":
            net.blobs["data"].data[1:] = array[1:] = pixels(seed, dtype)[1:]
        elif step == "look":
            np.testing.assert_array_equal(net.blobs["data"].data, array.astype(np.float32), strict=True)
        else:
            held = net.blobs["data"].data if step == "hold" else None
        np.testing.assert_array_equal(net.forward()["out"], array + 1.0)
        assert held is None or (held == array).all()


def test_an_input_that_the_host_reads_is_not_fetched_back(gpu, traffic):
    net = caffe.Net("net.prototxt", caffe.TEST, device=gpu.name)
    for seed in range(4):
        traffic.clear()
        net.forward(data=pixels(seed))
        assert (net.blobs["data"].data == pixels(seed)).all()
        assert sum(size < 0 for size in traffic) == 1  # the output


def test_a_net_may_leave_the_gpu_that_has_its_input(gpu):
    net = caffe.Net("net.prototxt", caffe.TEST)
    for seed, device in enumerate([gpu, gpu, selection.named("cpu"), gpu, gpu]):
        selection.make_current(device)
        np.testing.assert_array_equal(net.forward(data=pixels(seed))["out"], pixels(seed) + 1.0)


def test_memory_that_was_lent_is_not_written(gpu):
    if not gpu.dlpack:
        pytest.skip("this device shares no memory")
    lender, model = (demitasse.load("net.prototxt", device=gpu.name) for _ in range(2))
    lent = lender.run_on_device(pixels(0))["out"]
    for array in (lent, pixels(1), lent, pixels(2, np.float32)):
        np.testing.assert_array_equal(model(array)["out"], np.asarray(array) + 1.0)
    np.testing.assert_array_equal(np.asarray(lent), pixels(0) + 1.0)
