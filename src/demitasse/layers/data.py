"""Layers that read batches from files. They put bytes into blobs, and the device does the arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demitasse.blob import Blob
from demitasse.data import class_names, datums, images
from demitasse.data.database import Database
from demitasse.data.hdf5_source import Hdf5Source
from demitasse.data.image_list import ListSource, read_list
from demitasse.data.image_source import ImageSource
from demitasse.data.paths import located
from demitasse.data.prefetch import Prefetcher
from demitasse.data.source import Array, Source
from demitasse.data.windows import WindowSource
from demitasse.errors import DataError, FileError, ModelError
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.formats.upgrade import TRANSFORM_FIELDS
from demitasse.layers.data_transform import Transformer, check_channels, read_mean, refuse_recipes
from demitasse.layers.layer import MANY, Layer, Trace
from demitasse.layers.randomness import generator
from demitasse.layers.registry import register
from demitasse.log import log
from demitasse.ops import Tensor, describe

_DEFAULT_PREFETCH = 4
_KEY_BASE = 2**15  # of the two digits of a key for `ops.noise`
_SPREAD = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


class Counted(Layer):
    """A layer whose output depends only on a seed, and on how many records all ranks have had so far."""

    bottoms = (0, 0)

    def __init__(self, spec: Message) -> None:
        super().__init__(spec)
        self.seed = int(generator().integers(2**32))
        self.position = 0
        self._rank, self._ranks = 0, 1

    def upcoming(self, count: int) -> range:
        """The numbers of this rank's next records."""
        return range(self.position + self._rank, self.position + count * self._ranks, self._ranks)

    def advance(self, count: int) -> None:
        self.position += count * self._ranks

    def progress(self) -> dict[str, int]:
        return {"position": self.position, "seed": self.seed}

    def resume(self, progress: Any) -> None:
        numbers = [progress.get(name) for name in self.progress()] if isinstance(progress, dict) else [None]
        if not all(isinstance(number, int) and 0 <= number < 2**62 for number in numbers):
            raise FileError("the stored position in the data is not that of this layer")
        self.position, self.seed = progress["position"], progress["seed"]

    def take_share(self, rank: int, ranks: int) -> None:
        self._rank, self._ranks = rank, ranks

    def warn_of_unused(self, options: Message, names: Sequence[str], advice: str = "") -> None:
        """For fields that Caffe accepts and then does nothing with."""
        for field, value in options.ListFields():
            if field.name in names and value != field.default_value:
                where = f"Layer {self.spec.name!r}: {field.name} in {options.DESCRIPTOR.name}"
                log.warning(f"{where} has no effect, as in Caffe. {advice}".strip())


class Reading(Counted):
    tops: tuple[int, float] = (1, 2)

    def start(self, source: Source, batch_size: int, prefetch: int = _DEFAULT_PREFETCH) -> None:
        self._batch_size = batch_size
        self._prefetcher = Prefetcher(source, prefetch)
        layouts = source.layouts()[: len(self.spec.top)]
        self._fed = [Blob((batch_size, *shape), dtype) for shape, dtype in layouts]

    def _next_batch(self) -> Sequence[Array]:
        return self._prefetcher.take(self.upcoming(self._batch_size), self.seed)

    def feed(self) -> None:
        for blob, array in zip(self._fed, self._next_batch()):
            put(blob, array)
        self.advance(self._batch_size)

    def forward(self, trace: Trace) -> list[Tensor]:
        return list(map(trace.read, self._fed))


def put(blob: Blob, array: Array) -> None:
    if array.dtype != blob.values.dtype and blob.values.dtype == np.uint8:  # floats, after records of bytes
        blob.share(Blob(blob.shape))
    if array.shape != blob.shape:
        blob.reshape(*array.shape)
    blob.values.write(array)


def checked(options: Message) -> Message:
    if not options.source or not options.batch_size:
        raise ModelError(f"its {options.DESCRIPTOR.name} needs a source, and a batch_size above 0")
    return options


class Transforming(Reading):
    def __init__(self, spec: Message, transform: Message | None = None) -> None:
        """`transform` stands in for transform_param, if the layer carries out a part of that itself."""
        super().__init__(spec)
        self.transformer = Transformer(spec.transform_param if transform is None else transform, self.phase)
        self._key, self._choices = Blob((2,)), Blob()

    def start(self, source: ImageSource, batch_size: int, prefetch: int = _DEFAULT_PREFETCH) -> None:
        super().start(source, batch_size, prefetch)
        if self.spec.transform_param.HasField("distort_param") and source.image.dtype != np.uint8:
            raise ModelError("distort_param is for pixels that are bytes, and these are floats")
        self._choices.reshape(sum(item.rows for item in self.transformer.augmentations), batch_size)
        log.info("%s: the first image is %s", self.spec.name, describe(source.image.shape))

    def feed(self) -> None:
        if self.transformer.is_random:
            key = ((self.seed << 32) + self.upcoming(1).start) * _SPREAD % 2**64 >> 34
            self._key.values.write(np.array(divmod(key, _KEY_BASE)))
        if self.transformer.augmentations:
            self._choices.values.write(self.transformer.choose(self.upcoming(self._batch_size), self.seed))
        super().feed()

    def distorted_part(self, trace: Trace, images: Tensor) -> Tensor | None:
        """1 for the pixels that distort_param is for, or None if it is for all."""
        return None

    def forward(self, trace: Trace) -> list[Tensor]:
        pixels, *labels = super().forward(trace)
        key, choices = trace.read(self._key), trace.read(self._choices)
        return [self.transformer.apply(pixels, key, choices, self.distorted_part(trace, pixels)), *labels]


