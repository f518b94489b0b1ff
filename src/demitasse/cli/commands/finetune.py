"""`finetune`: from a folder of pictures to a model folder."""

import argparse
import contextlib
import logging
import os
import signal
from collections.abc import Iterator
from typing import Any

from demitasse import system
from demitasse.cli import picture_flags, ranks, watching
from demitasse.cli.flags import Parser, chosen_names, positive
from demitasse.cli.model_flags import require_weights
from demitasse.data.images import shape_words
from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.errors import ModelError, concerning
from demitasse.finetuning import hub, pictures, start
from demitasse.finetuning.body import Body, body_of
from demitasse.finetuning.preparation import preparation_for
from demitasse.finetuning.run_folder import Epoch, RunFolder, best_of
from demitasse.finetuning.training import Stops, Training
from demitasse.formats.preparation import MAX_SIDE, Preparation
from demitasse.formats.schema import TEST
from demitasse.log import log
from demitasse.net.loading import load_net, read_model
from demitasse.prediction.predictor import image_shape
from demitasse.reports.terminal import printable
from demitasse.solvers import signals
from demitasse.solvers.parallel.communicator import Communicator
from demitasse.solvers.parallel.mpi import launched_ranks
from demitasse.solvers.signals import Request

_STOPPED = 130


def _share_or_folder(text: str) -> float | str:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return text
    if os.path.isdir(text):
        return text
    if not 0 <= share < 1:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a folder, or a share from 0 to below 1, such as 0.2"
        )
    return share


def _seed(text: str) -> int:
    return 0 if text == "0" else positive(text)


def _parser() -> Parser:
    parser = Parser(
        "finetune",
        "Train a classifier on a folder that has a subfolder of pictures for each class.\n"
        "The same command again resumes a run that was stopped or killed.\n"
        "With several devices, or under mpiexec or srun, the ranks train together.",
        "demitasse finetune -data photos/ -output run/",
    )
    parser.flag("data", "the pictures", metavar="FOLDER", required=True)
    parser.flag("output", "the model folder to make", metavar="FOLDER", required=True)
    parser.flag(
        "model",
        "the trained net to start from: resnet50, a timm ResNet on huggingface.co, a model folder, "
        "an ONNX file, or a deploy prototxt (%(default)s)",
        default=hub.DEFAULT,
    )
    parser.flag("weights", "the trained weights; a prototxt needs them", metavar="FILE.caffemodel")
    parser.flag("epochs", "passes over the pictures (%(default)s)", metavar="N", type=positive, default=10)
    parser.flag(
        "size", "the side of the net's input, in pixels (the model's own)", metavar="N", type=positive
    )
    parser.flag(
        "batch",
        "pictures in one step, on all ranks together (%(default)s)",
        metavar="N",
        type=positive,
        default=32,
    )
    parser.flag(
        "validation",
        "the share of each class to hold out (%(default)s), or a folder of other pictures",
        metavar="SHARE|FOLDER",
        type=_share_or_folder,
        default=0.1,
    )
    parser.flag("seed", "decides the split, the order and the crops (0)", metavar="N", type=_seed, default=0)
    picture_flags.add_values(parser)
    parser.device_flags(several=True)
    parser.precision_flag()
    return parser


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # training outlives its terminal
        print(printable(text), flush=True)


def _as_flags(preparation: Preparation) -> str:
    mean, scale = (",".join(f"{x:.4g}" for x in values) for values in (preparation.mean, preparation.scale))
    return f"-mean {mean} -scale {scale}" + f" -channels {preparation.channels}" * (
        preparation.channels != "grey"
    )


def _trained(parser: Parser, flags: argparse.Namespace) -> tuple[Body, Preparation]:
    name = hub.repository(flags.model)
    stored = hub.pretrained(name) if name else read_model(flags.model)
    require_weights(parser, flags, stored)
    picture_flags.require_one_input(stored)
    net = load_net(stored, TEST, weights=flags.weights, device="cpu", keep=(), trained=True)
    with concerning(flags.model):
        shape, body = image_shape(net), body_of(net)
    preparation = preparation_for(stored, shape, picture_flags.given_values(flags), flags.size)
    if not stored.metadata.preparation:
        _say(f"The model does not say how it takes pictures. Using {_as_flags(preparation)}")
    return body, preparation


