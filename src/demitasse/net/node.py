"""A layer in its place in a net, and the tracing of its passes."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from demitasse import ops
from demitasse.blob import Blob
from demitasse.errors import DataError, ModelError, concerning
from demitasse.kernels.language import translate
from demitasse.layers import quantization
from demitasse.layers.layer import HostLayer, Layer
from demitasse.ops import Shape, Tensor
from demitasse.ops.custom import Checked, faults_in
from demitasse.ops.tensor import Read, Saved
from demitasse.runtime.variable import Variable


class Tape:
    """The assignments that a partition of traced work makes, and the blobs whose shapes it assumed."""

    def __init__(self, unstored: frozenset[Variable] = frozenset()) -> None:
        self._unstored = unstored
        self.assignments: dict[Variable, Tensor] = {}
        self.assumed: dict[Blob, tuple[Shape, Variable, Variable]] = {}
        self.shaped: dict[Blob, Shape] = {}
        self.nodes: list[Node] = []  # those that were traced
        self._reads: dict[Variable, Tensor] = {}

    def shape(self, blob: Blob) -> Shape:
        if blob not in self.shaped:
            self.assumed.setdefault(blob, (blob.shape, blob.values, blob.gradients))
        return blob.shape

    def _read(self, blob: Blob, variable: Variable) -> Tensor:
        shape, tensor = self.shape(blob), self.assignments.get(variable)
        if tensor is None and (tensor := self._reads.get(variable)) is None:
            tensor = self._reads[variable] = Tensor(Read(variable), [], shape, variable.dtype)
        return tensor if tensor.shape == shape else tensor.reshape(*shape)

    def stored(self) -> dict[Variable, Tensor]:
        """The assignments that outlast the work. One whose old value it asked for is among them."""
        return {
            variable: tensor
            for variable, tensor in self.assignments.items()
            if variable not in self._unstored or variable in self._reads
        }

    def saved(self, blob: Blob) -> Tensor:
        """The values, for a backward pass."""
        tensor = self.values(blob)
        is_own = blob.values in self._unstored and blob.values in self.assignments
        return Tensor(Saved(), [tensor], tensor.shape, tensor.dtype) if is_own else tensor

    def values(self, blob: Blob) -> Tensor:
        return self._read(blob, blob.values)

    def gradients(self, blob: Blob) -> Tensor:
        return self._read(blob, blob.gradients)

    def reshape(self, blob: Blob, shape: Shape) -> None:
        blob.reshape(*shape)
        self.shaped[blob] = shape

    def set_values(self, blob: Blob, tensor: Tensor) -> None:
        self.reshape(blob, tensor.shape)
        self.assignments[blob.values] = tensor

    def set_gradients(self, blob: Blob, tensor: Tensor) -> None:
        self.assignments[blob.gradients] = tensor.reshape(*self.shape(blob))


@dataclass(eq=False)
class BlobVersion:
    """What a blob holds between two in-place writes. Once overwritten, it lives on as a saved activation."""

    saved_activation: Blob | None = None


@dataclass(eq=False)
class Node:
    name: str
    layer: Layer
    bottoms: list[Blob]
    tops: list[Blob]
    loss_weights: list[float]
    bottom_values: list[BlobVersion] = field(default_factory=list)
    top_values: list[BlobVersion] = field(default_factory=list)
    propagates_down: list[bool] = field(default_factory=list)
    learns: list[bool] = field(default_factory=list)  # for each of the layer's blobs
    needs_backward: bool = False
    saved: dict[str, Blob] = field(default_factory=dict)
    # By message, a value that failed. By user's kernel, the number of its fault. Otherwise -inf.
    faults: dict[str | Checked, Blob] = field(default_factory=dict)
    stored: set[Variable] = field(default_factory=set)  # the net's: what is saved, and read later
    backward_reads: list[Variable] = field(default_factory=list)
    _weighted_sizes: list[int] = field(default_factory=list)

    def blamed(self) -> AbstractContextManager[None]:
        return concerning(f"layer {self.name!r} ({self.layer.type})")

    def reshape(self) -> None:
        """Shape the tops for the bottoms as they are."""
        if isinstance(self.layer, HostLayer):
            self.trace_saved_activations(Tape())
            with self.blamed():
                self.layer.reshape_blobs(self.bottoms, self.tops)
            self.weigh_tops()
        else:
            self.trace_forward(Tape())

    def weigh_tops(self) -> None:
        """A loss top's diff holds its weight. It is written only when the top grows: users may change it."""
        if any(self.loss_weights):
            self._weighted_sizes = self._weighted_sizes or [0] * len(self.tops)
            for index, (blob, weight) in enumerate(zip(self.tops, self.loss_weights)):
                if weight and blob.count > self._weighted_sizes[index]:
                    blob.gradients.write(weight)
                    self._weighted_sizes[index] = blob.count

    def feed(self) -> None:
        with self.blamed():
            self.layer.feed()

    def forward_on_host(self) -> None:
        assert isinstance(self.layer, HostLayer)
        with self.blamed():
            self.layer.reshape_blobs(self.bottoms, self.tops)
            self.layer.forward_blobs(self.bottoms, self.tops)
        self.weigh_tops()

    def saved_activations(self) -> dict[Blob, Blob]:
        """For each blob that a later layer overwrites in place, where its value after this layer is kept."""
        values = dict(zip(self.bottoms + self.tops, self.bottom_values + self.top_values))
        return {blob: value.saved_activation for blob, value in values.items() if value.saved_activation}

    def backward_on_host(self) -> None:
        assert isinstance(self.layer, HostLayer)
        stand_ins = {blob: blob.with_values(saved) for blob, saved in self.saved_activations().items()}
        tops, bottoms = ([stand_ins.get(blob, blob) for blob in blobs] for blobs in (self.tops, self.bottoms))
        with self.blamed():
            self.layer.backward_blobs(tops, self.propagates_down, bottoms)

    def keep(self, tape: Tape, blob: Blob, tensor: Tensor) -> None:
        """Store a tensor if the backward pass will read it. Its shape is there in any case."""
        if blob.values in self.stored:
            tape.set_values(blob, tensor)
        else:
            tape.reshape(blob, tensor.shape)

    def trace_saved_activations(self, tape: Tape) -> None:
        """Keep what this layer is about to overwrite."""
        for blob, value in zip(self.bottoms, self.bottom_values):
            if value.saved_activation and blob in self.tops:
                self.keep(tape, value.saved_activation, tape.values(blob))

    def trace_forward(self, tape: Tape) -> None:
        tape.nodes.append(self)
        with self.blamed():
            self.trace_saved_activations(tape)
            bottoms = list(map(tape.values, self.bottoms))
            if self.layer.grids and not self.layer.integer_filters:
                bottoms = list(map(quantization.rounded, bottoms, self.layer.grids))
            tops = _as_list(self.layer.forward(_Trace(self, tape, False), *bottoms))
            for blob, tensor in zip(self.tops, tops):
                assert tensor is not None
                if self.layer.shares_values:
                    tape.reshape(blob, tensor.shape)
                else:
                    tape.set_values(blob, tensor)
        self.weigh_tops()

    def trace_backward(self, tape: Tape) -> None:
        if self.layer.shares_gradients or not self.bottoms + self.layer.blobs:
            return
        tape.nodes.append(self)
        with self.blamed():
            trace = _Trace(self, tape, True)
            gradients = _as_list(self.layer.backward(trace, *map(tape.gradients, self.tops)))
            gradients += [None] * (len(self.bottoms) - len(gradients))
            for index, (blob, gradient) in enumerate(zip(self.bottoms, gradients)):
                if self.propagates_down[index]:
                    if gradient is None:
                        raise ModelError(
                            f"no gradient can flow to the bottom {self.layer.spec.bottom[index]!r}"
                        )
                    tape.set_gradients(blob, gradient)

    def raise_faults(self) -> None:
        """Raise the first, and forget them all."""
        messages = []
        for check, blob in self.faults.items():
            value = float(blob.values.read()[0])
            if value != -math.inf:
                blob.values.write(-math.inf)
                messages.append(_fault_message(check, value))
        if messages:
            with self.blamed():
                raise DataError(messages[0])


