"""The default boxes of SSD detectors."""

import math

import numpy as np
from numpy.typing import NDArray

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.layers.forks.checks import image_size
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, free
from demitasse.ops.tensor import check_size

Pair = tuple[float, float]  # across, then down
_DENSE_SHIFTS = {32: (-16, -8, 0, 8), 64: (-16, 0)}  # of FaceBoxes' priors, in pixels, by their size


def _check_positive(options: Message, *fields: str) -> None:
    for field in fields:
        for value in getattr(options, field):
            if not 0 < value < math.inf:
                raise ModelError(f"{field} must be positive, not {value:g}")


def _pair(options: Message, both: str, across: str, down: str) -> Pair | None:
    given = [field for field in (both, across, down) if options.HasField(field)]
    if given not in ([], [both], [across, down]):
        raise ModelError(f"give {both}, or {down} and {across} together")
    if not all(getattr(options, field) > 0 for field in given):
        raise ModelError(f"{' and '.join(given)} must be positive")
    return (getattr(options, given[0]), getattr(options, given[-1])) if given else None


def _ratios(options: Message) -> list[float]:
    """The aspect ratios other than 1, without repeats."""
    ratios = [1.0]
    for ratio in options.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if options.flip else [ratio]
    return ratios[1:]


def _sides(options: Message) -> list[Pair]:
    if options.width or options.height:
        if len(options.width) != len(options.height) or options.min_size or options.aspect_ratio:
            raise ModelError("give a height for each width, and then no min_size or aspect_ratio")
        return list(zip(options.width, options.height))
    if not options.min_size:
        raise ModelError("give at least one min_size")
    if len(options.max_size) not in (0, len(options.min_size)):
        raise ModelError(f"give a max_size for each of the {len(options.min_size)} min_size values, or none")
    sides: list[Pair] = []
    for index, small in enumerate(options.min_size):
        sides.append((small, small))
        if options.max_size:
            large = options.max_size[index]
            if large <= small:
                raise ModelError(f"max_size {large:g} must be greater than min_size {small:g}")
            sides.append((math.sqrt(small * large),) * 2)
        sides += [(small * math.sqrt(ratio), small / math.sqrt(ratio)) for ratio in _ratios(options)]
    return sides


def _offsets(options: Message) -> list[Pair]:
    if len(options.offset_h) != len(options.offset_w) or (options.offset_h and options.HasField("offset")):
        raise ModelError("give offset, or an offset_h for each offset_w")
    return list(zip(options.offset_w, options.offset_h)) or [(options.offset, options.offset)]


def _reaches(options: Message) -> list[tuple[float, ...]]:
    """From the centre to x1, y1, x2 and y2 of each box, in pixels."""
    sides = _sides(options)
    if not options.densify:
        return [(-width / 2, -height / 2, width / 2, height / 2) for width, height in sides]
    if len(sides) != len(options.min_size):
        raise ModelError("densify is for boxes that are given by min_size alone")
    reaches: list[tuple[float, ...]] = []
    for size in map(int, options.min_size):
        shifts, half = _DENSE_SHIFTS.get(size, (0,)), (size - 1) / 2
        reaches += [(x - half, y - half, x + half, y + half) for y in shifts for x in shifts]
    return reaches


@register("PriorBox")
class PriorBox(Layer):
    """Boxes around each cell of a feature map, as shares of the image, then their variances. From SSD."""

    bottoms = (1, 2)
    in_place = False

    def setup(self, *bottom: Shape) -> None:
        options = self.spec.prior_box_param
        _check_positive(options, "min_size", "max_size", "aspect_ratio", "variance", "width", "height")
        if len(options.variance) not in (0, 1, 4):
            raise ModelError(f"give one variance or four, not {len(options.variance)}")
        self.variances = np.broadcast_to(list(options.variance) or [0.1], 4)
        self.image = _pair(options, "img_size", "img_w", "img_h")
        self.step = _pair(options, "step", "step_w", "step_h")
        if not self.image and len(bottom) < 2:
            raise ModelError("give the image as a second bottom, or its size as img_size")
        # By box and by x1, y1, x2, y2: the centre in cells, and the way from there in pixels.
        boxes = [(reach, offset) for reach in _reaches(options) for offset in _offsets(options)]
        self.centres = np.array([offset * 2 for _, offset in boxes])
        self.reaches = np.array([reach for reach, _ in boxes])

    def forward(self, trace: Trace, *bottom: Tensor) -> Tensor:
        rows, columns = image_size(bottom[0].shape)
        check_size((2, rows, columns, self.centres.size))
        image = self.image or image_size(bottom[1].shape)[::-1]
        return ops.table(self._boxes(rows, columns, image), (1, 2, rows * columns * self.centres.size))

    @free.computed
    def _boxes(self, rows: int, columns: int, image: Pair) -> NDArray[np.float64]:
        step = self.step or (image[0] / columns, image[1] / rows)
        down, across = np.indices((rows, columns, 1))[:2]
        corners = ((np.stack([across, down] * 2, -1) + self.centres) * (step * 2) + self.reaches) / (
            image * 2
        )
        if self.spec.prior_box_param.clip:
            corners = corners.clip(0, 1)
        return np.stack(np.broadcast_arrays(corners, self.variances)).reshape(1, 2, -1)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        return [ops.full(trace.bottom(index).shape, 0) for index in range(len(self.spec.bottom))]


@register("PriorBoxClustered")
class PriorBoxClustered(PriorBox):
    """A PriorBox with a `width` and a `height` for each box. From Intel's Open Model Zoo."""

    def setup(self, *bottom: Shape) -> None:
        if not self.spec.prior_box_param.width:
            raise ModelError("give a width and a height for each box")
        super().setup(*bottom)
