"""All of our kernels, for all targets."""

from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any

from demitasse.devices.base import CpuTraits, GpuTraits, HopperTraits
from demitasse.kernels import loops, portable
from demitasse.kernels.cpu import amx, gather, integers, inverted_bottleneck, moments, resample
from demitasse.kernels.cpu import convolution as cpu_convolution
from demitasse.kernels.cpu import maps as cpu_maps
from demitasse.kernels.cpu import product as cpu_product
from demitasse.kernels.cpu import reduction as cpu_reduction
from demitasse.kernels.cpu.widening import is_all_wide, widened
from demitasse.kernels.gpu import cells, depthwise, hopper, hopper_pooling, softmax, sweep, windows
from demitasse.kernels.gpu import convolution as gpu_convolution
from demitasse.kernels.gpu import inverted_bottleneck as gpu_inverted_bottleneck
from demitasse.kernels.gpu import maps as gpu_maps
from demitasse.kernels.gpu import reduction as gpu_reduction
from demitasse.kernels.gpu.limits import fits
from demitasse.kernels.portable import moments as portable_moments
from demitasse.kernels.portable import packing
from demitasse.kernels.registry import Entry, Pattern, Rank, Signature, declare, register
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.vendor import cublaslt, cudnn, onednn
from demitasse.ops.convolution import Convolution, ConvolutionDataGradient, ConvolutionWeightGradient
from demitasse.ops.custom import Custom
from demitasse.ops.loop import Loop
from demitasse.ops.packing import Pack, Unpack
from demitasse.ops.pooling import MaxPool, MaxPoolGradient, MaxPoolIndex, SumPool, SumPoolGradient
from demitasse.ops.product import MatrixProduct
from demitasse.ops.quantization import IntegerConvolution
from demitasse.ops.reduction import Moments, NeighbourSum, Reduce, Softmax, SumAndDot
from demitasse.ops.resampling import Resample
from demitasse.ops.tensor import Op
from demitasse.ops.types import ALL_TYPES, FLOAT32, FLOATS_AND_BYTES, INT8, UINT8

declare(Signature(images=(True, False), gives_images=True), Convolution, ConvolutionDataGradient)
declare(Signature(images=(True, True)), ConvolutionWeightGradient)
declare(
    Signature(images=(True,), gives_images=True),
    MaxPoolIndex,
    SumPoolGradient,
    NeighbourSum,
)
declare(Signature(FLOATS_AND_BYTES, (True,), gives_images=True), MaxPool, SumPool)
declare(Signature(images=(True, True), gives_images=True), MaxPoolGradient)
declare(Signature(frozenset([UINT8, INT8]), (True, False), gives_images=True), IntegerConvolution)
declare(Signature(keeps_first=True), Moments, SumAndDot)
declare(Signature(ALL_TYPES), Custom, Resample)
declare(Signature(frozenset([UINT8])), Unpack)
declare(Signature(frozenset([FLOAT32]), is_row_major=True), Loop, Softmax)


def _each(*ops: type[Op]) -> list[Pattern]:
    return [(op,) for op in ops]


def _only(name: str, build: Callable[[Step, Any, Any], list[Launch]]) -> Callable[..., list[Candidate]]:
    return lambda *given: [Candidate(name, "direct", partial(build, *given))]


_MAP: list[Pattern] = [()]
_CONVOLUTIONS = _each(Convolution, ConvolutionDataGradient, ConvolutionWeightGradient)
_POOLING = _each(MaxPool, MaxPoolGradient, SumPool, SumPoolGradient)
_OTHERS = _each(
    MaxPoolIndex, MatrixProduct, Reduce, NeighbourSum, Softmax, Custom, Resample, IntegerConvolution
)

_WITH_SUMS: list[Pattern] = [(Convolution, Moments), (ConvolutionDataGradient, SumAndDot)]

_cpu = partial(Entry, target=CpuTraits)
_gpu = partial(Entry, target=GpuTraits, takes=fits)
_vendors = partial(Entry, rank=Rank.VENDORS)

