"""oneDNN's format tags, such as abx, nhwc and nChw16c, as views of a tensor in memory.

Letters give the order of the axes. A capital marks an axis that is also cut into the blocks at the end.
"""

import functools
import math
import re
import string
from dataclasses import dataclass

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Shape, Tensor, describe
from demitasse.workloads.benchdnn.descriptors import WHOLE
from demitasse.workloads.benchdnn.outcome import invalid

ANY, PLAIN, CHANNELS_LAST = "any", "abx", "axb"
FREE = (ANY, "undef", "grouped", "")  # these leave the choice to us

_FORM = re.compile(r"([a-zA-Z]{1,12})((?:[1-9][0-9]{0,2}[a-z]){0,6})")
_NAMED_AXES = ("gnocidhw", "tnc", "ldnc", "ldigo")  # in their logical order


def checked(tag: str) -> str:
    if tag not in FREE:
        _parts(tag)
    return tag


def checked_strides(text: str) -> str:
    if not re.fullmatch(f"({WHOLE}(x{WHOLE})*)?", text):
        raise ModelError(f"{text!r} is not a list of strides such as 64x1")
    return text


@functools.lru_cache(256)
def _parts(tag: str) -> tuple[str, str, list[tuple[str, int]]]:
    """The letters in logical order and in stored order, and the blocks."""
    if form := _FORM.fullmatch(tag):
        stored = form[1].lower()
        blocks = [(letter, int(size)) for size, letter in re.findall(r"([0-9]+)([a-z])", form[2])]
        capitals = {letter.lower() for letter in form[1] if letter.isupper()}
        abstract = string.ascii_lowercase[: len(stored.replace("x", ""))] + "x" * ("x" in stored)
        named = ("".join(letter for letter in order if letter in stored) for order in _NAMED_AXES)
        for logical in (abstract, *named):
            if sorted(logical) == sorted(stored) and capitals == {letter for letter, _ in blocks} - {"x"}:
                return logical, stored, blocks
    raise ModelError(f"{tag!r} is not a format tag. Tags look like any, abx, axb, nhwc, aBx16b and OIhw8i8o.")


@dataclass(frozen=True)
class Format:
    """How a tensor of `shape` lies in memory. Blocked axes are padded with zeros."""

    shape: Shape
    pieces: tuple[tuple[int, int], ...]  # (axis, size), the outermost first

    @classmethod
    def of(cls, tag: str, shape: Shape) -> "Format":
        logical, stored, blocks = _parts(tag)
        rank, named = len(shape), len(logical.rstrip("x"))
        axes = {letter: [axis] if axis < rank else [] for axis, letter in enumerate(logical)}
        axes["x"] = list(range(named, rank))
        if (named != rank and "x" not in logical) or any(len(axes[letter]) != 1 for letter, _ in blocks):
            raise invalid(f"{tag} does not suit {rank} axes")
        inner = [(axes[letter][0], size) for letter, size in blocks]
        block = [math.prod(size for owner, size in inner if owner == axis) for axis in range(rank)]
        outer = [(axis, -(-shape[axis] // block[axis])) for letter in stored for axis in axes[letter]]
        return cls(shape, (*outer, *inner))

    @property
    def stored_shape(self) -> Shape:
        return tuple(size for _, size in self.pieces)

    @property
    def size(self) -> int:
        return math.prod(self.stored_shape)

    @property
    def tag(self) -> str:
        """With a letter for each axis."""
        outer, blocks = self.pieces[: len(self.shape)], self.pieces[len(self.shape) :]
        letters = [chr(ord("A" if axis in dict(blocks) else "a") + axis) for axis, _ in outer]
        return "".join([*letters, *(f"{size}{string.ascii_lowercase[axis]}" for axis, size in blocks)])

    @property
    def _padded(self) -> Shape:
        return tuple(
            math.prod(size for a, size in self.pieces if a == axis) for axis in range(len(self.shape))
        )

    @property
    def _logical_order(self) -> list[int]:
        return sorted(range(len(self.pieces)), key=lambda piece: self.pieces[piece][0])

    def load(self, stored: Tensor) -> Tensor:
        tensor = stored.reshape(*self.stored_shape).transpose(*self._logical_order).reshape(*self._padded)
        for axis, size in enumerate(self.shape):
            tensor = tensor.slice(axis, 0, size)
        return tensor

    def store(self, tensor: Tensor) -> Tensor:
        for axis, size in enumerate(self._padded):
            tensor = ops.pad(tensor, axis, 0, size - self.shape[axis])
        order = self._logical_order
        split = tensor.reshape(*(self.stored_shape[piece] for piece in order))
        return split.transpose(*map(order.index, range(len(order)))).reshape(self.size)


@dataclass(frozen=True)
class Strided:
    """A tensor with gaps, which are stored as zeros."""

    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, text: str, shape: Shape) -> "Strided":
        own = cls(shape, tuple(map(int, text.split("x"))))
        if len(own.strides) != len(shape):
            raise invalid(f"the strides {text} do not suit {len(shape)} axes")
        extent = 1
        for size, stride in reversed(own._long_axes):
            if stride < extent:
                raise invalid(f"with the strides {text}, the elements of {describe(shape)} overlap")
            extent = size * stride
        return own

    @property
    def _order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def _long_axes(self) -> list[tuple[int, int]]:
        """Their sizes and strides, the outermost first."""
        return [(self.shape[axis], self.strides[axis]) for axis in self._order if self.shape[axis] > 1]

    @property
    def size(self) -> int:
        return max((size * stride for size, stride in self._long_axes), default=1)

    @property
    def tag(self) -> str:
        return "".join(string.ascii_lowercase[axis] for axis in self._order)

    def load(self, stored: Tensor) -> Tensor:
        for size, stride in self._long_axes:
            stored = stored.slice(-1, 0, size * stride).reshape(*stored.shape[:-1], size, stride)
        ordered = stored.slice(-1, 0, 1).reshape(*(self.shape[axis] for axis in self._order))
        return ordered.transpose(*map(self._order.index, range(len(self.shape))))

    def store(self, tensor: Tensor) -> Tensor:
        tensor = tensor.transpose(*self._order).reshape(*(size for size, _ in self._long_axes), 1)
        for size, stride in reversed(self._long_axes):
            tensor = ops.pad(tensor, tensor.rank - 1, 0, stride - tensor.shape[-1])
            tensor = tensor.reshape(*tensor.shape[:-2], size * stride)
        return tensor
