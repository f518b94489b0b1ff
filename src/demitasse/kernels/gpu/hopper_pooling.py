"""Max pooling that compares several narrow values with one instruction."""

from demitasse.devices.base import GpuTraits
from demitasse.kernels import registry
from demitasse.kernels.correlation import Patches
from demitasse.kernels.gpu.limits import has_room
from demitasse.kernels.gpu.patches import geometry
from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, general_and_fixed, given
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops.formula import COPY
from demitasse.ops.pooling import MaxPool
from demitasse.ops.types import UINT8

_POOLING = Template("hopper_pooling")
_LARGER = {"uint8": "__vmaxu4", "bfloat16": "larger_bfloats", "float16": "larger_halves"}


def candidates(step: Step, op: MaxPool, traits: GpuTraits) -> list[Candidate]:
    """An epilogue runs apart, which pays only for bytes: the other kernels for them are far slower."""
    source, output, channels = step.inputs[0], step.outputs[0], step.shape[1]
    dtype, count = source.buffer.dtype, 16 // source.buffer.dtype.itemsize
    is_plain = step.epilogue == COPY and output.buffer.dtype == dtype and output.is_dense(channels_last=True)
    if (
        dtype.name not in _LARGER
        or not (is_plain or dtype == UINT8)
        or channels % count
        or not has_room(step)
    ):
        return []

    def build(*, fixed: bool) -> list[Launch]:
        target = output if is_plain else StridedView.dense(step.shape, channels_last=True, dtype=dtype)
        blocks = divide_up(target.size // count, THREADS)
        prelude = arrays({"source": source.buffer}, {"target": target.buffer}) | given(
            patches=geometry(Patches(source, op.window, step.shape[2:], 1, padded=True)),
            pixel_vectors=Divisor.of(channels // count),
            vectors=target.size // count,
            taps=op.window.taps,
            blocks=blocks,
        )
        launch = _POOLING.launch(
            prelude, blocks, fixed=fixed, RANK=op.window.rank, LARGER=_LARGER[dtype.name]
        )
        return [launch] if is_plain else [launch, *registry.by_guess(step.split(target)[1], traits=traits)]

    return general_and_fixed("hopper_pooling", build)
