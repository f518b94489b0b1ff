"""The CPU kernel that runs a convolution with one tap and a depthwise one together."""

import numpy as np
import pytest
from net.small_nets import GAUSSIAN, loaded

import caffe
from caffe import layers as L
from demitasse.devices import selection
from demitasse.kernels.cpu import inverted_bottleneck

LEARNED = {"weight_filler": GAUSSIAN, "bias_filler": GAUSSIAN}


@pytest.mark.parametrize(
    ("shape", "channels", "size", "stride", "pad", "dilation"),
    [
        ((1, 8, 57, 31), 96, 3, 1, 1, 1),
        ((3, 17, 30, 9), 64, 3, 2, 1, 1),
        ((2, 5, 5, 5), 48, 5, 1, 0, 1),
        ((1, 24, 61, 1), 192, 5, 2, 2, 1),
        ((2, 64, 41, 23), 72, 3, 1, 1, 1),
        ((1, 300, 29, 12), 43, 3, 2, 0, 1),
        ((1, 290, 1, 1), 900, 7, 1, 3, 1),
        ((1, 40, 14, 15), 100, 5, 1, 4, 2),
        ((2, 130, 43, 9), 64, 3, 2, 5, 3),
    ],
)
def test_it_gives_what_the_two_kernels_give(shape, channels, size, stride, pad, dilation, monkeypatch):
    monkeypatch.setattr(inverted_bottleneck, "_MOST_WASTE", np.inf)
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": list(shape)})
    wide = L.ReLU(L.Convolution(spec.data, num_output=channels, kernel_size=1, **LEARNED))
    geometry = {"kernel_size": size, "stride": stride, "pad": pad, "dilation": dilation, "group": channels}
    spec.result = L.ReLU(L.Convolution(wide, num_output=channels, **geometry, **LEARNED), negative_slope=0.1)
    results, kernels = [], []
    for keep in (None, []):
        caffe.set_random_seed(1)
        net = loaded(spec, device=selection.named("cpu"), keep=keep)
        net.blobs["data"].data[...] = np.random.default_rng(0).standard_normal(shape).clip(1) - 1
        net.forward()
        results.append(net.blobs["result"].data)
        kernels.append(
            {choice.candidate.name.split("_w")[0] for choice in net.program("forward").plans[0].choices}
        )
    assert ["inverted_bottleneck" in names for names in kernels] == [False, True]
    np.testing.assert_allclose(results[1], results[0], atol=1e-5 * np.abs(results[0]).max())
