"""A convolution with one tap and the depthwise one after it, as one kernel."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu import integers, ring, slide, sparse
from demitasse.kernels.cpu.epilogue import unrounded, vector_epilogue
from demitasse.kernels.cpu.integer_library import FOR_BYTES, HEADER, PAIRS, SMALL_BYTES, Instructions
from demitasse.kernels.cpu.template import LINE, given, launch, source, task_count
from demitasse.kernels.cpu.tiles import pack
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.epilogue import epilogue_arguments
from demitasse.kernels.gemm import Operand
from demitasse.kernels.step import Arguments, Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up, grouped
from demitasse.ops import free
from demitasse.ops.convolution import Convolution
from demitasse.ops.formula import Formula
from demitasse.ops.quantization import IntegerConvolution
from demitasse.ops.tensor import Shape

_CHUNK = 96  # pixels
_SHORTEST_BAND, _ROWS_FOR_OVERLAP = 10, 7  # of the source, in a band that a thread owns
_MOST_WASTE = 1.5
_DEEPEST_SMALL_BYTES = 64  # channels

_Forward = Convolution | IntegerConvolution


def _as_matrix(step: Step) -> Step | None:
    return step.channels_last().reshape((step.outputs[0].size // step.shape[1], step.shape[1]))


def _prefixed(arguments: Arguments) -> Arguments:
    """The first epilogue's arguments, but for its output, which inverted_bottleneck.c defines."""
    numbers = {f"first_{name}": n for name, n in arguments.numbers.items() if not name.startswith("output")}
    return Arguments({f"first_{name}": buffer for name, buffer in arguments.reads.items()}, {}, numbers)


def _source_rows(bands: int, others: int, walk: Walk, traits: CpuTraits) -> int:
    """Of the first convolution, for the busiest thread. Two bands both compute those between them."""
    each = (divide_up(walk.targets[1], bands) - 1) * walk.window.stride[1] + walk.window.extent[1]
    return divide_up(bands * others, traits.threads) * min(each, walk.sources[1])


