"""Data layers that read no files, and the one that writes them."""

import os

import numpy as np
from numpy.typing import ArrayLike

from demitasse.blob import Blob
from demitasse.data.source import Array, random_for
from demitasse.errors import ModelError
from demitasse.formats import hdf5, schema
from demitasse.layers.data import Counted, put
from demitasse.layers.data_transform import refuse_recipes
from demitasse.layers.fillers import fill
from demitasse.layers.layer import MANY, HostLayer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Shape, Tensor, describe


@register("MemoryData")
class MemoryData(Counted):
    """Batches from the arrays given to `set_input_arrays`. They are not copied, and not transformed."""

    tops = (2, 2)

    def setup(self) -> None:
        options = self.spec.memory_data_param
        shape = options.batch_size, options.channels, options.height, options.width
        if not all(shape):
            raise ModelError("memory_data_param needs batch_size, channels, height and width above 0")
        self.warn_of_unused(
            self.spec.transform_param, ["scale", "mirror", "crop_size", "mean_file", "mean_value"]
        )
        refuse_recipes(self.spec.transform_param)
        self._fed = Blob(shape), Blob(shape[:1])
        self._arrays: list[Array] = []

    def set_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Read these from now on, from their start, over and over."""
        data, labels = np.asarray(data), np.asarray(labels)
        batch_size, *record = self._fed[0].shape
        if list(data.shape[1:]) != record or data.dtype.kind not in "biuf":
            raise ModelError(
                f"layer {self.spec.name!r} needs numbers of the shape N x {describe(tuple(record))}, "
                f"not {data.dtype} of {describe(data.shape)}"
            )
        if labels.shape[:1] != (len(data),) or labels.size != len(data) or labels.dtype.kind not in "biuf":
            raise ModelError(
                f"give one number as a label for each of the {len(data)} rows, not {describe(labels.shape)}"
            )
        if not len(data) or len(data) % batch_size:
            raise ModelError(f"the {len(data)} rows are not a multiple of the batch_size {batch_size}")
        self._arrays, self.position = [data, labels.reshape(-1, 1, 1, 1)], 0

    def take_share(self, rank: int, ranks: int) -> None:
        """As in Caffe, each rank reads all of the arrays that it was given."""

    def feed(self) -> None:
        if not self._arrays:
            raise ModelError("it has no data yet: call set_input_arrays first")
        batch_size = self._fed[0].shape[0]
        start = self.position % len(self._arrays[0]) // batch_size * batch_size
        for blob, array in zip(self._fed, self._arrays):
            put(blob, array[start : start + batch_size])
        self.advance(batch_size)

    def forward(self, trace: Trace) -> list[Tensor]:
        return list(map(trace.read, self._fed))


def _for_each_top(name: str, values: list, tops: int) -> list:
    if len(values) not in (1, tops):
        raise ModelError(f"give {name} once, or once for each of the {tops} tops, not {len(values)} times")
    return (values * tops)[:tops]


@register("DummyData")
class DummyData(Counted, HostLayer):
    """Blobs made by fillers. Constant ones are filled once, and random ones before each pass."""

    tops = (1, MANY)

    def _shapes(self, tops: int) -> list[Shape]:
        options, names = self.spec.dummy_data_param, ("num", "channels", "height", "width")
        if not any(getattr(options, name) for name in names):
            return _for_each_top("shape", [tuple(shape.dim) for shape in options.shape], tops)
        if options.shape:
            raise ModelError("give shape, or num, channels, height and width, but not both")
        return list(zip(*(_for_each_top(name, list(getattr(options, name)), tops) for name in names)))

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        options = self.spec.dummy_data_param
        fillers = _for_each_top(
            "data_filler", list(options.data_filler) or [schema.FillerParameter()], len(top)
        )
        for blob, shape, filler in zip(top, self._shapes(len(top)), fillers):
            blob.reshape(*shape)
            blob.values.write(fill(filler, shape if filler.type == "constant" else (0,)))
        self._random = {index: filler for index, filler in enumerate(fillers) if filler.type != "constant"}

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        if self._random:
            random = random_for(self.seed, self.upcoming(1).start)
            for index, filler in self._random.items():
                top[index].values.write(fill(filler, top[index].shape, random))
            self.advance(1)


@register("HDF5Output")
class Hdf5Output(HostLayer):
    """Writes its two bottoms to the datasets `data` and `label`. Each pass adds rows."""

    bottoms, tops = (2, 2), (0, 0)

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        if not self.spec.hdf5_output_param.file_name:
            raise ModelError("hdf5_output_param needs a file_name")
        self._path = os.path.abspath(self.spec.hdf5_output_param.file_name)
        self._has_begun = False

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        # As in Caffe, there are at least four axes.
        data, label = (
            blob.values.read().reshape(*blob.shape, *[1] * (4 - len(blob.shape))) for blob in bottom
        )
        if len(data) != len(label):
            raise ModelError(
                f"{describe(data.shape)} and {describe(label.shape)} differ in their number of rows"
            )
        hdf5.add_rows(self._path, {"data": data, "label": label}, fresh=not self._has_begun)
        self._has_begun = True

    def backward_blobs(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        pass
