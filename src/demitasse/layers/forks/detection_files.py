"""DetectionOutput's `save_output_param`: a test set's detections, in the files that its scoring kit reads."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import FileError, ModelError
from demitasse.formats import files, schema
from demitasse.formats.labels import read_label_map
from demitasse.formats.schema import Message
from demitasse.log import log


class _Image(NamedTuple):
    name: str
    height: int
    width: int


class _Detection(NamedTuple):
    image: str
    label: int
    score: float
    box: list[float]  # left, top, width and height, in pixels

    def line(self, *after_name: int) -> str:
        left, top, width, height = map(int, self.box)
        fields = (self.image, *after_name, f"{self.score:g}", left, top, left + width, top + height)
        return " ".join(map(str, fields)) + "\n"


def read_sizes(path: str) -> list[_Image]:
    images = []
    for number, line in files.read_lines(path):
        name, *sizes = line.rsplit(maxsplit=2)
        if len(sizes) != 2 or not all(size.isdecimal() and int(size) for size in sizes):
            raise FileError(f"{path}:{number}: a line must be an image's name, height and width")
        images.append(_Image(name, *map(int, sizes)))
    return images


def in_pixels(boxes: NDArray[Any], image: _Image, resize: Message) -> NDArray[Any]:
    """Undo the way in which the image was fitted to the net's input."""
    size = np.array([image.width, image.height] * 2)
    mode = schema.enum_name(resize, "resize_mode")
    if mode == "FIT_LARGE_SIZE_AND_PAD":
        frame = np.array([resize.width, resize.height] * 2)
        padded = frame * (size / frame).max()
        pixels = boxes * padded - (padded - size) / 2
    elif mode == "FIT_SMALL_SIZE" and resize.height_scale and resize.width_scale:
        pixels = boxes * ([resize.width_scale, resize.height_scale] * 2)
    else:
        pixels = boxes * size
    return np.nan_to_num(pixels).clip(0, size)


def _number_if_digits(name: str) -> int | str:
    return int(name) if name.isascii() and name.isdecimal() else name


class DetectionFiles:
    """Gathers detections, and writes them each time that the last image of the set has passed."""

    def __init__(self, options: Message) -> None:
        self.options = saving = options.save_output_param
        if saving.output_format not in ("VOC", "COCO", "ILSVRC"):
            raise ModelError(f"output_format must be VOC, COCO or ILSVRC, not {saving.output_format!r}")
        if saving.HasField("resize_param") and not (saving.resize_param.height and saving.resize_param.width):
            raise ModelError("resize_param needs a height and a width")
        known = {item.label: item.name for item in read_label_map(saving.label_map_file)}
        labels = [label for label in range(options.num_classes) if label != options.background_label_id]
        if missing := [label for label in labels if label not in known]:
            raise FileError(f"{saving.label_map_file}: it has no name for label {missing[0]}")
        self.names = {label: known[label] for label in labels}
        for part in (
            saving.output_name_prefix,
            *(self.names.values() if saving.output_format == "VOC" else ()),
        ):
            if "/" in part:
                raise ModelError(f"{part!r} becomes part of a file's name, so it cannot hold a slash")
        images = read_sizes(saving.name_size_file)
        count = saving.num_test_image if saving.HasField("num_test_image") else len(images)
        if not 0 < count <= len(images):
            raise FileError(f"{saving.name_size_file}: it lists {len(images)} images, not {count or 'any'}")
        self.images, self.seen = images[:count], 0
        self.detections: list[_Detection] = []

    @classmethod
    def asked_for(cls, options: Message) -> "DetectionFiles | None":
        saving = options.save_output_param
        if not saving.output_directory:
            return None
        # Published deploy files often still name their author's lists.
        for field in ("label_map_file", "name_size_file"):
            if not Path(path := getattr(saving, field)).is_file():
                log.warning(f"Detections will not be saved to files: there is no {field} {path!r}")
                return None
        return cls(options)

    def add(self, rows: NDArray[Any]) -> None:
        """The rows of the next image."""
        image = self.images[self.seen]
        boxes = in_pixels(rows[:, 3:], image, self.options.resize_param)
        boxes[:, 2:] -= boxes[:, :2]
        for row, box in zip(rows, boxes.round(2).tolist()):
            self.detections.append(_Detection(image.name, int(row[1]), float(row[2]), box))
        self.seen = (self.seen + 1) % len(self.images)
        if not self.seen:
            for ending, text in self._contents().items():
                path = Path(self.options.output_directory, self.options.output_name_prefix + ending)
                with files.atomic_write(path) as file:
                    file.write(text.encode(errors="surrogateescape"))
            self.detections.clear()

    def _contents(self) -> dict[str, str]:
        """By what follows the prefix in each file's name."""
        if self.options.output_format == "VOC":
            return {
                f"{name}.txt": "".join(found.line() for found in self.detections if found.label == label)
                for label, name in self.names.items()
            }
        if self.options.output_format == "ILSVRC":
            return {".txt": "".join(found.line(found.label) for found in self.detections)}
        entries = [
            {
                "image_id": _number_if_digits(found.image),
                "category_id": _number_if_digits(self.names[found.label]),
                "bbox": found.box,
                "score": found.score,
            }
            for found in self.detections
        ]
        return {".json": json.dumps(entries) + "\n"}
