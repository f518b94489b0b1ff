"""MobileNet-YOLO's masks: a plane for each class, of what is seen of a record's map or of its lanes."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demitasse.data import images
from demitasse.data.box_views import Sight
from demitasse.data.resampling import Pixels, Size
from demitasse.data.source import Array
from demitasse.data.warping import Window, warp
from demitasse.errors import DataError, FileError, concerning
from demitasse.formats.schema import Message

LANES = 5, 64, 3  # an image's lanes; their points; x, y and the lane's number

_DARKEST_BRIGHT = 101


def nearest(labels: Pixels, size: Size) -> Pixels:
    """A map at another size, with no labels blended."""
    return warp(labels, Window(0, 0, *labels.shape[:0:-1]), size, "NEAREST", [0])


def lanes_of(record: Message, sight: Sight) -> Array:
    """As LANES, from each lane's last point to its first, before any mirror. Unseen points have no number."""
    table = np.full(LANES, -1, np.float32)
    groups = record.annotation_group
    if len(groups) > LANES[0] or any(len(group.annotation) > LANES[1] for group in groups):
        raise DataError(f"it is past the limit of {LANES[0]} lanes, with {LANES[1]} points each")
    start, sides = np.divide(sight.window, sight.whole[::-1] * 2).astype(np.float32).reshape(2, 2)
    for number, group in enumerate(groups):
        points = np.array([(one.lanes.x, one.lanes.y) for one in group.annotation[::-1]], np.float32)
        points = points.reshape(-1, 2)
        moved = (points - start) / sides
        is_seen = ((points >= 0) & (moved >= 0) & (moved <= 1)).all(1)  # a missing point has an x below 0
        table[number, : len(points)] = np.column_stack([moved, np.where(is_seen, number, -1)])
    return table


def _draw_line(plane: Array, start: Array, end: Array) -> None:
    """On the pixels that OpenCV takes."""
    start, end = (start, end) if start[0] <= end[0] else (end, start)
    steps = max(abs(end - start).max(), 1)
    moves = (2 * np.arange(steps + 1)[:, None] * abs(end - start) + steps - 1) // (2 * steps)
    across, down = (start + moves * np.sign(end - start)).T
    plane[down, across] = 255


class Drawn(NamedTuple):
    planes: Pixels  # where 255 is all of a pixel
    lanes: Array | None = None


@dataclass(frozen=True, kw_only=True)
class Masking:
    step: int  # the planes are this many times smaller than the image
    size: Size | None  # or else of this size
    classes: tuple[int, ...] | None = None  # of each gray in a map. Without them, one class is what is bright
    has_lanes: bool = False

    def shape_for(self, image: Size) -> tuple[int, int, int]:
        size = self.size or (image[0] // self.step, image[1] // self.step)
        if not all(size):
            raise DataError(f"the image is {images.shape_words(image)}, but seg_scales is {self.step}")
        return max(self.classes or [1]), *size

    def _from_map(self, record: Message, sight: Sight, size: Size) -> Pixels:
        if not record.datum.seg_label:
            raise FileError("it has no mask. Make the database with -anno_type detection_with_segmentation")
        with concerning("its mask"):
            grays = nearest(images.decode(record.datum.seg_label, False), sight.whole)
        if not self.classes:
            return (warp(grays, sight.window, size, "LINEAR", [0]) >= _DARKEST_BRIGHT) * np.uint8(255)
        classes = np.array([*self.classes, 0], np.uint8).take(grays, mode="clip")
        planes = ((classes == number) * np.uint8(255) for number in range(1, max(self.classes) + 1))
        return np.concatenate([warp(plane, sight.window, size, "LINEAR", [0]) for plane in planes])

    def _from_lanes(self, lanes: Array, size: Size) -> Pixels:
        planes, sides = np.zeros((1, *size), np.uint8), np.array(size[::-1], np.float32)
        for lane in lanes:
            points = np.minimum(lane[lane[:, 2] >= 0, :2] * sides, sides - 1).astype(int)
            for start, end in itertools.pairwise(points):
                _draw_line(planes[0], end, start)
        return planes

    def __call__(self, record: Message, sight: Sight, image: Size) -> Drawn:
        size, lanes = self.shape_for(image)[1:], lanes_of(record, sight) if self.has_lanes else None
        planes = self._from_map(record, sight, size) if lanes is None else self._from_lanes(lanes, size)
        if sight.is_mirrored and lanes is not None:
            lanes[lanes[..., 2] >= 0, 0] = 1 - lanes[lanes[..., 2] >= 0, 0]
        return Drawn(planes[..., ::-1] if sight.is_mirrored else planes, lanes)
