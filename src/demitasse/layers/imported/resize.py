"""Resizing, one axis at a time."""

import math
from collections.abc import Callable

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.layers.imported.formulas import WithFormulas
from demitasse.layers.layer import Trace
from demitasse.layers.registry import register
from demitasse.ops import Shape, Taps, Tensor, describe
from demitasse.ops.tensor import Values, check_size

_ROUNDINGS: dict[str, Callable[[Values], Values]] = {
    "ROUND_PREFER_FLOOR": lambda sources: np.ceil(sources - 0.5),
    "ROUND_PREFER_CEIL": lambda sources: np.floor(sources + 0.5),
    "FLOOR": np.floor,
    "CEIL": np.ceil,
}


def _cubic(distance: Values, a: float) -> Values:
    """Keys's kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@register("Resize")
class Resize(WithFormulas):
    """ONNX's Resize: NEAREST, LINEAR or CUBIC, with a formula for the `size` or `scale` of each `axis`."""

    def setup(self, *bottom: Shape) -> None:
        self.options = options = self.spec.resize_param
        self.mode, self.coordinates, self.rounding = (
            schema.enum_name(options, field) for field in ("mode", "coordinates", "rounding")
        )
        if sorted([len(options.size), len(options.scale)]) != [0, len(options.axis)]:
            raise ModelError("give either a size or a scale for each axis")

    def _sources(self, before: int, after: int, scale: np.float32) -> Values:
        """Where each new position lies among the old ones. Float32 decides the ties, as in other runtimes."""
        places = np.arange(after, dtype=np.float32)
        match self.coordinates:
            case "ASYMMETRIC":
                return places / scale
            case "ALIGN_CORNERS":
                return places * (before - 1) / max(after - 1, 1)
            case "TF_HALF_PIXEL_FOR_NN":
                return (places + 0.5) / scale
            case "PYTORCH_HALF_PIXEL" if after == 1:
                return places
            case "HALF_PIXEL_SYMMETRIC":
                return (places + 0.5) / scale - 0.5 + (before - after / scale) / 2
        return (places + 0.5) / scale - 0.5

    def _taps(self, before: int, after: int, scale: np.float32) -> Taps:
        sources = self._sources(before, after, scale).astype(float)[:, None]
        if self.mode == "NEAREST":
            return Taps.picking(_ROUNDINGS[self.rounding](sources).clip(0, before - 1).astype(int))
        narrowing = min(float(scale), 1) if self.options.antialias else 1
        reach = math.ceil((1 if self.mode == "LINEAR" else 2) / narrowing)
        positions = np.floor(sources).astype(int) + np.arange(1 - reach, reach + 1)
        distance = np.abs(positions - sources) * narrowing
        if self.mode == "LINEAR":
            weights = np.maximum(1 - distance, 0)
        else:
            weights = _cubic(distance, self.options.cubic_coefficient)
        inside = positions.clip(0, before - 1)
        if self.options.exclude_outside:
            weights *= inside == positions
        return Taps(inside, weights / weights.sum(1, keepdims=True))

    def _passes(self, trace: Trace) -> list[tuple[int, Taps]]:
        """The last axis comes first, so that the pass that makes most values takes whole rows."""
        x = trace.bottom()
        axes = list(map(x.axis, self.options.axis))
        old = [x.shape[axis] for axis in axes]
        if self.options.size:
            new = self.integers(trace, self.options.size)
            scales = [np.float32(after / max(before, 1)) for before, after in zip(old, new)]
        else:
            scales = list(map(np.float32, self.numbers(trace, self.options.scale)))
            new = [int(before * scale) if np.isfinite(scale) else 0 for before, scale in zip(old, scales)]
        if min(old + new, default=1) < 1 or len(set(axes)) < len(axes):
            raise ModelError(
                f"the axes {axes} of {describe(x.shape)} cannot be resized to {describe((*new,))}"
            )
        check_size(tuple(dict(zip(axes, new)).get(axis, size) for axis, size in enumerate(x.shape)))
        return [
            (axis, self._taps(before, after, scale))
            for axis, before, after, scale in sorted(zip(axes, old, new, scales), reverse=True)
            if scale != 1
        ]

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> Tensor:
        for axis, taps in self._passes(trace):
            x = ops.resample(x, axis, taps)
        return x

    def gradient(self, trace: Trace, diff: Tensor) -> Tensor:
        for axis, taps in reversed(self._passes(trace)):
            diff = ops.resample_gradient(diff, axis, taps, trace.bottom().shape[axis])
        return diff
