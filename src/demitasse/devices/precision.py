"""The precisions that a user may ask for, and the 16-bit types in which they store images."""

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

Precision = Literal["fp32", "tf32", "bf16", "fp16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

FLOAT = np.dtype(np.float32)
HALF = np.dtype(np.float16)
BFLOAT = np.dtype(np.uint16)  # NumPy has no bfloat16, so the host holds its bits
NARROW = HALF, BFLOAT
STORAGE: dict[Precision, np.dtype] = {"fp32": FLOAT, "tf32": FLOAT, "bf16": BFLOAT, "fp16": HALF}

# The most by which one kernel's result may be off, as a share of its largest magnitude.
TOLERANCES: dict[Precision, float] = {"fp32": 2e-5, "tf32": 2e-3, "bf16": 1.6e-2, "fp16": 2e-3}


def stored_as(values: NDArray[Any], dtype: np.dtype) -> NDArray[Any]:
    """The nearest values of a type, in row-major order."""
    if dtype != BFLOAT:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(values, dtype)
    bits = np.ascontiguousarray(values, FLOAT).view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FFF, rounded).astype(BFLOAT)


def widened(stored: NDArray[Any]) -> NDArray[Any]:
    """The 16-bit types as float32, and others as they are."""
    if stored.dtype == BFLOAT:
        return (stored.astype(np.uint32) << 16).view(FLOAT)
    return stored.astype(FLOAT) if stored.dtype == HALF else stored
