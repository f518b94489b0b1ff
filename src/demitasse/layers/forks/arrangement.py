"""Layers that choose values, or put them in another order."""

import functools

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.forks.checks import image_size
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.registry import register
from demitasse.layers.shapes import Crop
from demitasse.ops import Shape, Tensor, describe


@register("Permute")
class Permute(Layer):
    """The axes in another `order`. Those not listed follow in their own order. From SSD."""

    in_place = False

    def setup(self, shape: Shape) -> None:
        listed = list(self.spec.permute_param.order)
        if len(set(listed)) != len(listed) or any(axis >= len(shape) for axis in listed):
            raise ModelError(f"order must name axes of {describe(shape)}, each once, not {listed}")
        self.order = listed + [axis for axis in range(len(shape)) if axis not in listed]

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        return x.transpose(*self.order)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        return diff.transpose(*map(self.order.index, range(diff.rank)))


@register("Transpose")
class Transpose(Permute):
    """The axes in the order of `dim`, which lists them all. From CTPN."""

    def setup(self, shape: Shape) -> None:
        self.order = list(self.spec.transpose_param.dim)
        if sorted(self.order) != list(range(len(shape))):
            raise ModelError(f"dim must name each axis of {describe(shape)} once, not {self.order}")


def _backwards(before: int, place: int, after: int, x: ops.Array) -> float:
    return x[before, x.shape[1] - 1 - place, after]


def _reversed(x: Tensor, axis: int) -> Tensor:
    shape = x.count(0, axis), x.shape[axis], x.count(axis + 1)
    return ops.compute(_backwards, shape, x.reshape(*shape)).reshape(*x.shape)


@register("Reverse")
class Reverse(Layer):
    """The values along an `axis`, last first. From CTPN."""

    in_place = False

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        return _reversed(x, x.axis(self.spec.reverse_param.axis))

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        return self.forward(trace, diff)


@register("Flip")
class Flip(Reverse):
    """Images mirrored from left to right, or as `flip_width` and `flip_height` say. From NormFace."""

    def setup(self, shape: Shape) -> None:
        options = self.spec.flip_param
        self.axes = [2] * options.flip_height + [3] * options.flip_width

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        image_size(x.shape)
        return functools.reduce(_reversed, self.axes, x)


@register("AutoCrop")
class AutoCrop(Crop):
    """A Crop at the offsets where its two bottoms line up. From RCF."""

    def setup(self, *bottom: Shape) -> None:
        if not self.spec.crop_param.offset:  # loading a net works them out
            raise ModelError(
                "the layers before it do not tell where its bottoms line up, at a whole pixel. "
                "Give crop_param { offset: ... }"
            )


def _shuffle(x: Tensor, groups: int) -> Tensor:
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups, x.count(2))
    return grouped.transpose(0, 2, 1, 3).reshape(*x.shape)


@register("ShuffleChannel")
class ShuffleChannel(Layer):
    """The channels seen as `group` rows, and read column by column. From ShuffleNet."""

    in_place = False

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        groups, channels = self.spec.shuffle_channel_param.group, x.shape[x.axis(1)]
        if not 0 < groups <= channels or channels % groups:
            raise ModelError(f"{channels} channels cannot be split into {groups} equal groups")
        return _shuffle(x, groups)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        return _shuffle(diff, diff.shape[1] // self.spec.shuffle_channel_param.group)


@register("CropCenter")
class CropCenter(Layer):
    """Takes its `crop_size` off both ends of each axis. From waifu2x."""

    in_place = False

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        margins = list(self.spec.crop_center_param.crop_size)
        if len(margins) != x.rank or any(m and 2 * m >= size for m, size in zip(margins, x.shape)):
            raise ModelError(
                f"give a crop_size for each axis of {describe(x.shape)}, below half its size, not {margins}"
            )
        for axis, margin in enumerate(margins):
            x = x.slice(axis, margin, x.shape[axis] - margin)
        return x

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        for axis, margin in enumerate(self.spec.crop_center_param.crop_size):
            diff = ops.pad(diff, axis, margin, margin)
        return diff
