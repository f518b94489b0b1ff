"""Which of a detector's findings are right, and the average precision that follows from that."""

from collections.abc import Sequence

import numpy as np

from demitasse.blob import Blob
from demitasse.data import boxes
from demitasse.data.box_views import CORNERS
from demitasse.data.paths import located
from demitasse.data.source import Array
from demitasse.errors import DataError, ModelError
from demitasse.layers.data import Counted
from demitasse.layers.forks.detection_files import in_pixels, read_sizes
from demitasse.layers.layer import HostLayer
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import describe

AP_VERSIONS = "11point", "MaxIntegral", "Integral"
WHOLE_PIXELS = np.array([0, 0, 1, 1])  # added to a box in pixels: PASCAL VOC counts both of its ends


def verdicts(found: Array, truth: Array, threshold: float, counts_difficult: bool) -> Array:
    """Rows of (image, label, score, right, wrong) for one image, by label and then by falling score.

    `found` is its rows of a DetectionOutput, and `truth` those of an AnnotatedData layer.
    """
    found = found[np.lexsort((-found[:, 2], found[:, 1]))]
    is_right, is_excused = np.zeros((2, len(found)), bool)
    if len(truth):
        overlaps = boxes.overlaps(found[:, 3:], truth[:, CORNERS]) * (found[:, 1:2] == truth[:, 1])
        nearest, hits = overlaps.argmax(1), overlaps.max(1) >= np.float32(threshold)
        is_excused = hits & (truth[nearest, 7] != 0) & (not counts_difficult)
        hits = np.flatnonzero(hits & ~is_excused)
        is_right[hits[np.unique(nearest[hits], return_index=True)[1]]] = True
    return np.column_stack([found[:, :3], is_right, ~(is_right | is_excused)])


def totals(truth: Array, labels: Sequence[int], counts_difficult: bool) -> Array:
    """Rows of (-1, label, how many true boxes have it, -1, -1)."""
    rows = np.full((len(labels), 5), -1, np.float32)
    counted = truth[:, 1] if counts_difficult else truth[truth[:, 7] == 0, 1]
    rows[:, 1], rows[:, 2] = labels, np.equal.outer(labels, counted).sum(1)
    return rows


def _average_precision(is_right: Array, total: float, version: str) -> float:
    """Of findings in falling order of score."""
    if not total or not len(is_right):
        return 0.0
    rights = is_right.cumsum(dtype=float)
    precisions = rights / np.arange(1, len(rights) + 1)
    if version != "Integral":
        precisions = np.maximum.accumulate(precisions[::-1])[::-1]
    if version != "11point":
        return float(precisions @ is_right / total)
    # A recall of exactly 0.7 or 0.9 falls just short in 32 bits, and does so in the fork.
    recalls = (rights / total).astype(np.float32).astype(float)
    return float(np.append(precisions, 0)[np.searchsorted(recalls, np.arange(11) / 10)].mean())


def average_precisions(rows: Array, version: str) -> dict[int, float]:
    """By label, from the rows of `totals` and `verdicts` for a whole test set."""
    counts, found = rows[rows[:, 0] == -1], rows[(rows[:, 0] != -1) & rows[:, 3:].any(1)]
    found = found[np.argsort(-found[:, 2], kind="stable")]
    return {
        int(label): _average_precision(
            found[found[:, 1] == label, 3], counts[counts[:, 1] == label, 2].sum(dtype=float), version
        )
        for label in np.unique(counts[:, 1])
    }


@register("DetectionEvaluate")
class DetectionEvaluate(Counted, HostLayer):
    """Rows of (image, label, score, right, wrong) from detections and true boxes, for mAP. From SSD."""

    bottoms = (2, 2)
    in_place = False

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        self.options = options = self.spec.detection_evaluate_param
        if not options.num_classes:
            raise ModelError("give num_classes, which counts the background too")
        within(options, "num_classes", 1, 2**24)
        within(options, "overlap_threshold", 0, 1, above=True)
        self.labels = [label for label in range(options.num_classes) if label != options.background_label_id]
        if options.HasField("resize_param") and not (
            options.resize_param.height and options.resize_param.width
        ):
            raise ModelError("resize_param needs a height and a width")
        self._batch_size = 1
        self.sizes = read_sizes(located(options.name_size_file)) if options.name_size_file else []

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        for blob, name, width in zip(bottom, ("detections", "true boxes"), (7, 8)):
            if blob.shape[:2] + blob.shape[3:] != (1, 1, width):
                raise ModelError(f"the {name} must be 1 x 1 x boxes x {width}, not {describe(blob.shape)}")
        top[0].reshape(1, 1, len(self.labels) + bottom[0].shape[2], 5)

    def _of_image(self, rows: Array, image: int, number: int) -> Array:
        """With the corners in pixels, if sizes are known. `number` counts the images of all batches."""
        rows = rows[(rows[:, 0] == image) & (rows[:, 1] != -1)]
        if self.sizes:
            size = self.sizes[number % len(self.sizes)]
            rows[:, CORNERS] = in_pixels(rows[:, CORNERS], size, self.options.resize_param) + WHOLE_PIXELS
        return rows

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        options = self.options
        found, truth = (blob.values.read().reshape(blob.shape[2:]) for blob in bottom)
        truth = truth[truth[:, 0] != -1]
        for label in truth[~np.isin(truth[:, 1], self.labels), 1][:1]:
            raise DataError(
                f"a true box has the label {label:g}, but num_classes is {options.num_classes}, "
                f"and {options.background_label_id} is the background"
            )
        images = np.unique(np.concatenate([found[:, 0], truth[:, 0]]))
        images = images[(images >= 0) & (images < 2**24)].astype(int).tolist()
        # The layer is not told the batch's size, and a batch's last images may have no rows.
        count = self._batch_size = max([self._batch_size, *(image + 1 for image in images)])
        parts = [totals(truth, self.labels, options.evaluate_difficult_gt)]
        with np.errstate(all="ignore"):  # untrained nets give boxes without end
            for image in images:
                own = [self._of_image(rows, image, self.upcoming(count)[image]) for rows in (found, truth)]
                parts.append(
                    verdicts(own[0], own[1], options.overlap_threshold, options.evaluate_difficult_gt)
                )
        self.advance(count)
        rows = np.concatenate(parts)
        top[0].reshape(1, 1, len(rows), 5)
        top[0].values.write(rows)

    def allows_forced_backward(self, bottom: int) -> bool:
        return False
