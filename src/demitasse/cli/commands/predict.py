"""`predict`: classes or boxes for image files."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from demitasse.cli.flags import Parser, chosen_device, positive
from demitasse.cli.model_flags import add_model_flags, load_model, read_model
from demitasse.data import folders, images
from demitasse.devices import selection
from demitasse.errors import FileError, ModelError, concerning
from demitasse.formats.files import accessing, atomic_write
from demitasse.formats.labels import read_labels
from demitasse.net.wiring import layer_specs
from demitasse.prediction.predictor import Predictor
from demitasse.prediction.preparation import Preparation, numbers_in, read_mean
from demitasse.reports.annotation import Mark, annotated
from demitasse.reports.terminal import printable, table
from demitasse.runtime.tuning import Options

Answer = dict[str, Any]  # as in the JSON


def _numbers(text: str) -> list[float]:
    if not (numbers := numbers_in(text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number such as 0.017 or 1/255, or a list of them"
        )
    return numbers


def _parser() -> Parser:
    parser = Parser(
        "predict",
        "Give a classifier's best classes, or a detector's boxes, for each image.\n"
        "The net's input is (pixel - mean) x scale, with pixels from 0 to 255, as in a transform_param.",
        "demitasse predict -model deploy.prototxt -weights net.caffemodel -mean 104,117,123 photos/",
    )
    parser.add_argument("paths", nargs="+", metavar="IMAGE|FOLDER", help="folders are searched to any depth")
    add_model_flags(parser, weights=None)
    parser.flag("mean", "a number, one for each channel, or a .binaryproto or .npy file", default="0")
    parser.flag("scale", "a number such as 1/255, or one for each channel", type=_numbers, default=[1.0])
    parser.flag("channels", "the order the net expects (BGR)", choices=("BGR", "RGB"), type=str.upper)
    parser.flag("resize", "resize to N x N, then crop the centre to the input", metavar="N", type=positive)
    parser.flag("labels", "the classes' names: one on each line, a label map, or JSON", metavar="FILE")
    parser.flag("blob", "the blob with the answer, if the net has several outputs", metavar="NAME")
    parser.flag("top", "how many to give (5 classes, or all boxes)", metavar="N", type=positive)
    parser.flag("threshold", "the least score to give (0.5 for boxes)", metavar="X", type=float)
    parser.flag("batch", "images in one pass (%(default)s)", metavar="N", type=positive, default=8)
    parser.flag("output", "a folder for copies of the images with the answers drawn on", metavar="DIR")
    parser.switch("json", "print JSON")
    parser.device_flags()
    parser.precision_flag()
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


def _load(flags: argparse.Namespace) -> Predictor:
    definition = read_model(flags)
    with concerning(flags.model):
        inputs = [top for spec in layer_specs(definition) if spec.type == "Input" for top in spec.top]
        if len(inputs) != 1:
            raise ModelError(
                f"predict needs a net with one Input, and this has {len(inputs)}. Give the deploy net"
            )
    device = chosen_device(flags) or selection.named("cpu")
    keep = [flags.blob] if flags.blob else []
    net = load_model(flags, definition, device, Options(precision=flags.precision), keep, trained=True)
    with concerning(flags.model):
        return Predictor(net, flags.blob)


def _answers(flags: argparse.Namespace, predictor: Predictor, paths: list[Path]) -> Iterator[Answer]:
    """An image that cannot be read costs only its own answer."""
    names = read_labels(flags.labels, predictor.classes, predictor.background) if flags.labels else {}
    rgb, mean = flags.channels == "RGB", read_mean(flags.mean)
    prepare = Preparation(predictor.input.shape, mean, flags.scale, rgb=rgb, resize=flags.resize)
    batch = next((size for size in (min(flags.batch, len(paths)), 1) if predictor.takes(size)), None)
    if not batch:
        raise ModelError(f"{flags.model}: the net cannot run on one image. Give its batch size as -batch")
    most = flags.top or (None if predictor.detects else 5)
    least = flags.threshold if flags.threshold is not None else 0.5 if predictor.detects else -math.inf
    for start in range(0, len(paths), batch):
        ready = {}
        for path in paths[start : start + batch]:
            try:
                ready[path] = prepare(path)
            except FileError as error:
                yield {"image": str(path), "error": str(error)}
        results = predictor([values for values, _ in ready.values()], most, least) if ready else []
        for (path, (_, size)), findings in zip(ready.items(), results):
            listed = [
                {"class": label, "name": names.get(label), "score": score if math.isfinite(score) else None}
                | ({} if box is None else {"box": prepare.in_file(box, size)})
                for label, score, box in findings
            ]
            yield {"image": str(path), "predictions": listed}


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
    from rich import console, progress

    flags = _parser().parse(arguments)
    found = _find(flags.paths, flags.output)
    predictor, answers = _load(flags), []
    bar = progress.Progress(
        console=console.Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=len(found) == 1 or not sys.stderr.isatty(),
    )
    with bar:
        for answer in bar.track(_answers(flags, predictor, list(found)), len(found), description="Images"):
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
