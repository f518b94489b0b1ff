"""The data layers of SegNet, DeepLab and HED, whose labels are images too."""

import math
from typing import Any

from demitasse import ops
from demitasse.data import images
from demitasse.data.paths import located
from demitasse.data.segmentations import LabelMapSource, Pair, View, read_labelled, read_pairs
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.formats.upgrade import TRANSFORM_FIELDS
from demitasse.layers.data import Reading, checked
from demitasse.layers.data_transform import FOR_LABEL_MAPS, check_channels, read_mean, refuse_recipes
from demitasse.layers.layer import Trace
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Tensor, describe


def _size(options: Message, height: str, width: str) -> images.Size | None:
    size = getattr(options, height), getattr(options, width)
    if not any(size):
        return None
    if not all(size):
        raise ModelError(f"give both {height} and {width}, or neither")
    images.check_size(*size)
    return size


class _LabelMapData(Reading):
    tops: tuple[int, float] = (2, 2)

    def _crop(self, options: Message) -> images.Size | None:
        """From crop_height and crop_width in `options`, or else from crop_size."""
        sides, square = _size(options, "crop_height", "crop_width"), self.spec.transform_param.crop_size
        if sides and square:
            raise ModelError("give crop_size, or crop_height and crop_width, not both")
        return sides or _size(self.spec.transform_param, "crop_size", "crop_size")

    def _pairs(self, options: Message) -> list[Pair]:
        return read_pairs(located(options.source), located(options.root_folder))

    def _start(self, options: Message, **view: Any) -> None:
        self.mean = read_mean(self.spec.transform_param)
        size = _size(checked(options), "new_height", "new_width")
        source = LabelMapSource(
            self._pairs(options), View(color=options.is_color, size=size, **view), options.shuffle
        )
        self.position = self.seed % (options.rand_skip or 1)
        self.start(source, options.batch_size)

    def forward(self, trace: Trace) -> list[Tensor]:
        planes, sizes = super().forward(trace)
        channels = planes.shape[1] - 2
        pixels, labels, is_inside = (
            planes.slice(1, *ends)
            for ends in ((0, channels), (channels, channels + 1), (channels + 1, channels + 2))
        )
        check_channels(self.mean, channels)
        if self.mean.shape[1:] not in ((1, 1), pixels.shape[2:]):
            raise ModelError(
                f"the mean_file is {describe(self.mean.shape)}, not {describe(pixels.shape[1:])}"
            )
        pixels = ops.where(is_inside, (pixels - ops.table(self.mean)) * self.spec.transform_param.scale, 0)
        return [pixels, labels, sizes]


@register("DenseImageData")
class DenseImageData(_LabelMapData):
    """Images and their maps of labels, from a list of pairs of files. From SegNet."""

    def setup(self) -> None:
        options, transform = self.spec.dense_image_data_param, self.spec.transform_param
        refuse_recipes(transform)
        self.warn_of_unused(options, ["mean_file"], "Move it to transform_param.")
        crop, self.step = self._crop(options), int(within(options, "label_divide_factor", 1))
        sides = options.new_height, options.new_width
        if self.step > 1 and (crop or any(not side or side % self.step for side in sides)):
            raise ModelError(
                "label_divide_factor needs a new_height and a new_width that it divides, and no crop"
            )
        self._start(options, label_step=self.step, crop=crop, mirror=options.mirror or transform.mirror)

    def forward(self, trace: Trace) -> list[Tensor]:
        pixels, labels = super().forward(trace)[:2]
        count, _, height, width = labels.shape
        blocks = labels.reshape(count, height // self.step, self.step, width // self.step, self.step)
        corners = blocks.slice(2, 0, 1).slice(4, 0, 1)
        return [pixels, corners.reshape(count, 1, height // self.step, width // self.step)]


@register("ImageLabelmapData")
class ImageLabelmapData(_LabelMapData):
    """Images and their maps of edges, which are 1 from a gray of 128 on, and else 0. From HED."""

    def setup(self) -> None:
        options, transform = self.spec.image_data_param, self.spec.transform_param
        refuse_recipes(transform)
        self.warn_of_unused(options, TRANSFORM_FIELDS, "Move it to transform_param.")
        self._start(options, blends_labels=True, crop=self._crop(transform), mirror=transform.mirror)

    def forward(self, trace: Trace) -> list[Tensor]:
        pixels, labels, _ = super().forward(trace)
        faint = labels / 255 if self.spec.image_data_param.keep_faint_edges else 0
        return [pixels, ops.where(labels >= 128, 1, faint)]


@register("ImageSegData")
class ImageSegData(_LabelMapData):
    """Images and their maps of labels, scaled at random and padded to the crop. From DeepLab.

    A third top has each image's height and width, up to those of the crop.
    """

    tops = (2, 3)

    def _pairs(self, options: Message) -> list[Pair]:
        path, root, kind = (
            located(options.source),
            located(options.root_folder),
            schema.enum_name(options, "label_type"),
        )
        if kind == "IMAGE":
            return read_labelled(path, root)
        return read_pairs(path, root, options.ignore_label if kind == "NONE" else None)

    def setup(self) -> None:
        options, transform = self.spec.image_data_param, self.spec.transform_param
        refuse_recipes(transform, besides=FOR_LABEL_MAPS)
        self.warn_of_unused(options, TRANSFORM_FIELDS, "Move it to transform_param.")
        if not all(0 < factor < math.inf for factor in transform.scale_factors):
            raise ModelError(f"scale_factors must be finite and above 0, not {list(transform.scale_factors)}")
        self._start(
            options,
            factors=tuple(transform.scale_factors),
            crop=self._crop(transform),
            padding_label=int(within(options, "ignore_label", 0, 255)),
            is_centred=self.phase != schema.TRAIN,
            mirror=transform.mirror,
        )
