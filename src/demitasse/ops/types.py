"""The element types. A type says how values are stored: elementwise arithmetic is in float32."""

import functools
from collections.abc import Callable

import numpy as np

FLOAT32 = np.dtype(np.float32)
FLOAT16 = np.dtype(np.float16)
INT32 = np.dtype(np.int32)
INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)

_C_TYPES = {
    "float32": "float",
    "float16": "Half",
    "bfloat16": "Bfloat",
    "int32": "int",
    "int8": "signed char",
    "uint8": "unsigned char",
}


def bfloat16() -> np.dtype:
    import ml_dtypes  # which takes longer than all other imports together

    return np.dtype(ml_dtypes.bfloat16)


@functools.cache
def c_type(dtype: np.dtype) -> str:
    return _C_TYPES[dtype.name]


class Types:
    """A set of element types that is given by a test, so that bfloat16 can be in it without being loaded."""

    def __init__(self, test: Callable[[np.dtype], bool]) -> None:
        self._test = test

    def __contains__(self, dtype: object) -> bool:
        return isinstance(dtype, np.dtype) and self._test(dtype)


INTEGERS: frozenset[np.dtype] = frozenset([INT32, INT8, UINT8])
SIXTEEN_BIT = Types(lambda dtype: dtype.itemsize == 2)
FLOATS = Types(lambda dtype: dtype not in INTEGERS)
FLOATS_AND_BYTES = Types(lambda dtype: dtype == UINT8 or dtype not in INTEGERS)
ALL_TYPES = Types(lambda dtype: True)
