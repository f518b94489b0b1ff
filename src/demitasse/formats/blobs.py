"""BlobProto and Datum messages to and from arrays. Values move as packed bytes, never one at a time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike, NDArray

from demitasse.errors import FileError, ModelError, concerning
from demitasse.formats import files, roles, schema, wire
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message

MAX_VALUES = 2**31 - 1
MAX_AXES = 32

_LEGACY_SIZES = (1, 2, 3, 4)  # num, channels, height, width
_DATA, _DIFF, _SHAPE, _DOUBLE_DATA, _DOUBLE_DIFF = 5, 6, 7, 8, 9
_RAW_TYPE, _RAW_DATA = 10, 12  # NVIDIA's fork stores values here
_INT8_DATA, _INT8_STEP = 27000, 27001
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


class StoredBlob(NamedTuple):
    values: NDArray[Any]  # in the stored shape and precision, perhaps a read-only view
    legacy: bool  # the shape was given as num, channels, height and width


def check_shape(shape: Sequence[int]) -> None:
    """Refuse a declared shape before anything is allocated for it."""
    if len(shape) > MAX_AXES:
        raise FileError(f"it declares {len(shape)} axes, past the limit of {MAX_AXES}")
    if min(shape, default=0) < 0 or math.prod(size for size in shape if size) > MAX_VALUES:
        raise FileError(f"it declares the shape {tuple(shape)}, but the limit is 0 to {MAX_VALUES:,} values")


def parse(message_class: Any, encoded: wire.Buffer) -> Message:
    try:
        return message_class.FromString(bytes(encoded))
    except DecodeError:
        raise FileError(f"it is damaged, or not a {message_class.DESCRIPTOR.name}") from None


def _in_shape(packed: wire.Buffer, dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    check_shape(shape)
    count = len(packed) / np.dtype(dtype).itemsize
    if count != math.prod(shape):
        raise FileError(f"it declares the shape {tuple(shape)}, but holds {count:.12g} values")
    return np.frombuffer(packed, dtype).reshape(shape)


def _from_bytes(numbers: NDArray[Any], encoded_steps: wire.Buffer) -> NDArray[Any]:
    if any(number == _INT8_DATA for number, _, _ in wire.fields(memoryview(encoded_steps))):
        raise FileError("the steps of its bytes are not floats")
    steps = decode_blob(encoded_steps).values
    if steps.ndim != numbers.ndim or any(a not in (1, b) for a, b in zip(steps.shape, numbers.shape)):
        raise FileError(f"it has bytes of the shape {numbers.shape}, but steps of {steps.shape}")
    return numbers * steps


def decode_blob(encoded: wire.Buffer, *, diff: bool = False) -> StoredBlob:
    """The data, or the diff, of a serialized BlobProto."""
    found: dict[int, Any] = {}
    for number, kind, value in wire.fields(memoryview(encoded)):
        if _DATA <= number <= _DOUBLE_DIFF and (kind != wire.BYTES or number in found):
            # Values that are unpacked, or in several pieces: protobuf joins them.
            message = parse(schema.BlobProto, encoded)
            message.DiscardUnknownFields()
            return decode_blob(message.SerializeToString(), diff=diff)
        if (kind == wire.VARINT) == (number in (*_LEGACY_SIZES, _RAW_TYPE)):
            found[number] = value
    legacy = any(number in found for number in _LEGACY_SIZES)
    if legacy:
        shape = [found.get(number, 0) for number in _LEGACY_SIZES]
    else:
        shape = list(parse(schema.BlobShape, found.get(_SHAPE, b"")).dim)
    single, double = (_DIFF, _DOUBLE_DIFF) if diff else (_DATA, _DOUBLE_DATA)
    if not diff and _INT8_DATA in found:
        numbers = _in_shape(found[_INT8_DATA], "i1", shape)
        return StoredBlob(_from_bytes(numbers, found.get(_INT8_STEP, b"")), legacy)
    if found.get(double):
        return StoredBlob(_in_shape(found[double], "<f8", shape), legacy)
    if not diff and single not in found and _RAW_DATA in found and found.get(_RAW_TYPE) in _RAW_TYPES:
        return StoredBlob(_in_shape(found[_RAW_DATA], _RAW_TYPES[found[_RAW_TYPE]], shape), legacy)
    return StoredBlob(_in_shape(found.get(single, b""), "<f4", shape), legacy)


def _packed(number: int, values: ArrayLike) -> list[wire.Buffer]:
    packed = np.ascontiguousarray(values, "<f4").reshape(-1).view(np.uint8).data
    return [wire.header(number, len(packed)), packed] if packed else []


def encode_blob(values: ArrayLike, diff: ArrayLike | None = None) -> list[wire.Buffer]:
    """The pieces of a serialized BlobProto. Those that hold float32 values are views, not copies."""
    shape = schema.BlobShape(dim=np.shape(values)).SerializeToString()
    diff_pieces = [] if diff is None else _packed(_DIFF, diff)
    return [*_packed(_DATA, values), *diff_pieces, wire.header(_SHAPE, len(shape)) + shape]


def encode_bytes(numbers: NDArray[np.int8], steps: ArrayLike) -> list[wire.Buffer]:
    """Likewise for the values `numbers * steps`."""
    shape = schema.BlobShape(dim=numbers.shape)
    blob = schema.BlobProto(shape=shape, int8_data=numbers.tobytes(), int8_step=array_to_blob(steps))
    return [blob.SerializeToString()]


def array_to_blob(values: ArrayLike, diff: ArrayLike | None = None) -> Message:
    return schema.BlobProto.FromString(b"".join(encode_blob(values, diff)))


def fits(stored: StoredBlob, shape: Sequence[int]) -> bool:
    """Caffe's rule for loading a blob: a legacy shape is padded with ones at the front."""
    return stored.values.shape == (*[1] * (4 - len(shape) if stored.legacy else 0), *shape)


def read_blob(path: FilePath) -> NDArray[Any]:
    """The float32 array in a .binaryproto file, such as a mean image."""
    content = files.read_bytes(path)
    with roles.expecting(path, roles.BLOB), concerning(str(path)):
        return decode_blob(content).values.astype(np.float32)


def write_image_blob(path: FilePath, image: NDArray[Any]) -> None:
    """Write channels x height x width in the legacy form, which all readers of mean files know."""
    channels, height, width = image.shape
    sizes = schema.BlobProto(num=1, channels=channels, height=height, width=width)
    with files.atomic_write(path) as file:
        file.writelines([sizes.SerializeToString(), *_packed(_DATA, image)])


def datum_to_array(datum: Message) -> NDArray[Any]:
    """The values of a Datum that is not an encoded image: channels x height x width, uint8 or float32."""
    shape = datum.channels, datum.height, datum.width
    if pixels := datum.data:
        return _in_shape(pixels, "u1", shape)
    return _in_shape(np.array(datum.float_data, "<f4").tobytes(), "<f4", shape)


def array_to_datum(image: NDArray[Any], label: int | None = None) -> Message:
    """A Datum with the bytes of a uint8 array, or else with floats."""
    if image.ndim != 3:
        raise ModelError(f"a Datum holds channels x height x width, not an array of the shape {image.shape}")
    channels, height, width = image.shape
    datum = schema.Datum(channels=channels, height=height, width=width, label=label)
    if image.dtype == np.uint8:
        datum.data = image.tobytes()
    else:
        datum.MergeFromString(b"".join(_packed(6, image)))  # float_data
    return datum
