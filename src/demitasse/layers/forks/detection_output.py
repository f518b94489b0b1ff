"""The last layer of SSD detectors. How many boxes it finds depends on the data, so it works on the host."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.blob import Blob
from demitasse.data.boxes import suppress
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.layers.forks.checks import check_first_stage, prior_count
from demitasse.layers.forks.detection_files import DetectionFiles
from demitasse.layers.layer import HostLayer
from demitasse.layers.registry import register
from demitasse.log import log

Values = NDArray[Any]


def _best(scores: Values, count: int) -> Values:
    """The places of the `count` highest scores, or of all if that is negative. The first wins a tie."""
    return np.argsort(-scores, kind="stable")[: count if count >= 0 else None]


def write_rows(top: Blob, found: list[Values]) -> None:
    """Each image's rows. If nothing at all is found, each gets one row of its index and six -1."""
    if any(map(len, found)):
        rows = np.concatenate(found)
    else:
        rows = np.full((len(found), 7), -1, np.float32)
        rows[:, 0] = np.arange(len(found))
    top.reshape(1, 1, len(rows), 7)
    top.values.write(rows)


@register("DetectionOutput")
class DetectionOutput(HostLayer):
    """Rows of (image, label, score, x1, y1, x2, y2) from box offsets, scores and priors. From SSD.

    RefineDet adds the scores and offsets of a first stage, which rule priors out and move them.
    """

    bottoms = (3, 5)
    in_place = False

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        self.options = options = self.spec.detection_output_param
        if not options.num_classes:
            raise ModelError("give num_classes, which counts the background too")
        if not options.nms_param.nms_threshold >= 0 or not 0 < options.nms_param.eta <= 1:
            raise ModelError("nms_threshold may not be negative, and eta must be above 0 and at most 1")
        if options.visualize:
            log.warning(f"layer {self.spec.name!r} opens no window: `demitasse predict -output` draws boxes")
        if options.clip and not options.normalized_bbox:
            raise ModelError("clip holds boxes to 0 to 1, so it needs normalized_bbox: true")
        # Boxes in pixels include their last one.
        self.last_pixel = np.array([0, 0, 1, 1], np.float32) * (not options.normalized_bbox)
        self.code = schema.enum_name(options, "code_type")
        self.least_score = (
            options.confidence_threshold if options.HasField("confidence_threshold") else -math.inf
        )
        self.top_k = options.nms_param.top_k if options.nms_param.HasField("top_k") else -1
        self.locations = 1 if options.share_location else options.num_classes
        self.files = DetectionFiles.asked_for(options)
        # In SSD's fork, a fourth bottom is the image to show in a window.
        shows = len(bottom) == 4 and len(bottom[3].shape) == 4 and not options.HasField("objectness_score")
        self.has_first_stage = len(bottom) > 3 and not shows
        if len(bottom) == 5 and (options.clip or not (options.share_location and options.normalized_bbox)):
            raise ModelError(
                "with a first stage it needs share_location and normalized_bbox, and takes no clip"
            )

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        offsets, scores, priors = (blob.shape for blob in bottom[:3])
        if self.options.variance_encoded_in_target and priors[1:2] == (1,):  # it needs no variances
            priors = (priors[0], 2, *priors[2:])
        count = prior_count(offsets, scores, priors, self.locations, self.options.num_classes)
        if self.has_first_stage:
            check_first_stage([blob.shape for blob in bottom[3:]], offsets[0], count)
        top[0].reshape(1, 1, 1, 7)

    def _decode(self, offsets: Values, priors: Values, *variances: Values) -> Values:
        if not self.options.variance_encoded_in_target:
            offsets = offsets * variances[0]
        ends = priors[:, 2:] + self.last_pixel[2:]
        sides = ends - priors[:, :2]
        if self.code == "CENTER_SIZE":
            centres = (priors[:, :2] + ends) / 2 + offsets[:, :2] * sides
            halves = np.exp(offsets[:, 2:]) * sides / 2
            boxes = np.hstack([centres - halves, centres + halves])
        else:
            boxes = priors + (offsets * np.tile(sides, 2) if self.code == "CORNER_SIZE" else offsets)
        return boxes.clip(0, 1) if self.options.clip else boxes

    def _detect(self, image: int, offsets: Values, scores: Values, priors: Values) -> Values:
        """One image's rows, by label and then by falling score."""
        options, found = self.options, [np.empty((0, 7), np.float32)]
        passed = np.ascontiguousarray((scores > self.least_score).T)
        most = options.keep_top_k if options.keep_top_k >= 0 else math.inf
        for label in np.flatnonzero(passed.any(1)):
            if label != options.background_label_id:
                chosen = np.flatnonzero(passed[label])
                chosen = chosen[_best(scores[chosen, label], self.top_k)]
                boxes = self._decode(offsets[chosen, label % self.locations], *priors[:, chosen])
                outlines = boxes + self.last_pixel
                kept = suppress(outlines, options.nms_param.nms_threshold, options.nms_param.eta, most)
                rows = np.empty((len(kept), 7), np.float32)
                rows[:, :2], rows[:, 2], rows[:, 3:] = (
                    (image, label),
                    scores[chosen[kept], label],
                    boxes[kept],
                )
                found.append(rows)
        rows = np.concatenate(found)
        return rows[np.sort(_best(rows[:, 2], options.keep_top_k))]

    def _refined(self, priors: Values, offsets: Values) -> Values:
        return np.stack([self._decode(offsets, *priors), *priors[1:]])

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        images, count = bottom[0].shape[0], math.prod(bottom[2].shape[2:]) // 4
        offsets = bottom[0].values.read().reshape(images, count, self.locations, 4)
        scores = bottom[1].values.read().reshape(images, count, self.options.num_classes)
        priors = bottom[2].values.read().reshape(*bottom[2].shape[:2], count, 4)[0]
        if self.has_first_stage:
            is_out = (
                bottom[3].values.read().reshape(images, count, 2)[..., 1:] < self.options.objectness_score
            )
            scores = np.where(is_out, np.arange(self.options.num_classes) == 0, scores)
        with np.errstate(all="ignore"):  # untrained nets give boxes without area, or without end
            own = [priors] * images
            if len(bottom) == 5:
                own = [
                    self._refined(priors, moves)
                    for moves in bottom[4].values.read().reshape(images, count, 4)
                ]
            found = list(map(self._detect, range(images), offsets, scores, own))
        if self.files:
            for rows in found:
                self.files.add(rows)
        write_rows(top[0], found)

    def allows_forced_backward(self, bottom: int) -> bool:
        return False
