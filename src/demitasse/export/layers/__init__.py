"""Each layer type in ONNX's operators. A function raises ModelError for an option that has no ONNX form."""

from demitasse.export.layers import (
    elementwise,
    flow,
    imported,
    normalization,
    products,
    recurrent,
    regions,
    shapes,
    ssd,
    text,
    windows,
    yolo,
)

__all__ = [
    "elementwise",
    "flow",
    "imported",
    "normalization",
    "products",
    "recurrent",
    "regions",
    "shapes",
    "ssd",
    "text",
    "windows",
    "yolo",
]
