"""oneDNN's data types: how each lies in memory, and how kernels and NumPy convert it."""

from typing import NamedTuple

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError, suggestion
from demitasse.ops import packing
from demitasse.ops.packing import Narrow
from demitasse.ops.tensor import Cast, Tensor, Values, apply
from demitasse.ops.types import FLOAT32, INT8, INT32, UINT8
from demitasse.workloads.benchdnn.functions import nearest_whole
from demitasse.workloads.benchdnn.outcome import NotRun

_LARGEST_INT32 = 2**31 - 128  # that a float32 holds


class DataType(NamedTuple):
    name: str
    storage: np.dtype  # the engine's type
    lowest: float
    highest: float
    narrow: Narrow | None = None  # then the storage is its bytes

    @property
    def is_whole(self) -> bool:
        return self.name[0] in "su"

    @property
    def has_nan(self) -> bool:
        return not self.is_whole and self.name != "f4_e2m1"

    def stored_size(self, count: int) -> int:
        return self.narrow.bytes_for(count) if self.narrow else count

    def decode(self, stored: Tensor, count: int) -> Tensor:
        return packing.unpack(stored, self.narrow, count) if self.narrow else stored

    def convert(self, x: Tensor) -> Tensor:
        """The part of storing that is elementwise, and so joins the kernel that computes x."""
        if self.narrow or self.storage == FLOAT32:
            return ops.cast(x, FLOAT32)
        if x.dtype == self.storage:
            return x
        if self.storage == UINT8:
            whole = apply("byte", x)
        elif self.storage == INT8:
            whole = apply("byte", ops.minimum(x, self.highest)) - apply("byte", ops.minimum(-x, -self.lowest))
        else:
            whole = nearest_whole(ops.where(x >= self.lowest, ops.minimum(x, self.highest), self.lowest))
        return Tensor(Cast(), [whole], x.shape, self.storage)

    def encode(self, converted: Tensor) -> Tensor:
        return packing.pack(converted, self.narrow) if self.narrow else converted

    def nearest(self, values: Values) -> Values:
        """As float32."""
        if self.narrow:
            return self.narrow.nearest(values).astype(np.float32)
        single = np.asarray(values, np.float32)
        return np.rint(np.fmin(np.fmax(single, self.lowest), self.highest)) if self.is_whole else single

    def stored(self, values: Values) -> Values:
        """Of values that it holds."""
        return self.narrow.packed(values) if self.narrow else values.astype(self.storage, copy=False)

    def values(self, stored: Values, count: int) -> Values:
        return self.narrow.unpacked(stored, count) if self.narrow else stored.astype(np.float32)


def _narrow(name: str, numpys: str, bits: int, highest: float, lowest: float | None = None) -> DataType:
    return DataType(name, UINT8, -highest if lowest is None else lowest, highest, Narrow(numpys, bits))


_FLOAT_MAX = float(np.finfo(np.float32).max)
TYPES = {
    item.name: item
    for item in (
        DataType("f32", FLOAT32, -_FLOAT_MAX, _FLOAT_MAX),
        DataType("s32", INT32, -(2**31), _LARGEST_INT32),
        DataType("s8", INT8, -128, 127),
        DataType("u8", UINT8, 0, 255),
        _narrow("bf16", "bfloat16", 16, 255 * 2.0**120),
        _narrow("f16", "float16", 16, 65504),
        _narrow("f8_e5m2", "float8_e5m2", 8, 57344),
        _narrow("f8_e4m3", "float8_e4m3fn", 8, 448),
        _narrow("e8m0", "float8_e8m0fnu", 8, 2.0**127, 2.0**-127),
        _narrow("f4_e2m1", "float4_e2m1fn", 4, 6),
        _narrow("s4", "int4", 4, 7, -8),
        _narrow("u4", "uint4", 4, 15, 0),
    )
}
UNDEFINED = "undef"
NAMES = (*TYPES, "f64", "f4_e3m0", "s64", UNDEFINED)


def checked(name: str) -> str:
    if name not in NAMES:
        raise ModelError(f"{name!r} is not a data type such as f32.{suggestion(name, NAMES)}")
    return name


def named(name: str) -> DataType:
    if name not in TYPES:
        raise NotRun("SKIPPED", f"Data type not supported: {name}")
    return TYPES[name]
