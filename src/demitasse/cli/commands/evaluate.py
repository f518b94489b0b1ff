"""`evaluate`: how well a classifier does on pictures whose classes are known."""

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
from demitasse.prediction import evaluation
from demitasse.prediction.answers import outputs_for
from demitasse.reports import mistakes
from demitasse.reports.terminal import printable, progress_bar, table


def _parser() -> Parser:
    parser = Parser(
        "evaluate",
        "Score a classifier on each picture once: its accuracy, and each class's precision and recall.\n"
        "It also draws a confusion matrix, and a sheet of the mistakes that the model was surest of.",
        "demitasse evaluate -model run/ photos/test",
    )
    parser.add_argument(
        "pictures", metavar="FOLDER|LIST", help="a subfolder for each class, or lines of a path and a number"
    )
    picture_flags.add_for_running(parser)
    parser.flag(
        "output", "the folder for the two drawings (%(default)s)", metavar="DIR", default="evaluation"
    )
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


def main(arguments: list[str]) -> int:
    parser = _parser()
    flags = parser.parse(arguments)
    if Path(flags.output).resolve().is_relative_to(Path(flags.pictures).resolve()):
        raise FileError(
            f"{flags.output} would become one of the classes in {flags.pictures}: choose another -output"
        )
    predictor, preparer, names = picture_flags.load(parser, flags)
    if predictor.detects or predictor.classes < 2:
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