def _fault_message(check: str | Checked, value: float) -> str:
    if isinstance(check, Checked):
        return translate(check).faults[int(value) - 1]
    return check.replace("{}", f"{value:g}" if value != math.inf else "inf or NaN")


def _as_list(result: Tensor | Sequence[Tensor | None]) -> list[Tensor | None]:
    return [result] if isinstance(result, Tensor) else list(result)


@dataclass
class _Trace:
    """The `Trace` that layers are given."""

    node: Node
    tape: Tape
    is_backward: bool

    def _value(self, blob: Blob, value: BlobVersion) -> Tensor:
        current = self.tape.values(blob)
        return (
            self.tape.saved(value.saved_activation or blob).reshape(*current.shape)
            if self.is_backward
            else current
        )

    def bottom(self, index: int = 0) -> Tensor:
        return self._value(self.node.bottoms[index], self.node.bottom_values[index])

    def top(self, index: int = 0) -> Tensor:
        return self._value(self.node.tops[index], self.node.top_values[index])

    def parameter(self, index: int) -> Tensor:
        return self.tape.values(self.node.layer.blobs[index])

    def add_gradient(self, index: int, gradient: Tensor) -> None:
        if self.node.learns[index]:
            blob = self.node.layer.blobs[index]
            self.tape.set_gradients(blob, self.tape.gradients(blob) + gradient.reshape(*blob.shape))

    def propagates_down(self, index: int) -> bool:
        return self.node.propagates_down[index]

    def save(self, name: str, tensor: Tensor) -> None:
        self.node.keep(self.tape, self.node.saved.setdefault(name, Blob()), tensor)

    def saved(self, name: str) -> Tensor:
        return self.tape.saved(self.node.saved[name])

    def read(self, blob: Blob) -> Tensor:
        return self.tape.values(blob)

    def write(self, blob: Blob, tensor: Tensor) -> None:
        self.tape.set_values(blob, tensor.reshape(*self.tape.shape(blob)))

    def check_kernel(self, function: Checked, result: Tensor) -> None:
        faults = faults_in(result)
        self.require(faults < 1, faults, function)

    def require(self, valid: Tensor, values: Tensor, message: str | Checked) -> None:
        if message not in self.node.faults:
            self.node.faults[message] = Blob()
            self.node.faults[message].values.write(-math.inf)
        fault = self.node.faults[message]
        shown = ops.where(values > -math.inf, values, math.inf)
        worst = ops.largest(ops.where(valid, -math.inf, shown))
        self.write(fault, ops.maximum(worst, self.read(fault)))
