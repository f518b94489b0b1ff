"""Layers that divide by a statistic."""

from collections.abc import Iterable

import numpy as np

from demitasse.errors import ModelError
from demitasse.export.builder import Value
from demitasse.export.site import Site, converts
from demitasse.formats import schema
from demitasse.layers.forks.batch_norm import SegNetBN


def _moments(x: Value, axes: Iterable[int]) -> tuple[Value, Value]:
    axes = list(axes)
    mean = x.op("ReduceMean", axes=axes)
    centred = x - mean
    return mean, (centred * centred).op("ReduceMean", axes=axes)


def _by_batch(site: Site, x: Value, eps: float) -> tuple[Value, Value, Value]:
    """The bottom normalised with its own mean and variance, and those."""
    mean, variance = _moments(x, [0, *range(2, site.rank)])
    return (x - mean) / (variance + eps).op("Sqrt"), mean, variance


@converts("BatchNorm")
def batch_norm(site: Site, x: Value) -> Value:
    layer, eps = site.layer, site.layer.options.eps
    if not layer.uses_stored:
        if layer.options.stats_batch_size:
            raise ModelError("stats_batch_size belongs to training")
        y = _by_batch(site, x, eps)[0]
        return y * site.per_channel(3, "scale") + site.per_channel(4, "bias") if layer.scales else y
    count = site.values(2).item()
    mean, variance = (site.values(index) * (1 / count if count else 0) for index in (0, 1))
    scale, bias = map(site.values, (3, 4)) if layer.scales else (np.ones_like(mean), np.zeros_like(mean))
    if site.rank == 1:
        return (x - mean) * (scale / np.sqrt(variance + eps)) + bias
    named = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    return x.op("BatchNormalization", *map(site.graph.constant, named.values(), named), epsilon=eps)


@converts("BN")
def bn(site: Site, x: Value) -> list[Value]:
    if site.layer.uses_batch:
        x, *moments = _by_batch(site, x, site.layer.eps)
        moments = [moment.reshape(1, -1, 1, 1) for moment in moments[: len(site.spec.top) - 1]]
    elif isinstance(site.layer, SegNetBN):
        moments = [site.graph.constant(np.zeros_like(site.values(0))) for _ in site.spec.top[1:]]
    else:
        words = enumerate(("scale", "bias", "mean", "variance"))
        parameters = [site.parameter(index, word, (-1,)) for index, word in words]
        return [x.op("BatchNormalization", *parameters, epsilon=site.layer.eps)]
    return [x * site.per_channel(0, "scale") + site.per_channel(1, "bias"), *moments]


@converts("MVN")
def mvn(site: Site, x: Value) -> Value:
    options = site.spec.mvn_param
    x = x.with_axes(range(site.rank, 4))
    mean, variance = _moments(x, range(1 if options.across_channels else 2, max(site.rank, 4)))
    return (x - mean) / (variance.op("Sqrt") + options.eps) if options.normalize_variance else x - mean


@converts("LRN")
def lrn(site: Site, x: Value) -> Value:
    options, size = site.spec.lrn_param, site.spec.lrn_param.local_size
    if schema.enum_name(options, "norm_region") == "ACROSS_CHANNELS":
        return x.op("LRN", size=size, alpha=options.alpha, beta=options.beta, bias=options.k)
    window = {"kernel_shape": [size] * (site.rank - 2), "pads": [size // 2] * 2 * (site.rank - 2)}
    mean_square = (x * x).op("AveragePool", **window, count_include_pad=1)
    return x * (mean_square * options.alpha + 1.0).op("Pow", -options.beta)


@converts("Normalize")
def normalize(site: Site, x: Value) -> Value:
    options = site.layer.options
    squares = x.op("ReduceSumSquare", axes=list(range(1, site.rank if options.across_spatial else 2)))
    unit = x / (squares + options.eps).op("Sqrt")
    if site.layer.blobs:
        return unit * site.per_channel(0, "scale")
    return unit.with_axes(range(site.rank, site.rank + site.layer.added_axes(site.rank)))


@converts("Softmax")
def softmax(site: Site, x: Value) -> Value:
    return x.op("Softmax", axis=site.axis(site.spec.softmax_param.axis))