register(
    _cpu(_MAP, _only("vectors", lambda step, _, traits: cpu_maps.run_map(step, traits))),
    _cpu(
        _each(Convolution),
        amx.before(cpu_convolution.forward_or_data_gradient),
        takes_planar=cpu_convolution.is_picture,
    ),
    _cpu(_each(ConvolutionDataGradient), amx.before(cpu_convolution.forward_or_data_gradient)),
    _cpu(
        _each(ConvolutionWeightGradient),
        amx.before(cpu_convolution.weight_gradient),
        takes_planar=cpu_convolution.is_picture,
    ),
    _cpu([(Convolution, Convolution)], inverted_bottleneck.candidates, takes=is_all_wide),
    _cpu(_each(IntegerConvolution), integers.candidates),
    _cpu([(IntegerConvolution, IntegerConvolution)], inverted_bottleneck.integer_candidates),
    _cpu(_each(MatrixProduct), amx.before(cpu_product.candidates)),
    _cpu(_each(Resample), widened(_only("vectors", resample.build))),
    _cpu(_each(Reduce), cpu_reduction.candidates),
    _cpu(_each(SumAndDot), moments.candidates),
    _cpu(_each(NeighbourSum), _only("vectors", cpu_reduction.neighbour_sum)),
    _cpu([*_POOLING, (MaxPoolIndex,)], _only("gather", gather.pool)),
    # A GPU's first guess takes the batch and the images' size as arguments. Others may be for one shape.
    _gpu([*_each(Moments, SumAndDot), (NoneType, Moments), (NoneType, SumAndDot)], sweep.candidates),
    _gpu(
        [*_CONVOLUTIONS, *_WITH_SUMS, (NoneType, Convolution), (NoneType, ConvolutionWeightGradient)],
        depthwise.candidates,
    ),
    _gpu(_MAP, gpu_maps.candidates),
    _gpu(_each(Convolution), gpu_convolution.forward_candidates),
    _gpu(_each(ConvolutionDataGradient), gpu_convolution.data_gradient_candidates),
    _gpu(_each(ConvolutionWeightGradient), gpu_convolution.weight_gradient_candidates),
    _gpu([(Convolution, Convolution)], gpu_inverted_bottleneck.candidates),
    _gpu(_each(MatrixProduct), gpu_convolution.product_candidates),
    Entry(_each(IntegerConvolution), hopper.integer_candidates, HopperTraits),
    Entry(_WITH_SUMS, hopper.sums_candidates, HopperTraits, takes=fits),
    Entry(_each(MaxPool), hopper_pooling.candidates, HopperTraits),
    Entry(
        _each(Convolution, ConvolutionWeightGradient),
        lambda *_: [],
        HopperTraits,
        takes_planar=hopper.is_picture,
    ),
    _gpu(_each(Reduce, SumAndDot), gpu_reduction.candidates),
    _gpu(_each(NeighbourSum), gpu_maps.neighbour_candidates),
    _gpu(_each(Softmax), _only("softmax", softmax.build)),
    _gpu(_each(MaxPoolGradient), cells.candidates, takes_planar=cells.takes_planar, planar_input=1),
    _gpu([*_POOLING, (NoneType, MaxPool), (NoneType, MaxPoolGradient)], windows.pooling_candidates),
    _vendors(_CONVOLUTIONS, cudnn.candidates, library="cudnn"),
    _gpu([(ConvolutionDataGradient, SumAndDot)], cudnn.candidates_with_sums, library="cudnn"),
    _vendors(_each(MatrixProduct), cublaslt.candidates, library="cublasLt"),
    _vendors(_each(Convolution), onednn.candidates, library="onednn"),
    Entry([*_MAP, *_CONVOLUTIONS, *_POOLING, *_OTHERS], portable.candidates, rank=Rank.PORTABLE),
    Entry(_each(Pack, Unpack), packing.candidates, rank=Rank.PORTABLE),
    Entry(_each(Loop), loops.candidates, rank=Rank.PORTABLE),
    Entry(_each(Moments), portable_moments.candidates, rank=Rank.PORTABLE),
    Entry(_each(SumAndDot), portable.in_two_passes, rank=Rank.PORTABLE),
)
