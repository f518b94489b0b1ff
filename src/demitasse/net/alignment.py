"""The offsets at which a Crop's two bottoms line up. The forks of HED and of the first FCNs work them out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.layers import registry
from demitasse.layers.geometry import Geometry
from demitasse.log import log

_CROPS = "Crop", "AutoCrop"
_CONVOLUTIONS = ("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution")
# Their tops' pixels lie on those of their first bottom.
_IN_LINE = (
    "AbsVal", "BatchNorm", "Bias", "BN", "BNLL", "Clip", "Dropout", "Eltwise", "ELU", "Exp", "Log",
    "LRN", "Mish", "MVN", "Normalize", "Power", "PReLU", "ReLU", "ReLU6", "Scale", "SeLu", "SeLU", "SELU",
    "SeLuDropout", "SeLUDropout", "Sigmoid", "Softmax", "Split", "Swish", "TanH", "Threshold",
)  # fmt: skip

Pair = NDArray[np.float64]  # down and across


class _Grid(NamedTuple):
    """A blob's pixel p has its centre at `step * p + start` in the blob `source`."""

    source: str
    step: Pair
    start: Pair


def _window(spec: Message) -> tuple[Pair, Pair] | None:
    """The stride, and the centre of the first window."""
    if spec.type in _CONVOLUTIONS and spec.convolution_param.axis == 1:
        try:
            size, stride, pad, dilation = np.array(Geometry.read(spec.convolution_param, 2), float)
        except ModelError:  # it has other axes, or the net will refuse it
            return None
        return stride, (size - 1) * dilation / 2 - pad
    options = spec.pooling_param
    if spec.type != "Pooling" or options.global_pooling:
        return None
    size, stride, pad = (
        np.array([getattr(options, f"{stem}_{axis}") or getattr(options, name) for axis in "hw"], float)
        for stem, name in (("kernel", "kernel_size"), ("stride", "stride"), ("pad", "pad"))
    )
    return (stride, (size - 1) / 2 - pad) if stride.all() else None


def _after(spec: Message, grid: _Grid) -> _Grid | None:
    joins_channels = spec.type == "Concat" and spec.concat_param.axis == spec.concat_param.concat_dim == 1
    if spec.type in _IN_LINE + _CROPS or joins_channels:
        return grid
    if not (window := _window(spec)):
        return None
    stride, centre = window
    if spec.type == "Deconvolution":
        return _Grid(grid.source, grid.step / stride, grid.start - centre * grid.step / stride)
    return _Grid(grid.source, grid.step * stride, grid.start + centre * grid.step)


def _offsets(grid: _Grid, like: _Grid) -> list[int]:
    """None unless a crop can line the two up."""
    offsets = (like.start - grid.start) / grid.step
    whole = offsets.round()
    fits = grid.source == like.source and np.allclose(grid.step, like.step) and np.allclose(offsets, whole)
    return list(dict.fromkeys(map(int, whole))) if fits and 0 <= whole.min() <= whole.max() < 2**31 else []


def missing_offsets(definition: Message) -> Iterator[tuple[Message, list[int]]]:
    """Each Crop that has no offsets and needs some, given that those before it get theirs."""
    crops = set(_CROPS).difference(registry.bound)
    if all(spec.type not in crops for spec in definition.layer):
        return
    grids: dict[str, _Grid] = {}
    for spec in definition.layer:
        bottoms = [grids[name] for name in spec.bottom if name in grids]
        grid = _after(spec, bottoms[0]) if bottoms else None
        if grid and spec.type in crops:
            offsets = list(spec.crop_param.offset)
            if spec.crop_param.axis != 2 or len(bottoms) != 2 or len(offsets) > 2:
                grid = None
            elif offsets := offsets or _offsets(*bottoms):
                if not spec.crop_param.offset and (any(offsets) or spec.type == "AutoCrop"):
                    yield spec, offsets
                grid = grid._replace(start=grid.start + grid.step * offsets)
        source = spec.top[0] if spec.top else ""  # a data layer's labels lie on its images
        grids |= dict.fromkeys(spec.top, grid or _Grid(source, np.ones(2), np.zeros(2)))


def align(definition: Message) -> int:
    """Give the Crops their missing offsets. Returns how many there were."""
    found = list(missing_offsets(definition))
    for spec, offsets in found:
        spec.crop_param.offset[:] = offsets
    return len(found)


def check(definition: Message, path: str) -> None:
    if any(spec.type == "ImageLabelmapData" for spec in definition.layer):  # only HED's fork has it
        align(definition)
    for spec, offsets in list(missing_offsets(definition)):
        if spec.type == "AutoCrop":
            spec.crop_param.offset[:] = offsets
    found = [
        f"{' x '.join(map(str, offsets))} for {spec.top[0]!r}"
        for spec, offsets in missing_offsets(definition)
        if spec.top
    ]
    if found:
        log.warning(
            "Crop layers without offsets cut from the corner, as in Caffe, so their tops are displaced. "
            "Their bottoms line up at offsets of %s. If the net is from a fork that works those out, as "
            "HED's does, apply them with: demitasse upgrade_net_proto_text -align_crops %s "
            "aligned.prototxt. If the corner is meant, write crop_param { offset: 0 }.",
            ", ".join(found),
            path or "NET.prototxt",
        )
