"""Block-wide reductions, which also add up the parts of a split sum."""

import math
from collections.abc import Sequence
from functools import partial

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Patches
from demitasse.kernels.gpu.epilogue import Epilogue, matrix_epilogue, starts_vectors
from demitasse.kernels.gpu.patches import geometry
from demitasse.kernels.gpu.template import (
    THREADS,
    Divisor,
    Prelude,
    Template,
    arrays,
    general_and_fixed,
    given,
    power_of_two,
)
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up, even_part, merged_shape
from demitasse.ops import free
from demitasse.ops.reduction import Reduce, SumAndDot
from demitasse.ops.tensor import Op

_REDUCTION = Template("reduction")
_LONGEST_SUM = 1024  # terms that one thread adds up in a row
_SHORTEST_SPLIT = 32  # a second launch costs more than this many terms for each thread


@free.computed
def _shares(first: StridedView, width: int, neighbours: int) -> int:
    """The threads that share a result. About `neighbours` contiguous results stay in one block."""
    rows, columns, outer, inner = first.shape
    lanes = 1 if first.strides[3] == 1 else power_of_two(min(rows * columns, neighbours) // width)
    return min(power_of_two(divide_up(outer * inner, 8)), THREADS // lanes)


def _launch(
    sources: Sequence[StridedView],
    epilogue: Epilogue,
    shares: int,
    parts: int,
    target: VirtualBuffer,
    op: Op | None,
    *,
    patches: Patches | None = None,
    fixed: bool = False,
) -> Launch:
    """The sources are (rows, columns, outer terms, inner terms). Several parts go to `target`."""
    rows, columns, outer, inner = sources[0].shape
    vectors, lanes, terms = columns // epilogue.width, THREADS // shares, outer * inner
    part_blocks = divide_up(rows * vectors, lanes)
    shares_first = sources[0].strides[3] == 1
    named = dict(zip(("first", "second", "centre"), sources))
    prelude = arrays({f"{name}_values": source.buffer for name, source in named.items()}, {"partial": target})
    prelude |= given(
        **{name: (source.offset, *source.strides) for name, source in named.items()},
        rows=rows,
        vectors=Divisor.of(vectors),
        terms=terms,
        inner_terms=Divisor.of(inner),
        part_terms=divide_up(terms, parts),
        part_blocks=Divisor.of(part_blocks),
        planned_lanes=lanes,
        planned_shares=shares,
        lane_shift=shares.bit_length() - 1 if shares_first else 0,
        planned_share_shift=0 if shares_first else lanes.bit_length() - 1,
    )
    if patches:
        prelude |= arrays({"second_values": patches.images.buffer}) | given(patches=geometry(patches))
    return _REDUCTION.launch(
        prelude | epilogue.prelude,
        parts * part_blocks,
        fixed=fixed,
        RANK=patches.window.rank if patches else 0,
        SUMS=1 + isinstance(op, SumAndDot),
        IS_CENTRED=int(isinstance(op, SumAndDot) and op.centred),
        IS_MAXIMUM=int(isinstance(op, Reduce) and op.kind == "max"),
        SOURCES=len(sources),
    )


def add_parts(
    buffer: VirtualBuffer,
    parts: int,
    rows: int,
    columns: int,
    epilogue: Epilogue,
    op: Op | None = None,
    *,
    always: bool = False,
) -> Launch:
    """Finish a result that is stored as (parts, rows, columns).

    Unless `always`, a single part is finished already. Its launch has no blocks, but has the kernel compiled
    for other sizes.
    """
    source = StridedView.dense((1, parts, rows, columns), buffer).transpose([2, 3, 0, 1])
    launch = _launch(
        [source],
        epilogue,
        _shares(source, epilogue.width, 8),
        1,
        VirtualBuffer(1),
        op if isinstance(op, Reduce) else None,
    )
    return launch if always or parts > 1 else launch._replace(tasks=0)


def finishing(epilogue: Epilogue, splits: int, rows: int, columns: int) -> tuple[Prelude, list[Launch]]:
    """What a kernel stores its sums with: the epilogue, or else parts, and then the launch that adds them."""
    if splits == 1:
        return epilogue.prelude, []
    parts = VirtualBuffer(splits * rows * columns)
    prelude = arrays({}, {"partial": parts}) | given(part_size=rows * columns)
    return prelude, [add_parts(parts, splits, rows, columns, epilogue)]


@free.computed
def _parts(vectors: int, terms: int, shares: int, traits: GpuTraits) -> int:
    blocks, each = divide_up(vectors, THREADS // shares), divide_up(terms, shares)
    filling = min(divide_up(8 * traits.multiprocessors, blocks), each // 8) if each > _SHORTEST_SPLIT else 1
    return even_part(terms, max(filling, divide_up(each, _LONGEST_SUM)))


def _reduce(
    sources: Sequence[StridedView],
    step: Step,
    traits: GpuTraits,
    *,
    patches: Patches | None = None,
    fixed: bool = False,
) -> list[Launch]:
    rows, columns, outer, inner = sources[0].shape
    epilogue = matrix_epilogue(step, columns, wide=all(starts_vectors(source, 1) for source in sources))
    shares, terms = _shares(sources[0], epilogue.width, 64), outer * inner
    parts = _parts(rows * columns // epilogue.width, terms, shares, traits)
    size = math.prod(step.shape)
    target = VirtualBuffer(parts * size if parts > 1 else 1)
    return [
        _launch(sources, epilogue, shares, parts, target, step.op, patches=patches, fixed=fixed),
        add_parts(target, parts, size // columns, columns, epilogue, step.op),
    ]


def depthwise_weight_gradient(step: Step, patches: Patches, traits: GpuTraits) -> list[Launch]:
    channels, (_, pixels, taps) = step.shape[0], patches.shape
    gradients = StridedView(step.inputs[1].buffer, (taps, channels, 1, pixels), (0, 1, 0, channels))
    return _reduce([gradients], step.transpose([*range(1, len(step.shape)), 0]), traits, patches=patches)


def candidates(step: Step, op: Reduce | SumAndDot, traits: GpuTraits) -> list[Candidate]:
    """None if the kept axes, or the reduced ones, cannot be seen as two."""
    order = sorted(range(len(step.inputs[0].shape)), key=lambda axis: -step.inputs[0].strides[axis])
    kept, reduced = [a for a in order if a not in op.axes], [a for a in order if a in op.axes]
    shape = tuple(
        size
        for sizes in (merged_shape(step.inputs, kept), merged_shape(step.inputs, reduced))
        for size in (math.prod(sizes[:-1]), math.prod(sizes[-1:]))
    )
    sources = [flat for view in step.inputs if (flat := view.transpose(kept + reduced).reshape(shape))]
    if len(sources) < len(step.inputs):
        return []
    result_order = reduced + kept if isinstance(op, Reduce) else [0, *(axis + 1 for axis in reduced + kept)]
    return general_and_fixed(
        "block_reduction", partial(_reduce, sources, step.transpose(result_order), traits)
    )
