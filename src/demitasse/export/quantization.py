"""Bytes as pairs of QuantizeLinear and DequantizeLinear."""

import numpy as np

from demitasse.export.builder import Value
from demitasse.export.site import Site
from demitasse.layers.quantization import as_bytes, input_step
from demitasse.ops import Grid


def rounded(x: Value, grid: Grid | None) -> Value:
    if not grid:
        return x
    given = (
        x.graph.constant(1 / grid.scale, "scale"),
        x.graph.typed_constant(np.uint8(grid.zero_point), "zero_point"),
    )
    return x.op("QuantizeLinear", *given).op("DequantizeLinear", *given)


def weights_in_bytes(site: Site, axis: int = 0) -> Value:
    """`axis` counts the outputs."""
    numbers, steps = as_bytes(site.spec, site.values(0))
    zero_points = site.graph.typed_constant(np.zeros(steps.size, np.int8), "zero_point")
    return site.graph.typed_constant(numbers, "weights").op(
        "DequantizeLinear", steps.ravel() * np.float32(input_step(site.spec)), zero_points, axis=axis
    )
