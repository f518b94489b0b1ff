"""The loss of SSD detectors. All of it runs on the device, in shapes that do not depend on the data."""

import math

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.layers.forks import mining
from demitasse.layers.forks.checks import check_first_stage, prior_count
from demitasse.layers.forks.matching import UNMATCHED, Matching
from demitasse.layers.forks.smooth_l1 import smooth_l1, smooth_l1_slope
from demitasse.layers.layer import Trace
from demitasse.layers.loss import Loss, scalar
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Tensor, describe

_MOST_LOSS = -math.log(np.finfo(np.float32).tiny)  # of one softmax, as in SoftmaxWithLoss
_MOST_SUPPRESSED = 2048  # the memory that suppression takes grows with the square of this


def _halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes.slice(3, 0, 2), boxes.slice(3, 2, 4)


def _decoded(code: str, offsets: Tensor, priors: Tensor) -> Tensor:
    """Offsets, boxes and priors have four axes, with the corners on the last."""
    low, high = _halves(priors)
    if code == "CENTER_SIZE":
        shifts, growths = _halves(offsets)
        centres, reaches = (low + high) / 2 + shifts * (high - low), ops.exp(growths) * (high - low) / 2
        return ops.concatenate([centres - reaches, centres + reaches], 3)
    return priors + (offsets * ops.concatenate([high - low] * 2, 3) if code == "CORNER_SIZE" else offsets)


def _encoded(code: str, boxes: Tensor, priors: Tensor) -> Tensor:
    low, high = _halves(priors)
    if code == "CENTER_SIZE":
        start, end = _halves(boxes)
        shifts = ((start + end) / 2 - (low + high) / 2) / (high - low)
        return ops.concatenate([shifts, ops.log((end - start) / (high - low))], 3)
    return (
        (boxes - priors) / ops.concatenate([high - low] * 2, 3) if code == "CORNER_SIZE" else boxes - priors
    )


def _of_row(image: int, prior: int, group: int, column: int, rows: Array, table: Array, none: float) -> float:
    row = int(rows[image, prior, group])
    return table[row, column] if row >= 0 else none


def _looked_up(table: Tensor, rows: Tensor, none: float) -> Tensor:
    return ops.compute(_of_row, (*rows.shape, table.shape[1]), rows, table, none)


def _true_boxes(labels: Tensor) -> Tensor:
    """As many rows as the labels are high. Intel's benchmarks give noise in the images' shape."""
    if labels.rank != 4 or labels.shape[3] < 8 or not labels.size:
        raise ModelError(f"the true boxes must be 1 x 1 x boxes x 8, not {describe(labels.shape)}")
    return labels.reshape(labels.size).slice(0, 0, 8 * labels.shape[2]).reshape(labels.shape[2], 8)


def _check(options: Message) -> None:
    if not options.num_classes:
        raise ModelError("give num_classes, which counts the background too")
    within(options, "background_label_id", 0, options.num_classes - 1)
    for name in "loc_weight", "neg_pos_ratio", "overlap_threshold", "neg_overlap":
        within(options, name, 0)
    mines = options.mining_type != options.NONE
    if options.HasField("do_neg_mining") and options.do_neg_mining != mines:
        raise ModelError("do_neg_mining and mining_type disagree. To mine nothing, give mining_type: NONE")
    if mines and not options.share_location:
        raise ModelError("without share_location there is no mining: give mining_type: NONE")
    if options.mining_type == options.HARD_EXAMPLE:
        within(options, "sample_size", 1)
    if options.map_object_to_agnostic and (options.num_classes, options.background_label_id) != (2, 0):
        raise ModelError("map_object_to_agnostic needs num_classes: 2, and the background as class 0")


def _check_refining(options: Message) -> None:
    """With these, RefineDet's fork would use the refined priors in some steps and not in others."""
    mines_otherwise = options.mining_type == options.HARD_EXAMPLE or options.HasField("nms_param")
    if mines_otherwise or not (options.share_location and options.use_prior_for_matching):
        raise ModelError(
            "with a first stage it needs share_location and use_prior_for_matching, "
            "and takes neither HARD_EXAMPLE nor nms_param"
        )


