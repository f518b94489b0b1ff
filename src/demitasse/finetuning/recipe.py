"""The net and the solver that fine-tune a model. They are plain Caffe files."""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from demitasse.finetuning.body import Body, Part
from demitasse.formats import schema
from demitasse.formats.preparation import Preparation
from demitasse.formats.schema import Message

LABEL_SMOOTHING = 0.1

_RATE = 2e-3  # the share of its size by which a weight may change in a step
_FROZEN_SHARE = 0.25  # of the layers, from the input on
_HEAD_PACE = 5
_LEAST_SIZE = 0.01  # so that a bias of zeros can move
_WARM_UP_SHARE = 0.3
_LEAST_AREA = 0.5


class Batches(NamedTuple):
    size: int  # on each rank
    per_step: int  # more than 1 for a net that takes only small batches
    steps: int  # in an epoch


def _transform(preparation: Preparation, *, trains: bool, mirror: bool) -> dict[str, Any]:
    height, width = preparation.size
    fields: dict[str, Any] = {"mean_value": preparation.mean, "scale_value": preparation.scale}
    if preparation.channels == "RGB":
        fields["bgr2rgb"] = True
    if trains and mirror:
        fields["mirror"] = True
    if preparation.fit == "stretch":
        return fields | {"resize_param": {"resize_mode": "WARP", "height": height, "width": width}}
    fields["crop_size"] = height
    if trains:
        box = {"min_area_ratio": _LEAST_AREA, "aspect_ratio_change": 0.87}
        return fields | {"random_aspect_ratio_param": box}
    return fields | {"resize_param": {"resize_mode": "FIT_SMALL_SIZE", "height": height, "width": width}}


def _paces(body: Body) -> Iterator[tuple[Part, float]]:
    """The first layers find edges and colours, which suit any picture. Freezing them saves time too."""
    count, depth = sum(any(blob.ndim > 1 for blob in part.blobs) for part in body.parts[:-1]), 0
    for part in body.parts[:-1]:
        depth += any(blob.ndim > 1 for blob in part.blobs)
        yield part, 0.0 if depth <= count * _FROZEN_SHARE else 1.0
    yield body.parts[-1], _HEAD_PACE


def _trained_layers(body: Body) -> Iterator[Message]:
    """Adam's steps have one size whatever the gradient, so each rate follows the size of its weights.

    Then one recipe suits nets of any scale. BatchNorm keeps its statistics, so batches may be small.
    """
    shared: dict[str, float] = {}
    for part, pace in _paces(body):
        spec = copy.deepcopy(part.spec)
        if spec.type == "BatchNorm":
            spec.batch_norm_param.use_global_stats = True
        spec.param.extend(schema.ParamSpec() for _ in part.blobs[len(spec.param) :])
        for param, blob, learns in zip(spec.param, part.blobs, part.learns):
            size = math.sqrt(np.square(blob).mean()) if blob.size else 0
            size = size if blob.ndim > 1 and size else max(size, _LEAST_SIZE)
            rate = float(f"{size * pace * learns:.2g}")
            param.lr_mult = shared.setdefault(param.name, rate) if param.name else rate
        yield spec


def training_net(body: Body, preparation: Preparation, batch: int, *, mirror: bool) -> Message:
    """`body` ends in the scores. The data layers' sources are left to `RunFolder`."""
    label, loss, accuracy = map(body.unused, ("label", "loss", "accuracy"))
    net = schema.NetParameter(name=body.name)
    for phase in schema.TRAIN, schema.TEST:
        trains = phase == schema.TRAIN
        net.layer.add(
            name=body.source,
            type="ImageData",
            top=[body.source, label],
            include=[{"phase": phase}],
            transform_param=_transform(preparation, trains=trains, mirror=mirror),
            image_data_param={
                "batch_size": batch,
                "shuffle": trains,
                "is_color": preparation.channels != "grey",
            },
        )
    net.layer.extend(_trained_layers(body))
    ends = [body.features, label]
    smoothing = {"label_smoothing": LABEL_SMOOTHING}
    net.layer.add(name=loss, type="SoftmaxWithLoss", bottom=ends, top=[loss], loss_param=smoothing)
    net.layer.add(name=accuracy, type="Accuracy", bottom=ends, top=[accuracy], include=[{"phase": "TEST"}])
    return net


def solver(batches: Batches, epochs: int, held_out: int, seed: int) -> Message:
    """The paths are left to `RunFolder`."""
    steps = batches.steps * epochs
    settings = schema.SolverParameter(
        type="AdamW",
        base_lr=_RATE,
        lr_policy="cosine",
        warmup_iter=int(steps * _WARM_UP_SHARE),
        max_iter=steps,
        iter_size=batches.per_step,
        display=batches.steps,
        average_loss=batches.steps,
        snapshot=batches.steps,
        random_seed=seed,
    )
    if held_out:
        settings.test_iter.append(math.ceil(held_out / batches.size))
        settings.test_interval = batches.steps
    return settings
