"""Which true box each of a detector's priors is to learn, found on the device.

The true boxes of a batch are the rows of one table. A *group* is the rows that compete for the same priors:
those of one image or, where each class has boxes of its own, those of one class in one image.
"""

import math
from collections.abc import Callable

from demitasse import ops
from demitasse.ops import Array, Tensor

UNMATCHED, IGNORED = -1, -2

_LEAST_OVERLAP = 1e-6
_PART = 64  # the priors that one call searches
_WIDE_ROUNDS = 16
_SEARCHING, _LEFT_OUT = -1, -2  # in place of the prior that a row holds
_MOVED, _STAYED, _SETTLED = 0, 1, 2  # what a row did in the last narrow round


def overlap(
    boxes: Array, group: int, box: int, left: float, top: float, right: float, bottom: float
) -> float:
    """Intersection over union."""
    x1, y1, x2, y2 = boxes[group, box, 0], boxes[group, box, 1], boxes[group, box, 2], boxes[group, box, 3]
    width, height = min(x2, right) - max(x1, left), min(y2, bottom) - max(y1, top)
    if not (width > 0 and height > 0):
        return 0.0
    # `max` keeps each product from being fused with a sum. A small box lies in many priors of one area, and
    # rounding alone chooses among them, so it should round alike everywhere.
    common, own = max(width * height, 0), max((x2 - x1) * (y2 - y1), 0)
    return common / (own + max((right - left) * (bottom - top), 0) - common)


def _crosses_border(group: int, box: int, boxes: Array) -> bool:
    x1, y1, x2, y2 = boxes[group, box, 0], boxes[group, box, 1], boxes[group, box, 2], boxes[group, box, 3]
    return min(min(x1, y1), min(x2, y2)) < 0 or max(max(x1, y1), max(x2, y2)) > 1


def _overlap(row: int, prior: int, truth: Array, groups: Array, boxes: Array, inside_only: bool) -> float:
    if groups[row] < 0:
        return 0.0
    group = min(int(groups[row]), boxes.shape[0] - 1)
    if inside_only and _crosses_border(group, prior, boxes):
        return 0.0
    share = overlap(boxes, group, prior, truth[row, 0], truth[row, 1], truth[row, 2], truth[row, 3])
    return share if share > _LEAST_OVERLAP else 0.0


def _is_beaten(row: int, prior: int, held: Array, overlaps: Array, groups: Array, spans: Array) -> bool:
    """Whether a row that holds the prior overlaps it more, or as much and comes first."""
    group, own = int(groups[row]), overlaps[row, prior]
    for other in range(int(spans[group, 0]), int(spans[group, 1])):
        if held[other] != prior or groups[other] != group:
            continue
        if overlaps[other, prior] > own or (overlaps[other, prior] == own and other < row):
            return True
    return False


def _best(
    row: int, start: int, stop: int, limit: float, held: Array, overlaps: Array, groups: Array, spans: Array
) -> int:
    """The best of some priors that a row could win. Those that it overlaps by over `limit` are lost."""
    best, most = _LEFT_OUT, 0.0
    for prior in range(start, min(stop, overlaps.shape[1])):
        if most < overlaps[row, prior] <= limit and not _is_beaten(row, prior, held, overlaps, groups, spans):
            best, most = prior, overlaps[row, prior]
    return best


def _best_of_part(row: int, part: int, held: Array, overlaps: Array, groups: Array, spans: Array) -> int:
    if held[row] != _SEARCHING:
        return _LEFT_OUT
    return _best(row, part * _PART, (part + 1) * _PART, math.inf, held, overlaps, groups, spans)


def _claim(row: int, held: Array, offers: Array, overlaps: Array) -> int:
    if held[row] != _SEARCHING:
        return int(held[row])
    best, most = _LEFT_OUT, 0.0
    for part in range(offers.shape[1]):
        prior = int(offers[row, part])
        if prior >= 0 and overlaps[row, prior] > most:
            best, most = prior, overlaps[row, prior]
    return best


def _kept(row: int, claims: Array, overlaps: Array, groups: Array, spans: Array) -> int:
    prior = int(claims[row])
    return _SEARCHING if prior >= 0 and _is_beaten(row, prior, claims, overlaps, groups, spans) else prior


def _is_calm(group: int, moves: Array, groups: Array, spans: Array) -> bool:
    for row in range(int(spans[group, 0]), int(spans[group, 1])):
        if moves[row] == _MOVED and groups[row] == group:
            return False
    return True


