"""SSD's data layer and its kin. Workers choose what is seen of an image, and the device its colours."""

import math
from collections.abc import Sequence

import numpy as np

from demitasse import ops
from demitasse.blob import Blob
from demitasse.data import annotated, images, label_maps
from demitasse.data.box_views import Jitter, Sampler, Viewing
from demitasse.data.database import Database
from demitasse.data.masks import LANES, Masking
from demitasse.data.paths import located
from demitasse.data.resampling import Letterbox, Size
from demitasse.data.source import Array
from demitasse.errors import ModelError, concerning
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.formats.upgrade import TRANSFORM_FIELDS
from demitasse.layers.data import Transforming, checked
from demitasse.layers.data_resizing import read_resizing
from demitasse.layers.data_transform import FOR_BOXES, read_mean
from demitasse.layers.layer import Trace
from demitasse.layers.ranges import span, within
from demitasse.layers.registry import register
from demitasse.log import log
from demitasse.ops import Shape, Tensor

_MEASURES = "jaccard_overlap", "sample_coverage", "object_coverage"
_MOST_TRIALS, _MOST_EXPANSION = 10_000, 100
_CHANCES_SLACK = 0.01  # as in the fork, whose files write a sixth as 0.166
_USUAL_BOXES = 16  # a first record with more may be a crowd, which says little of the others


def _sampler(options: Message) -> Sampler:
    shape, constraint = options.sampler, options.sample_constraint
    within(shape, "min_scale", 0, 1, above=True)
    within(shape, "min_aspect_ratio", 0, above=True)
    scales, aspects = (
        span(shape, "min_scale", "max_scale", 1),
        span(shape, "min_aspect_ratio", "max_aspect_ratio"),
    )
    given = {field.name: within(constraint, field.name, 0, 1) for field, _ in constraint.ListFields()}
    measure, *others = [name for name in _MEASURES if {f"min_{name}", f"max_{name}"} & {*given}] or [""]
    if others:
        log.warning(f"A sample_constraint on {measure} turns off that on {others[0]}, as in SSD's fork.")
    limits = given.get(f"min_{measure}", 0), given.get(f"max_{measure}", math.inf)
    trials = int(within(options, "max_trials", 0, _MOST_TRIALS))
    most = options.max_sample if options.HasField("max_sample") else trials
    return Sampler(scales, aspects, measure, limits, trials, most)


def _samplers(options: Message, keeps_aspect: bool) -> tuple[Sampler | Jitter, ...]:
    if within(options, "yolo_data_jitter", 0, 1) and not options.batch_sampler:
        return (Jitter(options.yolo_data_jitter, keeps_aspect),)
    with concerning("batch_sampler"):
        return tuple(_sampler(one) for one in options.batch_sampler if one.use_original_image)


def _crop(options: Message) -> Size | None:
    height, width = (options.crop_size,) * 2 if options.crop_size else (options.crop_h, options.crop_w)
    if bool(height) != bool(width):
        raise ModelError("give both crop_h and crop_w, or neither")
    return (height, width) if height else None


