"""Layers that reshape, repeat, cut and pad, by sizes that may follow from those of their bottoms."""

import math

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.layers.imported.arithmetic import summed_to
from demitasse.layers.imported.formulas import WithFormulas
from demitasse.layers.layer import MANY, Trace
from demitasse.layers.registry import register
from demitasse.ops import Shape, Taps, Tensor, describe
from demitasse.ops.tensor import check_size, common_shape

_LARGEST_EXACT = 2**24


@register("View")
class View(WithFormulas):
    """The first bottom in another shape, with a formula for each `size`. One may be -1, for what is left."""

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> Tensor:
        shape = self.integers(trace, self.spec.sizes_param.size)
        if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0 and x.size % known == 0:
            shape[shape.index(-1)] = x.size // known
        return x.reshape(*shape)

    def gradient(self, trace: Trace, diff: Tensor) -> Tensor:
        return diff


@register("Expand")
class Expand(WithFormulas):
    """The first bottom, broadcast against a shape that has a formula for each `size`."""

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> Tensor:
        return x.broadcast(*common_shape(x.shape, (*self.integers(trace, self.spec.sizes_param.size),)))

    def gradient(self, trace: Trace, diff: Tensor) -> Tensor:
        return summed_to(diff, trace.bottom().shape)


@register("Sizes")
class Sizes(WithFormulas):
    """The value of each formula in `size`, along one axis."""

    bottoms = (0, MANY)

    def forward(self, trace: Trace, *_: Tensor) -> Tensor:
        return ops.table(self.numbers(trace, self.spec.sizes_param.size))


@register("Range")
class Range(WithFormulas):
    """Numbers from a start up to a stop, a step apart. These are the three formulas in `size`."""

    bottoms = (0, MANY)

    def forward(self, trace: Trace, *_: Tensor) -> Tensor:
        numbers = self.numbers(trace, self.spec.sizes_param.size)
        if len(numbers) != 3 or not numbers[2] or not all(map(math.isfinite, numbers)):
            raise ModelError(f"give a start, a stop and a step that is not 0, not {numbers}")
        start, stop, step = numbers
        count = max(math.ceil((stop - start) / step), 0)
        check_size((count,))
        if count and max(abs(start), abs(stop)) > _LARGEST_EXACT:
            raise ModelError(f"blobs hold whole numbers up to {_LARGEST_EXACT:,}, and not {start} to {stop}")
        return ops.table(start + np.arange(count) * step)


def _replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _picked(x: Tensor, axis: int, picks: range) -> Tensor:
    if len(picks) < 2 or picks.step == 1:
        start = picks[0] if picks else 0
        return x.slice(axis, start, start + len(picks))
    span = len(picks) * picks.step
    if not 0 < span <= x.shape[axis]:
        return ops.resample(x, axis, Taps.picking(np.array(picks)))
    # One column of a matrix, which takes no copy.
    start = min(picks.start, x.shape[axis] - span)
    rows = x.slice(axis, start, start + span).reshape(*_replaced(x.shape, axis, len(picks), picks.step))
    column = rows.slice(axis + 1, picks.start - start, picks.start - start + 1)
    return column.reshape(*_replaced(x.shape, axis, len(picks)))


@register("StridedSlice")
class StridedSlice(WithFormulas):
    """Python's `start:stop:step` on each `axis` of the first bottom. The starts and stops are formulas."""

    def _picks(self, trace: Trace) -> dict[int, range]:
        x, options = trace.bottom(), self.spec.strided_slice_param
        fields = options.axis, self.integers(trace, options.start), self.integers(trace, options.stop)
        if any(len(field) != len(options.step) for field in fields) or not all(options.step):
            raise ModelError("give a start, a stop and a step that is not 0, for each axis")
        picks = {
            x.axis(axis): range(x.shape[x.axis(axis)])[start:stop:step]
            for axis, start, stop, step in zip(*fields, options.step)
        }
        if len(picks) != len(options.axis):
            raise ModelError(f"{list(options.axis)} names an axis twice")
        return picks

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> Tensor:
        for axis, picks in self._picks(trace).items():
            x = _picked(x, axis, picks)
        return x

    def gradient(self, trace: Trace, diff: Tensor) -> Tensor:
        shape = trace.bottom().shape
        if not diff.size:
            return ops.full(shape, 0)
        for axis, picks in self._picks(trace).items():
            if len(picks) == 1 or picks.step == 1:
                diff = ops.pad(diff, axis, picks[0], shape[axis] - 1 - picks[-1])
            else:
                diff = ops.resample_gradient(diff, axis, Taps.picking(np.array(picks)), shape[axis])
        return diff


def _framed(x: Tensor, axis: int, before: int, after: int, value: float) -> Tensor:
    """Negative amounts crop."""
    first, last = (
        [ops.full(_replaced(x.shape, axis, size), value)] if size > 0 else [] for size in (before, after)
    )
    x = ops.concatenate([*first, x, *last], axis)
    return x.slice(axis, max(-before, 0), x.shape[axis] + min(after, 0))


@register("Pad")
class Pad(WithFormulas):
    """A `value`, a reflection, the edge or the far end, `before` and `after` each axis. Both are formulas."""

    def setup(self, *bottom: Shape) -> None:
        self.options = self.spec.pad_param
        self.mode = schema.enum_name(self.options, "mode").lower()

    def _amounts(self, trace: Trace) -> list[tuple[int, int, int]]:
        """With the axis of each pair."""
        x = trace.bottom()
        before, after = self.integers(trace, self.options.before), self.integers(trace, self.options.after)
        if not len(before) == len(after) == x.rank:
            raise ModelError(f"give before and after for each axis of {describe(x.shape)}")
        check_size(tuple(map(sum, zip(x.shape, before, after))))
        return [amounts for amounts in zip(range(x.rank), before, after) if any(amounts[1:])]

    def _taps(self, size: int, before: int, after: int) -> Taps:
        kept = np.arange(max(-before, 0), size + min(after, 0))
        if not kept.size:
            raise ModelError(f"an empty axis has nothing to {self.mode}")
        return Taps.picking(np.pad(kept, (max(before, 0), max(after, 0)), self.mode))  # type: ignore[call-overload]

    def forward(self, trace: Trace, x: Tensor, *_: Tensor) -> Tensor:
        for axis, before, after in self._amounts(trace):
            if self.mode == "constant":
                x = _framed(x, axis, before, after, self.options.value)
            else:
                x = ops.resample(x, axis, self._taps(x.shape[axis], before, after))
        return x

    def gradient(self, trace: Trace, diff: Tensor) -> Tensor:
        shape = trace.bottom().shape
        for axis, before, after in self._amounts(trace):
            if self.mode == "constant":
                diff = _framed(diff, axis, -before, -after, 0)
            else:
                diff = ops.resample_gradient(diff, axis, self._taps(shape[axis], before, after), shape[axis])
        return diff
