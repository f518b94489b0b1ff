"""What is known of a blob's values over the samples, and the grid of bytes that suits them."""

import numpy as np

from demitasse.ops import Grid
from demitasse.ops.tensor import Values

_VALUES_KEPT = 200_000
_SHARES = np.geomspace(1, 1 / 16, 25)  # of the whole range, to try on each side
_LEAST_RANGE = 1e-20


def _grid(low: float, high: float) -> Grid:
    scale = float(np.float32(255 / max(high - low, _LEAST_RANGE)))
    return Grid(scale, round(-low * scale))


class Observed:
    """The extremes, the mean over the batch, and a random choice of the values."""

    def __init__(self, passes: int) -> None:
        self.low = self.high = 0.0  # zero is always on the grid, since padding stands for it
        self._each, self._random = max(_VALUES_KEPT // passes, 1), np.random.default_rng(0)
        self._kept: list[Values] = []
        self._total: Values | float = 0.0

    def add(self, values: Values) -> None:
        self.low, self.high = float(values.min(initial=self.low)), float(values.max(initial=self.high))
        flat = values.reshape(-1)
        self._kept.append(
            flat[self._random.integers(flat.size, size=self._each)] if flat.size > self._each else flat.copy()
        )
        self._total = self._total + values

    @property
    def mean(self) -> Values:
        return np.asarray(self._total) / len(self._kept)

    def grid(self, power: int | None) -> Grid:
        """Clipped so that the errors to this power are least. Without one, it covers all that was seen."""
        if power is None:
            return _grid(self.low, self.high)
        kept = np.concatenate(self._kept)
        # The few largest values decide how far to clip, so the extremes count once among those kept.
        counts, edges = np.histogram(np.r_[kept[kept != 0], self.low, self.high], 4096)
        centres = (edges[1:] + edges[:-1]) / 2

        def error(low: float, high: float) -> float:
            clipped = np.maximum(low - centres, centres - high).clip(0)
            rounding = ((high - low) / 510) ** power / (power + 1)
            return float(counts @ (clipped**power + rounding))

        high = min(self.high * _SHARES, key=lambda high: error(self.low, high))
        low = min(self.low * _SHARES, key=lambda low: error(low, high))
        return _grid(float(low), float(high))
