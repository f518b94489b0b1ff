"""How positions in one top of a NetSpec correspond to those in another, and the Crop that aligns the two.

A map is (axis, scale, shift): a position x becomes scale * x + shift on each axis after `axis`.
Its axis is None if it leaves all positions as they are.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from caffe.net_spec import Function, Top, layers
from demitasse.errors import ModelError

__all__ = [
    "PASS_THROUGH_LAYERS",
    "AxisMismatchException",
    "UndefinedMapException",
    "compose",
    "conv_params",
    "coord_map",
    "coord_map_from_to",
    "crop",
    "crop_params",
    "inverse",
]

Map = tuple[int | None, Any, Any]

PASS_THROUGH_LAYERS = [
    "AbsVal", "BatchNorm", "Bias", "BNLL", "Clip", "Dropout", "Eltwise", "ELU", "Exp", "Log", "LRN", "MVN",
    "Power", "PReLU", "ReLU", "ReLU6", "Scale", "Sigmoid", "Split", "Swish", "TanH", "Threshold",
]  # fmt: skip
_IDENTITY: Map = (None, 1, 0)


class UndefinedMapException(ModelError):
    """A layer's tops have no positions that correspond to its bottoms'."""


class AxisMismatchException(ModelError):
    """Two maps count positions from different axes."""


class _ImpossibleCropError(ModelError, AssertionError):
    """Caffe asserts that a crop is possible, so scripts catch AssertionError."""


def _sizes(fields: Mapping[str, Any], name: str, stem: str, default: int | None) -> Any:
    if f"{stem}_h" in fields or f"{stem}_w" in fields:
        return np.array([fields.get(f"{stem}_h", default), fields.get(f"{stem}_w", default)])
    if name not in fields and default is None:
        raise UndefinedMapException(f"a layer without {name} maps no positions")
    return np.array(fields.get(name, default), ndmin=1)


def conv_params(fn: Function) -> tuple[int, Any, Any, Any]:
    """The axis, stride, dilated kernel size and padding of a convolution or pooling layer."""
    fields = fn.params | fn.params.get("convolution_param", {}) | fn.params.get("pooling_param", {})
    extent = (_sizes(fields, "kernel_size", "kernel", None) - 1) * fields.get("dilation", 1) + 1
    return (
        fields.get("axis", 1),
        _sizes(fields, "stride", "stride", 1),
        extent,
        _sizes(fields, "pad", "pad", 0),
    )


def crop_params(fn: Function) -> tuple[int, Any]:
    """The axis and offsets of a Crop layer."""
    fields = fn.params | fn.params.get("crop_param", {})
    return fields.get("axis", 2), np.array(fields.get("offset", 0), ndmin=1)


def coord_map(fn: Function) -> Map:
    """From a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        axis, offset = crop_params(fn)
        return axis - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"{fn.type_name} maps no positions")
    axis, stride, extent, pad = conv_params(fn)
    to_larger = axis, stride, (extent - 1) / 2 - pad
    return to_larger if fn.type_name == "Deconvolution" else inverse(to_larger)


def compose(base_map: Map, next_map: Map) -> Map:
    """`next_map`, and then `base_map`."""
    (axis, scale, shift), (next_axis, next_scale, next_shift) = base_map, next_map
    if None not in (axis, next_axis) and axis != next_axis:
        raise AxisMismatchException(f"one map starts after axis {axis}, and the other after {next_axis}")
    return next_axis if axis is None else axis, scale * next_scale, scale * next_shift + shift


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _ancestors(top: Top) -> Iterator[tuple[Top, Map]]:
    """The top and those below it, the nearest first, each with the map from there to `top`."""
    maps, queue = {top: _IDENTITY}, [top]
    for current in queue:
        yield current, maps[current]
        try:
            below = compose(maps[current], coord_map(current.fn))
        except UndefinedMapException:
            continue
        # The second bottom of a Crop gives only a shape.
        for bottom in current.fn.inputs[: 1 if current.fn.type_name == "Crop" else None]:
            if bottom not in maps:
                maps[bottom] = below
                queue.append(bottom)


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """The map between two tops that come from a common one."""
    to_source = dict(_ancestors(top_from))
    for ancestor, to_target in _ancestors(top_to):
        if ancestor in to_source:
            return compose(to_target, inverse(to_source[ancestor]))
    raise RuntimeError("the two tops are not connected by layers that map positions")


def crop(top_from: Top, top_to: Top) -> Any:
    """The top of a Crop layer that cuts `top_from` to lie exactly on `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = np.round(-np.atleast_1d(shift))
    if not np.allclose(scale, 1):
        raise _ImpossibleCropError(f"the tops differ in scale by {scale}, which a crop cannot mend")
    if (offsets < 0).any() or not np.allclose(offsets, -shift):
        raise _ImpossibleCropError(
            f"a crop needs whole offsets that are not negative, but they would be {-shift}"
        )
    fields = {"axis": 2 if axis is None else axis + 1, "offset": offsets.astype(int).tolist()}
    return layers.Crop(top_from, top_to, crop_param=fields)
