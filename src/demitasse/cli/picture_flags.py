"""The flags that say what a model may not know of itself: its classes, and how pictures are prepared."""

import argparse
import dataclasses
import logging
from typing import Any

from demitasse.cli.flags import Parser, chosen_device, positive
from demitasse.cli.model_flags import add_model_flags, load_model, read_model, require_weights
from demitasse.devices import selection
from demitasse.errors import ModelError, concerning
from demitasse.formats.labels import Names, read_labels
from demitasse.formats.model_folder import Metadata
from demitasse.formats.preparation import Preparation
from demitasse.log import log
from demitasse.net.loading import StoredModel
from demitasse.net.net import Net
from demitasse.net.wiring import layer_specs
from demitasse.ops import Shape
from demitasse.prediction.answers import BATCH
from demitasse.prediction.predictor import Predictor, image_shape
from demitasse.prediction.preparation import Preparer, numbers_in, read_mean
from demitasse.runtime.tuning import Options


def _numbers(text: str) -> tuple[float, ...]:
    if not (numbers := numbers_in(text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number such as 0.017 or 1/255, or a list of them"
        )
    return tuple(numbers)


def add_values(parser: Parser) -> None:
    """The flags that `given_values` reads."""
    parser.flag("mean", "a number, one for each channel, or a .binaryproto or .npy file")
    parser.flag("scale", "a number such as 1/255, or one for each channel", type=_numbers)
    parser.flag("channels", "the order that the net expects", choices=("BGR", "RGB"), type=str.upper)


def add(parser: Parser) -> None:
    add_values(parser)
    parser.flag("resize", "resize to N x N, then crop the centre to the input", metavar="N", type=positive)
    parser.flag("labels", "the classes' names: one on each line, a label map, or JSON", metavar="FILE")


def add_for_running(parser: Parser) -> None:
    """The flags that `load` reads."""
    add_model_flags(parser)
    add(parser)
    parser.flag("blob", "the blob with the answer, if the net has several outputs", metavar="NAME")
    parser.flag("batch", "images in one pass (%(default)s)", metavar="N", type=positive, default=BATCH)
    parser.device_flags()
    parser.precision_flag()


def given_values(flags: argparse.Namespace) -> dict[str, Any]:
    """The fields of a Preparation that -mean, -scale and -channels set."""
    given = {name: getattr(flags, name) for name in ("scale", "channels") if getattr(flags, name)}
    if flags.mean is not None:
        mean = read_mean(flags.mean)
        given["mean"] = tuple((mean if mean[0].size > 1 else mean.ravel()).tolist())
    return given


def _preparation(flags: argparse.Namespace, known: Preparation | None, shape: Shape) -> Preparation:
    """The flags go before what the model says, and that before Caffe's defaults."""
    channels, height, width = shape
    known = known or Preparation((height, width), (height, width))
    given = given_values(flags)
    if flags.resize:
        given["resize"] = flags.resize, flags.resize
    elif "mean" in given and isinstance(plane := given["mean"][0], list):
        given["resize"] = len(plane), len(plane[0])
    if channels == 1:
        given["channels"] = "grey"
    return dataclasses.replace(known.sized((height, width)) if flags.shape else known, **given)


def _names(flags: argparse.Namespace, stored: StoredModel, predictor: Predictor) -> Names:
    if flags.labels:
        return read_labels(flags.labels, predictor.classes, predictor.background)
    with concerning(flags.model):
        return predictor.named(stored.metadata.classes)


def _is_told(flags: argparse.Namespace) -> bool:
    return bool(flags.mean or flags.scale or flags.channels)


def metadata(flags: argparse.Namespace, stored: StoredModel, net: Net) -> Metadata:
    """What the model and the flags say together. What neither says stays unknown."""
    classes, preparation = stored.metadata
    if flags.labels:
        predictor = Predictor(net)
        names = _names(flags, stored, predictor)
        classes = [names.get(number, f"class {number}") for number in range(predictor.classes)]
    if preparation or flags.resize or _is_told(flags):
        preparation = Preparer(_preparation(flags, preparation, image_shape(net))).preparation
    return Metadata(classes, preparation)


def require_one_input(stored: StoredModel) -> None:
    with concerning(stored.path):
        inputs = [top for spec in layer_specs(stored.definition) if spec.type == "Input" for top in spec.top]
        if len(inputs) != 1:
            raise ModelError(
                f"pictures need a net with one Input, and this has {len(inputs)}. Give the deploy net"
            )


def load(parser: Parser, flags: argparse.Namespace) -> tuple[Predictor, Preparer, Names]:
    stored = read_model(flags)
    require_weights(parser, flags, stored)
    require_one_input(stored)
    device = chosen_device(flags) or selection.named("cpu")
    keep = [flags.blob] if flags.blob else []
    net = load_model(flags, stored, device, Options(precision=flags.precision), keep, trained=True)
    preparer = Preparer(_preparation(flags, stored.metadata.preparation, image_shape(net)))
    with concerning(flags.model):
        predictor = Predictor(net, flags.blob, preparer.shape)
    if not stored.metadata.preparation and not _is_told(flags):
        log.log(
            logging.WARNING if stored.weights else logging.INFO,  # for a prototxt, these are Caffe's defaults
            f"{flags.model} does not say how pictures are prepared, so the net gets pixels from 0 to 255, "
            "blue first. If it learned otherwise, its answers are wrong: give -mean, -scale or -channels.",
        )
    return predictor, preparer, _names(flags, stored, predictor)
