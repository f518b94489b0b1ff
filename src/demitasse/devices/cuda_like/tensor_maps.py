"""Encoding the tensor maps through which NVIDIA's copy engine reads and writes arrays."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from demitasse.devices.kernel import TensorMap

BYTES, ALIGNMENT = 128, 64
# The driver's number and the size of each. The engine rounds floats that it loads as TF32.
TYPES = {
    "unsigned char": (0, 1),
    "signed char": (0, 1),
    "Half": (6, 2),
    "float": (7, 4),
    "Bfloat": (9, 2),
    "tf32": (11, 4),
}
SWIZZLES = {32: 1, 64: 2, 128: 3}
L2_PROMOTION = 2  # of 128 bytes
# Drivers up to CUDA 13.1 set a bit that is wrong for small arrays. NVIDIA's CUTLASS clears it too.
_LAST_FAULTY_DRIVER, _SMALL_BYTES, _FAULTY_BIT = 13010, 1 << 17, 1 << 21


def _array(kind: Any, values: Sequence[int]) -> Any:
    return (kind * len(values))(*values)


def encode(driver: Any, described: TensorMap, address: int, scalars: Mapping[str, Any]) -> Any:
    """The value of the kernel's parameter, for an array at `address`."""

    def numbers(field: str, count: int) -> list[int]:
        return [int(scalars[f"{described.name}_{field}_{axis}"]) for axis in range(count)]

    memory = ctypes.create_string_buffer(BYTES + ALIGNMENT)
    words = (ctypes.c_uint64 * (BYTES // 8)).from_buffer(memory, -ctypes.addressof(memory) % ALIGNMENT)
    (kind, item), rank = TYPES[described.type], described.rank
    sizes, strides = numbers("sizes", rank), [item * stride for stride in numbers("strides", rank - 1)]
    start = address + item * int(scalars[f"{described.name}_offset"])
    array = words, kind, rank, start, _array(ctypes.c_uint64, sizes), _array(ctypes.c_uint64, strides)
    options = 0, SWIZZLES[item * described.box[0]], L2_PROMOTION, 0
    if described.is_im2col:
        corners = [_array(ctypes.c_int, numbers(field, rank - 2)) for field in ("lower", "upper")]
        steps = _array(ctypes.c_uint, [1, *numbers("steps", rank - 2), 1])
        driver.encode_im2col(*array, *corners, *described.box, steps, *options)
    else:
        box, steps = _array(ctypes.c_uint, described.box), _array(ctypes.c_uint, [1] * rank)
        driver.encode_tiled(*array, box, steps, *options)
    span = item + sum((size - 1) * stride for size, stride in zip(sizes, [item, *strides]))
    if span < _SMALL_BYTES and driver.version() <= _LAST_FAULTY_DRIVER:
        words[1] &= ~_FAULTY_BIT
    return words
