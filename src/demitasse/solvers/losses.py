"""The recent training losses. They stay on the device until someone asks."""

import functools
import math
import operator

from demitasse import ops
from demitasse.blob import Blob
from demitasse.net.net import Net
from demitasse.net.node import Tape


def add_loss(net: Net, tape: Tape, total: Blob) -> None:
    """Add the weighted loss of the net's forward pass to a blob of one value."""
    terms = [
        ops.total(tape.values(blob)).reshape(1) * weight
        for node in net.nodes
        for blob, weight in zip(node.tops, node.loss_weights)
        if weight
    ]
    tape.set_values(total, functools.reduce(operator.add, terms, tape.values(total)))


class Losses:
    def __init__(self, net: Net, window: int, passes: int) -> None:
        """Keep the losses of `window` iterations, each of them the mean over `passes` batches."""
        self._net = net
        self._passes = passes
        self._sum = Blob((1,))
        self._recent = Blob((window,))  # the newest first
        self._spoilt = Blob((1,))  # the iterations from the first whose loss was not finite

    def trace_clearing(self, tape: Tape) -> None:
        tape.set_values(self._sum, ops.full((1,), 0))

    def trace_pass(self, tape: Tape) -> None:
        add_loss(self._net, tape, self._sum)

    def trace_iteration(self, tape: Tape) -> None:
        loss = tape.values(self._sum) / self._passes
        spoilt = tape.values(self._spoilt)
        tape.set_values(self._spoilt, ops.where(abs(loss) < math.inf, spoilt + (spoilt > 0), spoilt + 1))
        if older := self._recent.count - 1:
            loss = ops.concatenate([loss, tape.values(self._recent).slice(0, 0, older)], 0)
        tape.set_values(self._recent, loss)

    def recent(self, count: int) -> list[float]:
        """The last `count` losses, or as many as are kept, the newest first. This waits for the device."""
        return self._recent.values.read()[:count].tolist()

    def take_spoilt(self) -> int:
        """How many iterations ago, since the last call, the loss was first not finite. 0 if it never was."""
        spoilt = int(self._spoilt.values.read()[0])
        if spoilt:
            self._spoilt.values.write(0)
        return spoilt
