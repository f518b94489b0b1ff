"""Numbers of 4 to 16 bits, packed into bytes. No other op takes them, so they are converted on both sides."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demitasse.ops.tensor import Op, Shape, Tensor, Values
from demitasse.ops.types import UINT8


class Narrow(NamedTuple):
    """A format. Of two numbers in one byte, the first has the low half."""

    name: str  # NumPy's, with ml_dtypes
    bits: int

    @property
    def dtype(self) -> np.dtype:
        import ml_dtypes  # which is slow to import

        return np.dtype(getattr(ml_dtypes, self.name, self.name))

    @property
    def epsilon(self) -> float:
        import ml_dtypes

        return 1.0 if self.whole_range else float(ml_dtypes.finfo(self.dtype).eps)

    @property
    def whole_range(self) -> tuple[int, int] | None:
        return {"int4": (-8, 7), "uint4": (0, 15)}.get(self.name)

    def bytes_for(self, count: int) -> int:
        return -(-count * self.bits // 8)

    def nearest(self, values: Values) -> Values:
        """Ties go to even. A float overflows to infinity or else to NaN, and what has neither saturates.

        A format with no mantissa keeps the exponent, as scales of blocks need.
        """
        with np.errstate(all="ignore"):
            single = np.asarray(values, np.float32)
            if self.name == "float8_e8m0fnu":
                return (single.view(np.uint32) >> 23).astype(np.uint8).view(self.dtype)
            if limits := self.whole_range:
                single = np.rint(np.fmin(np.fmax(single, limits[0]), limits[1]))
            return single.astype(self.dtype)

    def packed(self, values: Values) -> Values:
        codes = self.nearest(values).ravel().view(np.uint8)
        if self.bits > 4:
            return codes
        halves = np.pad(codes, (0, codes.size % 2)) & 15
        return halves[::2] | halves[1::2] << 4

    def unpacked(self, data: Values, count: int) -> Values:
        if self.bits == 4:
            data = np.stack([data & 15, data >> 4], -1).ravel()
        with np.errstate(invalid="ignore"):
            return data.view(self.dtype)[:count].astype(np.float32)


@dataclass(frozen=True)
class Pack(Op):
    format: Narrow

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return self.format.packed(inputs[0]).astype(np.float64)


@dataclass(frozen=True)
class Unpack(Op):
    format: Narrow

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        return self.format.unpacked(inputs[0].astype(np.uint8), shape[0]).astype(np.float64)


def pack(x: Tensor, format: Narrow) -> Tensor:
    """The bytes of the nearest numbers, in row-major order."""
    return Tensor(Pack(format), [x.reshape(x.size)], [format.bytes_for(x.size)], UINT8)


def unpack(data: Tensor, format: Narrow, count: int) -> Tensor:
    return Tensor(Unpack(format), [data], [count])
