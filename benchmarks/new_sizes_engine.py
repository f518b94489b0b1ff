"""A user's program that runs a net on photos of any size. new_sizes.py starts it for each engine.

Each line of the input is a request. Real Caffe runs this file too, so it stays within Python 3.6.
"""

import json
import sys
import time

import numpy as np

import caffe

_PIXELS = np.random.RandomState(0).uniform(-1, 1, 3 * 480 * 640).astype(np.float32)


class Engine:
    """A photo is a list of sizes: those of its pyramid, or just its own."""

    def __init__(self, prototxt, weights, options):
        self._load = lambda: caffe.Net(prototxt, caffe.TEST, weights=weights, **options)
        self._net = self._load()

    def _forward(self, height, width, blobs=None):
        net, images = self._net, _PIXELS[: 3 * height * width].reshape(1, 3, height, width)
        net.blobs[net.inputs[0]].reshape(*images.shape)
        outputs = net.forward(blobs, **{net.inputs[0]: images})
        return [outputs[name].copy() for name in blobs or sorted(outputs)]

    def time(self, photos):
        times = []
        for photo in photos:
            start = time.perf_counter()
            for size in photo:
                self._forward(*size)
            times.append(time.perf_counter() - start)
        return times

    def tune(self, photo):
        for size in photo:
            self._forward(*size)
            self._net.tune()

    def save(self, sizes, path, afresh):
        """Which boxes a detector finds hangs on the rounding, so what it chooses them from stands in."""
        is_detector, arrays = self._net.layers[-1].type == "DetectionOutput", []
        blobs = list(self._net.bottom_names.values())[-1] if is_detector else None
        for height, width in sizes:
            self._net = self._load() if afresh else self._net
            arrays += self._forward(height, width, blobs)
        np.savez(path, *arrays)

    def megabytes(self):
        """The peak. That of `getrusage` would count the parent's."""
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) >> 10 for line in status if line.startswith("VmHWM"))


if __name__ == "__main__":
    engine = Engine(*json.loads(sys.argv[1]))
    for request in sys.stdin:
        method, *arguments = json.loads(request)
        print(json.dumps(getattr(engine, method)(*arguments)), flush=True)