@free.computed
def _bands(images: int, panels: int, walk: Walk, traits: CpuTraits) -> int:
    """If it costs little, each thread gets bands of its own, since it meets their pixels in the next step."""
    overlap = walk.window.extent[1] - walk.window.stride[1]
    most = min(walk.sources[1] // max(_ROWS_FOR_OVERLAP * overlap, _SHORTEST_BAND), walk.targets[1])
    owners = traits.threads // math.gcd(traits.threads, images)
    plenty = divide_up(4 * traits.threads, images * panels)  # stealing then evens the shares out
    if owners <= most:
        return min(divide_up(plenty, owners), most // owners) * owners
    choices = range(1, min(plenty, walk.targets[1]) + 1)
    return min(choices, key=lambda bands: _source_rows(bands, images * panels, walk, traits))


def _skips(first: Step) -> bool:
    """A layer that widens much is an inverted bottleneck's, and no ReLU comes before that."""
    depth, channels = first.inputs[0].shape[1], first.shape[1]
    return channels < 3 * depth and sparse.pays(depth, depth, channels)


@free.guessed
def _widths(
    images: int, channels: int, choices: Shape, walk: Walk, traits: CpuTraits
) -> list[tuple[int, bool]]:
    """The best guess comes first. Each comes with whether it repeats so much that running apart is better."""

    def work(width: int) -> int:
        panels = divide_up(channels, width * traits.lanes)
        return _source_rows(_bands(images, panels, walk, traits), images * panels, walk, traits) * width

    least = images * walk.sources[1] * channels / (traits.lanes * traits.threads)
    widths = sorted(choices, key=lambda width: work(width) * (1 + 0.25 / width))
    return [(width, work(width) > _MOST_WASTE * least) for width in widths]


@free.computed
def _pixel_places(walk: Walk, depth: int, lines: int, pitch: int, spare: int) -> VirtualBuffer:
    _, height, width = walk.sources
    pixels = np.arange(height * width + spare)
    in_ring = pixels // width % lines * pitch + pixels % width + walk.window.pad[2]
    places = np.c_[np.minimum(pixels, height * width - 1) * depth, in_ring]
    return VirtualBuffer.holding(places.astype(np.int32).ravel())


class _Product(NamedTuple):
    """The first convolution, as the kernel takes it."""

    step: Step
    width: int
    words: int  # floats, or pairs of integers, in a pixel of the source
    tiles: sparse.Tiles
    packings: list[Launch]  # the first makes `packed`
    kept: int  # floats of scratch for each tile of a band
    header: str


def _build(first: _Product, second: Step, walk: Walk, traits: CpuTraits) -> list[Launch]:
    (step, width, words, tiles, packings, kept, header), window = first, walk.window
    images, channels, panel = step.inputs[0], second.shape[1], width * traits.lanes
    batch, source_width, panels = images.shape[0], walk.sources[2], divide_up(channels, panel)
    taps = slide.pack_taps(second.inputs[1], width, traits)
    bands = _bands(batch, panels, walk, traits)
    tasks = task_count(batch * bands * panels, step.shape[0] * panels * width * (words + 9), traits)
    # Weights that do not fit the first cache must serve many tiles, piece by piece.
    chunk = tiles.height if tiles.pieces == 1 else _CHUNK // tiles.height * tiles.height
    lines = window.extent[1] + divide_up(chunk - 1, source_width)
    span = (walk.targets[2] - 1) * window.stride[2] + window.extent[2]
    pitch = free.largest(span, window.pad[2] + source_width)
    ring_floats = ((lines + 1) * pitch + ring.ACROSS * window.stride[2]) * panel
    band_pixels = (divide_up(walk.targets[1], bands) * window.stride[1] + window.extent[1]) * source_width

    arguments, constants = ring.parameters(walk, channels, width, traits)
    arguments |= tiles.arguments | _prefixed(epilogue_arguments(step))
    arguments.reads |= {"source": images.buffer, "packed": packings[0].writes[0], "taps": taps[-1].writes[0]}
    arguments.reads["pixel_places"] = _pixel_places(walk, words, lines, pitch, tiles.height)
    arguments |= given(images=batch, bands=bands, panels=panels, tasks=tasks, chunk=chunk)
    arguments |= given(ring_pixels=lines * pitch, ring_floats=ring_floats)
    constants |= tiles.constants | {"FETCHES": 1, "IS_SHALLOW": int(tiles.pieces == 1)}
    main = launch(
        "inverted_bottleneck",
        traits,
        arguments,
        tasks,
        constants,
        epilogue=second,
        scratch=LINE + chunk * panel + ring_floats + divide_up(band_pixels, tiles.height) * kept,
        header=header + source("sparse.h", "ring.h") + vector_epilogue(step, "first_"),
    )
    return [*packings, *taps, main]


def _in_floats(first: Step, second: Step, walk: Walk, width: int, traits: CpuTraits) -> list[Launch]:
    weights = first.inputs[1]
    depth, panels = weights.shape[1], divide_up(weights.shape[0], width * traits.lanes)
    tiles = sparse.Tiles.of(depth, depth, width, traits, skips=_skips(first))
    packing = pack(Operand(grouped(weights, 1)), panels, traits, panels * width)
    product = _Product(first, width, depth, tiles, [packing], tiles.pieces * tiles.list_floats, "")
    return _build(product, second, walk, traits)


def _centred(step: Step, zero_point: int) -> Step:
    """It stores floats in place of its bytes, less the zero point."""
    formula = step.epilogue
    place = formula.inputs + len(formula.constants)  # of the new constant

    def moved(values: Sequence[int]) -> tuple[int, ...]:
        return tuple(value + (value >= place) for value in values)

    instructions = [(function, moved(operands)) for function, operands in formula.instructions]
    instructions.append(("byte", moved([unrounded(formula, formula.outputs[0])])))
    instructions += [("subtract", (place + len(instructions), place))] * (zero_point != 0)
    constants = (*formula.constants, zero_point)
    formula = Formula(formula.inputs, constants, (*instructions,), (place + len(instructions),))
    return replace(step, epilogue=formula, outputs=(StridedView.dense(step.shape),))


def _instructions(op: IntegerConvolution, depth: int, traits: CpuTraits) -> Instructions:
    """Those for bytes read the images as they are, in whole words, and have panels as wide as PAIRS has."""
    vnni = [FOR_BYTES[name] for name in traits.byte_products if name.endswith("vnni")]
    if depth % 4 or traits.lanes < 8:
        return PAIRS
    return vnni[-1] if vnni else SMALL_BYTES if op.small_pairs else PAIRS


def _in_integers(first: Step, second: Step, walk: Walk, traits: CpuTraits) -> list[Launch]:
    """The depthwise sums are in float32, which holds such short ones exactly."""
    assert isinstance(first.op, IntegerConvolution) and isinstance(second.op, IntegerConvolution)
    width, words = PAIRS.width(traits), first.inputs[0].shape[1] // 2
    tiles = sparse.Tiles.of(words, words, width, traits, skips=False)
    instructions = _instructions(first.op, 2 * words, traits)
    packings = [
        integers.packing(first.op, first.inputs[1], own, 2 * words // own.terms, traits)
        for own in [PAIRS] * (instructions is SMALL_BYTES) + [instructions]
    ]
    in_bytes = Arguments(dict(zip(("packed_bytes", "starts"), packings[-1].writes)))
    tiles = tiles._replace(
        arguments=tiles.arguments | in_bytes | given(zero_point=first.op.zero_point),
        constants=tiles.constants | PAIRS.constants(traits) | {"INSTRUCTIONS": instructions.macro},
    )
    centred = _centred(first, second.op.zero_point)
    product = _Product(centred, width, words, tiles, packings, tiles.height * words, source(HEADER))
    return _build(product, second, walk, traits)


def _pair(step: Step, traits: CpuTraits) -> tuple[Step, Step, Walk] | None:
    """If the kernel can run them, both steps with a row for each pixel, and the second's windows."""
    first, second, op = step.producer, step.alone(), step.op
    assert first and isinstance(first.op, _Forward) and isinstance(op, _Forward)
    images, channels = first.inputs[0], second.shape[1]
    is_pointwise = first.op.groups == 1 and Walk.of(first.op.window, images.shape, first.shape).is_pointwise
    is_pointwise &= images.is_dense(channels_last=True)
    walk = Walk.of(op.window, first.shape, second.shape)
    is_depthwise = op.groups == first.shape[1] == channels >= 2 * traits.lanes
    if not (is_pointwise and is_depthwise and ring.fits(walk)):
        return None
    anchor, rest = _as_matrix(first), _as_matrix(second)
    if not (anchor and rest) or any(view.strides[0] for view in anchor.operands):
        return None
    return anchor, rest, walk


def candidates(step: Step, op: Convolution, traits: CpuTraits) -> list[Candidate]:
    if not (pair := _pair(step, traits)):
        return []
    first, second, walk = pair
    widths = _widths(step.shape[0], second.shape[1], (4, 3, 2), walk, traits)
    return [
        Candidate(
            f"inverted_bottleneck_w{width}",
            "direct",
            partial(_in_floats, *pair, width, traits),
            is_doubtful=is_wasteful,
        )
        # Timing on random data, which has no zeros, would not show that wide tiles skip more.
        for width, is_wasteful in widths[: 1 if _skips(first) else 2]
    ]


def integer_candidates(step: Step, op: IntegerConvolution, traits: CpuTraits) -> list[Candidate]:
    """After a ReLU the first convolution must be short, since alone it would gain from its small bytes."""
    if not (pair := _pair(step, traits)):
        return []
    first, second, walk = pair
    assert isinstance(first.op, IntegerConvolution)
    depth, width = first.inputs[0].shape[1], PAIRS.width(traits)
    if depth % 2 or sparse.Tiles.of(depth // 2, depth // 2, width, traits).pieces > 1:
        return []
    if depth > _DEEPEST_SMALL_BYTES and integers.has_small_bytes(first.op):
        return []
    ((_, is_wasteful),) = _widths(step.shape[0], second.shape[1], (width,), walk, traits)
    build, is_doubtful = partial(_in_integers, *pair, traits), is_wasteful or bool(traits.byte_products)
    return [Candidate(f"inverted_bottleneck_w{width}", "direct", build, is_doubtful=is_doubtful)]
