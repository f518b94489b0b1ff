"""Launching the kernel that goes through images once for their sums by channel."""

from functools import partial

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu import channels
from demitasse.kernels.gpu.channels import Seating
from demitasse.kernels.gpu.limits import fits
from demitasse.kernels.gpu.sums import HEADERS, Terms
from demitasse.kernels.gpu.template import Template, given
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import divide_up
from demitasse.ops import free
from demitasse.ops.tensor import Op

_SWEEP = Template("sweep", *HEADERS)
_BYTES_IN_FLIGHT, _MOST_ROWS = 128, 8  # for each thread
_BLOCKS = {"sweep": 4, "sweep_crowded": 6}  # on a multiprocessor, if their registers fit
_LONGEST_SUM = 128  # turns


@free.computed
def _turns_and_parts(chunks: int, filling: int) -> tuple[int, int]:
    turns = min(divide_up(chunks, filling), _LONGEST_SUM)
    return turns, divide_up(chunks, turns)


def _build(terms: Terms, blocks: int) -> list[Launch]:
    (pixels, count), width = terms.step.shape, channels.widest(terms.step)
    seating = Seating.of(count // width)
    loaded = width * sum(view.buffer.dtype.itemsize for view in channels.fetched(terms.step))
    rows = min(max(_BYTES_IN_FLIGHT // max(loaded, 1), 1), _MOST_ROWS)
    turns, parts = _turns_and_parts(
        divide_up(pixels, rows * seating.shares), max(blocks // seating.blocks, 1)
    )
    target, joining = terms.joining(parts)
    prelude = given(pixels=pixels, turns=turns, parts=parts) | seating.prelude | terms.prelude(width) | target
    return [_SWEEP.launch(prelude, parts * seating.blocks, WIDTH=width, ROWS=rows), *joining]


def candidates(step: Step, op: Op, traits: GpuTraits) -> list[Candidate]:
    terms = Terms.of(step)
    if not terms or (step.producer and not fits(step.producer, traits)):
        return []
    return [
        Candidate(name, "direct", partial(_build, terms, blocks * traits.multiprocessors))
        for name, blocks in _BLOCKS.items()
    ]
