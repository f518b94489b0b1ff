"""The region proposals of Faster R-CNN. How many there are depends on the data, so it works on the host."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.blob import Blob
from demitasse.data.boxes import suppress
from demitasse.errors import ModelError
from demitasse.layers.layer import HostLayer
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import describe

_RATIOS, _SCALES = (0.5, 1, 2), (8, 16, 32)


@register("Proposal")
class Proposal(HostLayer):
    """From anchors' scores and offsets and the image's size, rows of (0, x1, y1, x2, y2). From Faster R-CNN.

    A second top has their scores.
    """

    bottoms, tops = (3, 3), (1, 2)
    in_place = False

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        self.options = options = self.spec.proposal_param
        for name in "feat_stride", "base_size", "pre_nms_topn", "post_nms_topn":
            within(options, name, 1)
        within(options, "nms_thresh", 0, 1)
        ratios, scales = np.array(options.ratio or _RATIOS), np.array(options.scale or _SCALES)
        if not all(0 < value < math.inf for value in (*ratios, *scales)):
            raise ModelError("each ratio and scale must be finite and above 0")
        widths = np.floor(options.base_size / np.sqrt(ratios) + 0.5)
        sides = np.stack([widths, np.floor(widths * ratios + 0.5)], 1)
        # The width and height of each anchor.
        self.sides: NDArray[Any] = (sides[:, None] * scales[:, None]).reshape(-1, 2).astype(np.float32)

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        scores, offsets, anchors = bottom[0].shape, bottom[1].shape, len(self.sides)
        if len(scores) != 4 or (scores[:2], offsets) != ((1, 2 * anchors), (1, 4 * anchors, *scores[2:])):
            raise ModelError(
                f"{anchors} anchors need one image's scores of 1 x {2 * anchors} x H x W and offsets of "
                f"1 x {4 * anchors} x H x W, not {describe(scores)} and {describe(offsets)}"
            )
        if bottom[2].count < 2 or math.prod(bottom[2].shape[:-1]) > 1:
            raise ModelError("the third bottom must hold one image's height and width, and then its scale")
        for blob, columns in zip(top, (5, 1)):
            blob.reshape(1, columns)

    def _boxes(self, offsets: Blob, image: NDArray[Any]) -> NDArray[Any]:
        """By row, column and anchor, held to the image."""
        options, (height, width) = self.options, offsets.shape[2:]
        moves = offsets.values.read().reshape(-1, 4, height, width).transpose(2, 3, 0, 1)
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)[:, :, None].astype(np.float32)
        centres = cells * options.feat_stride + options.base_size / 2 + moves[..., :2] * self.sides
        halves = np.exp(moves[..., 2:]) * self.sides / 2
        boxes = np.concatenate([centres - halves, centres + halves], -1).reshape(-1, 4)
        return np.maximum(np.minimum(boxes, image[[1, 0, 1, 0]] - 1), 0)

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        options, image = self.options, bottom[2].values.read()
        scores = bottom[0].values.read().reshape(2, len(self.sides), -1)[1].T.reshape(-1)
        with np.errstate(all="ignore"):  # untrained nets give boxes without end
            boxes = self._boxes(bottom[1], image)
            outlines = boxes + np.array([0, 0, 1, 1], np.float32)  # a box includes its last pixel
            least = options.min_size * (image[2] if len(image) > 2 else 1)
            chosen = np.flatnonzero((outlines[:, 2:] - outlines[:, :2] >= least).all(1))
            chosen = chosen[np.argsort(-scores[chosen], kind="stable")[: options.pre_nms_topn]]
            chosen = chosen[suppress(outlines[chosen], options.nms_thresh, 1, options.post_nms_topn)]
        for blob, rows in zip(top, (np.pad(boxes[chosen], ((0, 0), (1, 0))), scores[chosen, None])):
            blob.reshape(*rows.shape)
            blob.values.write(rows)

    def backward_blobs(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        """As in the paper's joint training, the boxes count as given."""
        for blob, is_wanted in zip(bottom, propagate_down):
            if is_wanted:
                blob.gradients.write(0)
