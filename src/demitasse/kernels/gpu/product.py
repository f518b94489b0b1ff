"""Launching the tiled matrix product."""

import math
from dataclasses import replace
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu.epilogue import matrix_epilogue, starts_runs
from demitasse.kernels.gpu.patches import Patches
from demitasse.kernels.gpu.reduction import add_parts
from demitasse.kernels.gpu.template import Divisor, Template, arrays, given
from demitasse.kernels.gpu.tensor_tiles import TensorTile
from demitasse.kernels.gpu.tiles import Cut, Sizes, Tile
from demitasse.kernels.portable.elements import run_map
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops.types import C_TYPES

_PRODUCT, _TENSOR_PRODUCT = Template("product", "factor.h"), Template("tensor_product", "factor.h")


class Factor(NamedTuple):
    """One side of a product, as (batches, lines, terms)."""

    buffer: VirtualBuffer
    shape: tuple[int, ...]
    fields: tuple[object, ...]  # of the struct in factor.h
    patches: Patches | None = None


def reads_across(matrix: StridedView) -> bool:
    """Whether runs of four lines can be read. The last run may end in padding."""
    last = matrix.offset + sum((size - 1) * stride for size, stride in zip(matrix.shape, matrix.strides))
    return starts_runs(matrix, 1) and last + -matrix.shape[1] % 4 < matrix.buffer.size


def matrix_factor(matrix: StridedView, *, chunk: int = 0) -> Factor:
    """With `chunk`, the caller vouches that runs of that width can be read."""
    (_, lines, terms), strides = matrix.shape, list[object](matrix.strides)
    along_terms = matrix.strides[2] == 1
    wide = starts_runs(matrix, 2) and terms % 4 == 0 if along_terms else reads_across(matrix)
    width = chunk or (4 if wide else 1)
    last_line = lines - 1 if along_terms else (lines - 1) // width * width
    if width > 1 or along_terms:
        strides[2 if along_terms else 1] = "1"
    fields = ("MATRIX", str(width), str(int(along_terms)), last_line, matrix.offset, *strides)
    return Factor(matrix.buffer, matrix.shape, fields)


def patches_factor(patches: Patches, *, lines_are_taps: bool = False, chunk: int = 0) -> Factor:
    if matrix := patches.as_matrix():
        return matrix_factor(matrix.transpose([0, 2, 1]) if lines_are_taps else matrix, chunk=chunk)
    (groups, rows, columns), width = patches.shape, chunk or patches.width
    if lines_are_taps:
        shape = groups, columns, rows
        head = ("LINES_ARE_TAPS", str(width), "0", columns - width)
    else:
        shape = groups, rows, columns
        head = ("LINES_ARE_WINDOWS", str(width), "1", rows - 1)
    return Factor(
        patches.images.buffer, shape, (*head, "0", patches.channels, "0", "0", patches.geometry()), patches
    )


def pack(weights: StridedView, traits: GpuTraits, *, across: bool) -> tuple[StridedView, list[Launch]]:
    """A copy of (batches, lines, *terms) as (batches, lines, terms), to be read across or along its lines."""
    batches, lines, terms = *weights.shape[:2], math.prod(weights.shape[2:])
    matrix = StridedView.dense((batches, lines, terms))
    if across:
        padded = StridedView.dense((batches, terms, divide_up(lines, 4) * 4))
        matrix = replace(padded.transpose([0, 2, 1]), shape=matrix.shape)
    target = matrix.reshape(weights.shape)
    assert target
    return matrix, run_map(Step.copy(weights, target), traits)


def sizes_of(left: Factor, right: Factor) -> Sizes:
    return Sizes(left.shape[0], left.shape[1], right.shape[1], left.shape[2])


def _tensor_constants(
    tile: TensorTile, left: Factor, patches: Patches | None, step: Step
) -> dict[str, int | str]:
    # A tap comes back to the pixels of the one before it, which with few channels are still in the cache.
    reuses = patches and patches.window.taps > 1 and patches.channels <= tile.depth
    return {
        "FEWEST_THREADS": tile.threads,
        "Element": C_TYPES[left.buffer.dtype],
        "MULTIPLY": f"multiply_{step.precision}",
        "WARP_ROWS": tile.warp_rows,
        "WARP_COLUMNS": tile.warp_columns,
        "STAGES": tile.stages,
        "DYNAMIC_SHARED_BYTES": tile.shared_bytes,
        "REUSES_PIXELS": int(bool(reuses)),
    }


def multiply(
    left: Factor, right: Factor, step: Step, cut: Cut, traits: GpuTraits, *, side_by_side: bool = False
) -> list[Launch]:
    """The step's elements are (batches, rows, columns), or with `side_by_side` (rows, batches, columns)."""
    (batches, rows, columns, terms), tile = sizes_of(left, right), cut.tile
    all_rows, all_columns = (rows, batches * columns) if side_by_side else (batches * rows, columns)
    epilogue = matrix_epilogue(step, all_columns, wide=columns % 4 == 0)
    part_terms = cut.part_terms(terms)
    parts = divide_up(terms, part_terms)
    partial = VirtualBuffer(parts * all_rows * all_columns if parts > 1 else 1)
    row_tiles, column_tiles = divide_up(rows, tile.rows), divide_up(columns, tile.columns)
    patches = left.patches or right.patches
    prelude = arrays(
        {"left_values": left.buffer, "right_values": right.buffer}, {"partial": partial}
    ) | given(
        left=left.fields,
        right=right.fields,
        rows=rows,
        columns=columns,
        terms=terms,
        row_tiles=Divisor.of(row_tiles),
        column_tiles=Divisor.of(column_tiles),
        parts=Divisor.of(parts),
        part_terms=part_terms,
        all_rows=all_rows,
        all_columns=all_columns,
        batch_rows=0 if side_by_side else rows,
        batch_columns=columns if side_by_side else 0,
    )
    if isinstance(tile, TensorTile):
        template, constants = _TENSOR_PRODUCT, _tensor_constants(tile, left, patches, step)
    else:
        assert isinstance(tile, Tile)
        template = _PRODUCT
        constants = {
            "FEWEST_THREADS": 2 * tile.columns // tile.thread_columns,  # two rows of them
            "THREAD_ROWS": tile.thread_rows,
            "THREAD_COLUMNS": tile.thread_columns,
        }
    launch = template.launch(
        prelude | epilogue.prelude,
        batches * parts * row_tiles * column_tiles,
        fixed=False,
        PLANNED_THREADS=tile.threads,
        RANK=patches.window.rank if patches else 0,
        PADDED=int(bool(patches and patches.padded)),
        TILE_ROWS=f"({tile.rows} / PIECES)",
        TILE_COLUMNS=tile.columns,
        DEPTH=tile.depth,
        **constants,
    )
    return [launch, add_parts(partial, parts, all_rows, all_columns, epilogue)]
