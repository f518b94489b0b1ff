"""transform_param, applied on the device: colours, the mean, crop, mirror, rotation, erasing, scale."""

import dataclasses

import numpy as np

from demitasse import ops
from demitasse.data.image_source import Framing
from demitasse.data.paths import located
from demitasse.data.resampling import Cover, RandomBox, RandomSides
from demitasse.data.source import Array
from demitasse.errors import ModelError, concerning
from demitasse.formats import blobs, schema
from demitasse.formats.schema import Message
from demitasse.layers.augmentation import Augmentation, Distortion, Erasing, Rotation
from demitasse.layers.data_resizing import read_resizing
from demitasse.layers.ranges import within
from demitasse.ops import Tensor, describe

_LAST_OF_CAFFE, _FIRST_WITHOUT_EFFECT = 7, 27100  # numbers of the fields of transform_param
FOR_BOXES = "expand_param", "emit_constraint", "crop_h", "crop_w", "resize_params"
FOR_LABEL_MAPS = "scale_factors", "crop_height", "crop_width"
_ONLY_IN = dict.fromkeys(FOR_BOXES, "AnnotatedData") | dict.fromkeys(FOR_LABEL_MAPS, "ImageSegData")
_MOST_PAD = 1024
_STREAM = 2  # tells these random numbers from the others that a seed gives


def refuse_recipes(options: Message, besides: tuple[str, ...] = ()) -> None:
    """For the layers that know only Caffe's part of a TransformationParameter."""
    for field, _ in options.ListFields():
        if _LAST_OF_CAFFE < field.number < _FIRST_WITHOUT_EFFECT and field.name not in besides:
            layers = _ONLY_IN.get(field.name, "Data and ImageData")
            raise ModelError(f"{field.name} works only in {layers} layers")


def read_mean(options: Message) -> Array:
    """The mean of a TransformationParameter, as channels x height x width. Any of these may be 1."""
    if not options.HasField("mean_file"):
        return np.array(list(options.mean_value) or [0], np.float32).reshape(-1, 1, 1)
    if options.mean_value:
        raise ModelError("give mean_file or mean_value, not both")
    mean = blobs.read_blob(located(options.mean_file))
    if mean.shape[:-3] not in ((), (1,)) or mean.ndim < 3:
        raise ModelError(f"{options.mean_file}: a mean is one image, not {describe(mean.shape)}")
    return mean.reshape(mean.shape[-3:])


def check_channels(mean: Array, channels: int) -> None:
    if len(mean) not in (1, channels):
        raise ModelError(f"the mean has {len(mean)} channels, but the images have {channels}")


def _cropped(
    n: int, c: int, y: int, x: int, images: ops.Array, draws: ops.Array, height: int, width: int, mirror: bool
) -> float:
    top = int(draws[n, 0] * (images.shape[2] - height + 1))
    left = int(draws[n, 1] * (images.shape[3] - width + 1))
    if mirror and draws[n, 2] < 0.5:
        return images[n, c, top + y, left + width - 1 - x]
    return images[n, c, top + y, left + x]


def _read_scale(options: Message) -> Array:
    if options.scale_value and options.HasField("scale"):
        raise ModelError("give scale or scale_value, not both")
    if not np.isfinite(list(options.scale_value)).all():
        raise ModelError(f"each scale_value must be finite, not {list(options.scale_value)}")
    return np.array(list(options.scale_value) or [options.scale], np.float32).reshape(-1, 1, 1)


def _read_augmentations(options: Message) -> list[Augmentation]:
    found: list[Augmentation] = []
    for kind in Distortion, Rotation, Erasing:
        if options.HasField(kind.field) and getattr(options, kind.field) != 0:
            with concerning("transform_param" if kind is Rotation else kind.field):
                found.append(kind(options))
    return found


