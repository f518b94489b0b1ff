"""Pixels that a strided 1x1 convolution passes over are not computed, and no answer changes."""

import random

import numpy as np
import pytest
from net.small_nets import GAUSSIAN, loaded
from passes import published

import caffe
from caffe import layers as L
from demitasse.ops.convolution import Convolution
from demitasse.ops.reference import relative_error

LEARNED = {"weight_filler": {"type": "msra"}, "bias_filler": GAUSSIAN}


def convolved(x, size=1, stride=1, **fields):
    return L.Convolution(x, num_output=8, kernel_size=size, pad=size // 2, stride=stride, **fields, **LEARNED)


def stage(shape, first=2, second=2, size=1, **fields):
    """A residual block, and two readers of its result."""
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": shape})
    spec.x = convolved(spec.data)
    spec.inner = L.ReLU(convolved(spec.x, 3, **fields))
    spec.sum = L.ReLU(L.Eltwise(spec.x, convolved(spec.inner)))
    spec.first, spec.second = convolved(spec.sum, 1, first), convolved(spec.sum, size, second)
    return spec


def heights(net):
    steps = published._lowered(net, net.forward_actions(), "gpu").steps
    return sorted((step.shape[2] for step in steps if isinstance(step.op, Convolution)), reverse=True)


@pytest.mark.parametrize(
    ("readers", "keep", "expected"),
    [
        ({}, [], [9, 5, 5, 5, 5]),
        ({"first": 3, "second": 3}, [], [9, 3, 3, 3, 3]),
        ({}, ["inner"], [9, 9, 5, 5, 5]),
        ({}, ["sum"], [9, 9, 9, 5, 5]),
        ({"second": 3}, [], [9, 9, 9, 5, 3]),
        ({"size": 3}, [], [9, 9, 9, 5, 5]),
    ],
)
def test_a_stride_moves_up_only_if_all_readers_have_it(readers, keep, expected):
    assert heights(loaded(stage([1, 3, 9, 9], **readers), keep=keep)) == expected


def test_an_epilogue_stays_with_a_kernel_that_cannot_be_thinned():
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [1, 3, 8, 8]})
    spec.result = convolved(L.TanH(L.Pooling(spec.data, kernel_size=3, pad=1)), stride=2)
    net = loaded(spec, keep=[])
    (tanh,) = [s for s in published._lowered(net, net.forward_actions(), "gpu").steps if "tanh" in str(s)]
    assert tanh.op


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_the_answers_are_those_of_the_whole_images_at_every_size(seed):
    draw, rank = random.Random(seed), [2, 2, 2, 1, 3, 2][seed]
    strides = [2] * rank if seed < 2 else [draw.choice([1, 2, 3]) for _ in range(rank - 1)] + [2]
    spec = stage([1, 3, *[5] * rank], strides, strides, group=draw.choice([1, 2, 8]))
    spec.last = convolved(L.Scale(spec.second, filler=GAUSSIAN), 1, 2)  # strides multiply
    whole, thin = loaded(spec), loaded(spec, keep=[])
    for own, other in zip(thin.parameters, whole.parameters, strict=True):
        own.blob.values.write(other.blob.values.read())
    for _ in range(6):
        shape = draw.choice([1, 2]), 3, *(draw.randint(1, 11) for _ in range(rank))
        image = np.random.default_rng(seed).standard_normal(shape)
        for net in whole, thin:
            net.blobs["data"].reshape(*shape)
            net.blobs["data"].values.write(image.ravel())
            net.forward()
        for name in "first", "last":
            assert relative_error(thin.blobs[name].data, whole.blobs[name].data) < 1e-5
