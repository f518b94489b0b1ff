"""FlowNet's layers."""

import itertools

import numpy as np

from demitasse.export.builder import END, FLOAT, INT64, Value
from demitasse.export.site import Site, converts


def _cubic(distance: Value) -> Value:
    near = (distance * 1.5 - 2.5) * distance * distance + 1.0
    far = ((distance * -0.5 + 2.5) * distance - 4.0) * distance + 2.0
    return distance.op("Greater", 1.0).op("Where", far * distance.op("Less", 2.0).cast(FLOAT), near)


@converts("Resample")
def resample(site: Site, x: Value, like: Value | None = None) -> Value:
    """ONNX's Resize places and weighs its taps otherwise, so each axis is multiplied by a matrix."""
    graph, layer, old = site.graph, site.layer, x.sizes(2).cast(FLOAT)
    if like:
        new = like.sizes(2).cast(FLOAT)
    elif layer.size:
        new = graph.constant(np.array(layer.size, float))
    else:
        new = (old * layer.options.factor).op("Floor")
    steps = old / new
    shrinks = steps.op("ReduceMax").op("Greater", 1.0)
    spreads = shrinks.op("Where", steps, 1.0) if layer.options.antialias else graph.constant([1.0, 1.0])
    for at in (1, 0):
        step, shift = steps.op("Gather", [at]), steps.op("Gather", [1 - at])
        sources = graph.count_to(new.cast(INT64).op("Gather", at)) * step + shift * 0.5 - 0.5
        if layer.method == "NEAREST":
            nearest = (sources + 0.5).op("Floor").op("Max", 0.0).op("Min", old.op("Gather", [at]) - 1.0)
            x = x.op("Gather", nearest.cast(INT64), axis=2 + at)
            continue
        distance = (graph.count_to(x.size(2 + at)).reshape(-1, 1) - sources.reshape(1, -1)).op("Abs")
        distance /= spreads.op("Gather", [at])
        weights = _cubic(distance) if layer.method == "CUBIC" else (distance * -1.0 + 1.0).op("Relu")
        totals = weights.op("ReduceSum", [0])
        weights /= totals + totals.op("Equal", 0.0).cast(FLOAT)
        x = x.op("MatMul", weights) if at else weights.op("Transpose", perm=[1, 0]).op("MatMul", x)
    return x


@converts("Correlation")
def correlation(site: Site, first: Value, second: Value) -> Value:
    layer, options = site.layer, site.layer.options
    if options.pad:
        first, second = (x.op("Pad", [0, 0, options.pad, options.pad] * 2) for x in (first, second))

    def moved(x: Value, *by: int) -> Value:
        starts, stops = [layer.reach + move for move in by], [move - layer.reach or END for move in by]
        return x.op("Slice", starts, stops, [2, 3])

    still, most = moved(first, 0, 0), layer.reach // layer.step * layer.step
    planes = []
    for move in itertools.product(range(-most, most + 1, layer.step), repeat=2):
        terms = (still - moved(second, *move)).op("Abs") if layer.subtracts else still * moved(second, *move)
        planes.append(terms.op("ReduceMean", axes=[1]))
    y = site.graph.op("Concat", *planes, axis=1)
    if options.kernel_size == options.stride_1 == 1:
        return y
    return y.op("AveragePool", kernel_shape=[options.kernel_size] * 2, strides=[options.stride_1] * 2)
