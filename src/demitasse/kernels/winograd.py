"""Toom and Cook's matrices, from which all targets make Winograd's convolution."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from demitasse.ops.tensor import Values

# Polynomials are evaluated at zero, at infinity, and at pairs of p and -p. These are the p for each number of
# points. Those close to one round least.
PAIRS = {2: (), 4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}


class Transforms(NamedTuple):
    """Along one axis. The literature calls them G, and the transposes of B and A."""

    weights: Values  # from taps to points
    images: Values  # from pixels to points; the same for any number of taps
    outputs: Values  # from points to outputs


@functools.cache
def transforms(size: int, taps: int) -> Transforms:
    """With `size` points, which give `size - taps + 1` outputs."""
    points = np.array([0.0, *(sign * p for p in PAIRS[size] for sign in (1, -1))] if size > 1 else [])

    def evaluation(coefficients: int) -> Values:
        return np.vstack([np.vander(points, coefficients, increasing=True), np.eye(coefficients)[-1]])

    others = [np.delete(points, index) for index in range(len(points))]
    scales = [np.prod(point - rest) for point, rest in zip(points, others)]
    images = np.array([*([*polyfromroots(rest), 0] for rest in others), polyfromroots(points)])
    return Transforms(evaluation(taps) / np.c_[[*scales, 1]], images, evaluation(size - taps + 1).T)
