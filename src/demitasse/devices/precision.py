"""The precisions that a user may ask for."""

from typing import Literal, get_args

Precision = Literal["fp32", "tf32", "bf16", "fp16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

# The most by which one kernel's result may be off, as a share of its largest magnitude.
TOLERANCES: dict[Precision, float] = {"fp32": 2e-5, "tf32": 2e-3, "bf16": 1.6e-2, "fp16": 2e-3}
