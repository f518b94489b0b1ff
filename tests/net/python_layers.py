import numpy as np

import caffe


class Double(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = 2 * bottom[0].data


class Exponential(Double):
    """Its gradient needs its own top."""

    def forward(self, bottom, top):
        top[0].data[...] = np.exp(bottom[0].data)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff * top[0].data


class Positives(caffe.Layer):
    """The size of its top depends on the data."""

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        found = bottom[0].data[bottom[0].data > 0]
        top[0].reshape(len(found))
        top[0].data[...] = found


class Gain(Double):
    def __init__(self, spec):  # as many do, it leaves out the base's
        self.calls = 0

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = float(self.param_str)

    def forward(self, bottom, top):
        self.calls += 1
        for source, target in zip(bottom, top):
            target.data[...] = source.data * self.blobs[0].data


class OfFastRCNN(Double):
    def setup(self, bottom, top):
        OfFastRCNN.seen = self.param_str_, str(self.phase), self.phase == caffe.TRAIN, [7, 8][self.phase]