class Transformer:
    def __init__(self, options: Message, phase: int) -> None:
        if options.force_color and options.force_gray:
            raise ModelError("give force_color or force_gray, not both")
        for field, _ in options.ListFields():
            if field.name in _ONLY_IN:
                raise ModelError(f"{field.name} works only in {_ONLY_IN[field.name]} layers")
        pad = int(within(options, "pad", 0, _MOST_PAD))
        for name in "mean_file", Distortion.field, Rotation.field, Erasing.field:
            if pad and options.HasField(name):
                raise ModelError(f"give pad or {name}, not both")
        self.color = True if options.force_color else False if options.force_gray else None
        self._options, trains = options, phase == schema.TRAIN
        self._mean, self._scale = read_mean(options), _read_scale(options)
        if options.bgr2rgb and options.HasField("mean_file"):  # which was computed from the images as stored
            self._mean = self._mean[::-1]
        resizing = read_resizing(options, trains)
        if (
            isinstance(resizing, RandomSides)
            and options.HasField("mean_file")
            and (crop := options.crop_size)
        ):
            top, left = (max(side - crop, 0) // 2 for side in self._mean.shape[1:])  # as in NVIDIA's fork
            self._mean = self._mean[:, top : top + crop, left : left + crop]
        is_cropped = isinstance(resizing, Cover | RandomBox | RandomSides)
        if pad and isinstance(resizing, Cover) and not options.HasField("random_aspect_ratio_param"):
            resizing, is_cropped = (
                dataclasses.replace(resizing, crop=None),
                False,
            )  # the border needs the rest
        self.framing = Framing(
            crop=options.crop_size,
            random=bool(options.crop_size) and trains and not is_cropped,
            mean_shape=self._mean.shape if options.HasField("mean_file") else None,
            resizing=resizing,
            pad=pad,
        )
        self.is_random = self.framing.random or options.mirror
        self.augmentations = _read_augmentations(options) * trains

    def choose(self, numbers: range, seed: int) -> Array:
        """The augmentations' rows. A record's column depends only on its number and the seed."""
        width = sum(item.uniforms for item in self.augmentations)
        bits = np.random.PCG64([seed, _STREAM]).advance(numbers.start * width)
        drawn = bits.random_raw((len(numbers) * numbers.step, width))[:: numbers.step]
        uniforms = (drawn.T >> np.uint64(40)) / 2**24  # so that each is still below 1 in float32
        rows = []
        for item in self.augmentations:
            rows += item.choose(uniforms[: item.uniforms])
            uniforms = uniforms[item.uniforms :]
        return np.array(rows, np.float32)

    def _augmented(self, kind: type[Augmentation], images: Tensor, choices: Tensor) -> Tensor:
        start = 0
        for item in self.augmentations:
            if isinstance(item, kind):
                with concerning(kind.field):
                    return item.apply(images, choices.slice(0, start, start + item.rows))
            start += item.rows
        return images

    def _scaled(self, images: Tensor) -> Tensor:
        return images * (ops.table(self._scale) if len(self._scale) > 1 else self._scale.item())

    def _bordered(self, pixels: Tensor, key: Tensor) -> Tensor:
        """As in Intel's fork, the border keeps its pixels, but for the row and the column after the image."""
        count, _, height, width = pixels.shape
        down, across = (ops.positions(pixels.shape, axis) - self.framing.pad for axis in (2, 3))
        rows, columns = (side - 2 * self.framing.pad for side in (height, width))
        values = self._scaled(pixels - ops.table(self._mean))
        values = ops.round_to_even(values) if self._options.mean_value else values
        images = ops.where(
            (down >= 0) * (down <= rows) * ((across >= 0) * (across <= columns)), values, pixels
        )
        draws = ops.noise((count, 3), key)
        return ops.compute(_cropped, images.shape, images, draws, height, width, int(self._options.mirror))

    def apply(self, images: Tensor, key: Tensor, choices: Tensor, part: Tensor | None = None) -> Tensor:
        """`key` chooses the crop and the mirror, as in `ops.noise`. `choices` are from `choose`.

        Only the `part` is distorted, if one is given.
        """
        count, channels, height, width = images.shape
        check_channels(self._mean, channels)
        if len(self._scale) not in (1, channels):
            raise ModelError(f"scale_value has {len(self._scale)} channels, but the images have {channels}")
        distorted = self._augmented(Distortion, images, choices)
        images = distorted if part is None or distorted is images else ops.where(part, distorted, images)
        if self._options.bgr2rgb:
            if channels not in (1, 3):
                raise ModelError(f"bgr2rgb needs images of 3 channels, not {channels}")
            images = ops.concatenate([images.slice(1, at, at + 1) for at in reversed(range(channels))], 1)
        if self.framing.pad:
            return self._bordered(images, key)
        if self._mean.any():
            images = images - ops.table(self._mean)
        if crop := self.framing.crop:
            if not self.framing.random:
                top, left = (height - crop) // 2, (width - crop) // 2
                images = images.slice(2, top, top + crop).slice(3, left, left + crop)
            height = width = crop
        if self.is_random:
            draws = ops.noise((count, 3), key)
            shape = count, channels, height, width
            images = ops.compute(_cropped, shape, images, draws, height, width, int(self._options.mirror))
        images = self._augmented(Erasing, self._augmented(Rotation, images, choices), choices)
        return self._scaled(images)
