"""A moving average of the weights, kept on the device."""

from demitasse.blob import Blob
from demitasse.net.net import Net
from demitasse.net.node import Tape
from demitasse.runtime.variable import Variable

_LAG = 9  # early on, the average looks back over about a tenth of the run, so that it forgets the start


class Average:
    """BatchNorm's statistics are averaged too, so that they fit the weights. Frozen weights need no copy."""

    def __init__(self, net: Net, decay: float) -> None:
        self._decay = decay
        self.count = 0  # of the updates that it has taken in
        moving = [p.blob for p in net.parameters if p.spec.lr_mult or p.index in p.node.layer.statistics]
        self.blobs = {blob: Blob(blob.shape, constant=True) for blob in moving}
        self._kept, self._fed = Blob(), 0.0

    def stand_ins(self) -> dict[Variable, Blob]:
        """What to use in place of the parameters' values. Before the first update, nothing."""
        return {blob.values: average for blob, average in self.blobs.items() if self.count}

    def take_weights(self, count: int) -> None:
        """What the parameters hold now is the average of so many updates."""
        self.count = count
        for blob, average in self.blobs.items():
            average.values.write(blob.values.read())

    def prepare(self) -> None:
        """Before each update."""
        kept = min(self._decay, self.count / (self.count + _LAG))
        if kept != self._fed:
            self._kept.values.write(kept)
            self._fed = kept

    def trace(self, tape: Tape) -> None:
        for blob, average in self.blobs.items():
            weights = tape.values(blob)
            tape.set_values(average, weights + (tape.values(average) - weights) * tape.values(self._kept))
