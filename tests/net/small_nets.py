"""Tiny nets for tests of what surrounds the arithmetic."""

import time

import caffe
from caffe import layers as L
from demitasse.net.loading import load_net

GAUSSIAN = {"type": "gaussian"}


def product(x, outputs=3, **fields):
    return L.InnerProduct(x, num_output=outputs, weight_filler=GAUSSIAN, bias_filler=GAUSSIAN, **fields)


def perceptron(head="head", outputs=3):
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [2, 3]})
    spec.hidden = product(spec.data)
    spec.squashed = L.TanH(spec.hidden)
    spec.score = product(spec.squashed, outputs, name=head)
    return spec


def fully_convolutional():
    """The layers of MTCNN's first net."""
    spec, learned = caffe.NetSpec(), {"weight_filler": {"type": "msra"}, "bias_filler": GAUSSIAN}
    spec.data = L.Input(shape={"dim": [1, 3, 12, 12]})
    spec.conv1 = L.Convolution(spec.data, num_output=10, kernel_size=3, **learned)
    spec.relu1 = L.PReLU(spec.conv1, in_place=True)
    spec.pool = L.Pooling(spec.relu1, kernel_size=2, stride=2)
    spec.conv2 = L.Convolution(spec.pool, num_output=16, kernel_size=3, **learned)
    spec.relu2 = L.PReLU(spec.conv2, in_place=True)
    spec.boxes = L.Convolution(spec.relu2, num_output=4, kernel_size=1, **learned)
    spec.scores = L.Convolution(spec.relu2, num_output=2, kernel_size=1, **learned)
    spec.prob = L.Softmax(spec.scores)
    return spec


def written(spec, path, header=""):
    path.write_text(header + str(spec.to_proto()), encoding="utf-8")
    return path


def loaded(spec, phase=caffe.TEST, **options):
    return load_net(spec.to_proto(), phase, **options)


def until(call, is_done):
    """Repeat a call until the work that goes on beside it is done. Returns the number of calls."""
    end, calls = time.monotonic() + 300, 0
    while not calls or not is_done():
        assert time.monotonic() < end
        call()
        calls += 1
    return calls
