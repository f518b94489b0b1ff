"""R-FCN: position-sensitive pooling, and the layers of online hard example mining (OHEM)."""

import math

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.layers.class_losses import SoftmaxWithLoss
from demitasse.layers.forks.checks import image_size
from demitasse.layers.forks.roi_pooling import checked_regions, rounded
from demitasse.layers.forks.smooth_l1 import smooth_l1, smooth_l1_slope
from demitasse.layers.labels import by_class
from demitasse.layers.layer import Layer, Trace
from demitasse.layers.loss import Loss, matching, scalar
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Tensor, describe

NARROWEST = 0.1  # the least side of a region, in cells


def _reach(region: int, axis: int, edge: int, regions: Array, scale: float, bins: int) -> float:
    """How far an edge between bins lies from the region's start. Axis 0 is across, and 1 is down."""
    start, stop = rounded(regions[region, axis + 1]), rounded(regions[region, axis + 3]) + 1
    return edge * (max((stop - start) * scale, NARROWEST) / bins)


def _bound(
    region: int, axis: int, end: int, place: int, regions: Array, reaches: Array, scale: float, images: Array
) -> float:
    """The first cell of a bin, or with `end` the one after its last."""
    edge = reaches[region, axis, place + end] + rounded(regions[region, axis + 1]) * scale
    edge = min(max(edge, 0.0), float(images.shape[3] if axis == 0 else images.shape[2]))
    return math.ceil(edge) if end == 1 else math.floor(edge)


def _area(bounds: Array, region: int, row: int, column: int) -> float:
    width = bounds[region, 0, 1, column] - bounds[region, 0, 0, column]
    return max(width * (bounds[region, 1, 1, row] - bounds[region, 1, 0, row]), 1.0)


def _average(region: int, c: int, y: int, x: int, images: Array, regions: Array, bounds: Array) -> float:
    n = int(regions[region, 0]) if 0 <= regions[region, 0] < images.shape[0] else 0
    channel, total = (c * bounds.shape[3] + y) * bounds.shape[3] + x, 0.0
    for i in range(int(bounds[region, 1, 0, y]), int(bounds[region, 1, 1, y])):
        for j in range(int(bounds[region, 0, 0, x]), int(bounds[region, 0, 1, x])):
            total += images[n, channel, i, j]
    return total / _area(bounds, region, y, x)


