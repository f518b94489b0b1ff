"""Each layer type in ONNX's operators. A function raises ModelError for an option that has no ONNX form."""

from demitasse.export.layers import (
    elementwise,
    imported,
    normalization,
    products,
    recurrent,
    regions,
    shapes,
    ssd,
    windows,
)

__all__ = [
    "elementwise",
    "imported",
    "normalization",
    "products",
    "recurrent",
    "regions",
    "shapes",
    "ssd",
    "windows",
]