def _viewing(spec: Message, trains: bool) -> Viewing:
    options = spec.transform_param
    for name in "random_resize_param", "random_aspect_ratio_param", "max_rotation_angle", "pad":
        if options.HasField(name):
            raise ModelError(f"{name} would not move the boxes with the image: remove it")
    expansion, resize, emit = options.expand_param, options.resize_param, options.emit_constraint
    with concerning("expand_param"):
        most = within(expansion, "max_expand_ratio", 1, _MOST_EXPANSION)
        chance = within(expansion, "prob", 0, 1) * (most > 1)
    sizing = schema.TransformationParameter(bgr2rgb=options.bgr2rgb)
    if options.HasField("resize_param"):
        sizing.resize_param.CopyFrom(resize)
        for name in "prob", "height_scale", "width_scale":  # of a single one, SSD never reads the first
            sizing.resize_param.ClearField(name)
        if resize.resize_mode != resize.FIT_LARGE_SIZE_AND_PAD:
            for name in "pad_mode", "pad_value":
                sizing.resize_param.ClearField(name)
    mean = read_mean(options).mean((1, 2)).round().clip(0, 255).astype(int).tolist()
    crop, emits = _crop(options), options.HasField("emit_constraint")
    return Viewing(
        expansion=(chance, most),
        canvas=tuple(mean[::-1] if options.bgr2rgb and options.mean_value else mean),
        samplers=_samplers(spec.annotated_data_param, resize.resize_mode == resize.FIT_LARGE_SIZE_AND_PAD),
        keeps_centred=emits and emit.emit_type == emit.CENTER,
        least_kept=within(emit, "emit_overlap", 0, 1) if emit.emit_type == emit.MIN_OVERLAP else None,
        resizing=read_resizing(sizing, trains),
        unit=(resize.height_scale, resize.width_scale)
        if resize.height_scale and resize.width_scale
        else None,
        crop=crop,
        crops_at_random=trains and bool(crop),
        mirror=options.mirror,
    )


def _viewings(spec: Message, trains: bool) -> annotated.Viewings:
    """One for each resize_param."""
    options = spec.transform_param
    if not options.resize_params:
        return annotated.Viewings([_viewing(spec, trains)], [1])
    if options.HasField("resize_param"):
        raise ModelError("give resize_param or resize_params, not both")
    with concerning("resize_param"):
        chances = [within(resize, "prob", 0, 1) for resize in options.resize_params]
    if abs(sum(chances) - 1) > _CHANCES_SLACK:
        raise ModelError(f"the prob of each resize_param must add up to 1, not {sum(chances):g}")
    viewings, single = [], schema.LayerParameter()
    single.CopyFrom(spec)
    for resize in options.resize_params:
        single.transform_param.resize_param.CopyFrom(resize)
        viewings.append(_viewing(single, trains))
    return annotated.Viewings(viewings, [chance / sum(chances) for chance in chances])


def _masking(options: Message, viewings: annotated.Viewings, has_lanes: bool) -> Masking:
    if any(viewing.crop or isinstance(viewing.resizing, Letterbox) for viewing in viewings.choices):
        raise ModelError("a crop or FIT_LARGE_SIZE_AND_PAD would not move masks or lanes with the image")
    height, width = (int(within(options, f"seg_resize_{side}", 0)) for side in ("height", "width"))
    if bool(height) != bool(width):
        raise ModelError("give both seg_resize_height and seg_resize_width, or neither")
    if height:
        images.check_size(height, width)
    has_classes = not (options.single_class or has_lanes)
    if has_classes and not options.label_map_file:
        raise ModelError("with single_class: false, give a label_map_file that has the masks' classes")
    return Masking(
        step=int(within(options, "seg_scales", 1)),
        size=(height, width) if height else None,
        classes=label_maps.classes_of_grays(located(options.label_map_file)) if has_classes else None,
        has_lanes=has_lanes,
    )


