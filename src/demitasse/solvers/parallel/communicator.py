"""What the ranks of a job do together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.devices.base import Device
from demitasse.runtime.variable import Variable


class Communicator:
    """For one rank alone. Where there are more, all ranks make the same calls in the same order."""

    rank, size = 0, 1
    local_rank = 0  # among the ranks on this machine

    def sum(self, array: NDArray[Any]) -> None:
        """Replace a contiguous array with its sum over the ranks."""

    def broadcast(self, array: NDArray[Any]) -> None:
        """Fill a contiguous array with that of rank 0."""

    def gather(self, value: Any) -> list[Any]:
        """The plain JSON value of each rank."""
        return [value]

    def for_gradients(self, device: Device) -> "Communicator":
        """The same ranks, on the fastest engine that reaches this device's memory."""
        return self

    def start_sum(self, variable: Variable, device: Device) -> None:
        """Begin to sum a variable over the ranks. Nothing may touch it until `finish_sums`."""

    def finish_sums(self) -> None:
        """Make the work that the device is given from now on see the sums."""

    def mean(self, values: Mapping[str, list[float]]) -> dict[str, list[float]]:
        """By name, over the ranks that have as many values as rank 0."""
        ranks = self.gather(dict(values))
        return {
            name: np.mean([r[name] for r in ranks if name in r and len(r[name]) == len(first)], 0).tolist()
            for name, first in ranks[0].items()
        }
