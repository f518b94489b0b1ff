"""Each operator as layers. A function raises ModelError for an attribute or an input that it cannot take."""

from demitasse.importing.operators import (
    activations,
    arithmetic,
    control,
    indexing,
    normalization,
    products,
    quantization,
    reductions,
    shapes,
    windows,
)

__all__ = [
    "activations",
    "arithmetic",
    "control",
    "indexing",
    "normalization",
    "products",
    "quantization",
    "reductions",
    "shapes",
    "windows",
]