def _room_for(rows: int) -> int:
    return 1 << (rows * 3 // 2).bit_length()


@register("AnnotatedData")
class AnnotatedData(Transforming):
    """Images, and rows of (image, label, instance, x1, y1, x2, y2, difficult) or of -1. From SSD.

    A third top has MobileNet-YOLO's masks.
    """

    tops = (1, 3)
    has_lanes = False

    def __init__(self, spec: Message) -> None:
        if spec.annotated_data_param.yolo_data_type and not self.has_lanes:
            raise ModelError("yolo_data_type asks for the labels of YOLO's losses, which are not supported")
        on_device = schema.TransformationParameter()
        on_device.CopyFrom(spec.transform_param)
        for name in *FOR_BOXES, "resize_param", "crop_size", "mirror":
            on_device.ClearField(name)
        self._viewings = _viewings(spec, spec.phase == schema.TRAIN)
        super().__init__(spec, on_device)
        if self.transformer.framing.resizing:
            raise ModelError("NVIDIA's random resizing would not move the boxes with the image: remove it")

    def setup(self) -> None:
        options, transformer = checked(self.spec.data_param), self.transformer
        self.warn_of_unused(options, TRANSFORM_FIELDS, "Move it to transform_param.")
        self.warn_of_unused(options, ["force_encoded_color"], "Use force_color in transform_param.")
        self.warn_of_unused(options, ["rand_skip"])
        database = Database(located(options.source), schema.enum_name(options, "backend").lower())
        own, count = self.spec.annotated_data_param, options.batch_size
        label_maps.check_same(database.path, located(own.label_map_file))
        is_masked = len(self.spec.top) > 2 or self.has_lanes
        self._masking = _masking(own, self._viewings, self.has_lanes) if is_masked else None
        source = annotated.AnnotatedSource(
            database, self._viewings, self._masking, transformer.framing, transformer.color, options.shuffle
        )
        self._has_boxes = source.first.HasField("type") or own.HasField("anno_type")
        self._rows = _room_for(min(len(annotated.rows_of(source.first)), _USUAL_BOXES) * count)
        self.start(source, count, options.prefetch)
        fed = [self._fed[0], Blob(self._label_shape(count))]
        if self._masking:
            fed.append(Blob((count, *self._masking.shape_for(source.image.shape[1:])), np.uint8))
        self._fed, self._pictures = fed[: len(self.spec.top)], Blob((count, 4))

    def _label_shape(self, count: int) -> Shape:
        return (1, 1, self._rows, 8) if self._has_boxes else (count, 1, 1, 1)

    def _labels(self, notes: Array) -> Array:
        if not self._has_boxes:
            return notes["label"].reshape(-1, 1, 1, 1)
        # Rows of -1 keep the shape steady. A new shape for each batch would need a new plan for the net.
        rows = annotated.table_of(notes)
        self._rows = self._rows if len(rows) <= self._rows else _room_for(len(rows))
        labels = np.full((1, 1, self._rows, 8), -1, np.float32)
        labels[0, 0, : len(rows)] = rows
        return labels

    def _next_batch(self) -> Sequence[Array]:
        pixels, notes = super()._next_batch()
        self._pictures.values.write(notes["picture"])
        arrays = [pixels, self._labels(notes)]
        if self._masking:
            masks = np.frombuffer(b"".join(notes["masks"]), np.uint8)
            arrays.append(masks.reshape(len(notes), *self._masking.shape_for(pixels.shape[2:])))
        return arrays

    def forward(self, trace: Trace) -> list[Tensor]:
        tops = super().forward(trace)
        return tops[:2] + [masks / 255 for masks in tops[2:]]

    def distorted_part(self, trace: Trace, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        left, top, right, bottom = (
            trace.read(self._pictures).slice(1, at, at + 1).reshape(count, 1, 1, 1) for at in range(4)
        )
        down, across = (ops.positions(images.shape, axis) + 0.5 for axis in (2, 3))
        return (
            (down > top * height)
            * (down < bottom * height)
            * ((across > left * width) * (across < right * width))
        )


@register("LaneData")
class LaneData(AnnotatedData):
    """Images, their lanes as N x 5 x 64 x (x, y, lane or -1), and masks of those. From MobileNet-YOLO."""

    has_lanes = True

    def __init__(self, spec: Message) -> None:
        if (options := spec.annotated_data_param).yolo_data_jitter and options.yolo_data_type != 1:
            raise ModelError("yolo_data_jitter needs yolo_data_type: 1, as in the fork")
        super().__init__(spec)

    def _label_shape(self, count: int) -> Shape:
        return count, *LANES

    def _labels(self, notes: Array) -> Array:
        return np.frombuffer(b"".join(notes["rows"]), np.float32).reshape(-1, *LANES)
