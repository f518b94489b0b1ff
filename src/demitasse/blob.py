"""Caffe's unit of storage: a shape, values, and their gradients."""

import copy
import math
import operator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from demitasse.errors import ModelError
from demitasse.ops.tensor import Shape, check_size, describe
from demitasse.ownership import Ownership
from demitasse.runtime.variable import Variable

MAX_AXES = 32


class Blob:
    """`data` and `diff` are views that stay in step with the net, as in pycaffe.

    Code in this package goes through `values` and `gradients`, whose `read` and `write` cost later runs less.
    It must have taken the net's ownership, or be the only thread that knows the net.
    """

    def __init__(self, shape: Shape = (), dtype: DTypeLike = np.float32, *, constant: bool = False) -> None:
        self.values = Variable(1, dtype, constant=constant)
        self.gradients = Variable(1)
        self.shape: Shape = ()
        self.name = ""
        self.is_stored = True  # false for the blobs that a net's `keep` leaves out
        self.ownership: Ownership | None = None  # its net's, if users can reach it
        self.is_terminal = False  # an input or an output: work that was put off leaves it alone
        self.reshape(*shape)

    def __repr__(self) -> str:
        return f"Blob({self.name!r}, {describe(self.shape)})"

    def call(self, name: str) -> None:
        """Give the blob the name by which messages refer to it."""
        self.name = name
        self.values.name, self.gradients.name = f"the blob {name!r}", f"the diff of the blob {name!r}"

    def reshape(self, *sizes: int) -> None:
        if sizes == self.shape:
            return
        shape = tuple(map(operator.index, sizes))
        if len(shape) > MAX_AXES:
            raise ModelError(f"a blob has at most {MAX_AXES} axes, not {len(shape)}")
        check_size(shape)
        with self._owned():
            self.shape = shape
            self.values.resize(self.count)
            self.gradients.resize(self.count)
            self.values.outdate()

    def _owned(self, *, settled: bool = True) -> AbstractContextManager[Ownership | None]:
        return self.ownership.taken(settled=settled) if self.ownership else nullcontext()

    def share(self, other: "Blob", *, gradients: bool = False) -> None:
        """From now on use the other blob's values, and if asked its gradients."""
        if self.values is not other.values or gradients:
            self.values.outdate()
        self.values = other.values
        self.gradients = other.gradients if gradients else self.gradients

    def with_values(self, other: "Blob") -> "Blob":
        """A blob with this one's shape and gradients, and the other's values."""
        twin = copy.copy(self)
        twin.values = other.values
        return twin

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def data(self) -> NDArray[Any]:
        return self._view("values")

    @property
    def diff(self) -> NDArray[Any]:
        return self._view("gradients")

    def _view(self, part: Literal["values", "gradients"]) -> NDArray[Any]:
        if not self.is_stored:
            raise ModelError(f"the blob {self.name!r} is not stored: to read it, add it to the net's `keep`")
        with self._owned(settled=not self.is_terminal) as ownership:
            return self.view_of(getattr(self, part), ownership)

    def view_of(self, variable: Variable, ownership: Ownership | None) -> NDArray[Any]:
        """Its values or its gradients, for a caller that has taken the ownership."""
        if variable.size != self.count:
            raise ModelError(
                "this blob shares its values with one that was reshaped: call net.reshape() first"
            )
        view = variable.view()
        if ownership:
            ownership.hand_out(view)
        return view.reshape(self.shape)

    def _legacy_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise ModelError(f"num, channels, height and width are not defined for {describe(self.shape)}")
        return (*self.shape, 1, 1, 1, 1)[axis]

    num = property(lambda self: self._legacy_size(0))
    channels = property(lambda self: self._legacy_size(1))
    height = property(lambda self: self._legacy_size(2))
    width = property(lambda self: self._legacy_size(3))
