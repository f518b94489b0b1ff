"""What a layer is, and what it may ask of the net while its passes are traced."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from demitasse.blob import Blob
from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.layers import quantization
from demitasse.layers.fillers import fill
from demitasse.ops import Shape, Tensor, full
from demitasse.ops.custom import Checked
from demitasse.ownership import Ownership

MANY = math.inf
Tops = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None]


def axis_of(shape: Shape, axis: int) -> int:
    """`Tensor.axis`, for when there is only a shape."""
    return full(shape, 0).axis(axis)


class Trace(Protocol):
    """Tensors are lazy, so whatever a pass builds and nobody needs costs nothing."""

    def bottom(self, index: int = 0) -> Tensor:
        """A bottom as the forward pass saw it, even if it was overwritten in place since."""

    def top(self, index: int = 0) -> Tensor:
        """In the backward pass, a top as this layer wrote it."""

    def parameter(self, index: int) -> Tensor: ...

    def add_gradient(self, index: int, gradient: Tensor) -> None:
        """Add to a parameter's diff, if it learns. Any shape of the right size will do."""

    def propagates_down(self, index: int) -> bool:
        """Whether the gradient of a bottom is wanted."""

    def save(self, name: str, tensor: Tensor) -> None:
        """Keep a tensor of the forward pass. It is stored only if a backward pass will ask for it."""

    def saved(self, name: str) -> Tensor: ...

    def read(self, blob: Blob) -> Tensor:
        """The values of a blob that the layer owns."""

    def write(self, blob: Blob, tensor: Tensor) -> None: ...

    def require(self, valid: Tensor, values: Tensor, message: str) -> None:
        """Check on the device. Where `valid` is 0, `message` is later raised with a value in place of {}."""

    def check_kernel(self, function: Checked, result: Tensor) -> None:
        """Likewise raise a fault that a user's kernel has left in its result."""


class Layer:
    """A layer that runs on the device. It keeps no shapes: its passes are traced again for new ones."""

    bottoms: tuple[int, float] = (1, 1)  # the fewest and the most
    tops: tuple[int, float] = (1, 1)
    is_loss: ClassVar[bool] = False  # its first top has a loss weight of 1, and needs no name
    in_place: ClassVar[bool] = True  # whether a top may have the name of its bottom
    shares_values: ClassVar[bool] = False  # its tops are the first bottom's memory in another shape
    shares_gradients: ClassVar[bool] = False
    runs_user_code: ClassVar[bool] = False
    may_use_integers = False  # whether `quantization_param` can make its weights bytes
    ownership: Ownership  # of the net's blobs, to lend to the user's code

    def __init__(self, spec: Message) -> None:
        """`spec` is the LayerParameter, with its phase set."""
        self.spec = spec
        self.type: str = spec.type
        self.phase: int = spec.phase
        self.blobs: list[Blob] = []
        self.statistics: set[int] = set()  # the blobs that are no solver's to update
        # The grid that each bottom is rounded to before `forward` gets it. Empty for most layers.
        self.grids = quantization.grids(spec) if spec.HasField("quantization_param") else []
        self.integer_filters: quantization.IntegerFilters | None = None  # if its weights are bytes too
        self.fills = True  # off when its weights are about to be loaded

    def setup(self, *bottom: Any) -> None:
        """Check the parameters and add the blobs, once, given the Shape of each bottom."""

    def add_parameter(self, shape: Shape, filler: Message | float = 0.0) -> Blob:
        blob = Blob(shape, constant=True)
        if self.fills:
            values = filler if isinstance(filler, int | float) else fill(filler, shape)
            if not isinstance(values, int | float) or values:
                blob.values.write(values)
        self.blobs.append(blob)
        return blob

    def feed(self) -> None:
        """Host work before each forward pass, such as fetching a batch into a blob that `forward` reads."""

    @property
    def feeds(self) -> bool:
        """Whether `feed` has anything to do."""
        return type(self).feed is not Layer.feed

    def progress(self) -> Any:
        """Where the layer is in its data and its random sequence, as plain JSON values. None if nowhere."""

    def resume(self, progress: Any) -> None:
        """Go on from what `progress` returned, exactly as the layer that returned it would."""

    def take_share(self, rank: int, ranks: int) -> None:
        """Be one of several copies from now on: read every `ranks`th record, draw other random numbers."""

    def forward(self, trace: Trace, *bottom: Any) -> Tops:
        """The tops, from one Tensor for each bottom."""
        raise NotImplementedError

    def backward(self, trace: Trace, *top_diff: Any) -> Gradients:
        """The gradient of each bottom, in any shape of its size, or None where there can be none."""
        if self.blobs:
            raise ModelError(f"{self.type} has no backward pass")
        return []

    def allows_forced_backward(self, bottom: int) -> bool:
        """Whether `force_backward` reaches this bottom."""
        return True


class HostLayer(Layer):
    """A layer that works on blobs with NumPy. The device waits for it."""

    def setup_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        """In place of `setup`."""

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        """Shape the tops. This is called before each forward pass too."""

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        raise NotImplementedError

    def backward_blobs(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        if any(propagate_down):
            raise ModelError(f"{self.type} has no backward pass")