@register("MultiBoxLoss")
class MultiBoxLoss(Loss):
    """How far box offsets and scores, with their priors, are from the true boxes. From SSD.

    RefineDet adds the scores and offsets of a first stage, which rule priors out and move them.
    """

    bottoms = (4, 6)

    def setup(self, *bottom: Shape) -> None:
        self.options = self.spec.multibox_loss_param
        _check(self.options)
        if len(bottom) > 4:
            _check_refining(self.options)
        self.code = schema.enum_name(self.options, "code_type")
        self.locations = 1 if self.options.share_location else self.options.num_classes

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom < 2

    def _groups(self, trace: Trace, truth: Tensor, images: int, each: int) -> Tensor:
        """Of each true box, where an image has `each` groups. It is -1 for the rows that do not count."""
        options = self.options
        image, label, difficult = (ops.truncate(truth.slice(1, at, at + 1)) for at in (0, 1, 7))
        counts = (image >= 0) * (image < images)
        is_known = (label >= 0) * (1 if options.map_object_to_agnostic else label < options.num_classes)
        is_known *= 1 - ops.equal(label, options.background_label_id)
        trace.require(
            counts + ops.equal(image, -1), image, "a true box names image {}, which is not in the batch"
        )
        trace.require(
            is_known + 1 - counts,
            label,
            f"a true box has the label {{}}, but num_classes is {options.num_classes}, "
            f"and {options.background_label_id} is the background",
        )
        counts *= is_known if options.use_difficult_gt else is_known * ops.equal(difficult, 0)
        return ops.where(counts, image * each + label if each > 1 else image, -1).reshape(truth.shape[0])

    def _class_terms(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each prior's loss, and its gradient. `labels` are by image, prior and group, or -1 for none."""
        options, classes, matched = self.options, ops.positions(scores.shape, 2), labels >= 0
        labels = ops.full(labels.shape, 1) if options.map_object_to_agnostic else labels
        label = ops.largest(ops.where(matched, labels, -1), [2])
        target = ops.equal(classes, ops.where(label < 0, options.background_label_id, label))
        if options.conf_loss_type == options.SOFTMAX:
            shifted = scores - ops.largest(scores, [2])
            total = ops.total(ops.exp(shifted), [2])
            losses = ops.minimum(ops.log(total) - ops.total(ops.where(target, shifted, 0), [2]), _MOST_LOSS)
            return losses, ops.exp(shifted) / total - target
        if options.mining_type == options.NONE:  # then the fork wants no class at all for the background
            target = matched if matched.shape[2] > 1 else target * matched
        terms = scores * ((scores >= 0) - target) + ops.log1p(ops.exp(-abs(scores)))
        return ops.total(terms, [2]), ops.sigmoid(scores) - target

    def _suppressed_among(self, priors: int) -> int:
        top_k = self.options.nms_param.top_k
        among = min(top_k, priors) if top_k > 0 else priors
        if among > _MOST_SUPPRESSED:
            raise ModelError(f"its nms_param needs a top_k of at most {_MOST_SUPPRESSED}")
        return among

    def _mined(self, losses: Tensor, rows: Tensor, matching: Matching, boxes: Tensor) -> Tensor:
        """1 for the priors that count, by image and prior. `boxes` are for suppression."""
        options, matched, free = self.options, rows >= 0, ops.equal(rows, UNMATCHED)
        if options.mining_type == options.HARD_EXAMPLE:
            counts = matching.has_truth * options.sample_size
        else:
            counts = ops.floor(ops.total(matched, [1]) * options.neg_pos_ratio)
            losses = ops.where(free * (matching.most_overlap() < options.neg_overlap), losses, -1)
        if options.HasField("nms_param") and (threshold := options.nms_param.nms_threshold) > 0:
            among = self._suppressed_among(rows.shape[1])
            chosen = mining.hardest_apart(losses, counts, boxes, threshold, among)
        else:
            chosen = mining.hardest(losses, counts)
        return chosen * (matched + free) if options.mining_type == options.HARD_EXAMPLE else chosen + matched

    def _matched(self, trace: Trace, truth: Tensor, boxes: Tensor, images: int) -> tuple[Matching, Tensor]:
        """And the row of each prior's true box, by image, prior and group."""
        options, (tables, count, each, _) = self.options, boxes.shape
        by_group = boxes.transpose(0, 2, 1, 3).reshape(tables * each, count, 4)
        corners, groups = truth.slice(1, 3, 7), self._groups(trace, truth, images, each)
        matching = Matching(corners, groups, images * each, by_group, options.ignore_cross_boundary_bbox)
        least = options.overlap_threshold if options.match_type == options.PER_PREDICTION else math.inf
        return matching, matching.rows(least).reshape(images, each, count).transpose(0, 2, 1)

    def _box_terms(self, errors: Tensor, labels: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Each prior's loss, and its gradient. `boxes` are those that were matched."""
        options, learns = self.options, labels >= 0
        if self.locations > labels.shape[2]:
            learns = ops.equal(labels, ops.positions(errors.shape, 2))
        if options.bp_inside:
            learns = learns * (boxes >= 0) * (boxes <= 1)
        errors = ops.where(learns, errors, 0)
        is_smooth = options.loc_loss_type == options.SMOOTH_L1
        terms, slopes = (
            (smooth_l1(errors), smooth_l1_slope(errors)) if is_smooth else (errors * errors / 2, errors)
        )
        return ops.total(terms, [2, 3]).reshape(*errors.shape[:2]), slopes

    def forward(
        self, trace: Trace, offsets: Tensor, scores: Tensor, table: Tensor, truth: Tensor, *first: Tensor
    ) -> Tensor:
        options = self.options
        count = prior_count(offsets.shape, scores.shape, table.shape, self.locations, options.num_classes)
        images, truth = offsets.shape[0], _true_boxes(truth)
        if not images * count:
            raise ModelError("it needs at least one image and one prior")
        # Boxes are by image, prior, class of location and corner.
        offsets = offsets.reshape(images, count, self.locations, 4)
        priors, variances = (
            table.slice(0, 0, 1).slice(1, at, at + 1).reshape(1, count, 1, 4) for at in (0, 1)
        )
        check_first_stage([item.shape for item in first], images, count)
        if len(first) == 2:
            moves = first[1].reshape(images, count, 1, 4)
            priors = _decoded(
                self.code, moves if options.encode_variance_in_target else moves * variances, priors
            )
        plain, scaled = (
            (offsets, offsets / variances)
            if options.encode_variance_in_target
            else (offsets * variances, offsets)
        )
        predicted = _decoded(self.code, plain, priors)

        boxes = priors if options.use_prior_for_matching else predicted
        matching, rows = self._matched(trace, truth, boxes, images)
        labels = ops.truncate(_looked_up(truth.slice(1, 1, 2), rows, -1))
        targets = _encoded(self.code, _looked_up(truth.slice(1, 3, 7), rows, 0), priors) / variances
        box_losses, box_slopes = self._box_terms(scaled - targets, labels, boxes)
        scores = scores.reshape(images, count, options.num_classes)
        class_losses, class_slopes = self._class_terms(scores, labels.reshape(*rows.shape))
        class_losses = class_losses.reshape(images, count)

        counted = ops.full((images, count), 1)
        if options.mining_type != options.NONE:
            losses = (
                class_losses + box_losses if options.mining_type == options.HARD_EXAMPLE else class_losses
            )
            if first:
                objectness = first[0].reshape(images, count, 2).slice(2, 1, 2).reshape(images, count)
                losses = ops.where(objectness >= options.objectness_score, losses, -1)
            apart = priors if options.use_prior_for_nms else predicted
            counted = self._mined(
                losses, rows.reshape(images, count), matching, apart.reshape(*apart.shape[:2], 4)
            )
        divisor = self.divisor(images, images * count, (rows >= 0) * counted.reshape(images, count, 1))
        trace.save("divisor", ops.full((), 1) * divisor)
        trace.save("box_slopes", counted.reshape(images, count, 1, 1) * box_slopes * options.loc_weight)
        trace.save("class_slopes", counted.reshape(images, count, 1) * class_slopes)
        # As in the fork, a term whose gradient is turned off is left out of the loss too.
        has_boxes, has_classes = (self.spec.propagate_down or [True, True])[:2]
        losses = box_losses * (options.loc_weight * has_boxes) + class_losses * has_classes
        return scalar(ops.dot(losses, counted), divisor)

    def backward(self, trace: Trace, weight: Tensor) -> list[Tensor]:
        share = weight / trace.saved("divisor")
        gradients = [trace.saved(name) * share for name in ("box_slopes", "class_slopes")]
        return [
            *gradients,
            *(ops.full(trace.bottom(index).shape, 0) for index in range(2, len(self.spec.bottom))),
        ]
