"""The element types. A type says how values are stored: arithmetic is always in float32."""

import ml_dtypes
import numpy as np

FLOAT32 = np.dtype(np.float32)
FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INT32 = np.dtype(np.int32)
INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)

SIXTEEN_BIT: frozenset[np.dtype] = frozenset([FLOAT16, BFLOAT16])
INTEGERS: frozenset[np.dtype] = frozenset([INT32, INT8, UINT8])
FLOATS = SIXTEEN_BIT | {FLOAT32}

C_TYPES = {
    FLOAT32: "float",
    FLOAT16: "Half",
    BFLOAT16: "Bfloat",
    INT32: "int",
    INT8: "signed char",
    UINT8: "unsigned char",
}
