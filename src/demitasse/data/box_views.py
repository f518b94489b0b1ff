"""What SSD makes of an image and its boxes: it expands, samples, resizes, crops and mirrors them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demitasse.data import boxes, images
from demitasse.data.resampling import Cover, Letterbox, Pixels, Resizing, Size
from demitasse.data.source import Array
from demitasse.data.warping import Window, warp
from demitasse.errors import DataError

CORNERS = slice(3, 7)  # in a row of image, label, instance, left, top, right, bottom, difficult

_WHOLE = np.array([0.0, 0, 1, 1])


class Sampler(NamedTuple):
    """Draws frames, and takes those that some box suits."""

    scales: tuple[float, float]
    aspects: tuple[float, float]
    measure: str  # "jaccard_overlap", "sample_coverage", "object_coverage", or "" to take any frame
    limits: tuple[float, float]  # of the measure
    trials: int
    most: int

    @property
    def moves(self) -> bool:
        return self.scales[0] < 1

    def frames(self, objects: Array, random: np.random.Generator) -> Array:
        draws = random.random((4, self.trials if self.measure else min(self.trials, self.most)))
        scale, aspect = (
            low + (high - low) * row for (low, high), row in zip((self.scales, self.aspects), draws)
        )
        stretch = np.minimum(np.maximum(np.sqrt(aspect), scale), 1 / scale)
        sides = np.array([scale * stretch, scale / stretch])
        starts = draws[2:] * (1 - sides)
        frames = np.concatenate([starts, starts + sides]).T
        if not self.measure:
            return frames
        if self.measure == "jaccard_overlap":
            measured = boxes.overlaps(frames, objects)
        else:
            whole = boxes.areas(frames[:, None] if self.measure == "sample_coverage" else objects)
            measured = boxes.share(boxes.common_areas(frames, objects), whole)
        return frames[((measured >= self.limits[0]) & (measured <= self.limits[1])).any(1)][: self.most]


class Jitter(NamedTuple):
    """Draws one frame, whose sides lack up to `most` of the image's: or half of that, or nothing."""

    most: float
    keeps_aspect: bool

    @property
    def moves(self) -> bool:
        return self.most > 0

    def frames(self, objects: Array, random: np.random.Generator) -> Array:
        reach = self.most * (0, 0.5, 1, 1, 1)[random.integers(5)]
        sides = 1 - reach * random.random(1 if self.keeps_aspect else 2)
        start = random.random(2) * (1 - sides)
        return np.concatenate([start, start + sides])[None]


class View(NamedTuple):
    pixels: Pixels
    rows: Array
    picture: Array  # the box, in shares, that shows the image itself and no canvas or plain padding


class Sight(NamedTuple):
    """Where a view is from, but for any padding or crop after its resizing."""

    whole: Size
    window: Window
    is_mirrored: bool