def _start(
    parser: Parser,
    flags: argparse.Namespace,
    found: pictures.Collection,
    run: RunFolder,
    device: Device,
    count: int,
) -> None:
    """On rank 0, of `count`."""
    body, preparation = _trained(parser, flags)
    share = flags.validation if isinstance(flags.validation, float) else 0
    training, held_out = pictures.split(found, share, flags.seed)
    _say(f"{len(found.classes)} classes: {len(training)} pictures to learn from, {len(held_out)} held out")
    _say(f"Starting from {flags.model} at {shape_words(preparation.size)}, on {device.name}")
    plan = start.Plan(
        found.classes, training, held_out, preparation, flags.epochs, flags.batch, count, flags.seed
    )
    if not start.start(run, body, flags.model, plan, device, flags.precision):
        _say("A mirror changes what these pictures show, so training will not mirror them.")


def _device(names: list[str], communicator: Communicator) -> Device:
    if not names and communicator.size > 1:
        names = selection.gpu_names()
    return selection.named(names[communicator.local_rank % len(names)]) if names else selection.best()


def _settings(flags: argparse.Namespace, found: pictures.Collection, count: int) -> dict[str, Any]:
    names = "model", "weights", "epochs", "size", "batch", "validation", "seed", "mean", "scale", "channels"
    settings = {name: getattr(flags, name) for name in names}
    settings["model"] = hub.repository(flags.model) or flags.model
    for name in "model", "weights", "validation":
        if isinstance(path := settings[name], str) and os.path.exists(path):
            settings[name] = os.path.abspath(path)
    settings["scale"] = flags.scale and list(flags.scale)
    return settings | {"data": os.path.abspath(flags.data), "pictures": found.checksum(), "ranks": count}


def _scores(epoch: Epoch) -> str:
    loss = [] if epoch.loss is None else [f"loss {epoch.loss:.3f}"]
    return ", ".join(loss + ([] if epoch.accuracy is None else [f"validation accuracy {epoch.accuracy:.1%}"]))


def _train(run: RunFolder, flags: argparse.Namespace, device: Device, communicator: Communicator) -> bool:
    """False if a signal has stopped it."""

    def report(epoch: Epoch) -> None:
        title = f"Epoch {epoch.number} of {flags.epochs}" if epoch.number else "The new last layer alone"
        if not communicator.rank:
            _say(f"{title}: {_scores(epoch) or 'fitted'}")

    effects = dict.fromkeys((signal.SIGINT, signal.SIGTERM), Request.SNAPSHOT | Request.STOP)
    effects |= dict.fromkeys((system.HANGUP, *system.USER_SIGNALS[:1]), Request.SNAPSHOT)
    stops = Stops()
    training = Training(run, device, flags.precision, communicator, stops)
    bar = contextlib.nullcontext() if communicator.rank else watching.progress_bar(training.solver)
    with signals.listening(effects, stops), bar:
        return training.run(flags.epochs, report)


def _finetune(parser: Parser, flags: argparse.Namespace, names: list[str], communicator: Communicator) -> int:
    found = pictures.find(flags.data, flags.validation if isinstance(flags.validation, str) else None)
    run = RunFolder(flags.output, _settings(flags, found, communicator.size))
    device, leads = _device(names, communicator), not communicator.rank
    if leads and run.is_started():
        run.prepare_to_resume()
        _say(f"{flags.output} holds this run, with {len(run.epochs()[1:])} of {flags.epochs} epochs done")
    elif leads:
        _start(parser, flags, found, run, device, communicator.size)
    communicator.gather(None)  # the folder is there now
    is_done = len(run.epochs()) > flags.epochs or _train(run, flags, device, communicator)
    if leads and is_done:
        best = best_of(run.epochs())
        _say(f"{flags.output} has the weights of epoch {best.number}: {_scores(best) or 'the last'}")
    elif leads:
        _say("Stopped. The same command resumes the run.")
    return 0 if is_done else _STOPPED


@contextlib.contextmanager
def _only_warnings() -> Iterator[None]:
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


def main(arguments: list[str]) -> int:
    parser = _parser()
    flags = parser.parse(arguments)
    if flags.size and flags.size > MAX_SIDE:
        raise ModelError(f"-size {flags.size} is past the limit of {MAX_SIDE}")
    names = chosen_names(flags)
    with _only_warnings():
        if launched_ranks() > 1:
            with ranks.as_rank() as communicator:
                return _finetune(parser, flags, names, communicator)
        if len(names) > 1:
            ranks.launch(len(names), ["finetune", *arguments])
        return _finetune(parser, flags, names, Communicator())
