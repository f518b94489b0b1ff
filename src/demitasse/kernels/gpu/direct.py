"""Launching the direct convolution."""

import math
from dataclasses import replace
from functools import partial

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Correlation, Method
from demitasse.kernels.gpu.direct_blocks import PLACES, Block, Walk, residents, side_by_side
from demitasse.kernels.gpu.epilogue import matrix_epilogue, starts_vectors
from demitasse.kernels.gpu.patches import geometry, vector_width
from demitasse.kernels.gpu.product import pack, reads_across
from demitasse.kernels.gpu.reduction import finishing
from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, given, power_of_two
from demitasse.kernels.step import Launch
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import symbols

_DIRECT = Template("direct")
_SHORT_SUM = 64  # a K that is not worth splitting
# Multiplications. Past these, tiles fill a device and reuse more.
_SMALL_WORK, _MIDDLING_WORK = 200_000_000, 700_000_000


def _weights(
    problem: Correlation, traits: GpuTraits, across: bool, width: int
) -> tuple[StridedView, list[Launch]]:
    matrix = problem.weight_matrix()
    if matrix and across and reads_across(matrix):
        return matrix, []
    if matrix and not across and matrix.strides[2] == 1 and (width == 1 or starts_vectors(matrix, 2)):
        return matrix, []
    are_shared = not problem.weights.strides[0]
    return pack(problem.weights.slice(0, 0, 1) if are_shared else problem.weights, traits, across=across)


def _build(problem: Correlation, block: Block, traits: GpuTraits, *, fixed: bool) -> list[Launch]:
    patches, window, walk = problem.patches, problem.window, Walk.of(problem)
    while block.pixels > 1 and not walk.holds(block.pixels):
        block = block._replace(pixels=block.pixels // 2)
    if not block.lanes:
        block = block._replace(shares=min(block.shares, power_of_two(walk.turns)))
    across = bool(block.lanes) or (block.shares == 1 and block.filters == 4)
    weights, packing = _weights(problem, traits, across, walk.width)
    coarse = replace(
        patches,
        window=replace(
            window,
            size=(*window.size[:-1], window.size[-1] // walk.slide),
            stride=(*window.stride[:-1], walk.stride * block.pixels),
            dilation=(*window.dilation[:-1], window.dilation[-1] * walk.slide),
        ),
        outputs=(*patches.outputs[:-1], divide_up(walk.row_length, block.pixels)),
    )
    rows, columns = problem.gemm.m, walk.groups * walk.filters
    is_wide = block.splits > 1 or (across and block.shares == 1 and walk.filters % 4 == 0)
    epilogue = matrix_epilogue(problem.step, columns, wide=is_wide)
    prelude = arrays({"images": patches.images.buffer, "weights": weights.buffer}) | given(
        patches=geometry(coarse),
        groups=Divisor.of(walk.groups),
        rows=Divisor.of(coarse.shape[1]),
        filter_lanes=Divisor.of(walk.filter_lanes(block)),
        filters=walk.filters,
        lanes=walk.lanes(block),
        all_k=walk.turns * walk.width,
        k_per_split=divide_up(walk.turns, block.splits) * walk.width,
        row_length=walk.row_length,
        weights_offset=weights.offset,
        **dict(zip(("group_stride", "filter_stride", "k_stride"), weights.strides)),
    )
    storing, adding = finishing(epilogue, block.splits, rows, columns)
    launch = _DIRECT.launch(
        prelude | storing,
        walk.blocks(block),
        fixed=fixed,
        PLANNED_THREADS=block.threads,
        FEWEST_THREADS=block.threads if block.lanes else 1,
        RANK=window.rank,
        PIXELS=block.pixels,
        FILTERS=block.filters,
        PLANNED_SHARES=block.shares,
        LANES=block.lanes,
        SPLITS=block.splits,
        CHANNELS=walk.width,
        SLIDE=walk.slide,
        STRIDE=walk.stride,
        DILATION=walk.dilation,
        FILTERS_ARE_VECTORS=int(across),
        WHOLE_ROWS=int(fixed and walk.has_whole_rows(block)),
        PADDED=int(not fixed or patches.padded or walk.row_length % block.pixels > 0),
        RESIDENT_BLOCKS=residents(block, walk, traits) if block.lanes else 0,
    )
    return [*packing, launch, *adding]


def is_preferred(problem: Correlation) -> bool:
    """Whether a tile would be mostly empty, whatever the size of the images."""
    return problem.filters < 8 or problem.gemm.k <= 32


def _placed(problem: Correlation, place: int, traits: GpuTraits) -> list[Launch]:
    blocks = side_by_side(Walk.of(problem), traits)
    return _build(problem, blocks[place % len(blocks)], traits, fixed=True)


def side_by_side_methods(problem: Correlation, traits: GpuTraits) -> list[Method]:
    """Neighbouring threads have neighbouring filters. Ranking the blocks is slow, so it waits for tuning."""
    if symbols.current() or problem.filters < 4 or math.prod(problem.gemm) > _MIDDLING_WORK:
        return []
    return [
        Method(f"direct_side_by_side_{place + 1}", "direct", partial(_placed, place=place, traits=traits))
        for place in range(PLACES)
    ]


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
    own = [
        Method(
            f"direct_{block.pixels}x{block.filters}_split{block.shares}",
            "direct",
            partial(_build, block=block, traits=traits, fixed=True),
        )
        for block in dict.fromkeys(blocks)
        if math.prod(problem.gemm) // k * block.shares < 1 << 32  # HIP counts threads in 32 bits
    ]
    return [general, *own, *side_by_side_methods(problem, traits)]
