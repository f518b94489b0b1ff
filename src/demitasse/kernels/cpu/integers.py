"""Convolutions of bytes. Every candidate gives the same sums."""

import functools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu import ring, slide
from demitasse.kernels.cpu.gather import gather
from demitasse.kernels.cpu.integer_library import (
    BAND,
    FOR_BYTES,
    HEADER,
    NARROW_PAIRS,
    PAIRS,
    SMALL_BYTES,
    Instructions,
    library,
)
from demitasse.kernels.cpu.maps import by_pixel, run_map
from demitasse.kernels.cpu.template import given, launch, source, task_count
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.step import Arguments, Candidate, Kind, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up
from demitasse.ops import free
from demitasse.ops.formula import Formula
from demitasse.ops.quantization import LARGEST_PRODUCT, MOST_TERMS, IntegerConvolution
from demitasse.ops.types import INT8, INT32

_BLOCK_BYTES = 1 << 17  # of the rows that a thread keeps while the weights go past
_SMALL_ZERO_POINT = 16
_MOST_TAPS_IN_FLOAT = 2**24 // LARGEST_PRODUCT  # so many products add up exactly in float32


def _round_up(number: int, unit: int) -> int:
    return divide_up(number, unit) * unit


def _pitch(words: int, traits: CpuTraits) -> int:
    """Whole vectors, and not so round a number that all rows fall into a few sets of the cache."""
    pitch = _round_up(words, traits.lanes)
    return pitch + 16 * (pitch % 128 == 0)


