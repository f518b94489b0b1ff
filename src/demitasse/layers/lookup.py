"""Layers that choose rows by index or by flag."""

import numpy as np

from demitasse import ops
from demitasse.blob import Blob
from demitasse.errors import ModelError
from demitasse.layers.layer import MANY, HostLayer, Layer, Trace
from demitasse.layers.registry import register
from demitasse.ops import Array, Shape, Tensor, describe

_MOST_INDICES = 2**24  # their places are held in floats


def _take(place: int, column: int, rows: Array, indices: Array) -> float:
    index = indices[place]
    return rows[int(index), column] if -1 < index < rows.shape[0] else 0.0


def _find(indices: Array, index: float, start: int) -> int:
    for place in range(start, indices.shape[0]):
        if indices[place] == index:
            return place
    return -1


def _first_use(row: int, indices: Array) -> int:
    return _find(indices, row, 0)


def _next_use(place: int, indices: Array) -> int:
    return _find(indices, indices[place], place + 1)


def _add_uses(row: int, column: int, diff: Array, first: Array, following: Array) -> float:
    total, place = 0.0, int(first[row])
    for _use in range(diff.shape[0]):
        if place < 0:
            break
        total += diff[place, column]
        place = int(following[place])
    return total


def take_rows(trace: Trace, rows: Tensor, indices: Tensor, message: str) -> Tensor:
    if indices.size > _MOST_INDICES:
        raise ModelError(f"it takes at most {_MOST_INDICES:,} indices, not {indices.size:,}")
    indices = indices.reshape(indices.size)
    trace.require((indices > -1) * (indices < rows.shape[0]), indices, message)
    return ops.compute(_take, (indices.size, rows.shape[1]), rows, indices)


def rows_gradient(count: int, indices: Tensor, diff: Tensor) -> Tensor:
    """The uses of each row are linked into a list first, so that no column has to search for them."""
    indices = ops.truncate(indices.reshape(indices.size))
    first, following = (
        ops.compute(_first_use, (count,), indices),
        ops.compute(_next_use, indices.shape, indices),
    )
    return ops.compute(_add_uses, (count, diff.shape[1]), diff, first, following)


@register("Embed")
class Embed(Layer):
    """Replaces each index by a learned vector, and adds a bias."""

    in_place = False

    def setup(self, bottom: Shape) -> None:
        self.options = options = self.spec.embed_param
        if min(options.input_dim, options.num_output) < 1:
            raise ModelError("input_dim and num_output must be given, and positive")
        self.add_parameter((options.input_dim, options.num_output), options.weight_filler)
        if options.bias_term:
            self.add_parameter((options.num_output,), options.bias_filler)

    def allows_forced_backward(self, bottom: int) -> bool:
        return False

    def forward(self, trace: Trace, indices: Tensor) -> Tensor:
        message = f"the index {{}} is out of range: input_dim is {self.options.input_dim}"
        y = take_rows(trace, trace.parameter(0), indices, message)
        if self.options.bias_term:
            y += trace.parameter(1)
        return y.reshape(*indices.shape, self.options.num_output)

    def backward(self, trace: Trace, diff: Tensor) -> list[Tensor]:
        indices = trace.bottom()
        diff = diff.reshape(indices.size, self.options.num_output)
        trace.add_gradient(0, rows_gradient(self.options.input_dim, indices, diff))
        if self.options.bias_term:
            trace.add_gradient(1, ops.total(diff, [0]))
        return []


@register("BatchReindex")
class BatchReindex(Layer):
    """The items of the first bottom that the second one lists, in its order."""

    bottoms = (2, 2)
    in_place = False

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom == 0

    def forward(self, trace: Trace, x: Tensor, indices: Tensor) -> Tensor:
        if indices.rank != 1:
            raise ModelError(f"the indices must have one axis, not {describe(indices.shape)}")
        rows = x.reshape(x.shape[x.axis(0)], x.count(1))
        y = take_rows(trace, rows, indices, "the index {} is outside the batch")
        return y.reshape(indices.size, *x.shape[1:])

    def backward(self, trace: Trace, diff: Tensor) -> Tensor:
        rows = diff.reshape(diff.shape[0], diff.count(1))
        return rows_gradient(trace.bottom().shape[0], trace.bottom(1), rows)


@register("Filter")
class Filter(HostLayer):
    """The items of each bottom for which the last bottom is not 0."""

    bottoms, tops = (2, MANY), (1, MANY)
    in_place = False

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        if len(top) != len(bottom) - 1:
            raise ModelError(f"{len(bottom)} bottoms need {len(bottom) - 1} top(s), not {len(top)}")
        self.is_new = True

    def allows_forced_backward(self, bottom: int) -> bool:
        return bottom < len(self.spec.top)

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        *sources, selector = bottom
        for blob in bottom:
            if blob.shape[:1] != (selector.count,):
                raise ModelError(
                    f"the selector of {describe(selector.shape)} must have one value "
                    f"for each item of {describe(blob.shape)}"
                )
        # Before there is any data, all items pass, so that the layers above can be set up.
        self.chosen = np.arange(selector.count) if self.is_new else np.flatnonzero(selector.values.read())
        self.is_new = False
        for source, blob in zip(sources, top):
            blob.reshape(len(self.chosen), *source.shape[1:])

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        for source, blob in zip(bottom, top):
            blob.values.write(source.values.read().reshape(source.shape)[self.chosen])

    def backward_blobs(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        if propagate_down[-1]:
            raise ModelError(f"no gradient can flow to the bottom {self.spec.bottom[-1]!r}")
        for blob, wanted, source in zip(top, propagate_down, bottom):
            if wanted:
                gradient = np.zeros(source.shape, np.float32)
                gradient[self.chosen] = blob.gradients.read().reshape(blob.shape)
                source.gradients.write(gradient)
