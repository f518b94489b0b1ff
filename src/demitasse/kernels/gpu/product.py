"""Launching the tiled matrix product."""

from dataclasses import replace
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Patches
from demitasse.kernels.gemm import GemmShape, Operand
from demitasse.kernels.gpu.epilogue import matrix_epilogue, starts_vectors
from demitasse.kernels.gpu.patches import geometry, vector_width
from demitasse.kernels.gpu.reduction import add_parts
from demitasse.kernels.gpu.template import Divisor, Template, arrays, given
from demitasse.kernels.gpu.tensor_tiles import TensorTile
from demitasse.kernels.gpu.tiles import BlockTiling, Tile
from demitasse.kernels.portable.elements import run_map
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops.types import c_type

_PRODUCT, _TENSOR_PRODUCT = Template("product", "operand.h"), Template("tensor_product", "operand.h")


class Reader(NamedTuple):
    """How a kernel reads an operand of (batches, MN, K), from a matrix or from the patches of images."""

    buffer: VirtualBuffer
    shape: tuple[int, ...]
    fields: tuple[object, ...]  # of the struct in operand.h
    patches: Patches | None = None


def reads_across(matrix: StridedView) -> bool:
    """Whether vectors can be read along MN. The last vector may end in padding."""
    last = matrix.offset + sum((size - 1) * stride for size, stride in zip(matrix.shape, matrix.strides))
    return starts_vectors(matrix, 1) and last + -matrix.shape[1] % 4 < matrix.buffer.size


def matrix_reader(matrix: StridedView, *, chunk: int = 0) -> Reader:
    """With `chunk`, the caller vouches that vectors of that width can be read."""
    (_, mn, k), strides = matrix.shape, list[object](matrix.strides)
    along_k = matrix.strides[2] == 1
    wide = starts_vectors(matrix, 2) and k % 4 == 0 if along_k else reads_across(matrix)
    width = chunk or (4 if wide else 1)
    last_mn = mn - 1 if along_k else (mn - 1) // width * width
    if width > 1 or along_k:
        strides[2 if along_k else 1] = "1"
    fields = ("MATRIX", str(width), str(int(along_k)), last_mn, matrix.offset, *strides)
    return Reader(matrix.buffer, matrix.shape, fields)


def patches_reader(patches: Patches, *, mn_are_taps: bool = False, chunk: int = 0) -> Reader:
    if matrix := patches.as_matrix():
        return matrix_reader(matrix.transpose([0, 2, 1]) if mn_are_taps else matrix, chunk=chunk)
    (groups, rows, columns), width = patches.shape, chunk or vector_width(patches)
    if mn_are_taps:
        shape = groups, columns, rows
        fields = ("MN_ARE_TAPS", str(width), "0", columns - width)
    else:
        shape = groups, rows, columns
        fields = ("MN_ARE_WINDOWS", str(width), "1", rows - 1)
    return Reader(
        patches.images.buffer, shape, (*fields, "0", patches.channels, "0", "0", geometry(patches)), patches
    )


def pack(weights: StridedView, traits: GpuTraits, *, across: bool) -> tuple[StridedView, list[Launch]]:
    """A copy of (batches, MN, *K) as (batches, MN, K), to be read along K, or `across` it."""
    batches, mn, k = Operand(weights).shape
    matrix = StridedView.dense((batches, mn, k))
    if across:
        padded = StridedView.dense((batches, k, divide_up(mn, 4) * 4))
        matrix = replace(padded.transpose([0, 2, 1]), shape=matrix.shape)
    target = matrix.reshape(weights.shape)
    assert target
    return matrix, run_map(Step.copy(weights, target), traits)


def _tensor_constants(
    tile: TensorTile, left: Reader, patches: Patches | None, step: Step
) -> dict[str, int | str]:
    # A tap comes back to the pixels of the one before it, which with few channels are still in the cache.
    reuses = patches and patches.window.taps > 1 and patches.channels <= tile.k
    return {
        "FEWEST_THREADS": tile.threads,
        "Element": c_type(left.buffer.dtype),
        "MULTIPLY": f"multiply_{step.precision}",
        "WARP_ROWS": tile.warp_rows,
        "WARP_COLUMNS": tile.warp_columns,
        "STAGES": tile.stages,
        "DYNAMIC_SHARED_BYTES": tile.shared_bytes,
        "REUSES_PIXELS": int(bool(reuses)),
    }


def multiply(
    left: Reader,
    right: Reader,
    step: Step,
    tiling: BlockTiling,
    traits: GpuTraits,
    *,
    side_by_side: bool = False,
) -> list[Launch]:
    """The step's elements are (batches, rows, columns), or with `side_by_side` (rows, batches, columns)."""
    (batches, rows, columns, k), tile = GemmShape.of(left.shape, right.shape), tiling.tile
    all_rows, all_columns = (rows, batches * columns) if side_by_side else (batches * rows, columns)
    epilogue = matrix_epilogue(step, all_columns, wide=columns % 4 == 0)
    k_per_split = tiling.k_per_split(k)
    split_k = divide_up(k, k_per_split)
    partial = VirtualBuffer(split_k * all_rows * all_columns if split_k > 1 else 1)
    row_tiles, column_tiles = divide_up(rows, tile.rows), divide_up(columns, tile.columns)
    patches = left.patches or right.patches
    prelude = arrays(
        {"left_values": left.buffer, "right_values": right.buffer}, {"partial": partial}
    ) | given(
        left=left.fields,
        right=right.fields,
        rows=rows,
        columns=columns,
        all_k=k,
        row_tiles=Divisor.of(row_tiles),
        column_tiles=Divisor.of(column_tiles),
        split_k=Divisor.of(split_k),
        k_per_split=k_per_split,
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
        batches * split_k * row_tiles * column_tiles,
        fixed=False,
        PLANNED_THREADS=tile.threads,
        RANK=patches.window.rank if patches else 0,
        PADDED=int(bool(patches and patches.padded)),
        TILE_ROWS=f"({tile.rows} / PIECES)",
        TILE_COLUMNS=tile.columns,
        TILE_K=tile.k,
        **constants,
    )
    return [launch, add_parts(partial, split_k, all_rows, all_columns, epilogue)]
