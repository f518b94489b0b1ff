"""Classifying whole images."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from caffe import io
from caffe._net_on_images import NetOnImages
from caffe.io import Values
from demitasse.errors import ModelError
from demitasse.formats.files import FilePath
from demitasse.formats.schema import TEST, TRAIN

__all__ = ["Classifier"]


class Classifier(NetOnImages):
    """Images are resized to `image_dims`, by default the net's input size, and then cropped to that size.

    The other arguments are those of `io.Transformer`.
    """

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        image_dims: Sequence[int] | int | None = None,
        mean: Values | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        *,
        device: str | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap, device)
        self.crop_dims: Any = np.array(self.blobs[self.inputs[0]].shape[2:])
        if isinstance(image_dims, int):  # scripts pass a phase here, as they do to Net
            image_dims = None if image_dims in (TRAIN, TEST) else (image_dims, image_dims)
        self.image_dims = self.crop_dims if image_dims is None or not len(image_dims) else image_dims

    def predict(self, inputs: Iterable[Values], oversample: bool = True) -> Values:
        """The net's first output for each image of height x width x channels.

        With `oversample` it is the mean over ten crops, and without it that of the centre.
        """
        if (self.crop_dims > self.image_dims[:2]).any():
            raise ModelError(
                f"image_dims {self.image_dims} is smaller than the net's input, {self.crop_dims}"
            )
        images = [io.resize_image(image, tuple(self.image_dims)) for image in inputs]
        if oversample:
            scores = self._first_output(io.oversample(images, self.crop_dims))
            return scores.reshape(len(images), 10, -1).mean(1)
        (y, x), (height, width) = (self.image_dims[:2] - self.crop_dims) // 2, self.crop_dims
        return self._first_output(image[y : y + height, x : x + width] for image in images)
