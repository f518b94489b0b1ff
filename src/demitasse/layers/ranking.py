"""Layers that rank scores. As in Caffe, the higher index wins a tie."""

import math

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.labels import Labels, by_class, ignored_label, only, pick
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Array, Tensor


def _score(x: Array, outer: int, index: int, inner: int) -> float:
    """NaN ranks last, so that a diverged net cannot look accurate."""
    value = x[outer, index, inner]
    return value if value > -math.inf else -math.inf


def _rank(outer: int, index: int, inner: int, x: Array, limit: int) -> int:
    """How many scores beat this one, counted up to `limit`."""
    own, better = _score(x, outer, index, inner), 0
    for other in range(x.shape[1]):
        score = _score(x, outer, other, inner)
        if score > own or (score == own and other > index):
            better += 1
            if better == limit:
                break
    return better


def _is_among_best(outer: int, place: int, inner: int, x: Array, labels: Array, top_k: int) -> bool:
    label = labels[outer, 0, inner]
    return 0 <= label < x.shape[1] and _rank(outer, int(label), inner, x, top_k) < top_k


def best_class(outer: int, place: int, inner: int, x: Array) -> int:
    best, winner = -math.inf, 0
    for index in range(x.shape[1]):
        score = _score(x, outer, index, inner)
        if score >= best:
            best, winner = score, index
    return winner


def _with_rank(outer: int, rank: int, inner: int, ranks: Array) -> int:
    for index in range(ranks.shape[1]):
        if ranks[outer, index, inner] == rank:
            return index
    return 0


def _check_top_k(top_k: int, classes: int) -> None:
    if not 1 <= top_k <= classes:
        raise ModelError(f"top_k must be from 1 to the number of scores, {classes}, not {top_k}")


class _Ranking(Layer):
    in_place = False

    def allows_forced_backward(self, bottom: int) -> bool:
        return False


@register("Accuracy")
class Accuracy(_Ranking):
    """The share of labels that are among the `top_k` scores. A second top has it for each class."""

    bottoms, tops = (2, 2), (1, 2)

    def forward(self, trace: Trace, x: Tensor, label: Tensor) -> list[Tensor]:
        options = self.spec.accuracy_param
        labels = Labels(x, options.axis, label, ignored_label(options))
        _check_top_k(options.top_k, labels.classes)
        labels.check(trace)
        counted = labels.counted()
        hits = ops.compute(_is_among_best, labels.values.shape, labels.scores, labels.values, options.top_k)
        hits = only(counted, hits)
        count = max(label.size, 1) if counted is None else ops.maximum(ops.total(counted), 1)
        tops = [(ops.total(hits) / count).reshape()]
        if len(self.spec.top) > 1:
            members = only(counted, labels.one_hot())
            shares = ops.dot(members, hits, [0, 2]) / ops.maximum(ops.total(members, [0, 2]), 1)
            tops.append(shares.reshape(labels.classes))
        return tops


@register("ArgMax")
class ArgMax(_Ranking):
    """The indices or values of the `top_k` largest scores, along `axis` or within each item."""

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        options = self.spec.argmax_param
        top_k, has_axis = options.top_k, options.HasField("axis")
        scores = by_class(x, options.axis) if has_axis else x.reshape(x.shape[x.axis(0)], x.count(1), 1)
        outer, classes, inner = scores.shape
        _check_top_k(top_k, classes)
        if top_k == 1:
            indices = ops.compute(best_class, (outer, 1, inner), scores)
        else:
            ranks = ops.compute(_rank, scores.shape, scores, top_k)
            indices = ops.compute(_with_rank, (outer, top_k, inner), ranks)
        values = pick(scores, indices)
        if has_axis:
            axis = x.axis(options.axis)
            result = values if options.out_max_val else indices
            return result.reshape(*x.shape[:axis], top_k, *x.shape[axis + 1 :])
        rows = [indices, values] if options.out_max_val else [indices]
        return ops.concatenate(rows, 1).reshape(outer, len(rows), top_k, *[1] * (x.rank - 3))
