"""Packing and unpacking. With no epilogue, one kernel for each format and direction serves all steps."""

from functools import partial

from demitasse.devices.base import GpuTraits, Traits
from demitasse.devices.kernel import read_source
from demitasse.kernels import registry
from demitasse.kernels.step import Arguments, Candidate, Launch, Step, defines
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops.packing import Narrow, Pack, Unpack
from demitasse.ops.types import FLOAT32, UINT8

_TEMPLATE = read_source("demitasse.kernels.portable", "packing.c")
_TASK_SIZE = 1 << 14
_THREADS = 128

_FIELDS = ("MANTISSA", "BIAS", "LARGEST", "BEYOND", "NOT_A_NUMBER")
_FLOATS = {
    "bfloat16": (7, 127, 0x7F7F, 0x7F80, 0x7FC0),
    "float16": (10, 15, 0x7BFF, 0x7C00, 0x7E00),
    "float8_e5m2": (2, 15, 0x7B, 0x7C, 0x7E),
    "float8_e4m3fn": (3, 7, 0x7E, 0x7F, 0x7F),
    "float8_e8m0fnu": (0, 127, 0xFE, 0xFF, 0xFF),
    "float4_e2m1fn": (1, 1, 7, 7, 0),
}


def _described(format: Narrow) -> str:
    if limits := format.whole_range:
        return defines(BITS=format.bits, LOWEST=f"({limits[0]})")
    return defines(BITS=format.bits, **dict(zip(_FIELDS, _FLOATS[format.name])))


def _is_whole(view: StridedView, dtype: object) -> bool:
    return view.buffer.dtype == dtype and view.is_dense() and not view.offset


def _build(step: Step, op: Pack | Unpack, traits: Traits) -> list[Launch]:
    packs = isinstance(op, Pack)
    given, made = (FLOAT32, UINT8) if packs else (UINT8, FLOAT32)
    (source,), target, before, after = step.inputs, step.outputs[0], [], []
    if not _is_whole(source, given):
        source = StridedView.dense(source.shape, dtype=given)
        before = registry.by_guess(Step.copy(step.inputs[0], source), traits=traits)
    if step.epilogue.instructions or len(step.outputs) > 1 or not _is_whole(target, made):
        target = StridedView.dense(step.shape, dtype=made)
        after = registry.by_guess(step.split(target)[1], traits=traits)
    count = source.size if packs else target.size
    items = target.size if op.format.bits == 4 else count
    threads = min(_THREADS, traits.threads) if isinstance(traits, GpuTraits) else 0
    numbers = {"count": count, "items": items, "task_size": threads or _TASK_SIZE}
    arguments = Arguments({"source": source.buffer}, {"target": target.buffer}, {**numbers})
    text = _described(op.format) + defines(PACKS=int(packs), THREADS=threads) + _TEMPLATE
    tasks = divide_up(items, numbers["task_size"])
    name = f"{'pack' if packs else 'unpack'}_{op.format.name}"
    return [*before, arguments.launch(name, text, tasks, threads=threads or 1), *after]


def candidates(step: Step, op: Pack | Unpack, traits: Traits) -> list[Candidate]:
    return [Candidate("convert", "direct", partial(_build, step, op, traits), contends=False)]
