"""How the new model will take its pictures."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from demitasse.formats.preparation import Preparation
from demitasse.net.loading import StoredModel
from demitasse.ops import Shape
from demitasse.prediction.preparation import Preparer

# What nets usually learned with, for a model that does not say.
_GREY = {"scale": (1 / 255,)}
_CAFFE = {"mean": (104.0, 117.0, 123.0)}
_PYTORCH = {
    "channels": "RGB",
    "mean": (123.675, 116.28, 103.53),
    "scale": (1 / 58.395, 1 / 57.12, 1 / 57.375),
}


def _values(stored: StoredModel, shape: Shape, given: Mapping[str, Any]) -> Preparation:
    channels, height, width = shape
    known = stored.metadata.preparation
    custom: Mapping[str, Any] = _GREY if channels == 1 else _PYTORCH if stored.weights else _CAFFE
    fields: dict[str, Any] = {**({} if known else custom), **given} | (
        {"channels": "grey"} if channels == 1 else {}
    )
    return dataclasses.replace(known or Preparation((height, width), (height, width)), **fields)


def preparation_for(
    stored: StoredModel, shape: Shape, given: Mapping[str, Any], size: int | None
) -> Preparation:
    """The trained net's values, with a resizing that the data layers can do too.

    `shape` is that of one input. The `given` fields go before what the model says.
    """
    values = _values(stored, shape, given)
    sides, mean = (size, size) if size else values.size, np.array(values.mean)
    preparation = dataclasses.replace(
        values,
        size=sides,
        resize=sides,
        fit="cover" if sides[0] == sides[1] else "stretch",  # a crop_size is square
        interpolation="antialiased",
        mean=tuple(mean.reshape(len(mean), -1).mean(1).tolist()),
    )
    return Preparer(preparation).preparation  # which checks it