@register("Data")
class Data(Transforming):
    """Images and labels from an LMDB or a LevelDB, transformed as `transform_param` says."""

    def setup(self) -> None:
        options = checked(self.spec.data_param)
        self.warn_of_unused(options, TRANSFORM_FIELDS, "Move it to transform_param.")
        self.warn_of_unused(options, ["force_encoded_color"], "Use force_color in transform_param.")
        self.warn_of_unused(options, ["rand_skip"])
        path = located(options.source)
        self._database = Database(path, schema.enum_name(options, "backend").lower())
        source = datums.DatumSource(
            self._database, self.transformer.framing, self.transformer.color, options.shuffle
        )
        self.start(source, options.batch_size, options.prefetch)
        self.classes = class_names.read(path)  # by the database's own numbers, if it names them
        self.numbered_by = ""  # what has given the classes their numbers, if not the database
        self.number_classes(self.classes)

    def classes_outside(self, names: Sequence[str]) -> list[str]:
        """The database's classes that are not among these, and have records."""
        known = set(names)
        outside = {label for label, name in enumerate(self.classes) if name not in known}
        return [self.classes[label] for label in datums.labels_among(self._database, outside)]

    def number_classes(self, names: Sequence[str]) -> None:
        """From now on a label is the place of its class in `names`, which are saved with the weights."""
        names = list(names)
        places = {name: place for place, name in enumerate(names)}
        numbers = [places.get(name, -1) for name in self.classes]
        self._numbers = None if names == self.classes else np.array(numbers, np.int32)
        self.spec.class_name[:] = names

    def _next_batch(self) -> Sequence[Array]:
        pixels, labels = super()._next_batch()
        if self._numbers is None:
            return pixels, labels
        if labels.min() < 0 or labels.max() >= len(self._numbers):
            raise DataError(f"{self._database.path} has labels that its {class_names.FILE} does not name")
        return pixels, self._numbers[labels]


@register("ImageData")
class ImageData(Transforming):
    """Image files and their labels, from a list. Labels may be fractions, and there may be several."""

    def setup(self) -> None:
        options = checked(self.spec.image_data_param)
        self.warn_of_unused(options, TRANSFORM_FIELDS, "Move it to transform_param.")
        size = options.new_height, options.new_width
        if any(size):
            if not all(size):
                raise ModelError("give both new_height and new_width, or neither")
            images.check_size(*size)
        if not options.label_count and len(self.spec.top) > 1:
            raise ModelError("with label_count: 0 there is no label, so give one top")
        source = ListSource(
            read_list(located(options.source), located(options.root_folder), options.label_count),
            self.transformer.framing,
            color=options.is_color,
            size=size if any(size) else None,
            shuffle=options.shuffle,
        )
        self.position = self.seed % (options.rand_skip or 1)
        self.start(source, options.batch_size)


@register("HDF5Data")
class Hdf5Data(Reading):
    """Rows of the datasets that have the tops' names, from a list of HDF5 files."""

    tops = (1, MANY)

    def setup(self) -> None:
        options = checked(self.spec.hdf5_data_param)
        if self.spec.HasField("transform_param"):
            raise ModelError("it does not transform data: remove transform_param")
        self.start(Hdf5Source(located(options.source), self.spec.top, options.shuffle), options.batch_size)


@register("WindowData")
class WindowData(Reading):
    """Foreground and background boxes, drawn from listed images and warped to `crop_size`."""

    tops = (2, 2)

    def setup(self) -> None:
        options, transform = checked(self.spec.window_data_param), self.spec.transform_param
        self.warn_of_unused(options, ["mean_file", "crop_size", "mirror"], "Move it to transform_param.")
        self.warn_of_unused(transform, ["scale"], "Move it to window_data_param.")
        refuse_recipes(transform)
        mean, crop = read_mean(transform), transform.crop_size
        check_channels(mean, 3)
        if transform.HasField("mean_file"):
            start = (mean.shape[2] - crop) // 2  # Caffe uses the width for both axes
            if start < 0 or start + crop > mean.shape[1]:
                raise ModelError(f"the mean_file is {describe(mean.shape)}, too small for crop_size {crop}")
            mean = mean[:, start : start + crop, start : start + crop]
        self.start(WindowSource(options, crop, transform.mirror, mean), options.batch_size)
