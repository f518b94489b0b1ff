"""Operators that give, change or repeat shapes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from demitasse.errors import ModelError
from demitasse.importing.reading import array_of
from demitasse.importing.site import Site, converts
from demitasse.importing.sizes import Size, apply, formulas, is_natural, product
from demitasse.importing.values import (
    Sizes,
    Symbolic,
    Top,
    Value,
    as_objects,
    axis_of,
    broadcast,
    constants,
    known,
    numbers,
    replaced,
)
from demitasse.ops.tensor import check_size


def _is_fixed(sizes: Sizes) -> bool:
    return not any(isinstance(size, Size) for size in sizes)


def _viewed(site: Site, x: Value, wanted: Sizes, shape: Sizes) -> Value:
    """`wanted` may have a -1, and `shape` is what it comes to."""
    if tuple(shape) == x.shape:
        return x
    if not isinstance(x, Top) and _is_fixed(shape):
        return known(x.numbers.reshape(shape), x.dtype) if isinstance(x, Symbolic) else x.reshape(shape)
    # With no -1 left, a batch of another size than the file's either stays in the first axis or is refused.
    wanted = shape if _is_fixed(shape) and None not in shape else wanted
    is_kept = [
        (size,) == x.shape[at : at + 1] and (isinstance(size, Size) or not at)
        for at, size in enumerate(shape)
    ]
    sizes = [0 if kept else size for kept, size in zip(is_kept, wanted)]
    if _is_fixed(sizes) and 0 not in wanted:
        return site.add("Reshape", x, shape=shape, reshape_param={"shape": {"dim": sizes}})
    return site.add("View", x, shape=shape, sizes_param={"size": formulas(wanted)})


def reshaped(site: Site, x: Value, shape: Sizes) -> Value:
    return _viewed(site, x, shape, shape)


def transposed(site: Site, x: Value, order: Sequence[int]) -> Value:
    return site.op("Transpose", x, perm=list(order))


@converts("Reshape", folds=False)
def reshape(site: Site, x: Value, shape: Value, allowzero: int = 0) -> Value:
    wanted = [
        x.shape[at] if size == 0 and not allowzero else size
        for at, size in enumerate(numbers(shape, "shape"))
    ]
    # A free size that is not known to be natural may turn out to be -1.
    sizes = [size if is_natural(size) or size == -1 else None for size in wanted]
    if -1 in wanted:
        rest = apply("//", product(x.shape), product(size for size in wanted if size != -1))
        sizes[wanted.index(-1)] = rest
    return _viewed(site, x, wanted, sizes) if None not in sizes else _viewed(site, site.top(x), wanted, sizes)


@converts("Flatten", folds=False)
def flatten(site: Site, x: Value, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    shape = product(x.shape[:axis]), product(x.shape[axis:])
    if isinstance(x, Top) and axis == 1 and x.ndim > 2:
        return site.add("Flatten", x, shape=shape)
    return reshaped(site, x, shape)


@converts("Squeeze", folds=False)
def squeeze(site: Site, x: Value, axes: Any = None) -> Value:
    if axes is None and not _is_fixed(x.shape):
        raise ModelError("without axes, its number of axes would depend on a free size")
    dropped = [axis_of(axis, x.ndim) for axis in constants(axes, "axes")]
    kept = [size for at, size in enumerate(x.shape) if (size != 1 if axes is None else at not in dropped)]
    return reshaped(site, x, kept)


@converts("Unsqueeze", folds=False)
def unsqueeze(site: Site, x: Value, axes: Any) -> Value:
    added, shape = constants(axes, "axes"), list(x.shape)
    for axis in sorted(axis_of(axis, x.ndim + len(added)) for axis in added):
        shape.insert(axis, 1)
    return reshaped(site, x, shape)


@converts("Transpose", folds=False)
def transpose(site: Site, x: Value, perm: Sequence[int] = ()) -> Value:
    order = [axis_of(axis, x.ndim) for axis in perm or range(x.ndim)[::-1]]
    if order == list(range(x.ndim)):
        return x
    if not isinstance(x, Top):
        return known(x.numbers.transpose(order), x.dtype) if isinstance(x, Symbolic) else x.transpose(order)
    return site.add("Permute", x, shape=[x.shape[axis] for axis in order], permute_param={"order": order})


@converts("Concat")
def concat(site: Site, *parts: Value, axis: int) -> Value:
    parts = tuple(x for x in parts if x.shape != (0,)) or parts[:1]  # PyTorch skips these, whatever the rank
    axis = axis_of(axis, parts[0].ndim)
    shape = [min(sizes, key=lambda size: isinstance(size, Size)) for sizes in zip(*(x.shape for x in parts))]
    shape[axis] = sum(x.shape[axis] for x in parts)
    return site.add("Concat", *parts, shape=shape, concat_param={"axis": axis}) if parts[1:] else parts[0]


@converts("Shape", folds=False)
def shape_of(site: Site, x: Value, start: int = 0, end: int | None = None) -> Value:
    return known(x.shape[start:end])


@converts("Size", folds=False)
def size_of(site: Site, x: Value) -> Value:
    return known(product(x.shape))


@converts("Constant", folds=False)
def constant(site: Site, value: Any = None, **others: Any) -> Value:
    for name, given in others.items():
        if not name.startswith(("value_float", "value_int")):
            raise ModelError(f"a {name} cannot be imported")
        return np.array(given, np.float32 if "float" in name else np.int64)
    return array_of(value)


@converts("Expand", folds=False)
def expand(site: Site, x: Value, shape: Value) -> Value:
    sizes = numbers(shape, "shape")
    whole = broadcast(x.shape, sizes)
    if not isinstance(x, Top) and _is_fixed(sizes):
        check_size(whole)
        if isinstance(x, np.ndarray):
            return np.broadcast_to(x, whole)
        return known(np.broadcast_to(as_objects(x), whole), x.dtype)
    if whole == x.shape and _is_fixed(whole):
        return x
    return site.add("Expand", x, shape=whole, sizes_param={"size": formulas(sizes)})


@converts("ConstantOfShape", folds=False)
def constant_of_shape(site: Site, shape: Value, value: Any = None) -> Value:
    return expand(site, np.zeros((), np.float32) if value is None else array_of(value).reshape(()), shape)


@converts("Tile", folds=False)
def tile(site: Site, x: Value, repeats: Value) -> Value:
    for axis, (size, times) in enumerate(zip(x.shape, numbers(repeats, "repeats"), strict=True)):
        if times != 1:
            apart = reshaped(site, x, replaced(x.shape, axis, 1, size))
            repeated = expand(site, apart, known(replaced([1] * x.ndim, axis, times, 1)))
            x = reshaped(site, repeated, replaced(x.shape, axis, size * times))
    return x


@converts("Range", folds=False)
def count_up(site: Site, *ends: Value) -> Value:
    start, stop, step = (numbers(end, "ends")[0] for end in ends)
    if _is_fixed([start, stop, step]):
        count = max(math.ceil((stop - start) / step), 0)
        check_size((count,))
        return (start + np.arange(count) * step).astype(ends[0].dtype)
    is_plain = (start, step) == (0, 1) and is_natural(stop) and ends[0].dtype.kind == "i"
    sizes = {"size": formulas([start, stop, step])}
    return site.add("Range", shape=[stop if is_plain else None], dtype=ends[0].dtype, sizes_param=sizes)


@converts("DepthToSpace")
def depth_to_space(site: Site, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (batch, depth, height, width), block = x.shape, (blocksize, blocksize)
    channels = depth // blocksize**2
    parts, order = (
        ((*block, channels), [0, 3, 4, 1, 5, 2])
        if mode == "DCR"
        else ((channels, *block), [0, 1, 4, 2, 5, 3])
    )
    y = transposed(site, reshaped(site, x, (batch, *parts, height, width)), order)
    return reshaped(site, y, (batch, channels, height * blocksize, width * blocksize))


@converts("SpaceToDepth")
def space_to_depth(site: Site, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    y = reshaped(site, x, (batch, channels, height, blocksize, width, blocksize))
    y = transposed(site, y, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return reshaped(site, y, (batch, channels * blocksize**2, height, width))
