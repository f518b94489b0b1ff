"""Images, their preprocessing, and arrays to and from Caffe's messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from caffe._resampling import resize, zoom
from caffe.proto import caffe_pb2
from demitasse.errors import DataError, FileError, ModelError, suggestion
from demitasse.formats import blobs
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message
from demitasse.ops import describe

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "datum_to_array",
    "load_image",
    "oversample",
    "resize",
    "resize_image",
]

Values = NDArray[Any]

_LUMINANCE = (0.2125, 0.7154, 0.0721)  # of red, green and blue


@contextmanager
def _as_value_error() -> Iterator[None]:
    """A message whose values do not fill its shape is no fault of a file, and scripts catch ValueError."""
    try:
        yield
    except FileError as error:
        raise DataError(f"the message is no array: {error}") from None


def blobproto_to_array(blob: Message, return_diff: bool = False) -> Values:
    """The data, or the diff, of a BlobProto, as float64."""
    with _as_value_error():
        return blobs.decode_blob(blob.SerializeToString(), diff=return_diff).values.astype(np.float64)


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> Message:
    return blobs.array_to_blob(arr, diff)


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    return bytes(caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString())


def blobprotovector_str_to_arraylist(str: bytes) -> list[Values]:
    return [blobproto_to_array(blob) for blob in blobs.parse(caffe_pb2.BlobProtoVector, str).blobs]


def array_to_datum(arr: Values, label: int | None = None) -> Message:
    """A Datum from channels x height x width. It holds bytes if the array is uint8, and else floats."""
    return blobs.array_to_datum(arr, label)


def datum_to_array(datum: Message) -> Values:
    """Channels x height x width, as uint8 or float64."""
    with _as_value_error():
        values = blobs.datum_to_array(datum)
    return values.astype(np.uint8 if values.dtype == np.uint8 else np.float64)


def load_image(filename: FilePath | IO[bytes], color: bool = True) -> Values:
    """Height x width x 3 in RGB order, or x 1 without `color`, as float32 from 0 to 1."""
    from PIL import Image

    try:
        with Image.open(filename) as image:
            if image.mode.startswith(("I", "F")):
                pixels = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
            else:
                pixels = np.asarray(
                    image.convert("L" if image.mode in ("1", "L", "LA") else "RGBA"), np.float32
                )
                pixels /= 255
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FileError(f"{filename}: it cannot be read as an image: {error}") from None
    if pixels.ndim == 2:
        return np.repeat(pixels[..., None], 3 if color else 1, axis=2)
    return pixels[..., :3].copy() if color else (pixels[..., :3] @ _LUMINANCE).astype(np.float32)[..., None]


def resize_image(im: Values, new_dims: Sequence[int], interp_order: int = 1) -> Values:
    """Height x width x channels, resized to `new_dims`. The order is 0 (nearest), 1 (linear) or 3 (cubic)."""
    image, size = np.asarray(im), tuple(map(int, new_dims))
    if image.ndim not in (2, 3) or not image.size or len(size) < 2 or min(size) < 1:
        raise ModelError(f"an image of {describe(image.shape)} cannot be resized to {describe(size)}")
    # A picture is smoothed before it shrinks. Other arrays keep their corners.
    is_picture = image.shape[2:] in ((), (1,), (3,))
    return (resize if is_picture else zoom)(image.astype(np.float32), size[:2], interp_order)


def oversample(images: Iterable[Values], crop_dims: Sequence[int]) -> Values:
    """Ten crops of each image: its four corners and its centre, and then those five mirrored."""
    height, width = map(int, crop_dims)
    crops = []
    for image in images:
        bottom, right = image.shape[0] - height, image.shape[1] - width
        if min(bottom, right) < 0:
            raise ModelError(f"an image of {describe(image.shape)} has no crop of {height} x {width}")
        corners = (0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)
        five = [image[y : y + height, x : x + width] for y, x in corners]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)


class Transformer:
    """Turns images into a net's inputs. `inputs` gives the shape of each input blob by its name.

    The steps, of which the first always happens: resize, transpose, swap channels, multiply by the raw scale,
    subtract the mean, multiply by the input scale.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Values] = {}
        self.input_scale: dict[str, float] = {}

    def _item_shape(self, in_: str) -> tuple[int, ...]:
        if in_ not in self.inputs:
            raise ModelError(
                f"{in_!r} is not among the inputs {list(self.inputs)}.{suggestion(in_, self.inputs)}"
            )
        return tuple(self.inputs[in_])[1:]

    def preprocess(self, in_: str, data: Values) -> Values:
        """From height x width x channels to one item of the input blob. `data` is left as it is."""
        size, values = self._item_shape(in_)[1:], np.array(data, np.float32)
        if values.shape[:2] != size:
            values = resize_image(values, size)
        if (order := self.transpose.get(in_)) is not None:
            values = values.transpose(order)
        if (order := self.channel_swap.get(in_)) is not None:
            values = values[list(order)]
        if (scale := self.raw_scale.get(in_)) is not None:
            values *= scale
        if (mean := self.mean.get(in_)) is not None:
            values -= mean
        if (scale := self.input_scale.get(in_)) is not None:
            values *= scale
        return values

    def deprocess(self, in_: str, data: Values) -> Values:
        """Undo `preprocess`, apart from the resizing. A batch of one item will do too."""
        rank, values = len(self._item_shape(in_)), np.array(data, np.result_type(data, np.float32))
        if values.ndim == rank + 1 and len(values) == 1:
            values = values[0]
        if (scale := self.input_scale.get(in_)) is not None:
            values /= scale
        if (mean := self.mean.get(in_)) is not None:
            values += mean
        if (scale := self.raw_scale.get(in_)) is not None:
            values /= scale
        if (order := self.channel_swap.get(in_)) is not None:
            values = values[np.argsort(order)]
        if (order := self.transpose.get(in_)) is not None:
            return values.transpose(np.argsort(order))
        return values.squeeze()

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """(2, 0, 1) moves the channels to the front."""
        rank = len(self._item_shape(in_))
        if len(order) != rank:
            raise ModelError(f"an item of {in_!r} has {rank} axes, but the order is {order}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """(2, 1, 0) turns RGB into BGR."""
        channels = self._item_shape(in_)[0]
        if len(order) != channels:
            raise ModelError(f"{in_!r} has {channels} channel(s), but the order is {order}")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """255 suits `load_image` and a net that was trained on bytes."""
        self._item_shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """One value for each channel, or an image, which is resized to the input if its size differs."""
        shape, values = self._item_shape(in_), np.asarray(mean)
        if values.shape == shape[:1]:
            values = values[:, None, None]
        elif shape not in (values.shape, (1, *values.shape)):
            planes = values[None] if values.ndim == 2 else values
            if planes.ndim != 3 or len(shape) != 3 or len(planes) != shape[0]:
                raise ModelError(
                    f"the mean is {describe(values.shape)}, but an item of {in_!r} is {describe(shape)}"
                )
            values = resize_image(planes.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = values

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._item_shape(in_)
        self.input_scale[in_] = scale
