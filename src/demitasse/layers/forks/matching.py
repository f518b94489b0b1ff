"""Which true box each of a detector's priors is to learn, found on the device.

The true boxes of a batch are the rows of one table. A *group* is the rows that compete for the same priors:
those of one image or, where each class has boxes of its own, those of one class in one image.
"""

from demitasse import ops
from demitasse.ops import Array, Tensor

UNMATCHED, IGNORED = -1, -2

_LEAST_OVERLAP = 1e-6
_PART = 64  # the priors that one call searches
_ROUNDS = 32
_SEARCHING, _LEFT_OUT = -1, -2  # in place of the prior that a row holds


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


def _best_of_part(row: int, part: int, held: Array, overlaps: Array, groups: Array, spans: Array) -> int:
    """The best prior that a row which is still searching could win, or -1."""
    if held[row] != _SEARCHING:
        return -1
    best, most = -1, 0.0
    for prior in range(part * _PART, min((part + 1) * _PART, overlaps.shape[1])):
        if overlaps[row, prior] > most and not _is_beaten(row, prior, held, overlaps, groups, spans):
            best, most = prior, overlaps[row, prior]
    return best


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
        round settles at least one row of every group, and nearly always all but a few.
        """
        rows, priors = self._overlaps.shape
        tables = self._overlaps, self._groups, self._spans

        def one_round(_: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            offers = ops.compute(_best_of_part, (rows, -(-priors // _PART)), states[0], *tables)
            claims = ops.compute(_claim, (rows,), states[0], offers, self._overlaps)
            return [ops.compute(_kept, (rows,), claims, *tables)], []

        rounds = min(rows, _ROUNDS + rows // self._shape[0])
        start = ops.where(self._groups < 0, _LEFT_OUT, _SEARCHING)
        (held,) = ops.scan(one_round, [ops.positions((rounds, 1), 0)], [start])
        return held.slice(0, rounds, rounds + 1).reshape(rows)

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
