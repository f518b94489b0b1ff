"""Steps that go through memory once, in vectors: maps, sums over neighbouring channels, and repacking."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from demitasse.devices.base import GpuTraits
from demitasse.kernels import registry
from demitasse.kernels.gpu.epilogue import matrix_epilogue, starts_vectors
from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, given
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import free
from demitasse.ops.reduction import NeighbourSum
from demitasse.ops.tensor import Shape

_MAP, _NEIGHBOURS, _REPACK = Template("map"), Template("neighbours"), Template("repack")
_LARGE = 1 << 22  # elements, from which a map is worth a kernel that is compiled for its kind of shape
_FARTHEST_NEIGHBOUR = 16


def _build(step: Step, *, wide: bool) -> list[Launch]:
    columns = step.shape[-1]
    epilogue = matrix_epilogue(step, columns, wide=wide)
    rows, vectors = math.prod(step.shape) // columns, columns // epilogue.width
    blocks = divide_up(divide_up(rows, epilogue.rows_at_once) * vectors, THREADS)
    prelude = given(rows=rows, vectors=Divisor.of(vectors), blocks=blocks) | epilogue.prelude
    return [_MAP.launch(prelude, blocks, ROWS=epilogue.rows_at_once)]


def candidates(step: Step, op: None, traits: GpuTraits) -> list[Candidate]:
    """Vectors lie along the channels only: along another axis they would come and go with the image size."""
    if (
        len(step.shape) > 1
        and free.is_multiple(step.shape[1], 4)
        and all(starts_vectors(r, 1) for r in step.outputs)
    ):
        return [Candidate("map", "direct", partial(_build, step.channels_last(), wide=True))]
    if math.prod(step.shape) >= _LARGE and len((simple := step.simplified()).shape) > 1:
        return [Candidate("map", "direct", partial(_build, simple, wide=False))]
    return []


def run_map(step: Step, traits: GpuTraits) -> list[Launch]:
    """For a step whose channels are its last axis."""
    return registry.by_guess(step.transpose([0, -1, *range(1, len(step.shape) - 1)]), traits=traits)


def with_channels_last(
    offer: Callable[[Step], list[Candidate]], step: Step, traits: GpuTraits, index: int = 0
) -> list[Candidate]:
    """Candidates that first copy an input, if it has stayed row-major for the sake of another kernel."""
    images = step.inputs[index]
    if images.is_dense(channels_last=True):
        return offer(step)
    copy = StridedView.dense(images.shape, channels_last=True, dtype=images.buffer.dtype)
    inputs = (*step.inputs[:index], copy, *step.inputs[index + 1 :])

    def build(rest: Candidate) -> list[Launch]:
        return registry.by_guess(Step.copy(images, copy), traits=traits) + rest.build()

    return [item._replace(build=partial(build, item)) for item in offer(replace(step, inputs=inputs))]


def neighbour_candidates(step: Step, op: NeighbourSum, traits: GpuTraits) -> list[Candidate]:
    channels = step.shape[1]
    epilogue = matrix_epilogue(step.channels_last(), channels)
    if epilogue.width < 4 or max(op.before, op.after) > _FARTHEST_NEIGHBOUR:
        return []
    rows, vectors = math.prod(step.shape) // channels, channels // 4
    prelude = (
        arrays({"source": step.inputs[0].buffer})
        | given(rows=rows, vectors=Divisor.of(vectors))
        | epilogue.prelude
    )
    constants = {"BEFORE": op.before, "AFTER": op.after, "OF_SQUARES": int(op.of_squares)}
    launch = _NEIGHBOURS.launch(prelude, divide_up(rows * vectors, THREADS), fixed=False, **constants)
    return [Candidate("neighbours", "direct", lambda: [launch])]


def repack(source: StridedView, shape: Shape, dtype: np.dtype) -> tuple[StridedView, Launch]:
    """A dense copy, filled up with zeros to a shape whose last size is a multiple of four."""
    target = StridedView.dense(shape, dtype=dtype)
    extents = tuple(zip(map(Divisor.of, shape), source.shape, source.strides))
    prelude = arrays({"source": source.buffer}, {"target": target.buffer})
    prelude |= given(extents=extents, source_offset=source.offset, vectors=target.size // 4)
    return target, _REPACK.launch(prelude, divide_up(target.size // 4, THREADS), AXES=len(shape))
