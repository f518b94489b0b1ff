"""The loss of nets that read text, on the device. See Graves et al., Connectionist Temporal Classification.

A stream's *states* are its labels with a blank before, between and after them. A path has one state for each
step: it stays, goes to the next, or skips a blank between two labels that differ. Chances are logarithms.
"""

import math

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.forks.checks import sequence_sizes
from demitasse.layers.layer import Trace
from demitasse.layers.loss import Loss, scalar
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Tensor, describe

_NEVER = -1e30  # for the logarithm of 0, which would give NaN in a difference


def _class_of_state(stream: int, state: int, labels: Array, blank: int) -> int:
    """-1 past the stream's last state."""
    count = 0
    for place in range(labels.shape[1]):
        if labels[stream, place] != blank:
            if 2 * count + 1 == state:
                return int(labels[stream, place])
            count += 1
    return blank if state <= 2 * count else -1


def _chance_of_state(step: int, stream: int, state: int, chances: Array, classes: Array) -> float:
    own = int(classes[stream, state])
    return max(chances[step, stream, own], _NEVER) if 0 <= own < chances.shape[2] else _NEVER


def _advanced(stream: int, state: int, paths: Array, own: Array, classes: Array, direction: int) -> float:
    """The chance of all paths that reach a state, from that of those a step shorter."""
    near, far = state - direction, state - 2 * direction
    stays, moves, skips = paths[stream, state], _NEVER, _NEVER
    if 0 <= near < paths.shape[1]:
        moves = paths[stream, near]
    if 0 <= far < paths.shape[1] and classes[stream, far] != classes[stream, state]:
        skips = paths[stream, far]
    most = max(stays, max(moves, skips))
    total = most + math.log(math.exp(stays - most) + math.exp(moves - most) + math.exp(skips - most))
    return max(total + own[stream, state], _NEVER)


def _share_of_class(step: int, stream: int, own: int, shares: Array, classes: Array) -> float:
    total = 0.0
    for state in range(classes.shape[1]):
        if classes[stream, state] == own:
            total += shares[step, stream, state]
    return total


def _paths(chances: Tensor, classes: Tensor, first: Tensor | int, direction: int) -> Tensor:
    """By step, stream and state: the chance of the paths from the `first` state, with the step's own."""

    def turn(own: list[Tensor], paths: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [ops.compute(_advanced, classes.shape, paths[0], own[0], classes, direction)], []

    start = ops.where(ops.equal(ops.positions(classes.shape, 1), first), 0, _NEVER).broadcast(*classes.shape)
    (paths,) = ops.scan(turn, [chances], [start], backwards=direction < 0)
    return paths.slice(0, int(direction > 0), chances.shape[0] + (direction > 0))


def _logarithm_of_total(logarithms: Tensor) -> Tensor:
    """Over the last of three axes."""
    most = ops.largest(logarithms, [2])
    return most + ops.log(ops.total(ops.exp(logarithms - most), [2]))


@register("CtcLoss", "WarpCTCLoss")
class CtcLoss(Loss):
    """The mean CTC loss of scores of time x streams x classes, for rows of labels filled up with blanks.

    As in warp-ctc, the gradient is that of the sum, and labels that need more steps than there are count 0.
    """

    def setup(self, scores: Shape, labels: Shape) -> None:
        options = self.spec.ctc_loss_param
        steps, _, classes = sequence_sizes(scores, labels)
        for name, size in ("time_step", steps), ("alphabet_size", classes):
            if options.HasField(name) and getattr(options, name) != size:
                raise ModelError(f"{name} is {getattr(options, name)}, but the scores are {describe(scores)}")
        if options.HasField("blank_label") and options.HasField("blank_index"):
            raise ModelError("give blank_label or blank_index, not both")
        name = "blank_index" if options.HasField("blank_index") else "blank_label"
        self.blank = int(within(options, name, 0, classes - 1))

    def forward(self, trace: Trace, scores: Tensor, labels: Tensor) -> Tensor:
        steps, streams, count = sequence_sizes(scores.shape, labels.shape)
        scores, labels = scores.reshape(steps, streams, count), labels.reshape(streams, labels.count(1))
        message = f"the label {{}} is out of range: {count} classes have the labels 0 to {count - 1}"
        trace.require((labels >= 0) * (labels < count), labels, message)
        classes = ops.compute(_class_of_state, (streams, 2 * labels.shape[1] + 1), labels, self.blank)
        chances = scores - _logarithm_of_total(scores)
        own = ops.compute(_chance_of_state, (steps, *classes.shape), chances, classes)
        after = _paths(own, classes, ops.total(classes >= 0, [1]) - 1, -1)
        whole = _logarithm_of_total(after.slice(0, 0, 1).slice(2, 0, 2))
        fits = 1 - (whole < _NEVER / 2)

        shares = ops.where(own > _NEVER, ops.exp(_paths(own, classes, 0, 1) + after - own - whole), 0)
        wanted = ops.compute(_share_of_class, scores.shape, shares, classes)
        trace.save("gradient", ops.where(fits, ops.exp(chances) - wanted, 0))
        return scalar(ops.total(ops.where(fits, -whole, 0)), streams)

    def backward(self, trace: Trace, weight: Tensor) -> Tensor:
        return trace.saved("gradient") * weight