def _average_gradient(n: int, c: int, y: int, x: int, diff: Array, regions: Array, bounds: Array) -> float:
    bins, total = bounds.shape[3], 0.0
    row, column = c // bins % bins, c % bins
    for region in range(diff.shape[0]):
        if (
            bounds[region, 1, 0, row] <= y < bounds[region, 1, 1, row]
            and bounds[region, 0, 0, column] <= x < bounds[region, 0, 1, column]
            and n <= regions[region, 0] < n + 1
        ):
            total += diff[region, c // (bins * bins), row, column] / _area(bounds, region, row, column)
    return total


@register("PSROIPooling")
class PSROIPooling(Layer):
    """Average pooling of each region into a grid, in which each bin reads channels of its own. From R-FCN."""

    bottoms = (2, 2)
    in_place = False

    def setup(self, images: Shape, regions: Shape) -> None:
        options = self.spec.psroi_pooling_param
        self.scale = within(options, "spatial_scale", 0, above=True)
        self.channels, self.bins = (int(within(options, name, 1)) for name in ("output_dim", "group_size"))

    def forward(self, trace: Trace, images: Tensor, regions: Tensor) -> Tensor:
        image_size(images.shape)
        if images.shape[1] != self.channels * self.bins**2 or not images.shape[0]:
            raise ModelError(
                f"output_dim {self.channels} and group_size {self.bins} need one or more images of "
                f"{self.channels * self.bins**2} channels, not {describe(images.shape)}"
            )
        regions = checked_regions(trace, regions, images.shape[0])
        count = regions.shape[0]
        # In two kernels, so that no device fuses the product with the sum, and puts an edge in another cell.
        reaches = ops.compute(_reach, (count, 2, self.bins + 1), regions, self.scale, self.bins)
        bounds = ops.compute(_bound, (count, 2, 2, self.bins), regions, reaches, self.scale, images)
        trace.save("bounds", bounds)
        return ops.compute(_average, (count, self.channels, self.bins, self.bins), images, regions, bounds)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        shape, regions = trace.bottom().shape, trace.bottom(1).reshape(diff.shape[0], 5)
        gradient = ops.compute(_average_gradient, shape, diff, regions, trace.saved("bounds"))
        return [gradient, ops.full(regions.shape, 0)]


def _is_hard(n: int, c: int, place: int, regions: Array, losses: Array, count: int) -> bool:
    """Whether fewer than `count` regions of the same image have a higher loss. The first wins a tie."""
    own, harder = losses[n, 0, place], 0
    for i in range(losses.shape[0]):
        for j in range(losses.shape[2]):
            is_before = i < n or (i == n and j < place)
            if regions[i, 0, j] == regions[n, 0, place] and (
                losses[i, 0, j] > own or (losses[i, 0, j] == own and is_before)
            ):
                harder += 1
    return harder < count


@register("BoxAnnotatorOHEM")
class BoxAnnotatorOHEM(Layer):
    """Of regions, losses, labels and box weights, keeps the last two where the loss is highest. From R-FCN.

    That is in `roi_per_img` regions of each image. The others get `ignore_label` and weights of 0.
    """

    bottoms, tops = (4, 4), (2, 2)
    in_place = False

    def setup(self, *bottom: Shape) -> None:
        self.count = min(int(within(self.spec.box_annotator_ohem_param, "roi_per_img", 1)), 2**31 - 1)

    def forward(self, trace: Trace, *bottom: Tensor) -> list[Tensor]:
        regions, losses, labels, weights = (x.reshape(*x.shape, *[1] * (4 - x.rank)) for x in bottom)
        places = {(x.shape[0], *x.shape[2:]) for x in (regions, losses, labels, weights)}
        if len(places) > 1 or (regions.shape[1], losses.shape[1], labels.shape[1]) != (5, 1, 1):
            shapes = ", ".join(describe(x.shape) for x in bottom)
            raise ModelError(f"it takes R x 5 regions, R losses, R labels and R x C weights, not {shapes}")
        losses = by_class(losses, 1)
        is_hard = ops.compute(_is_hard, losses.shape, by_class(regions, 1), losses, self.count)
        is_hard, ignored = is_hard.reshape(*labels.shape), self.spec.box_annotator_ohem_param.ignore_label
        return [ops.where(is_hard, labels, ignored), ops.where(is_hard, weights, 0)]

    def backward(self, trace: Trace, *top_diff: Tensor) -> list[Tensor]:
        return [ops.full(trace.bottom(index).shape, 0) for index in range(4)]

    def allows_forced_backward(self, bottom: int) -> bool:
        return False


@register("SoftmaxWithLossOHEM")
class SoftmaxWithLossOHEM(SoftmaxWithLoss):
    """SoftmaxWithLoss whose third top has the loss of each label. From R-FCN."""

    tops = (1, 3)
    takes_soft_targets = False

    def _further_tops(self, trace: Trace, terms: Tensor) -> list[Tensor]:
        return [terms.reshape(*trace.bottom(1).shape)]


@register("SmoothL1LossOHEM")
class SmoothL1LossOHEM(Loss):
    """The smooth L1 loss of differences times weights. A second top has each region's. From R-FCN."""

    bottoms, tops = (2, 3), (1, 2)

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom < 2

    def _differences(self, trace: Trace) -> Tensor:
        x, *others = map(trace.bottom, range(len(self.spec.bottom)))
        target, *weights = (matching(x, other) for other in others)
        differences = (x - target) * weights[0] if weights else x - target
        return differences.reshape(*x.shape, *[1] * (4 - x.rank))

    def _divisor(self, differences: Tensor) -> Tensor | float:
        return self.divisor(differences.shape[0], differences.shape[0] * differences.count(2), None)

    def forward(self, trace: Trace, *bottom: Tensor) -> list[Tensor]:
        differences = self._differences(trace)
        terms = smooth_l1(differences)
        return [scalar(ops.total(terms), self._divisor(differences)), ops.total(terms, [1])]

    def backward(self, trace: Trace, weight: Tensor, diff: Tensor | None = None) -> list[Tensor]:
        """As in the fork, the weights count once, inside the difference. They are meant to be 0 or 1."""
        differences = self._differences(trace)
        factor = weight / self._divisor(differences)
        gradient = smooth_l1_slope(differences) * (factor if diff is None else factor + diff)
        return [gradient, -gradient, ops.full(differences.shape, 0)][: len(self.spec.bottom)]
