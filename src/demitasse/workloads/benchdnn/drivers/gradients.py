"""The gradients of a recurrent net, from the graph of its forward pass."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from demitasse import ops
from demitasse.ops.product import MatrixProduct
from demitasse.ops.tensor import Concatenate, Elementwise, Reshape, Slice, Tensor, in_order
from demitasse.passes.graph import unshaped


def _elementwise(function: str, y: Tensor, diff: Tensor) -> Sequence[Tensor]:
    match function:
        case "add":
            return diff, diff
        case "subtract":
            return diff, -diff
        case "multiply":
            return diff * y.inputs[1], diff * y.inputs[0]
        case "maximum":
            return [diff * (y > y.inputs[1])]
        case "sigmoid":
            return [diff * y * (1 - y)]
        case "tanh":
            return [diff * (1 - y * y)]
    raise TypeError(f"{function} has no gradient here")


def _shares(y: Tensor, diff: Tensor) -> Iterator[Tensor]:
    """What each input gets."""
    match y.op:
        case Elementwise(function):
            for x, share in zip(y.inputs, _elementwise(function, y, diff)):
                sizes = (1,) * (y.rank - x.rank) + x.shape
                yield ops.total(share, [axis for axis in range(y.rank) if sizes[axis] == 1]).reshape(*x.shape)
        case MatrixProduct():
            yield ops.matmul(diff, y.inputs[1].transpose(1, 0))
            yield ops.matmul(y.inputs[0].transpose(1, 0), diff)
        case Reshape():
            yield diff.reshape(*y.inputs[0].shape)
        case Concatenate(axis):
            start = 0
            for x in y.inputs:
                yield diff.slice(axis, start, start := start + x.shape[axis])
        case _:
            raise TypeError(f"{y} has no gradient here")


def _assembled(x: Tensor, axis: int, parts: Mapping[int, Tensor]) -> Tensor:
    """From the gradients of slices that do not overlap, by their starts."""
    pieces, end = [], 0
    for start, part in sorted(parts.items()):
        pieces.append(ops.pad(part, axis, start - end, 0))
        end = start + part.shape[axis]
    return ops.pad(ops.concatenate(pieces, axis), axis, 0, x.shape[axis] - end)


def gradients(given: Mapping[Tensor, Tensor], leaves: Sequence[Tensor]) -> list[Tensor]:
    """`given` has the results' gradients. The leaves' own inputs are not looked at."""
    diffs, order = dict(given), in_order(given)
    varying = set(map(unshaped, leaves))  # a reshape of a reshape passes over the first
    for y in order:
        if not varying.isdisjoint(y.inputs):
            varying.add(y)
    slices: dict[Tensor, dict[int, dict[int, Tensor]]] = defaultdict(lambda: defaultdict(dict))

    def add(into: dict[Any, Tensor], key: object, diff: Tensor) -> None:
        into[key] = into[key] + diff if key in into else diff

    for y in reversed(order):
        for axis, parts in slices.pop(y, {}).items():
            add(diffs, y, _assembled(y, axis, parts))
        if y not in diffs or varying.isdisjoint(y.inputs):
            continue
        if isinstance(y.op, Slice):
            add(slices[y.inputs[0]][y.op.axis], y.op.start, diffs[y])
        else:
            for x, share in zip(y.inputs, _shares(y, diffs[y])):
                add(diffs, x, share)
    return [diffs[unshaped(leaf)].reshape(*leaf.shape) for leaf in leaves]
