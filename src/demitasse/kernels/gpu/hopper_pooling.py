"""Max pooling between two convolutions in int8."""

from functools import partial

from demitasse.devices.base import GpuTraits
from demitasse.kernels.correlation import Patches
from demitasse.kernels.gpu.limits import has_room
from demitasse.kernels.gpu.patches import geometry
from demitasse.kernels.gpu.template import THREADS, Divisor, Template, arrays, given
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import divide_up
from demitasse.ops.formula import COPY
from demitasse.ops.pooling import MaxPool
from demitasse.ops.types import UINT8

_POOLING = Template("hopper_pooling")


def candidates(step: Step, op: MaxPool, traits: GpuTraits) -> list[Candidate]:
    source, target, channels = step.inputs[0], step.outputs[0], step.shape[1]
    are_bytes = all(v.buffer.dtype == UINT8 and v.is_dense(channels_last=True) for v in (source, target))
    if step.epilogue != COPY or not are_bytes or channels % 16 or not has_room(step):
        return []

    def build(*, fixed: bool) -> list[Launch]:
        prelude = arrays({"source": source.buffer}, {"target": target.buffer}) | given(
            patches=geometry(Patches(source, op.window, step.shape[2:], 1, padded=True)),
            pixel_vectors=Divisor.of(channels // 16),
            vectors=target.size // 16,
            taps=op.window.taps,
        )
        return [
            _POOLING.launch(prelude, divide_up(target.size // 16, THREADS), fixed=fixed, RANK=op.window.rank)
        ]

    return [
        Candidate("hopper_pooling", "direct", partial(build, fixed=False)),
        Candidate("hopper_pooling_fixed", "direct", partial(build, fixed=True)),
    ]
