"""YOLO's layers. How many boxes an output layer finds depends on the data, so those work on the host."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.blob import Blob
from demitasse.data.box_views import CORNERS
from demitasse.data.boxes import overlaps, suppress
from demitasse.errors import DataError, ModelError
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.layers.forks.checks import image_size
from demitasse.layers.forks.detection_output import write_rows
from demitasse.layers.layer import MANY, HostLayer, Layer, Trace
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe

Values = NDArray[Any]

_LEAST_EVALUATED = 0.005  # Darknet's, for a score


def _reorganized(x: Tensor, shape: Shape, stride: int, *, reverse: bool) -> Tensor:
    """Darknet reads memory of C x H x W as C / stride² images of H * stride x W * stride."""
    count, channels, height, width = shape
    if reverse:
        split = x.reshape(count, stride, stride, channels // stride**2, height, width)
        return split.transpose(0, 3, 4, 1, 5, 2)
    return x.reshape(count, channels // stride**2, height, stride, width, stride).transpose(0, 3, 5, 1, 2, 4)


@register("Reorg")
class Reorg(Layer):
    """Trades size for channels by `stride`, or the `reverse`, in Darknet's own order. From YOLOv2."""

    in_place = False

    def setup(self, bottom: Shape) -> None:
        self.stride = int(within(self.spec.reorg_param, "stride", 1))
        self.reverse: bool = self.spec.reorg_param.reverse

    def forward(self, trace: Trace, x: Tensor) -> Tensor:
        (height, width), (count, channels), stride = image_size(x.shape), x.shape[:2], self.stride
        if channels % stride**2 or (not self.reverse and (height % stride or width % stride)):
            raise ModelError(
                f"stride {stride} needs a multiple of {stride**2} channels"
                + f", and sides that are multiples of {stride}" * (not self.reverse)
                + f", not {describe(x.shape)}"
            )
        y = _reorganized(x, x.shape, stride, reverse=self.reverse)
        if self.reverse:
            return y.reshape(count, channels // stride**2, height * stride, width * stride)
        return y.reshape(count, channels * stride**2, height // stride, width // stride)

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        return _reorganized(diff, trace.bottom().shape, self.stride, reverse=not self.reverse)


def _sigmoid(x: Values) -> Values:
    return np.asarray(1 / (1 + np.exp(-x)))


def _anchors(biases: Sequence[float]) -> Values:
    if len(biases) % 2 or not all(0 < side < math.inf for side in biases):
        raise ModelError("biases must be a width and a height, above 0, for each anchor")
    return np.array(biases, np.float32).reshape(-1, 2)


def _first_anchors(anchors: Values, count: int) -> Values:
    if len(anchors) < count:
        raise ModelError(f"{count} boxes need {2 * count} biases, not {anchors.size}")
    return anchors[:count]


def _cells(blob: Blob, anchors: Values) -> Values:
    """As N x H x W x anchors x fields."""
    planes = blob.values.read().reshape(blob.shape[0], len(anchors), -1, *blob.shape[2:])
    return planes.transpose(0, 3, 4, 1, 2)


def _corners(cells: Values, places: tuple[Values, ...], anchors: Values) -> Values:
    """Of the boxes at some places in one image's cells, as shares of the image."""
    (rows, columns, kinds), box = places, cells[..., :4][places]
    size = np.array(cells.shape[1::-1], np.float32)
    centres = (np.stack([columns, rows], 1).astype(np.float32) + _sigmoid(box[:, :2])) / size
    halves = np.exp(box[:, 2:]) * anchors[kinds] / size / 2
    return np.column_stack([centres - halves, centres + halves])


def _best_share(classes: Values) -> Values:
    """The greatest value of a softmax over the last axis."""
    return np.asarray(1 / np.exp(classes - classes.max(-1, keepdims=True)).sum(-1))


class YoloOutput(HostLayer):
    """For each anchor, a cell has a box's four fields, how sure it is of an object, and the classes' scores.

    Suppression does not tell classes apart, so only the best class of a box can be left.
    """

    bottoms = (1, MANY)
    in_place = False
    options: Message
    anchors: list[Values]  # for each bottom, the width and height of each anchor, in cells
    least_score: float
    has_softmax: bool  # over the classes, or else a sigmoid for each

    def _biases(self, options: Message) -> Values:
        self.options, self.least_score = options, options.confidence_threshold
        for name in "num_classes", "num_box":
            within(options, name, 1)
        if not 0 < options.nms_threshold < 1:
            raise ModelError(f"nms_threshold must be between 0 and 1, not {options.nms_threshold:g}")
        return _anchors(options.biases)

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        options = self.options
        channels = options.num_box * (5 + options.num_classes)
        for blob in bottom:
            image_size(blob.shape)
            if blob.shape[:2] != (bottom[0].shape[0], channels):
                raise ModelError(
                    f"{options.num_box} boxes of {options.num_classes} classes need bottoms of "
                    f"{bottom[0].shape[0]} x {channels} x H x W, not {describe(blob.shape)}"
                )
        top[0].reshape(1, 1, 1, 7)

    def _candidates(self, cells: Values, anchors: Values) -> Values:
        """From one image's H x W x anchors x fields, rows of (label, score, x1, y1, x2, y2)."""
        sureness = _sigmoid(cells[..., 4])
        places = np.nonzero(sureness >= self.least_score)
        classes, scores = cells[..., 5:][places], sureness[places]
        scores *= _best_share(classes) if self.has_softmax else _sigmoid(classes.max(1))
        found = np.column_stack([classes.argmax(1) + 1, scores, _corners(cells, places, anchors)])
        return found[scores > self.least_score].astype(np.float32)

    def candidates(self, image: int, bottom: list[Blob]) -> Values:
        parts = []
        for blob, anchors in zip(bottom, self.anchors):
            with np.errstate(all="ignore"):  # untrained nets give boxes without end
                parts.append(self._candidates(_cells(blob, anchors)[image], anchors))
        return np.concatenate(parts)

    def _detect(self, image: int, bottom: list[Blob]) -> Values:
        rows = self.candidates(image, bottom)
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        rows = rows[suppress(rows[:, 2:], self.options.nms_threshold, 1, math.inf)]
        return np.insert(rows, 0, image, 1)

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        with np.errstate(all="ignore"):
            write_rows(top[0], [self._detect(image, bottom) for image in range(bottom[0].shape[0])])

    def allows_forced_backward(self, bottom: int) -> bool:
        return False


@register("YoloDetectionOutput")
class YoloDetectionOutput(YoloOutput):
    """YOLOv2's boxes as DetectionOutput's rows, with labels from 1. From MobileNet-YOLO."""

    has_softmax = True

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        options = self.spec.yolo_detection_output_param
        biases = self._biases(options)
        if options.coords != 4:
            raise ModelError(f"coords must be 4, not {options.coords}")
        self.anchors = [_first_anchors(biases, options.num_box)] * len(bottom)


@register("Yolov3DetectionOutput")
class Yolov3DetectionOutput(YoloOutput):
    """YOLOv3's boxes, from a bottom for each scale, as DetectionOutput's rows. From MobileNet-YOLO."""

    has_softmax = False

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        options = self.spec.yolov3_detection_output_param
        biases, count, strides = self._biases(options), len(bottom), options.anchors_scale[: len(bottom)]
        if options.mask_group_num != count or len(strides) < count or not all(strides):
            raise ModelError(
                f"{count} bottoms need mask_group_num: {count}, and an anchors_scale above 0 for each"
            )
        share = len(options.mask) // count
        if share < options.num_box or max(options.mask) >= len(biases):
            raise ModelError(
                f"mask must choose {options.num_box} of the {len(biases)} anchors for each of the "
                f"{count} bottoms, but is {list(options.mask)}"
            )
        self.anchors = [
            biases[options.mask[index * share :][: options.num_box]] / np.float32(stride)
            for index, stride in enumerate(strides)
        ]


@register("EvalDetection")
class EvalDetection(HostLayer):
    """Marks YOLOv2's boxes by the true ones. From Intel's fork.

    For each image: how many true boxes each class has, then (class, score, right, wrong) for each box that is
    found, then zeros. Classes count from 0. A third bottom is not read.
    """

    bottoms = (2, 3)
    in_place = False

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        self.options = options = self.spec.eval_detection_param
        for name in "side", "num_class", "num_object":
            within(options, name, 1)
        for name in "threshold", "nms":
            within(options, name, 0, 1, above=True)
        self.anchors = _first_anchors(_anchors(options.biases), options.num_object)

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        options, (grid, truth) = self.options, (blob.shape for blob in bottom[:2])
        wanted = (*grid[:1], options.num_object * (5 + options.num_class), options.side, options.side)
        if grid != wanted:
            raise ModelError(
                f"side, num_object and num_class need a bottom of {describe(wanted)}, not {describe(grid)}"
            )
        if truth[:2] + truth[3:] != (1, 1, 8):
            raise ModelError(f"the true boxes must be 1 x 1 x boxes x 8, not {describe(truth)}")
        top[0].reshape(grid[0], options.num_class + options.side**2 * options.num_object * 4)

    def _found(self, cells: Values) -> Values:
        """Rows of (class, score, x1, y1, x2, y2), by class and then by falling score."""
        sureness, share = _sigmoid(cells[..., 4]), _best_share(cells[..., 5:])
        kinds = {"OBJ": sureness, "PROB": share, "MULTIPLY": sureness * share}
        scores = kinds[schema.enum_name(self.options, "score_type")]
        places = np.nonzero(scores >= _LEAST_EVALUATED)
        classes = cells[..., 5:][places].argmax(1)
        rows = np.column_stack([classes, scores[places], _corners(cells, places, self.anchors)])
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        most = np.nextafter(np.float32(self.options.nms), np.float32(0))  # an overlap of just nms suppresses
        rows = rows[suppress(rows[:, 2:], float(most), 1, math.inf)]
        return rows[np.argsort(rows[:, 0], kind="stable")]

    def _marked(self, found: Values, truth: Values) -> Values:
        """As in the fork, a box that misses is not even wrong if its class is somewhere in the image."""
        is_alike = found[:, :1] == truth[:, 1] - 1
        is_right, is_wrong = np.zeros(len(found), bool), ~is_alike.any(1)
        if len(truth):
            shares = np.where(is_alike, overlaps(found[:, 2:], truth[:, CORNERS]), 0)
            hits = np.flatnonzero(shares.max(1) >= self.options.threshold)
            is_right[hits[np.unique(shares[hits].argmax(1), return_index=True)[1]]] = True
            is_wrong[hits] = ~is_right[hits]
        return np.column_stack([found[:, :2], is_right, is_wrong])

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        classes, truth = self.options.num_class, bottom[1].values.read().reshape(-1, 8)
        labels = np.arange(1, classes + 1)
        for label in truth[(truth[:, 0] != -1) & ~np.isin(truth[:, 1], labels), 1][:1]:
            raise DataError(f"a true box has the label {label:g}, but they go from 1 to num_class, {classes}")
        result = np.zeros(top[0].shape, np.float32)
        with np.errstate(all="ignore"):  # untrained nets give boxes without end
            for image, cells in enumerate(_cells(bottom[0], self.anchors)):
                own = truth[truth[:, 0] == image]
                marks = self._marked(self._found(cells), own).reshape(-1)
                result[image, :classes] = np.equal.outer(labels, own[:, 1]).sum(1)
                result[image, classes : classes + marks.size] = marks
        top[0].values.write(result)

    def allows_forced_backward(self, bottom: int) -> bool:
        return False
