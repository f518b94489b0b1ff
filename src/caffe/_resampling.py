"""Resizing with the numbers that pycaffe gets from scikit-image and SciPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.errors import ModelError
from demitasse.ops import describe

Values = NDArray[Any]

_MODES = ("constant", "edge", "symmetric", "reflect", "wrap")  # as in np.pad


def _taps(centres: Values, order: int) -> tuple[Values, Values]:
    """For each position, the indices of the samples that it is made from, and their weights."""
    if order == 0:
        return np.floor(centres[:, None] + 0.5).astype(int), np.ones((len(centres), 1))
    if order not in (1, 3):
        raise ModelError(
            f"the order of interpolation must be 0 (nearest), 1 (linear) or 3 (cubic), not {order!r}"
        )
    indices = np.floor(centres[:, None]).astype(int) + ([0, 1] if order == 1 else [-1, 0, 1, 2])
    gap = np.abs(indices - centres[:, None])
    if order == 1:
        return indices, 1 - gap
    near, far = np.polyval([1.5, -2.5, 0, 1], gap), np.polyval([-0.5, 2.5, -4, 2], gap)  # Catmull-Rom
    return indices, np.where(gap <= 1, near, far)


def _inside(indices: Values, size: int, mode: Any) -> Values:
    """Where the samples beyond the ends come from. `size` itself stands for the constant."""
    reach = int(np.abs(indices).max()) + 1
    options: Any = {"constant_values": size} if mode == "constant" else {}
    return np.pad(np.arange(size), reach, mode, **options)[indices + reach]


def _resampled(
    array: Values,
    axis: int,
    centres: Values,
    order: int,
    blur: float = 0,
    mode: str = "reflect",
    fill: float = 0,
) -> Values:
    """Along one axis, the values at `centres` after smoothing by a Gaussian whose deviation is `blur`."""
    rows, size = np.ascontiguousarray(np.moveaxis(array, axis, 0)), array.shape[axis]
    indices, weights = _taps(centres, order)
    indices = _inside(indices, size, mode)
    if radius := int(4 * blur + 0.5):
        offsets, indices = np.arange(-radius, radius + 1), indices[..., None]
        bell = np.exp(-0.5 * (offsets / blur) ** 2)
        indices = np.where(indices == size, size, _inside(indices + offsets, size, mode))
        weights = weights[..., None] * bell / bell.sum()
    if mode == "constant":
        rows = np.concatenate([rows, np.full_like(rows[:1], fill)])
    result = np.zeros((len(centres), *rows.shape[1:]), rows.dtype)
    for taken, shares in zip(*(taps.reshape(len(centres), -1).T for taps in (indices, weights))):
        result += rows[taken] * shares.astype(rows.dtype).reshape(-1, *[1] * (rows.ndim - 1))
    return np.ascontiguousarray(np.moveaxis(result, 0, axis))


def zoom(array: Values, sizes: Sequence[int], order: int) -> Values:
    """Floats with new sizes for their first axes, and the same values in the corners."""
    result = array
    for axis, (old, new) in enumerate(zip(array.shape, sizes)):
        result = _resampled(result, axis, np.linspace(0, old - 1, new), order)
    return result.clip(array.min(), array.max()) if order > 1 else result


def resize(
    image: ArrayLike,
    output_shape: Sequence[float],
    order: int | None = None,
    mode: str = "reflect",
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: float | Sequence[float] | None = None,
) -> Values:
    """scikit-image's `resize`: new sizes for the first axes, with smoothing along those that shrink.

    Integers become floats from 0 to 1 (or -1 to 1) unless `preserve_range`. With `order` 0 they stay.
    """
    array, sizes = np.asarray(image), [round(size) for size in output_shape]
    array = array.reshape(array.shape + (1,) * (len(sizes) - array.ndim))
    if not array.size or min(sizes, default=0) < 1:
        raise ModelError(f"an image of {describe(array.shape)} cannot be resized to {describe(tuple(sizes))}")
    if mode not in _MODES:
        raise ModelError(f"the mode is one of {', '.join(_MODES)}, not {mode!r}")
    kind = array.dtype.kind
    order = int(kind != "b") if order is None else order
    picks_labels = kind != "f" and not order
    smooths = not picks_labels if anti_aliasing is None else anti_aliasing
    values = array.astype(np.promote_types(array.dtype, np.float32) if kind == "f" else np.float64)
    if kind in "iu" and order and not preserve_range:
        values = np.maximum(values / np.iinfo(array.dtype).max, -1)
    result = values
    for axis, new in enumerate([*sizes, *array.shape[len(sizes) :]]):
        old: int = array.shape[axis]
        blur = max(old / new - 1, 0) / 2
        if anti_aliasing_sigma is not None:
            blur = np.broadcast_to(anti_aliasing_sigma, array.ndim)[axis]
        if new != old or blur:
            centres = (np.arange(new) + 0.5) * old / new - 0.5
            result = _resampled(result, axis, centres, order, blur * smooths, mode, cval)
    if clip:
        shows_constant = mode == "constant" and result.min() <= cval <= result.max()
        ends = [values.min(), values.max(), *[cval] * bool(shows_constant)]
        result = result.clip(min(ends), max(ends)) if not np.isnan(ends).any() else result
    return result.astype(array.dtype) if picks_labels else result
