"""A new run: a first classifier on the trained net's features, and the files to train it with."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demitasse.devices.base import Device
from demitasse.devices.precision import Precision
from demitasse.errors import DataError, FileError, ModelError
from demitasse.finetuning import pictures, recipe, run_folder
from demitasse.finetuning.body import Body
from demitasse.finetuning.pictures import Example
from demitasse.finetuning.probe import Probe
from demitasse.finetuning.reading import FilePreparer
from demitasse.finetuning.run_folder import RunFolder
from demitasse.formats import files, model_folder
from demitasse.formats.model_folder import Metadata
from demitasse.formats.preparation import Preparation
from demitasse.formats.schema import TEST
from demitasse.net.loading import load_net
from demitasse.prediction.answers import outputs_for
from demitasse.prediction.predictor import Predictor
from demitasse.prediction.preparation import Floats, Preparer
from demitasse.reports.terminal import progress_bar
from demitasse.runtime.tuning import Options

_MOST_PROBED, _MOST_MIRRORED = 2000, 128  # pictures


class Plan(NamedTuple):
    classes: Sequence[str]
    training: Sequence[Example]
    held_out: Sequence[Example]
    preparation: Preparation
    epochs: int
    batch: int  # over all ranks
    ranks: int
    seed: int


def outputs(
    predictor: Predictor, preparer: Preparer, examples: Sequence[Example], batch: int, title: str | None
) -> Floats:
    """A row for each picture."""
    rows = []
    with progress_bar(title, len(examples)) as advance:
        for output in outputs_for(predictor, preparer, [example.path for example in examples], batch):
            if isinstance(output, FileError):
                raise output
            rows.append(output.values)
            advance(1)
    return np.array(rows, np.float32).reshape(len(rows), predictor.classes)


def _probed(training: Sequence[Example]) -> list[Example]:
    """From each class in turn."""
    groups = pictures.by_class(training).values()
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*groups)))
    return list(itertools.islice(in_turn, max(_MOST_PROBED, len(groups))))


def _batches(plan: Plan, predictor: Predictor) -> recipe.Batches:
    wanted = math.ceil(min(plan.batch, len(plan.training)) / plan.ranks)
    size = predictor.batch_size(wanted)
    per_step = max(wanted // size, 1)
    return recipe.Batches(size, per_step, max(round(len(plan.training) / (size * per_step * plan.ranks)), 1))


def start(run: RunFolder, body: Body, path: str, plan: Plan, device: Device, precision: Precision) -> bool:
    """The folder appears whole or not at all. Returns whether training will mirror pictures.

    `path` is that of the trained net, for messages.
    """
    preparer, options = FilePreparer(plan.preparation), Options("never", precision=precision)
    try:
        stored = body.stored(path, (body.batch, *preparer.shape))
        net = load_net(stored, TEST, device=device, options=options, keep=[body.features])
        predictor = Predictor(net, body.features)
    except ModelError as error:
        height, width = plan.preparation.size
        raise ModelError(
            f"the net cannot take pictures of {height} x {width}. Leave out -size. {error}"
        ) from None
    batches, probed = _batches(plan, predictor), _probed(plan.training)
    features = outputs(predictor, preparer, probed, batches.size, "Fitting the last layer")
    if not np.isfinite(features).all():
        raise DataError(f"{path} gives NaN or infinity for these pictures. Check -mean and -scale")
    labels = np.array([example.label for example in probed])
    probe = Probe(features, labels, len(plan.classes), recipe.LABEL_SMOOTHING)
    mirrored = outputs(
        predictor,
        FilePreparer(plan.preparation, mirror=True),
        probed[:_MOST_MIRRORED],
        batches.size,
        "Mirroring",
    )
    mirror = not probe.suffers_from(mirrored)
    size = {"num_output": len(plan.classes)}
    scoring = body.extended("classifier", "InnerProduct", *probe.layer(), inner_product_param=size)
    deploy = scoring.extended("prob", "Softmax").definition((body.batch, *preparer.shape))
    with files.atomic_folder(run.given) as folder:
        model_folder.fill(folder, deploy, scoring.saved(), Metadata(plan.classes, plan.preparation))
        pictures.write_examples(folder / run_folder.TRAINING, plan.training)
        if plan.held_out:
            pictures.write_examples(folder / run_folder.VALIDATION, plan.held_out)
        solver = recipe.solver(batches, plan.epochs, len(plan.held_out), plan.seed)
        run.write_recipe(
            solver, recipe.training_net(scoring, plan.preparation, batches.size, mirror=mirror), folder
        )
        run.write_record([], folder)
    return mirror
