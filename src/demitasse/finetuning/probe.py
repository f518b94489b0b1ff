"""Fitting the new last layer to fixed features, so that training starts from a good classifier.

A last layer that starts at random sends large, meaningless gradients into the trained ones. This is ridge
regression: it has a closed form, and so has its answer for each picture had that one been left out.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_PENALTIES = np.geomspace(1e-2, 1e3, 21)  # the features' squared length is 1 on average
_SHARPNESSES = np.geomspace(1, 64, 37)


def _cross_entropy(scores: Array, targets: Array) -> float:
    scores = scores - scores.max(1, keepdims=True)
    return float((np.log(np.exp(scores).sum(1)) - (scores * targets).sum(1)).mean())


class Probe:
    def __init__(self, features: Array, labels: Array, classes: int, smoothing: float) -> None:
        self._labels, self._mean = labels, features.mean(0, dtype=np.float64)
        centred = features - self._mean
        self._length = math.sqrt((centred**2).sum(1).mean()) or 1.0
        self._rows = rows = centred / self._length
        truths = np.eye(classes)[labels]
        self._shares = truths.mean(0)
        values, vectors = np.linalg.eigh(rows @ rows.T)
        projected = vectors.T @ (truths - self._shares)

        def fit(penalty: float) -> tuple[Array, Array]:
            """The rows' coefficients, and each row's error when it is left out."""
            coefficients = vectors @ (projected / (values + penalty)[:, None])
            diagonal = vectors**2 @ (1 / (values + penalty)) - 1 / (len(rows) * penalty)  # less the mean's
            return coefficients, coefficients / diagonal[:, None]

        penalty = min(_PENALTIES, key=lambda penalty: float((fit(penalty)[1] ** 2).sum()))
        coefficients, self._errors = fit(penalty)
        self._weights = rows.T @ coefficients
        self._inverse = vectors / (values + penalty) @ vectors.T
        self._left_out = truths - self._errors
        targets = truths * (1 - smoothing) + smoothing / classes
        self._sharpness = min(_SHARPNESSES, key=lambda x: _cross_entropy(self._left_out * x, targets))

    def layer(self) -> tuple[Array, Array]:
        """The weights and the bias of an InnerProduct, in the scale that a softmax needs."""
        weights = self._weights.T / self._length
        bias = self._shares - self._shares.mean() - weights @ self._mean
        return (weights * self._sharpness).astype(np.float32), (bias * self._sharpness).astype(np.float32)

    def left_out_scores(self, changed: Array) -> Array:
        """For new features of the first few pictures. Each is scored by a fit that lacks that picture."""
        rows, count = (changed - self._mean) / self._length, len(changed)
        influence = ((rows @ self._rows.T) * self._inverse[:count]).sum(1) + 1 / len(self._rows)
        return rows @ self._weights + self._shares - influence[:, None] * self._errors[:count]

    def suffers_from(self, changed: Array) -> bool:
        """Whether the change makes clearly more of these pictures wrong than right."""
        labels = self._labels[: len(changed)]
        before = self._left_out[: len(changed)].argmax(1) == labels
        after = self.left_out_scores(changed).argmax(1) == labels
        lost, gained = int((before & ~after).sum()), int((after & ~before).sum())
        return lost - gained > 2 * math.sqrt(lost + gained)
