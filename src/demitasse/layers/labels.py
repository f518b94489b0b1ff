"""Class scores and the labels that go with them."""

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.layers.layer import Trace
from demitasse.ops import Array, Tensor, describe
from demitasse.ops.types import INT32

_ROUNDING = 0.01  # of a probability that was stored in 16 bits


def by_class(x: Tensor, axis: int) -> Tensor:
    """As (the axes before `axis`, classes, the axes after it)."""
    axis = x.axis(axis)
    return x.reshape(x.count(0, axis), x.shape[axis], x.count(axis + 1))


def _pick(outer: int, place: int, inner: int, x: Array, indices: Array) -> float:
    index = indices[outer, place, inner]
    return x[outer, int(index), inner] if 0 <= index < x.shape[1] else 0.0


def pick(x: Tensor, indices: Tensor) -> Tensor:
    """The values at some indices on the middle of three axes, and 0 for an index that is out of range."""
    return ops.compute(_pick, indices.shape, x, indices)


def ignored_label(options: Message) -> int | None:
    return options.ignore_label if options.HasField("ignore_label") else None


class Labels:
    """A label for each prediction, shaped (outer, 1, inner) to go with scores of (outer, classes, inner)."""

    def __init__(self, x: Tensor, axis: int, labels: Tensor, ignored: int | None = None) -> None:
        self.scores = by_class(x, axis)
        outer, self.classes, inner = self.scores.shape
        if labels.size != outer * inner:
            raise ModelError(
                f"scores of {describe(x.shape)}, with classes on axis {x.axis(axis)}, need {outer * inner} "
                f"labels, but the labels are {describe(labels.shape)}"
            )
        self._given = labels.reshape(outer, 1, inner)
        self._ignored = ignored
        self.values = ops.cast(self._given, INT32)

    def counted(self) -> Tensor | None:
        """0 for the labels to ignore and 1 for the others. None if there is no label to ignore."""
        return None if self._ignored is None else 1 - ops.equal(self.values, self._ignored)

    def check(self, trace: Trace) -> None:
        valid = (self.values >= 0) * (self.values < self.classes)
        if self._ignored is not None:
            valid += ops.equal(self.values, self._ignored)
        message = (
            f"the label {{}} is out of range: {self.classes} classes have the labels 0 to {self.classes - 1}"
        )
        trace.require(valid, self._given, message)

    def one_hot(self) -> Tensor:
        return ops.equal(ops.positions(self.scores.shape, 1), self.values)

    def pick(self, x: Tensor) -> Tensor:
        """What a tensor that broadcasts to the shape of the scores holds for each label."""
        return pick(x.broadcast(*self.scores.shape), self.values)


class SoftLabels(Labels):
    """In place of each label, a probability for each class."""

    def __init__(self, x: Tensor, axis: int, labels: Tensor) -> None:
        self.scores = by_class(x, axis)
        self.classes, self._ignored = self.scores.shape[1], None
        if labels.size != x.size or labels.shape[:1] != x.shape[:1]:
            raise ModelError(
                f"with soft_labels, scores of {describe(x.shape)} need labels of that shape, "
                f"not {describe(labels.shape)}"
            )
        self._given = labels.reshape(*self.scores.shape)

    def check(self, trace: Trace) -> None:
        valid = (self._given >= 0) * (self._given <= 1 + _ROUNDING)
        trace.require(valid, self._given, "soft_labels are probabilities, but one is {}")

    def one_hot(self) -> Tensor:
        return self._given


def only(counted: Tensor | None, x: Tensor) -> Tensor:
    """0 where `counted` is 0, even in place of a NaN."""
    return x if counted is None else ops.where(counted, x, 0)
