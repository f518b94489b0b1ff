"""Tuned kernels for all GPU dialects. None uses atomics, and only those for tensor cores know of warps."""

import math

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu import convolution, maps, reduction, windows
from demitasse.kernels.gpu.template import THREADS
from demitasse.kernels.step import Candidate, Step
from demitasse.ops.convolution import Convolution, ConvolutionDataGradient, ConvolutionWeightGradient
from demitasse.ops.pooling import MaxPool, MaxPoolGradient, SumPool, SumPoolGradient
from demitasse.ops.product import MatrixProduct
from demitasse.ops.reduction import NeighbourSum, Reduce, SumAndDot
from demitasse.ops.tensor import MAX_ELEMENTS

_SHARED_BYTES = 32 * 1024  # the least that OpenCL 1.1 promises


def _has_room(step: Step) -> bool:
    """Kernels compute offsets a little past their arrays and into the padding. These must fit an int."""
    window = getattr(step.op, "window", None)
    sizes = [region.slot.size for region in step.inputs + step.tail_regions] + [math.prod(step.shape)]
    if window:
        reach = [
            2 * abs(pad) + span + 8 * stride
            for pad, span, stride in zip(window.pad, window.extent, window.stride)
        ]
        for shape in (step.inputs[0].shape, step.shape):
            sizes.append(shape[1] * math.prod(size + more for size, more in zip(shape[2:], reach)))
    return max(sizes) <= MAX_ELEMENTS // 2


def candidates(step: Step, traits: GpuTraits) -> list[Candidate]:
    """The first takes the batch and the images' size as arguments. Others may be compiled for one shape."""
    if traits.threads < THREADS or traits.shared_bytes < _SHARED_BYTES or not _has_room(step):
        return []
    match step.op:
        case None:
            return maps.candidates(step)
        case Convolution(window, groups):
            return convolution.forward_candidates(step, window, groups, traits)
        case ConvolutionDataGradient(window, groups):
            return convolution.data_gradient_candidates(step, window, groups, traits)
        case ConvolutionWeightGradient(window, groups):
            return convolution.weight_gradient_candidates(step, window, groups, traits)
        case MatrixProduct():
            return convolution.product_candidates(step, traits)
        case MaxPool(window) | MaxPoolGradient(window) | SumPool(window) | SumPoolGradient(window):
            return windows.pooling_candidates(step, window)
        case NeighbourSum() as op:
            return maps.neighbour_candidates(step, op)
        case Reduce() | SumAndDot() as op:
            return reduction.candidates(step, op, traits)
    return []
