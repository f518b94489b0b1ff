"""Launching the direct convolution."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Correlation, Method
from demitasse.kernels.gpu.epilogue import matrix_epilogue, starts_vectors
from demitasse.kernels.gpu.patches import geometry, vector_width
from demitasse.kernels.gpu.product import pack, reads_across
from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, given, power_of_two
from demitasse.kernels.step import Launch
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import symbols

_DIRECT = Template("direct")
_LONGEST_SLIDE = 11  # taps
_HELD_VALUES = 64  # image values that a thread has in registers
_SHORT_SUM = 64  # a K that is not worth splitting
_SMALL_WORK = 200_000_000  # multiplications; past this, tiles fill a device and reuse more


class Block(NamedTuple):
    """What a lane computes, and the most threads that may split its sum."""

    pixels: int
    filters: int
    shares: int


def _weights(
    problem: Correlation, traits: GpuTraits, across: bool, width: int
) -> tuple[StridedView, list[Launch]]:
    matrix = problem.weight_matrix()
    if matrix and across and reads_across(matrix):
        return matrix, []
    if matrix and not across and matrix.strides[2] == 1 and (width == 1 or starts_vectors(matrix, 2)):
        return matrix, []
    return pack(problem.weights, traits, across=across)


def _build(problem: Correlation, block: Block, traits: GpuTraits, *, fixed: bool) -> list[Launch]:
    patches, window = problem.patches, problem.window
    pixels, width = block.pixels, vector_width(patches)
    stride, dilation, extent = window.stride[-1], window.dilation[-1], window.extent[-1]
    slide = window.size[-1] if extent <= _LONGEST_SLIDE else 1
    while pixels > 1 and ((pixels - 1) * stride + (slide - 1) * dilation + 1) * width > _HELD_VALUES:
        pixels //= 2
    k = problem.gemm.k // slide
    shares = min(block.shares, power_of_two(k // width))
    across = shares == 1 and block.filters == 4
    weights, packing = _weights(problem, traits, across, width)
    coarse = replace(
        patches,
        window=replace(
            window,
            size=(*window.size[:-1], window.size[-1] // slide),
            stride=(*window.stride[:-1], stride * pixels),
        ),
        outputs=(*patches.outputs[:-1], divide_up(patches.outputs[-1], pixels)),
    )
    filter_blocks = divide_up(problem.filters, block.filters)
    lanes = patches.groups * coarse.shape[1] * filter_blocks
    epilogue = matrix_epilogue(
        problem.step, patches.groups * problem.filters, wide=across and problem.filters % 4 == 0
    )
    prelude = arrays({"images": patches.images.buffer, "weights": weights.buffer}) | given(
        patches=geometry(coarse),
        groups=Divisor.of(patches.groups),
        filter_blocks=Divisor.of(filter_blocks),
        filters=problem.filters,
        lanes=lanes,
        all_k=k,
        row_length=patches.outputs[-1],
        weights_offset=weights.offset,
        **dict(zip(("group_stride", "filter_stride", "k_stride"), weights.strides)),
    )
    launch = _DIRECT.launch(
        prelude | epilogue.prelude,
        divide_up(lanes, THREADS // shares),
        fixed=fixed,
        RANK=window.rank,
        PIXELS=pixels,
        FILTERS=block.filters,
        PLANNED_SHARES=shares,
        CHANNELS=width,
        SLIDE=slide,
        STRIDE=stride,
        DILATION=dilation if slide > 1 else 1,
        FILTERS_ARE_VECTORS=int(across),
    )
    return [*packing, launch]


def is_preferred(problem: Correlation) -> bool:
    """Whether a tile would be mostly empty, whatever the size of the images."""
    return problem.filters < 8 or problem.gemm.k <= 32


def methods(problem: Correlation, traits: GpuTraits) -> list[Method]:
    """The first takes the images' size as arguments. The others are compiled for this one shape."""
    k, filters = problem.gemm.k, min(power_of_two(problem.filters), 4)
    first = Block(4, filters, 1 if k <= _SHORT_SUM else 32)
    blocks = []
    if not symbols.current() and (is_preferred(problem) or math.prod(problem.gemm) <= _SMALL_WORK):
        widest = power_of_two(problem.patches.outputs[-1])
        splits = [(2, THREADS), (4, THREADS), (8, THREADS), (4, 32), (8, 32)]
        whole = [(2, 1), (8, 1)] if k <= 4 * _SHORT_SUM else []
        most = power_of_two(k // vector_width(problem.patches))
        blocks = [
            Block(min(pixels, widest), filters, min(shares, most))
            for pixels, shares in whole + (splits if k > 32 else [])
        ]
    general = Method("direct", "direct", partial(_build, block=first, traits=traits, fixed=False))
    return [general] + [
        Method(
            f"direct_{block.pixels}x{block.filters}_split{block.shares}",
            "direct",
            partial(_build, block=block, traits=traits, fixed=True),
        )
        for block in dict.fromkeys(blocks)
        if math.prod(problem.gemm) // k * block.shares < 1 << 32  # HIP counts threads in 32 bits
    ]