@dataclass(frozen=True, kw_only=True)
class Viewing:
    expansion: tuple[float, float] = (0, 1)  # its chance, and the most that it multiplies the sides by
    canvas: tuple[int, ...] = (0,)  # its colour: one value, or one for each channel
    samplers: tuple[Sampler | Jitter, ...] = ()
    keeps_centred: bool = False  # whether a box is dropped when its centre is cut off
    least_kept: float | None = None  # a box is dropped when no more than this share of it is left
    resizing: Resizing | None = None
    unit: Size | None = None  # boxes are given as shares of this, and not of the result's size
    crop: Size | None = None
    crops_at_random: bool = False
    mirror: bool = False

    @property
    def is_random(self) -> bool:
        moves = any(sampler.moves for sampler in self.samplers) or self.expansion[0] > 0
        return moves or self.mirror or self.crops_at_random or bool(self.resizing and self.resizing.is_random)

    def _seen_in(self, frame: Array, rows: Array) -> Array:
        corners = boxes.within(frame, rows[:, CORNERS])
        cut = np.minimum(np.maximum(corners, 0), 1)
        kept = boxes.areas(cut) > 0
        if self.keeps_centred:
            kept &= (abs(corners[:, :2] + corners[:, 2:] - 1) <= 1).all(1)
        if self.least_kept is not None:
            kept &= boxes.areas(cut) > self.least_kept * boxes.areas(corners)
        rows = rows[kept]
        rows[:, CORNERS] = cut[kept]
        return rows

    def _window(self, size: Size, rows: Array, random: np.random.Generator) -> tuple[Window, Array]:
        """Of the expanded image, the part that was sampled."""
        sides, start = np.array(size[::-1]), np.zeros(2, int)
        if random.random() < self.expansion[0]:
            own, sides = sides, (sides * random.uniform(1, self.expansion[1])).astype(int)
            start = -(random.random(2) * (sides - own)).astype(int)
            rows = self._seen_in(np.concatenate([start / own, (start + sides) / own]), rows)
        found = [frame for sampler in self.samplers for frame in sampler.frames(rows[:, CORNERS], random)]
        if found:
            frame = found[random.integers(len(found))].clip(0, 1)
            rows, start = self._seen_in(frame, rows), start + (frame[:2] * sides).astype(int)
            sides = np.maximum((frame[2:] - frame[:2]) * sides, 1).astype(int)
        return Window(*start.tolist(), *sides.tolist()), rows

    def _resized(self, pixels: Pixels, window: Window, rows: Array, key: int) -> View:
        if len(self.canvas) not in (1, len(pixels)):
            raise DataError(f"the mean has {len(self.canvas)} channels, but the image has {len(pixels)}")
        left, top, width, height = window
        size, interpolation = (
            self.resizing.cut((height, width), key)[1:] if self.resizing else ((height, width), "NEAREST")
        )
        images.check_size(*size)
        new = warp(pixels, window, size, interpolation, self.canvas * (len(pixels) // len(self.canvas)))
        frame = np.array([left, top, left + width, top + height])
        picture = boxes.within(frame, _WHOLE * (pixels.shape[:0:-1] * 2)).clip(0, 1)
        if isinstance(self.resizing, Letterbox):
            zooms = np.divide(self.resizing.size[::-1], (width, height))
            margins = (zooms / zooms.min() - 1) / 2
            rows[:, CORNERS] = boxes.within(np.concatenate([-margins, 1 + margins]), rows[:, CORNERS])
            start = -(np.subtract(self.resizing.size, size) // 2)
            frame = np.concatenate([start / size, (start + self.resizing.size) / size])[[1, 0, 3, 2]]
            is_repeated = (picture == _WHOLE) & (self.resizing.padding != "CONSTANT")
            new, picture = (
                self.resizing.padded(new),
                np.where(is_repeated, _WHOLE, boxes.within(frame, picture)),
            )
        return View(new, rows, picture)

    def _cropped(self, view: View, random: np.random.Generator) -> View:
        size = view.pixels.shape[1:]
        height, width = self.crop or size
        spare = np.subtract(size, (height, width))
        if spare.min() < 0:
            raise DataError(
                f"the image is {images.shape_words(size)}, too small for a crop of {height} x {width}"
            )
        top, left = random.integers(spare + 1) if self.crops_at_random else spare // 2
        frame = np.array([left, top, left + width, top + height]) / (size[::-1] * 2)
        pixels = view.pixels[:, top : top + height, left : left + width]
        return View(pixels, self._seen_in(frame, view.rows), boxes.within(frame, view.picture))

    def __call__(self, pixels: Pixels, rows: Array, random: np.random.Generator) -> tuple[View, Sight]:
        whole = pixels.shape[1:]
        window, rows = self._window(whole, rows.astype(float), random)
        resized = self._resized(pixels, window, rows, int(random.integers(2**62)))
        pixels, rows, picture = self._cropped(resized, random)
        if is_mirrored := self.mirror and random.random() < 0.5:
            pixels = pixels[..., ::-1]
            rows[:, [3, 5]], picture[[0, 2]] = 1 - rows[:, [5, 3]], 1 - picture[[2, 0]]
        if self.unit and isinstance(self.resizing, Cover):
            # The fork goes by the size before it is rounded to pixels.
            exact = np.multiply(window[:1:-1], np.divide(self.resizing.size, window[:1:-1]).max())
            factors = exact * pixels.shape[1:] / resized.pixels.shape[1:] / self.unit
            rows[:, CORNERS] *= np.tile(factors[::-1], 2)
        return View(np.ascontiguousarray(pixels), rows, picture), Sight(whole, window, is_mirrored)
