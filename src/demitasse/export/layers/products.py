"""Layers that multiply by learned weights."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from demitasse.export.builder import INT64, Value
from demitasse.export.quantization import rounded, weights_in_bytes
from demitasse.export.site import Site, converts
from demitasse.layers.geometry import Geometry
from demitasse.layers.inner_product import LENGTH_EPSILON
from demitasse.ops import Grid


def _window(geometry: Geometry) -> dict[str, list[int]]:
    size, stride, pad, dilation = (
        list(values) or [default] for values, default in zip(geometry, (1, 1, 0, 1))
    )
    return {"kernel_shape": size, "strides": stride, "pads": pad * 2, "dilations": dilation}


def _on_images(site: Site, x: Value, axis: int, apply: Callable[[Value], Value]) -> Value:
    """ONNX wants one axis before the channels, and at least one after them."""
    after = site.rank - axis - 1
    if axis == 1 and after:
        return apply(x)
    y = apply(x.reshape(-1, x.sizes(axis), *[1] * (not after)))
    return y.reshape(x.sizes(0, axis), y.sizes(1, 2 + after))


@converts("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution")
def convolution(site: Site, *bottom: Value) -> list[Value]:
    layer, window = site.layer, _window(site.layer.geometry)
    shape = *layer.blobs[0].shape[:2], *window["kernel_shape"]
    parameters = [weights_in_bytes(site) if layer.integer_filters else site.parameter(0, "weights", shape)]
    parameters += [site.parameter(1, "bias") for _ in layer.blobs[1:]]
    kind = "ConvTranspose" if layer.type == "Deconvolution" else "Conv"

    def apply(grid: Grid | None, images: Value) -> Value:
        return rounded(images, grid).op(kind, *parameters, group=layer.filters.groups, **window)

    grids = layer.grids if layer.integer_filters else [None] * len(bottom)
    return [_on_images(site, x, layer.axis, partial(apply, grid)) for x, grid in zip(bottom, grids)]


@converts("Im2col")
def im2col(site: Site, x: Value) -> Value:
    axis = site.axis(site.spec.convolution_param.axis)
    window = _window(Geometry.read(site.spec.convolution_param, site.rank - axis - 1))
    size, channels = window["kernel_shape"], site.shape()[axis]
    one_tap_each = np.tile(np.eye(math.prod(size)), (channels, 1)).reshape(-1, 1, *size)
    return _on_images(site, x, axis, lambda images: images.op("Conv", one_tap_each, group=channels, **window))


@converts("InnerProduct")
def inner_product(site: Site, x: Value) -> Value:
    options = site.spec.inner_product_param
    axis = site.axis(options.axis)
    parameters = [
        weights_in_bytes(site, int(options.transpose))
        if site.layer.integer_filters
        else site.parameter(0, "weights")
    ]
    if options.normalize:
        parameters[0] /= (parameters[0].op("ReduceSumSquare", axes=[1]) + LENGTH_EPSILON).op("Sqrt")
    parameters += [site.parameter(1, "bias") for _ in site.layer.blobs[1:]]
    rows = x if (axis, site.rank) == (1, 2) else x.op("Flatten", axis=axis)
    y = rounded(rows, site.layer.integer_filters and site.layer.grids[0]).op(
        "Gemm", *parameters, transB=int(not options.transpose)
    )
    return y if axis == 1 else y.reshape(x.sizes(0, axis), options.num_output)


@converts("Embed")
def embed(site: Site, x: Value) -> Value:
    y = site.parameter(0, "weights").op("Gather", x.cast(INT64))
    return y + site.parameter(1, "bias") if site.spec.embed_param.bias_term else y
