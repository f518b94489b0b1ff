"""Choosing the priors with the highest losses in each image, on the device and without sorting them.

Losses are by image and prior, and negative for those that may not be chosen. The first prior wins a tie.
"""

from demitasse import ops
from demitasse.layers.forks.matching import overlap
from demitasse.ops import Array, Tensor

_STRIDE = 61  # between the priors that are ranked first. A prime, so that they are of all shapes
_LEAST_AREA = 1e-5


def _is_ahead(losses: Array, image: int, one: int, other: int) -> bool:
    return losses[image, one] > losses[image, other] or (
        losses[image, one] == losses[image, other] and one < other
    )


def _rank(losses: Array, image: int, prior: int) -> int:
    own, ahead = losses[image, prior], 0
    for other in range(prior):
        ahead += losses[image, other] >= own
    for other in range(prior + 1, losses.shape[1]):
        ahead += losses[image, other] > own
    return ahead


def _rank_of_sample(image: int, sample: int, losses: Array) -> int:
    return _rank(losses, image, sample * _STRIDE)


def _bound(image: int, is_out: int, ranks: Array, counts: Array) -> int:
    """The last of the sampled priors that is chosen, or the first that is not. -1 if there is none."""
    best, nearest = -1, 0.0
    for sample in range(ranks.shape[1]):
        beyond = ranks[image, sample] - counts[image, 0]
        if (beyond >= 0) == is_out and (best < 0 or abs(beyond) < nearest):
            best, nearest = sample * _STRIDE, abs(beyond)
    return best


def _is_chosen(image: int, prior: int, losses: Array, counts: Array, bounds: Array) -> bool:
    last_in, first_out = int(bounds[image, 0]), int(bounds[image, 1])
    if losses[image, prior] < 0 or counts[image, 0] < 1:
        return False
    if last_in >= 0 and _is_ahead(losses, image, prior, last_in):
        return True
    if first_out >= 0 and _is_ahead(losses, image, first_out, prior):
        return False
    return _rank(losses, image, prior) < counts[image, 0]


def hardest(losses: Tensor, counts: Tensor) -> Tensor:
    """1 for as many priors of each image as the column `counts` says, and 0 for the others.

    A sample is ranked first. Then only the priors between two of the sample need ranks of their own.
    """
    images, priors = losses.shape
    ranks = ops.compute(_rank_of_sample, (images, -(-priors // _STRIDE)), losses)
    bounds = ops.compute(_bound, (images, 2), ranks, counts)
    return ops.compute(_is_chosen, losses.shape, losses, counts, bounds)


def _place(image: int, prior: int, losses: Array, chosen: Array) -> int:
    return _rank(losses, image, prior) if chosen[image, prior] > 0 else -1


def _box_in_place(image: int, place: int, corner: int, places: Array, boxes: Array) -> float:
    for prior in range(places.shape[1]):
        if places[image, prior] == place:
            return boxes[min(image, boxes.shape[0] - 1), prior, corner]
    return 0.0


def _has_area(image: int, place: int, boxes: Array) -> bool:
    width = boxes[image, place, 2] - boxes[image, place, 0]
    return width > 0 and width * (boxes[image, place, 3] - boxes[image, place, 1]) >= _LEAST_AREA


def _survives(image: int, place: int, turn: Array, alive: Array, boxes: Array, threshold: float) -> float:
    rival = int(turn[0])
    if place <= rival or alive[image, rival] == 0:
        return alive[image, place]
    x1, y1, x2, y2 = (
        boxes[image, rival, 0],
        boxes[image, rival, 1],
        boxes[image, rival, 2],
        boxes[image, rival, 3],
    )
    return 0.0 if overlap(boxes, image, place, x1, y1, x2, y2) > threshold else alive[image, place]


def _is_early_survivor(image: int, prior: int, places: Array, alive: Array, counts: Array) -> bool:
    place, ahead = int(places[image, prior]), 0.0
    for other in range(place):
        ahead += alive[image, other]
    return place >= 0 and alive[image, place] > 0 and ahead < counts[image, 0]


def hardest_apart(losses: Tensor, counts: Tensor, boxes: Tensor, threshold: float, among: int) -> Tensor:
    """As `hardest`, from what is left of the `among` hardest when boxes suppress those that they overlap."""
    images = losses.shape[0]
    places = ops.compute(_place, losses.shape, losses, hardest(losses, ops.full((images, 1), among)))
    ranked = ops.compute(_box_in_place, (images, among, 4), places, boxes)

    def suppress(turn: list[Tensor], alive: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [ops.compute(_survives, (images, among), turn[0], alive[0], ranked, threshold)], []

    start = ops.compute(_has_area, (images, among), ranked)
    (alive,) = ops.scan(suppress, [ops.positions((among, 1), 0)], [start])
    survivors = alive.slice(0, among, among + 1).reshape(images, among)
    return ops.compute(_is_early_survivor, losses.shape, places, survivors, counts)
