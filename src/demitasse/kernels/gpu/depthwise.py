"""Launching the depthwise convolution that slides down strips, with a map before it or sums after it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu import channels
from demitasse.kernels.gpu.channels import Seating
from demitasse.kernels.gpu.epilogue import matrix_epilogue
from demitasse.kernels.gpu.limits import fits
from demitasse.kernels.gpu.reduction import add_parts
from demitasse.kernels.gpu.sums import HEADERS, Terms
from demitasse.kernels.gpu.template import Divisor, Template, arrays, given
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops import free
from demitasse.ops.convolution import (
    AnyConvolution,
    ConvolutionDataGradient,
    ConvolutionWeightGradient,
)
from demitasse.ops.formula import Formula
from demitasse.ops.pooling import MaxPoolGradient
from demitasse.ops.tensor import Op
from demitasse.ops.window import Window

_DEPTHWISE = Template("depthwise", *HEADERS)
_MOST_TAPS, _MOST_TAPS_IN_VECTORS, _LONGEST_STRIDE = 7, 5, 2
_RESIDENT_BLOCKS = 3  # on a multiprocessor
_START = 3  # what a strip's start and end cost, in turns
_MOST_TURNS = 128  # which bounds the terms that a thread adds up in a row


class Strip(NamedTuple):
    width: int  # channels
    columns: int
    ahead: int
    fixed: bool = False

    @property
    def name(self) -> str:
        return f"strips_{self.columns}x{self.width}_ahead{self.ahead}" + "_fixed" * self.fixed


class _Problem(NamedTuple):
    anchor: Step
    window: Window
    source: Step  # by pixel, as is the step of the results
    results: Terms  # for the weight gradient, a copy of their gradients


@free.computed
def _turns(all_turns: int, lead: int, blocks: int, resident: int) -> int:
    """Long strips load the least twice, and short ones leave the least of the device idle at the end."""

    def cost(turns: int) -> float:
        waves = blocks * divide_up(all_turns, turns) / resident
        return (turns + lead + _START) * (waves + 0.5 if waves > 1 else 1)

    fewest = divide_up(all_turns, _MOST_TURNS)
    return min((divide_up(all_turns, strips) for strips in range(fewest, fewest + 16)), key=cost)


def _build(problem: _Problem, strip: Strip, traits: GpuTraits) -> list[Launch]:
    step, window, source, results = problem
    of_weights, is_routed = (isinstance(step.op, op) for op in (ConvolutionWeightGradient, MaxPoolGradient))
    is_mirrored = is_routed or isinstance(step.op, ConvolutionDataGradient)
    taps, stride, pad = window.size[0], window.stride[0], window.pad[0]
    up, down, pad = (stride, 1, taps - 1 - pad) if is_mirrored else (1, stride, pad)
    first, first_row = -(pad // up), ((up - 1) * down + taps - 1 - pad) // up - down + 1
    lead = max(divide_up(first_row - first, down), 0)

    images, count, height, width = step.inputs[1].shape if of_weights else step.shape
    seating, across = Seating.of(count // strip.width), divide_up(width, strip.columns)
    blocks = divide_up(images * across, seating.shares) * seating.blocks
    turns = _turns(divide_up(height, up), lead, blocks, _RESIDENT_BLOCKS * traits.multiprocessors)
    downward = divide_up(height, turns * up)
    parts = divide_up(images * downward * across, seating.shares)
    if of_weights:
        size = math.prod(step.shape)
        sums = VirtualBuffer(parts * size)
        target, after = (
            arrays({}, {"partial": sums}),
            [add_parts(sums, parts, 1, size, matrix_epilogue(step, size), always=True)],
        )
    else:
        target, after = results.joining(parts)
        target |= arrays({} if is_routed else {"weights": step.inputs[1].buffer})
    prelude = given(
        strips=images * downward * across,
        across=Divisor.of(across),
        downward=Divisor.of(downward),
        turns=turns,
        height=height,
        width=width,
        source_height=step.inputs[0].shape[2],
        source_width=step.inputs[0].shape[3],
    )
    prelude |= seating.prelude | channels.formula("source", source, strip.width, 0)
    launch = _DEPTHWISE.launch(
        prelude | results.prelude(strip.width) | target,
        parts * seating.blocks,
        fixed=strip.fixed,
        WIDTH=strip.width,
        COLUMNS=strip.columns,
        AHEAD=strip.ahead,
        OF_WEIGHTS=int(of_weights),
        IS_MIRRORED=int(is_mirrored),
        IS_ROUTED=int(is_routed),
        TAPS=taps,
        UP=up,
        DOWN=down,
        PAD=f"({pad})",
        LEAD=lead,
        FIRST_ROW=f"({first_row})",
        FIRST_COLUMN=f"({first})",
        SPAN=((strip.columns - 1) * down + taps - 1 - pad) // up - first + 1,
    )
    return [launch, *after]


def _can_slide(window: Window) -> bool:
    is_square = window.rank == 2 and all(a == b for a, b in (window.size, window.stride, window.pad))
    is_small = window.stride[0] <= min(_LONGEST_STRIDE, window.size[0]) and window.size[0] <= _MOST_TAPS
    return is_square and is_small and window.dilation == (1, 1)


def suits(step: Step) -> bool:
    assert isinstance(step.op, AnyConvolution)
    other = step.inputs[1] if isinstance(step.op, ConvolutionWeightGradient) else step
    return step.inputs[0].shape[1] == other.shape[1] == step.op.groups > 1 and _can_slide(step.op.window)


def _problem(step: Step, traits: GpuTraits) -> _Problem | None:
    convolution = step if isinstance(step.op, AnyConvolution) else step.producer
    assert convolution and isinstance(convolution.op, AnyConvolution)
    before = convolution.producer
    if not suits(convolution) or (step.producer and not fits(step.producer, traits)):
        return None
    first, second = convolution.inputs
    source = channels.by_pixel(before or Step.copy(first, first))
    if isinstance(convolution.op, ConvolutionWeightGradient):
        results = Terms.of(Step.copy(second, second))
        results = results and results._replace(stored=0)
    else:
        results = Terms.of(step)
    return _Problem(convolution, convolution.op.window, source, results) if source and results else None


def _strips(problem: _Problem) -> list[Strip]:
    """The more sums and operands a thread holds, the fewer registers are left for columns and loads."""
    op, taps, is_strided = problem.anchor.op, problem.window.size[0], problem.window.stride[0] > 1
    if channels.widest(problem.source, problem.results.step) == 1 or taps > _MOST_TAPS_IN_VECTORS:
        guess, others = Strip(1, 4, 2), [(1, 4, 2)]
    elif taps > 3:
        guess, others = Strip(4, 2, 1), [(4, 2, 1), (4, 2, 2), (1, 4, 2)]
    elif isinstance(op, ConvolutionDataGradient):
        guess, others = Strip(4, 2, 3), [(4, 4, 2)]
    elif isinstance(op, ConvolutionWeightGradient):
        guess, others = (
            (Strip(4, 2, 1), [(4, 2, 2)]) if is_strided else (Strip(4, 4, 1), [(4, 4, 1), (4, 4, 2)])
        )
    else:
        guess, others = (
            (Strip(4, 2, 2), [(4, 2, 2)]) if is_strided else (Strip(4, 4, 2), [(4, 4, 2), (4, 2, 3)])
        )
    return [guess, *(Strip(*sizes, fixed=True) for sizes in others)]


def candidates(step: Step, op: Op, traits: GpuTraits) -> list[Candidate]:
    """For a convolution, perhaps with a map as its producer, or for sums that have one as theirs."""
    if not (problem := _problem(step, traits)):
        return []
    return [
        Candidate(strip.name, "direct", partial(_build, problem, strip, traits)) for strip in _strips(problem)
    ]


def routing(
    step: Step, window: Window, winners: StridedView, traits: GpuTraits
) -> Callable[[], list[Launch]] | None:
    """What finishes the gradient of max pooling, given the tap that won in each window."""
    both = step.inputs[1], winners
    source = channels.by_pixel(Step(None, (), winners.shape, both, Formula(2, outputs=(0, 1)), both))
    results = Terms.of(step)
    if not (source and results and _can_slide(window)):
        return None
    problem = _Problem(replace(step, inputs=both), window, source, results)
    return partial(_build, problem, Strip(channels.widest(source, results.step), 2, 2, fixed=True), traits)