@free.computed
def _blocks(rows: int, tile_rows: int, wanted_rows: int, bands: int, threads: int) -> tuple[int, int]:
    """Into how many blocks of whole tiles the rows are cut, and the most rows in one."""
    tiles = divide_up(rows, tile_rows)
    blocks = divide_up(tiles, max(wanted_rows // tile_rows, 1))
    blocks = min(
        _round_up(blocks, threads // math.gcd(threads, bands) if blocks < threads else threads), tiles
    )
    return blocks, divide_up(tiles, blocks) * tile_rows


@functools.lru_cache(64)
def _places(channels: int, taps: int, terms: int) -> VirtualBuffer:
    places = np.arange(channels * taps, dtype=np.int32).reshape(channels, taps).T.ravel()
    return VirtualBuffer.holding(np.pad(places, (0, terms - places.size), constant_values=-1))


def packing(
    op: IntegerConvolution, weights: StridedView, instructions: Instructions, length: int, traits: CpuTraits
) -> Launch:
    """It writes the panels, with `length` words for each filter, and `starts`: see integer_weights.c."""
    filters, channels, taps = weights.shape[0] // op.groups, weights.shape[1], op.window.taps
    panel, terms = instructions.width(traits) * traits.lanes, length * instructions.terms
    panels = divide_up(filters, panel)
    packed = VirtualBuffer(op.groups * panels * panel * terms * instructions.weight_bytes, INT8)
    starts = VirtualBuffer(op.groups * panels * (panel + 1), INT32)
    reads = {"weights": weights.buffer, "places": _places(channels, taps, terms)}
    arguments = Arguments(reads, {"packed": packed, "starts": starts})
    arguments |= given(panels=panels, terms=terms, filters=filters, filter_size=channels * taps)
    arguments |= given(all_panels=op.groups * panels, zero_point=op.zero_point - instructions.flip)
    constants = instructions.constants(traits)
    constants["WEIGHT"] = "short" if instructions.weight_bytes == 2 else "signed char"
    return launch("integer_weights", traits, arguments, op.groups * panels, constants, header=source(HEADER))


def _product(
    op: IntegerConvolution,
    images: StridedView,
    weights: StridedView,
    walk: Walk,
    instructions: Instructions,
    wanted_rows: int,
    traits: CpuTraits,
    step: Step,
) -> list[Launch]:
    filters, channels, window = weights.shape[0] // op.groups, weights.shape[1], walk.window
    length = _round_up(divide_up(channels * window.taps, instructions.terms), instructions.words)
    before = packing(op, weights, instructions, length, traits)
    (packed, starts), constants = before.writes, instructions.constants(traits)

    pixels, bands, pitch = step.shape[0], op.groups * divide_up(filters, BAND), _pitch(length, traits)
    wanted_rows = min(
        wanted_rows, max(_BLOCK_BYTES * wanted_rows // 48 // (4 * pitch), 2 * instructions.rows)
    )
    blocks, most_rows = _blocks(pixels, instructions.rows, wanted_rows, bands, traits.threads)
    tasks = task_count(
        blocks * bands, step.shape[0] * op.groups * filters * (length + 4) // traits.lanes, traits
    )
    arguments = Arguments({"images": images.buffer, "packed": packed, "starts": starts})
    arguments |= given(pixels=pixels, groups=op.groups, channels=channels, filters=filters, length=length)
    arguments |= given(
        pitch=pitch, blocks=blocks, most_rows=most_rows, tile_rows=instructions.rows, tasks=tasks
    )
    arguments |= given(zero_point=op.zero_point, image_bytes=images.size)
    for axis, (letter, side) in enumerate(zip("zyx", ("depth", "height", "width"))):
        arguments |= given(**{side: walk.targets[axis], f"source_{side}": walk.sources[axis]})
        arguments |= given(
            **{f"{name}_{letter}": getattr(window, name)[axis] for name in ("stride", "pad", "dilation")}
        )
    own = dict(zip(("TAPS_Z", "TAPS_Y", "TAPS_X"), window.size), FLIP=instructions.flip)
    own["IS_DENSE"] = int(op.groups == 1 and window.dilation[2] == 1)
    own["IS_POINTWISE"] = int(op.groups == 1 and walk.is_pointwise)
    extras = 4 * pitch * (instructions is SMALL_BYTES)  # a word gives at most two, of two words each
    own["WHOLE"] = int(filters % traits.lanes == 0)
    return [
        before,
        launch(
            "integer_product",
            traits,
            arguments,
            tasks,
            constants | own,
            epilogue=step,
            scratch=16 + most_rows * (BAND + pitch + extras) + 2 * traits.lanes,
            library=library(instructions, traits),
            library_header=HEADER,
        ),
    ]


def _suits_winograd(op: IntegerConvolution, channels: int, traits: CpuTraits) -> bool:
    is_plain = (op.window.size, op.window.stride, op.window.dilation, op.groups) == (
        (3, 3),
        (1, 1),
        (1, 1),
        1,
    )
    return is_plain and channels % (2 * traits.lanes) == 0 and 4 * 9 * channels <= MOST_TERMS


def _winograd(
    op: IntegerConvolution,
    images: StridedView,
    weights: StridedView,
    walk: Walk,
    wanted_rows: int,
    traits: CpuTraits,
    step: Step,
) -> list[Launch]:
    (filters, channels, *_), (_, height, width) = weights.shape, walk.targets
    constants, bands = PAIRS.constants(traits), divide_up(filters, BAND)
    packed = VirtualBuffer(bands * 16 * BAND * channels * 2, INT8)
    sizes = given(filters=filters, channels=channels)
    transforming = Arguments({"weights": weights.buffer}, {"packed": packed}) | sizes
    panels = bands * BAND // (PAIRS.width(traits) * traits.lanes)

    tiles, pitch = images.shape[0] * divide_up(height, 2) * divide_up(width, 2), _pitch(channels // 2, traits)
    blocks, most_rows = _blocks(tiles, PAIRS.rows, wanted_rows, bands, traits.threads)
    tasks = task_count(blocks * bands, tiles * filters * channels * 8 // traits.lanes, traits)
    arguments = Arguments({"images": images.buffer, "packed": packed}) | sizes
    arguments |= given(
        height=height, width=width, source_height=walk.sources[1], source_width=walk.sources[2]
    )
    arguments |= given(pad_y=op.window.pad[0], pad_x=op.window.pad[1], zero_point=op.zero_point, pitch=pitch)
    arguments |= given(tiles=tiles, blocks=blocks, most_rows=most_rows, tile_rows=PAIRS.rows, tasks=tasks)
    return [
        launch("integer_winograd_weights", traits, transforming, panels, constants, header=source(HEADER)),
        launch(
            "integer_winograd",
            traits,
            arguments,
            tasks,
            constants | {"WHOLE": int(filters % traits.lanes == 0)},
            epilogue=step,
            scratch=16 + 16 * (most_rows * (BAND + pitch) + 32) + channels,
            library=library(PAIRS, traits),
            library_header=HEADER,
        ),
    ]


def has_small_bytes(op: IntegerConvolution) -> bool:
    """Whether the input is likely to come from a ReLU."""
    return op.zero_point <= _SMALL_ZERO_POINT


def _depthwise(
    op: IntegerConvolution,
    images: StridedView,
    weights: StridedView,
    walk: Walk,
    traits: CpuTraits,
    step: Step,
) -> list[Launch]:
    """In float32, which holds such short sums exactly."""
    if slide.fits(walk):
        return slide.build("WEIGHTED", walk, images.buffer, weights, step, traits, op.zero_point)
    channels, taps = weights.shape[0], op.window.taps
    by_tap = StridedView.dense((taps, channels))
    launches = run_map(
        Step.copy(StridedView.dense((channels, taps), weights.buffer).transpose([1, 0]), by_tap), traits
    )
    numbers, centred = StridedView.dense((images.size,), images.buffer), StridedView.dense((images.size,))
    less_zero_point = Formula(1, (op.zero_point,), (("subtract", (0, 1)),), (2,))
    launches += run_map(Step(None, (), centred.shape, (centred,), less_zero_point, (numbers,)), traits)
    return launches + gather("WEIGHTED", walk, centred.buffer, by_tap.buffer, step, traits)


@free.guessed
def _has_many_pixels(pixels: int, least: int) -> bool:
    return pixels >= least


def candidates(step: Step, op: IntegerConvolution, traits: CpuTraits) -> list[Candidate]:
    images, weights = step.inputs
    walk = Walk.of(op.window, images.shape, step.shape)
    problem = op, images, weights, walk
    pixels = step.shape[0] * math.prod(step.shape[2:])

    def offer(name: str, kind: Kind, build: Callable[..., list[Launch]], *choices: object) -> Candidate:
        return Candidate(
            name, kind, partial(by_pixel, step, traits, partial(build, *problem, *choices, traits))
        )

    if op.groups == weights.shape[0] == images.shape[1] > 1 and op.window.taps <= _MOST_TAPS_IN_FLOAT:
        return ring.among([offer("depthwise", "direct", _depthwise)], step, walk, traits, op.zero_point)

    def products(instructions: Instructions, *sizes: int) -> list[Candidate]:
        return [
            offer(f"{instructions.name}_{rows}", "implicit_gemm", _product, instructions, rows)
            for rows in sizes
        ]

    found = []
    for name in reversed(traits.byte_products):  # the fastest first
        found += products(FOR_BYTES[name], *((96, 32, 224) if name == "amx" else (60, 24, 204)))
    if _suits_winograd(op, weights.shape[1], traits):
        sizes = (60, 24) if weights.shape[1] >= 128 else (24, 60)
        found += [offer(f"winograd_{rows}", "winograd", _winograd, rows) for rows in sizes]
    order = (PAIRS, NARROW_PAIRS) if _has_many_pixels(pixels, 16) else (NARROW_PAIRS, PAIRS)
    in_pairs = [candidate for instructions in order for candidate in products(instructions, 60, 204)]
    if traits.lanes < 8:
        return found + in_pairs
    small, spare = products(SMALL_BYTES, 60), partial(Candidate._replace, contends=False)
    # Timing on random bytes would not show what this kernel saves after a ReLU, or with small pairs.
    pays = op.small_pairs or (has_small_bytes(op) and weights.shape[0] >= BAND * op.groups)
    if pays and not traits.byte_products:
        return [*found, *small, *map(spare, in_pairs)]
    return [*found, *in_pairs, *map(spare, small)]
