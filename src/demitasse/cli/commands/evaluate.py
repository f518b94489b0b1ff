"""`evaluate`: how well a classifier or a detector does on pictures whose answers are known."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from demitasse.cli import picture_flags
from demitasse.cli.flags import Parser
from demitasse.data import images
from demitasse.errors import DataError, FileError, ModelError
from demitasse.formats.files import atomic_write
from demitasse.formats.labels import Names
from demitasse.layers.forks.detection_evaluate import AP_VERSIONS
from demitasse.log import log
from demitasse.prediction import detection, evaluation
from demitasse.prediction.answers import outputs_for
from demitasse.prediction.predictor import Predictor
from demitasse.prediction.preparation import Preparer
from demitasse.reports import mistakes
from demitasse.reports.terminal import printable, progress_bar, table

_LOW_SCORE = 0.05


def _parser() -> Parser:
    parser = Parser(
        "evaluate",
        "Score a classifier on each picture once: its accuracy, and each class's precision and recall.\n"
        "It also draws a confusion matrix, and a sheet of the mistakes that the model was surest of.\n"
        "A detector gets each class's average precision, and their mean (mAP).",
        "demitasse evaluate -model run/ photos/test",
    )
    parser.add_argument(
        "pictures",
        metavar="FOLDER|LIST",
        help="a subfolder for each class, or lines of a path and a number. "
        "For a detector, what convert_annoset reads or makes",
    )
    picture_flags.add_for_running(parser)
    parser.flag(
        "output", "the folder for the two drawings (%(default)s)", metavar="DIR", default="evaluation"
    )
    parser.flag(
        "root", "for a detector, the folder that a list's or a COCO file's paths start from", metavar="DIR"
    )
    parser.flag("overlap", "how much a box must overlap a true one (%(default)s)", type=float, default=0.5)
    parser.flag("ap_version", "as in a solver (%(default)s)", choices=AP_VERSIONS, default="11point")
    parser.switch("json", "print JSON")
    return parser


def _print(report: dict[str, Any]) -> None:
    rows = [
        [row["name"], str(row["images"])]
        + ["-" if row[name] is None else f"{row[name]:.1%}" for name in ("precision", "recall")]
        for row in report["classes"]
    ]
    print(*table([["Class", "Images", "Precision", "Recall"], *rows], right=(1, 2, 3)), sep="\n")
    right = report["images"] - len(report["mistakes"])
    print(f"\nAccuracy: {report['accuracy']:.1%} ({right} of {report['images']})")


def _print_precisions(report: dict[str, Any]) -> None:
    rows = [[row["name"], str(row["boxes"]), f"{row['ap']:.1%}"] for row in report["classes"]]
    print(*table([["Class", "Boxes", "AP"], *rows], right=(1, 2)), sep="\n")
    rules = f"{report['ap_version']}, overlap {report['overlap']:g}"
    print(f"\nmAP: {report['map']:.1%} ({rules}, {report['images']} images)")


def _draw(report: dict[str, Any], folder: str) -> list[Path]:
    worst = [
        (
            mistakes.thumbnail(images.read_image(item["image"])),
            [
                os.path.basename(item["image"]),
                f"is {item['truth']}",
                f"{item['score']:.0%} {item['predicted']}",
            ],
        )
        for item in report["mistakes"][: mistakes.SHEET_PICTURES]
    ]
    names = [row["name"] for row in report["classes"]]
    drawings = {
        Path(folder, "confusion.png"): mistakes.confusion_matrix(report["confusion"], names),
        Path(folder, "mistakes.png"): mistakes.sheet(worst),
    }
    for path, contents in drawings.items():
        with atomic_write(path) as file:
            file.write(contents)
    return list(drawings)


def _score_detector(flags: argparse.Namespace, predictor: Predictor, preparer: Preparer, names: Names) -> int:
    if not 0 < flags.overlap <= 1:
        raise ModelError(f"-overlap must be above 0 and at most 1, not {flags.overlap:g}")
    known, count, names = detection.known_pictures(flags.pictures, flags.root, names)
    tally, unreadable = detection.Tally(predictor, preparer, flags.overlap), []
    with progress_bar("Images", count or 0) as advance:
        for one, output in detection.outputs_with(predictor, preparer, known, min(flags.batch, count or 1)):
            advance(1)
            if isinstance(output, FileError):
                where = "" if one.source else f"{one.name}: "
                print(printable(f"demitasse: error: {where}{output}"), file=sys.stderr)
                unreadable.append(one.name)
            else:
                tally.add(one, output)
    report = tally.summary(flags.ap_version, names) | {"unreadable": unreadable}
    if flags.json:
        print(json.dumps(report, indent=2))
    else:
        _print_precisions(report)
    if predictor.least_score > _LOW_SCORE:
        log.warning(
            f"The net drops boxes that score below {predictor.least_score:g}, which lowers its mAP. "
            "Published figures mostly use confidence_threshold: 0.01."
        )
    return int(bool(unreadable))


def _score_classifier(
    flags: argparse.Namespace, predictor: Predictor, preparer: Preparer, names: Names
) -> int:
    if Path(flags.output).resolve().is_relative_to(Path(flags.pictures).resolve()):
        raise FileError(
            f"{flags.output} would become one of the classes in {flags.pictures}: choose another -output"
        )
    if predictor.classes < 2:
        raise ModelError(f"{flags.model} gives no score for each of several classes, so it is no classifier")
    known = evaluation.labelled_pictures(flags.pictures, names, predictor.classes)
    outputs = outputs_for(predictor, preparer, [path for path, _ in known], min(flags.batch, len(known)))
    verdicts, unreadable = [], []
    with progress_bar("Images", len(known)) as advance:
        for (path, truth), output in zip(known, outputs):
            advance(1)
            if isinstance(output, FileError):
                print(printable(f"demitasse: error: {output}"), file=sys.stderr)
                unreadable.append(path)
            else:
                verdicts.append(evaluation.verdict(path, truth, output.values, predictor.gives_probabilities))
    if not verdicts:
        raise DataError(f"none of the pictures of {flags.pictures} can be read")
    report = evaluation.summary(verdicts, names) | {"unreadable": unreadable}
    if flags.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    matrix, sheet = _draw(report, flags.output)
    if not flags.json:
        print(printable(f"The confusion matrix is in {matrix}, and the worst mistakes are in {sheet}"))
    return int(bool(unreadable))


def main(arguments: list[str]) -> int:
    parser = _parser()
    flags = parser.parse(arguments)
    predictor, preparer, names = picture_flags.load(parser, flags)
    return (_score_detector if predictor.detects else _score_classifier)(flags, predictor, preparer, names)
