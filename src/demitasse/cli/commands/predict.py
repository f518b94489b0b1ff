"""`predict`: classes or boxes for image files."""

import json
import sys
from pathlib import Path

from demitasse.cli import picture_flags
from demitasse.cli.flags import Parser, positive
from demitasse.data import folders, images
from demitasse.errors import FileError
from demitasse.formats.files import accessing, atomic_write
from demitasse.prediction.answers import Answer, answers_for
from demitasse.reports.annotation import Mark, annotated
from demitasse.reports.terminal import printable, progress_bar, table


def _parser() -> Parser:
    parser = Parser(
        "predict",
        "Give a classifier's best classes, or a detector's boxes, for each image.\n"
        "A model folder knows its classes and how pictures are prepared. For a prototxt, flags say so:\n"
        "the net's input is (pixel - mean) x scale, with pixels from 0 to 255, as in a transform_param.",
        "demitasse predict -model run/ photos/",
    )
    parser.add_argument("paths", nargs="+", metavar="IMAGE|FOLDER", help="folders are searched to any depth")
    picture_flags.add_for_running(parser)
    parser.flag("top", "how many to give (5 classes, or all boxes)", metavar="N", type=positive)
    parser.flag("threshold", "the least score to give (0.5 for boxes)", metavar="X", type=float)
    parser.flag("output", "a folder for copies of the images with the answers drawn on", metavar="DIR")
    parser.switch("json", "print JSON")
    return parser


def _find(paths: list[str], output: str | None) -> dict[Path, Path]:
    """Each image, and the name of its copy. Copies of an earlier run are not taken for images."""
    found: dict[Path, Path] = {}
    copies = Path(output).resolve() if output else None
    for path in map(Path, paths):
        with accessing(path):
            path.stat()
        if copies == (path if path.is_dir() else path.parent).resolve():
            raise FileError(f"{output} holds the images themselves: choose another -output")
        if not path.is_dir():
            found[path] = Path(path.name)
            continue
        inside = {
            item: item.relative_to(path)
            for item in folders.pictures_in(path)
            if copies not in item.resolve().parents
        }
        if not inside:
            raise FileError(f"{path} holds no images")
        found |= inside
    taken: set[Path] = set()
    for image, name in found.items():
        name = name if name.suffix.lower() in (".jpg", ".jpeg", ".png") else name.with_suffix(".png")
        while name in taken:
            name = name.with_stem(name.stem + "_")
        taken.add(name)
        found[image] = name
    return found


def _words(item: Answer, is_probability: bool) -> list[str]:
    score = (
        "not finite" if item["score"] is None else format(item["score"], ".1%" if is_probability else ".4g")
    )
    return [item["name"] or f"class {item['class']}", score]


def _text(answer: Answer, is_probability: bool) -> str:
    rows = [
        _words(item, is_probability)
        + (["from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*item["box"])] if "box" in item else [])
        for item in answer["predictions"]
    ]
    return "\n  ".join([printable(answer["image"]), *(table(rows, [1]) or ["nothing found"])])


def _draw(answer: Answer, is_probability: bool, path: Path) -> None:
    marks = [
        Mark(item["class"], printable(": ".join(_words(item, is_probability))), item.get("box"))
        for item in answer["predictions"]
    ]
    marks = marks if all(mark.box for mark in marks) else marks[:1]
    pixels = annotated(images.read_image(answer["image"]), marks)
    with atomic_write(path) as file:
        file.write(images.encode(pixels, images.format_of(path.suffix)))


def main(arguments: list[str]) -> int:
    parser = _parser()
    flags = parser.parse(arguments)
    found = _find(flags.paths, flags.output)
    predictor, preparer, names = picture_flags.load(parser, flags)
    answers = []
    coming = answers_for(
        predictor, preparer, list(found), names, batch=flags.batch, top=flags.top, threshold=flags.threshold
    )
    with progress_bar("Images", len(found)) as advance:
        for answer in coming:
            advance(1)
            answers.append(answer)
            if "error" in answer:
                print(printable(f"demitasse: error: {answer['error']}"), file=sys.stderr)
                continue
            if not flags.json:
                print(_text(answer, predictor.gives_probabilities))
            if flags.output:
                _draw(answer, predictor.gives_probabilities, Path(flags.output, found[Path(answer["image"])]))
    if flags.json:
        print(json.dumps(answers, indent=2))
    elif flags.output:
        print(f"The annotated images are in {printable(flags.output)}")
    return int(any("error" in answer for answer in answers))
