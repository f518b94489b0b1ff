"""The gradient of standardising, as one op. A pass takes it apart when it can see what surrounds it."""

from collections.abc import Iterable
from dataclasses import dataclass

from demitasse.ops.tensor import Op, Shape, Tensor, Values


@dataclass(frozen=True)
class StandardizedGradient(Op):
    """(diff, y, scale) to the gradient of x, where y = (x - mean) * scale over `axes` has variance one."""

    axes: tuple[int, ...]

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        diff, y, scale = inputs
        if not diff.size:
            return diff
        mean, along_y = (terms.mean(self.axes, keepdims=True) for terms in (diff, diff * y))
        return (diff - y * along_y - mean) * scale


def standardized_gradient(diff: Tensor, y: Tensor, scale: Tensor, axes: Iterable[int]) -> Tensor:
    return Tensor(StandardizedGradient(tuple(axes)), [diff, y, scale], diff.shape)
