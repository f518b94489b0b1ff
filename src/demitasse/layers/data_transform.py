"""transform_param, applied on the device: subtract the mean, crop, mirror, scale."""

import numpy as np

from demitasse import ops
from demitasse.data.image_source import Framing
from demitasse.data.paths import located
from demitasse.data.source import Array
from demitasse.errors import ModelError
from demitasse.formats import blobs, schema
from demitasse.formats.schema import Message
from demitasse.ops import Tensor, describe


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


class Transformer:
    def __init__(self, options: Message, phase: int) -> None:
        if options.force_color and options.force_gray:
            raise ModelError("give force_color or force_gray, not both")
        self.color = True if options.force_color else False if options.force_gray else None
        self._options = options
        self._mean = read_mean(options)
        self.framing = Framing(
            crop=options.crop_size,
            random=bool(options.crop_size) and phase == schema.TRAIN,
            mean_shape=self._mean.shape if options.HasField("mean_file") else None,
        )
        self.is_random = self.framing.random or options.mirror

    def apply(self, images: Tensor, key: Tensor) -> Tensor:
        """`key` chooses the random numbers, as in `ops.noise`."""
        count, channels, height, width = images.shape
        check_channels(self._mean, channels)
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
        return images * self._options.scale
