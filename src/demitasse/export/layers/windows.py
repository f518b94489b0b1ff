"""Layers that pool or resize images."""

import numpy as np

from demitasse.errors import ModelError
from demitasse.export.builder import END, FLOAT, INT64, Value
from demitasse.export.site import Site, converts
from demitasse.formats import schema
from demitasse.layers.forks.upsample import Unpooling
from demitasse.ops import Window


def _pool(site: Site, x: Value, window: Window, round_up: bool = True) -> list[Value]:
    """Runtimes disagree on `ceil_mode`. More padding at the end gives Caffe's sizes for every input."""
    graph, method, pad = site.graph, site.layer.pool, list(window.pad)
    ends = [min(p + (s - 1) * round_up, k - 1) for k, s, p in zip(window.size, window.stride, pad)]
    geometry = {"kernel_shape": window.size, "strides": window.stride}

    def average(x: Value) -> Value:
        if ends == pad:
            return x.op("AveragePool", **geometry, pads=pad * 2, count_include_pad=1)
        # Caffe's divisor counts the padding, but not what hangs over it.
        padded = x.op("Pad", [0, 0, *pad] * 2) if any(pad) else x
        return padded.op("AveragePool", **geometry, pads=[0] * len(pad) + np.subtract(ends, pad).tolist())

    if method == "MAX":
        tops = graph.ops("MaxPool", len(site.spec.top), x, **geometry, pads=pad + ends)
        tops[1:] = [places.op("Mod", x.sizes(2).op("ReduceProd")).cast(FLOAT) for places in tops[1:]]
    elif method == "AVE":
        tops = [average(x)]
    elif site.layer.phase == schema.TRAIN:
        raise ModelError("with phase: TRAIN it draws random numbers")
    else:
        mean = average(x)
        tops = [mean.op("Greater", 0.0).op("Where", average(x * x) / mean, 0.0)]
    if round_up and not any(pad) and np.greater(window.stride, window.size).any():
        # The last window can then lie wholly outside the image, which ONNX does not allow.
        counts = (x.sizes(2) + np.subtract(window.stride, window.size) - 1) / window.stride + 1
        longer, axes = [0] * (site.rank + 2) + [1] * window.rank, np.arange(2, site.rank)
        tops = [
            y.op("Pad", longer, empty).op("Slice", pad, counts, axes) for y, empty in zip(tops, (0.0, -1.0))
        ]
    return tops


@converts("Pooling")
def pooling(site: Site, x: Value) -> list[Value]:
    options, method = site.spec.pooling_param, site.layer.pool
    if not options.global_pooling:
        return _pool(site, x, site.layer.window(site.shape()), site.layer.round_up)
    if method == "STOCHASTIC":
        raise ModelError("global_pooling has no STOCHASTIC form there")
    tops = [x.op("GlobalMaxPool" if method == "MAX" else "GlobalAveragePool")]
    if len(site.spec.top) > 1:
        tops.append(x.reshape(0, 0, -1).op("ArgMax", axis=2).cast(FLOAT).with_axes(range(3, site.rank)))
    return tops


@converts("SPP")
def spatial_pyramid(site: Site, x: Value) -> Value:
    levels = [_pool(site, x, window)[0] for window in site.layer.windows(site.shape())]
    return site.graph.op("Concat", *(y.op("Flatten") for y in levels), axis=1) if levels[1:] else levels[0]


@converts("Upsample")
def upsample(site: Site, x: Value, mask: Value | None = None) -> Value:
    graph, layer = site.graph, site.layer
    if not isinstance(layer, Unpooling):
        scales = np.array([1, 1, layer.scale, layer.scale], float)
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return x.op("Resize", None, scales, mode="nearest", **rule)  # OpenCV has no default mode
    assert mask
    sizes = x.sizes() * [1, 1, *layer.factors] + [0, 0, *layer.addends]
    planes, places, values = (
        item.reshape(0, 0, -1) for item in (graph.full(sizes, 0.0), mask.cast(INT64), x)
    )
    return planes.op("ScatterElements", places, values, axis=2).reshape(sizes)


@converts("Interp")
def interp(site: Site, x: Value, like: Value | None = None) -> Value:
    options = site.spec.interp_param
    if options.pad_beg or options.pad_end:
        x = x.op("Slice", [-options.pad_beg] * 2, [options.pad_end or END] * 2, [2, 3])
    if like:
        size = [like.sizes(2)]
    else:
        size = site.layer.size or [(x.sizes(2) - 1) / options.shrink_factor * options.zoom_factor + 1]
    sizes = site.graph.join(x.sizes(0, 2), *size)
    return x.op("Resize", None, None, sizes, mode="linear", coordinate_transformation_mode="align_corners")
