"""Launching the gradient of max pooling whose windows lie edge to edge."""

import math
from functools import partial

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Patches
from demitasse.kernels.gpu.epilogue import matrix_epilogue
from demitasse.kernels.gpu.limits import is_launch_bound
from demitasse.kernels.gpu.patches import geometry
from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, general_and_fixed, given
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops.pooling import MaxPoolGradient
from demitasse.ops.tensor import Op

_CELLS = Template("cells", "contend.h")
_MOST_TAPS = 9  # a thread holds them all


def _has_cells(op: MaxPoolGradient) -> bool:
    window = op.window
    return (
        window.size == window.extent == window.stride and min(window.pad) >= 0 and window.taps <= _MOST_TAPS
    )


def takes_planar(op: Op, gradients: StridedView) -> bool:
    """As they come from a fully connected layer."""
    return isinstance(op, MaxPoolGradient) and _has_cells(op) and is_launch_bound(gradients)


def _build(step: Step, op: MaxPoolGradient, *, fixed: bool) -> list[Launch]:
    (images, gradients), (batch, channels, *sizes) = step.inputs, step.shape
    epilogue, positions = matrix_epilogue(step.channels_last(), channels), math.prod(gradients.shape[2:])
    patches = Patches.of(StridedView.dense((batch, 1, *sizes)), op.window, gradients.shape[2:], 1)
    are_last, vectors = gradients.is_dense(channels_last=True), channels // epilogue.width
    prelude = arrays({"images": images.buffer, "gradients": gradients.buffer}) | given(
        patches=geometry(patches),
        windows=batch * positions,
        positions=Divisor.of(positions),
        vectors=Divisor.of(vectors),
    )
    launch = _CELLS.launch(
        prelude | epilogue.prelude,
        divide_up(batch * positions * vectors, THREADS),
        fixed=fixed,
        RANK=op.window.rank,
        TAPS=op.window.taps,
        PADDED=int(not fixed or patches.padded),
        HAVE_CHANNELS_LAST=int(are_last),
    )
    return [launch]


def candidates(step: Step, op: MaxPoolGradient, traits: GpuTraits) -> list[Candidate]:
    axes = zip(step.shape[2:], step.inputs[1].shape[2:], op.window.stride, op.window.pad)
    if not _has_cells(op) or any(count * stride - pad < size for size, count, stride, pad in axes):
        return []
    return general_and_fixed("cells", partial(_build, step, op))
