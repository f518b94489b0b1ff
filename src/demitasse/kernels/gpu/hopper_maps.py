"""Describing arrays to the copy engine of compute capability 9.0."""

from collections.abc import Sequence

from demitasse.devices.kernel import TensorMap
from demitasse.kernels.gpu.template import Prelude
from demitasse.kernels.step import Arguments
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import free
from demitasse.ops.tensor import Shape
from demitasse.ops.types import c_type
from demitasse.ops.window import Window

PIXEL = Window((1, 1), (1, 1), (0, 0), (1, 1))
_ALIGNMENT = 16  # bytes
_LONGEST_STEP, _FARTHEST_CORNER = 8, 127


def is_mappable(view: StridedView) -> bool:
    """Whether its last axis is contiguous, and all its rows start and end at multiples of 16 bytes."""
    chunk, outer = _ALIGNMENT // view.buffer.dtype.itemsize, list(zip(view.shape, view.strides))[:-1]
    return (
        view.strides[-1] == 1
        and all(
            free.is_multiple(distance, chunk)
            for distance in (view.offset, view.shape[-1], *view.strides[:-1])
        )
        and all(stride > 0 or size == 1 for size, stride in outer)
    )


def _corners(sizes: Shape, window: Window, outputs: Shape) -> tuple[list[int], list[int]]:
    """How far the corner of the first window is from the first pixel, and that of the last from the last."""
    axes = zip(sizes, outputs, window.stride, window.pad)
    return [-pad for pad in window.pad], [(n - 1) * stride - pad + 1 - size for size, n, stride, pad in axes]


def can_slide(sizes: Shape, window: Window, outputs: Shape) -> bool:
    lower, upper = _corners(sizes, window, outputs)
    is_near = all(-_FARTHEST_CORNER <= n <= _FARTHEST_CORNER for n in (*lower, *upper, *window.extent))
    return window.rank == 2 and max(window.stride) <= _LONGEST_STEP and is_near


def _mapped(described: TensorMap, view: StridedView, **more: Sequence[int]) -> Prelude:
    strides, span = list[int](), divide_up(view.shape[-1], _ALIGNMENT) * _ALIGNMENT
    for size, stride in zip(view.shape[-2::-1], view.strides[-2::-1]):
        strides.insert(0, stride or span)  # an axis of size one has none
        span = size * strides[0]
    numbers: dict[str, float] = {f"{described.name}_offset": view.offset}
    for field, values in {"sizes": view.shape, "strides": strides, **more}.items():
        numbers |= {f"{described.name}_{field}_{axis}": value for axis, value in enumerate(values[::-1])}
    return Prelude("", Arguments(numbers=numbers), (described,))


def tiled(name: str, view: StridedView, box: Shape, element: str = "") -> Prelude:
    """The map `name` of the array `name_values`, for copies of a box."""
    element = element or c_type(view.buffer.dtype)
    return _mapped(TensorMap(name, f"{name}_values", element, len(view.shape), box[::-1]), view)


def im2col(
    name: str, images: StridedView, window: Window, outputs: Shape, box: Shape, element: str = ""
) -> Prelude:
    """Likewise for images as (batch, height, width, channels), and a box of (windows, channels)."""
    lower, upper = _corners(images.shape[1:3], window, outputs)
    element = element or c_type(images.buffer.dtype)
    described = TensorMap(name, f"{name}_values", element, 4, box[::-1], is_im2col=True)
    return _mapped(described, images, lower=lower, upper=upper, steps=window.stride)
