"""Layers that sort, search and scatter, on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.blob import Blob
from demitasse.errors import DataError, ModelError
from demitasse.layers.imported import formulas
from demitasse.layers.imported.indexing import OUTSIDE
from demitasse.layers.layer import MANY, HostLayer, axis_of
from demitasse.layers.registry import register
from demitasse.ops import Shape, describe

Values = NDArray[Any]


def _values(blob: Blob) -> Values:
    return blob.values.read().reshape(blob.shape)


def _give_back(bottom: list[Blob], wanted: list[bool], gradients: dict[int, Values]) -> None:
    for index, blob in enumerate(bottom):
        if wanted[index]:
            blob.gradients.write(gradients.get(index, 0))


def _checked(indices: Values, sizes: Any) -> Values:
    if (outside := indices[~((indices >= -sizes) & (indices < sizes))]).size:
        raise DataError(OUTSIDE.format(f"{outside[0]:g}"))
    return indices.astype(np.intp)


class _Scattering(HostLayer):
    bottoms = (3, 3)
    in_place = False

    def _fits(self, x: Shape, indices: Shape, updates: Shape) -> bool:
        raise NotImplementedError

    def _places(self, x: Shape, indices: Values) -> tuple[Values, ...]:
        raise NotImplementedError

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        x, indices, updates = (blob.shape for blob in bottom)
        if not self._fits(x, indices, updates):
            raise ModelError(
                f"updates of {describe(updates)} at {describe(indices)} do not fit {describe(x)}"
            )
        top[0].reshape(*x)

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        x, indices, updates = map(_values, bottom)
        self.places, y = self._places(x.shape, indices), x.copy()
        y[self.places] = updates
        top[0].values.write(y)

    def backward_blobs(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        diff = top[0].gradients.read().reshape(top[0].shape)
        of_kept = diff.copy()
        of_kept[self.places] = 0
        _give_back(bottom, propagate_down, {0: of_kept, 2: diff[self.places]})


@register("ScatterND")
class ScatterND(_Scattering):
    """The first bottom, with the third put at the coordinates that the second's last axis holds."""

    def _fits(self, x: Shape, indices: Shape, updates: Shape) -> bool:
        return bool(indices) and 0 < indices[-1] <= len(x) and updates == indices[:-1] + x[indices[-1] :]

    def _places(self, x: Shape, indices: Values) -> tuple[Values, ...]:
        return tuple(np.moveaxis(_checked(indices, np.array(x[: indices.shape[-1]])), -1, 0))


@register("ScatterElements")
class ScatterElements(_Scattering):
    """NumPy's `put_along_axis`: the first bottom, with the third put at the indices in the second."""

    def _fits(self, x: Shape, indices: Shape, updates: Shape) -> bool:
        self.axis = axis_of(x, self.spec.gather_param.axis)
        others = [axis for axis in range(len(x)) if axis != self.axis]
        return indices == updates and len(indices) == len(x) and all(indices[a] <= x[a] for a in others)

    def _places(self, x: Shape, indices: Values) -> tuple[Values, ...]:
        places: list[Values] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = _checked(indices, x[self.axis])
        return tuple(places)


@register("TopK")
class TopK(HostLayer):
    """The `count` largest or smallest values along `axis`, sorted, and their places. The first wins a tie."""

    bottoms, tops = (1, MANY), (2, 2)
    in_place = False

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        options, shape = self.spec.top_k_param, list(bottom[0].shape)
        self.axis = axis_of(bottom[0].shape, options.axis)
        (self.count,) = formulas.integers([options.count], [blob.shape for blob in bottom])
        if not 0 <= self.count <= shape[self.axis]:
            raise ModelError(f"axis {self.axis} of {describe(bottom[0].shape)} has no {self.count} values")
        shape[self.axis] = self.count
        for blob in top:
            blob.reshape(*shape)

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        x = _values(bottom[0])
        order = np.argsort(-x if self.spec.top_k_param.largest else x, self.axis, kind="stable")
        self.places = order.take(np.arange(self.count), self.axis)
        top[0].values.write(np.take_along_axis(x, self.places, self.axis))
        top[1].values.write(self.places)

    def backward_blobs(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        gradient = np.zeros(bottom[0].shape, np.float32)
        np.put_along_axis(gradient, self.places, top[0].gradients.read().reshape(top[0].shape), self.axis)
        _give_back(bottom, propagate_down, {0: gradient})


class _Finding(HostLayer):
    """Its top has a row for each thing found. Until it has run, there is one."""

    in_place = False

    def _put(self, top: Blob, rows: Values) -> None:
        top.reshape(*rows.shape)
        top.values.write(rows)

    def backward_blobs(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        _give_back(bottom, propagate_down, {})


@register("NonZero")
class NonZero(_Finding):
    """A row with the coordinates of each value that is not 0."""

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        top[0].reshape(1, len(bottom[0].shape))

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        self._put(top[0], np.argwhere(_values(bottom[0])))


@register("NonMaxSuppression")
class NonMaxSuppression(_Finding):
    """From boxes and scores, a row of image, class and box for each that no better one overlaps too much."""

    bottoms = (2, MANY)

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        boxes, scores = bottom[0].shape, bottom[1].shape
        if len(scores) != 3 or boxes != (scores[0], scores[2], 4):
            raise ModelError(
                "it takes images x boxes x 4 and images x classes x boxes, "
                f"not {describe(boxes)} and {describe(scores)}"
            )
        (self.count,) = formulas.integers([self.spec.suppression_param.count], [x.shape for x in bottom])
        top[0].reshape(1, 3)

    def _survivors(self, boxes: Values, scores: Values) -> list[int]:
        options, first, second = self.spec.suppression_param, boxes[:, :2], boxes[:, 2:]
        if options.centred:
            first, second = first - second / 2, first + second / 2
        low, high = np.minimum(first, second), np.maximum(first, second)
        areas, left = (high - low).prod(1), np.argsort(-scores, kind="stable")
        if options.HasField("score_threshold"):
            left = left[scores[left] > options.score_threshold]
        kept: list[int] = []
        while left.size and len(kept) < self.count:
            best, left = left[0], left[1:]
            kept.append(best)
            shared = (np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])).clip(0).prod(1)
            with np.errstate(all="ignore"):
                left = left[~(shared / (areas[left] + areas[best] - shared) > options.overlap_threshold)]
        return kept

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        boxes, scores = _values(bottom[0]), _values(bottom[1])
        rows = [
            (image, label, box)
            for image, label in np.ndindex(scores.shape[:2])
            for box in self._survivors(boxes[image], scores[image, label])
        ]
        self._put(top[0], np.array(rows, np.float32).reshape(-1, 3))