def _claim_or_move(
    is_move: int, row: int, claims: Array, moves: Array, overlaps: Array, groups: Array, spans: Array
) -> int:
    """A whole round in one kernel, which has nothing to do once no row of the group has moved."""
    prior = int(claims[row])
    if prior == _LEFT_OUT or moves[row] == _SETTLED:
        return _SETTLED if is_move else prior
    if prior == _SEARCHING or _is_beaten(row, prior, claims, overlaps, groups, spans):
        limit = overlaps[row, prior] if prior >= 0 else math.inf
        return _MOVED if is_move else _best(row, 0, overlaps.shape[1], limit, claims, overlaps, groups, spans)
    if not is_move:
        return prior
    return _SETTLED if _is_calm(int(groups[row]), moves, groups, spans) else _STAYED


def _after(rounds: int, one_round: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    (states,) = ops.scan(lambda _, state: ([one_round(*state)], []), [ops.positions((rounds, 1), 0)], [start])
    return states.slice(0, rounds, rounds + 1).reshape(*start.shape)


def _match(
    group: int, prior: int, held: Array, overlaps: Array, groups: Array, spans: Array, threshold: float
) -> int:
    best, most = UNMATCHED, 0.0
    for row in range(int(spans[group, 0]), int(spans[group, 1])):
        if groups[row] == group:
            if held[row] == prior:
                return row
            if overlaps[row, prior] > most:
                best, most = row, overlaps[row, prior]
    return best if most >= threshold else UNMATCHED


def _most_overlap(group: int, prior: int, overlaps: Array, groups: Array, spans: Array) -> float:
    most = 0.0
    for row in range(int(spans[group, 0]), int(spans[group, 1])):
        if groups[row] == group:
            most = max(most, overlaps[row, prior])
    return most


class Matching:
    def __init__(self, truth: Tensor, groups: Tensor, count: int, boxes: Tensor, inside_only: bool) -> None:
        """`truth` has four corners in a row, and `groups` each row's group below `count`, or -1.

        `boxes` is groups x priors x 4, or one such table for all groups.
        """
        rows, priors = truth.shape[0], boxes.shape[1]
        self._shape, self._groups, self._boxes, self._inside_only = (
            (count, priors),
            groups,
            boxes,
            inside_only,
        )
        self._overlaps = ops.compute(_overlap, (rows, priors), truth, groups, boxes, int(inside_only))
        belongs = ops.equal(groups.reshape(1, rows), ops.positions((count, 1), 0))
        places = ops.positions((1, rows), 1)
        first, end = (
            rows - ops.largest(belongs * (rows - places), [1]),
            ops.largest(belongs * (places + 1), [1]),
        )
        self._spans = ops.concatenate([first, end], 1)
        self.has_truth = end > 0

    def _pairs(self) -> Tensor:
        """For each row a prior of its own, as if the pair that overlaps most were taken again and again.

        In a round all rows that have none claim the best that they can win, and may oust its holder. Each
        round settles at least one row of every group, so there must be as many as a group could have pairs.
        The first few nearly always settle all. They are wide, with many calls to search for one row.
        """
        rows, priors = self._overlaps.shape
        tables = self._overlaps, self._groups, self._spans

        def wide_round(held: Tensor) -> Tensor:
            offers = ops.compute(_best_of_part, (rows, -(-priors // _PART)), held, *tables)
            claims = ops.compute(_claim, (rows,), held, offers, self._overlaps)
            return ops.compute(_kept, (rows,), claims, *tables)

        def narrow_round(state: Tensor) -> Tensor:
            claims, moves = (state.slice(0, at, at + 1).reshape(rows) for at in (0, 1))
            return ops.compute(_claim_or_move, (2, rows), claims, moves, *tables)

        rounds = min(rows, priors)
        held = _after(
            min(rounds, _WIDE_ROUNDS), wide_round, ops.where(self._groups < 0, _LEFT_OUT, _SEARCHING)
        )
        if rounds <= _WIDE_ROUNDS:
            return held
        start = ops.concatenate([held.reshape(1, rows), ops.full((1, rows), _MOVED)], 0)
        claims = _after(rounds - _WIDE_ROUNDS, narrow_round, start).slice(0, 0, 1).reshape(rows)
        return ops.compute(_kept, (rows,), claims, *tables)

    def rows(self, threshold: float) -> Tensor:
        """By group and prior. A prior that is in no pair gets the row that it overlaps most, if by enough."""
        tables = self._overlaps, self._groups, self._spans
        rows = ops.compute(_match, self._shape, self._pairs(), *tables, threshold)
        if not self._inside_only:
            return rows
        return ops.where(ops.compute(_crosses_border, self._boxes.shape[:2], self._boxes), IGNORED, rows)

    def most_overlap(self) -> Tensor:
        """By group and prior."""
        return ops.compute(_most_overlap, self._shape, self._overlaps, self._groups, self._spans)
