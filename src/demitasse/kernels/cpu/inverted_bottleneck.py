"""A convolution with one tap and the depthwise one after it, as one kernel."""

from functools import partial

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu import slide
from demitasse.kernels.cpu.epilogue import vector_epilogue
from demitasse.kernels.cpu.library import tallest, widest
from demitasse.kernels.cpu.product import by_tap
from demitasse.kernels.cpu.template import given, launch, offsets, source
from demitasse.kernels.cpu.tiles import pack
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.epilogue import epilogue_arguments
from demitasse.kernels.gemm import Operand
from demitasse.kernels.step import Arguments, Candidate, Launch, Step
from demitasse.kernels.view import divide_up, grouped
from demitasse.ops import free, symbols
from demitasse.ops.convolution import Convolution

_DEEPEST = 128  # channels of the first convolution's source
_CACHED = 200_000  # floats for each thread: smaller images stay in its cache anyway
_SHORTEST_BAND = 14  # rows; neighbouring bands both compute the rows where they meet


def _as_matrix(step: Step) -> Step | None:
    return step.channels_last().reshape((step.outputs[0].size // step.shape[1], step.shape[1]))


def _prefixed(arguments: Arguments) -> Arguments:
    """The first epilogue's arguments, but for its output, which inverted_bottleneck.c defines."""
    numbers = {f"first_{name}": n for name, n in arguments.numbers.items() if not name.startswith("output")}
    return Arguments({f"first_{name}": buffer for name, buffer in arguments.reads.items()}, {}, numbers)


@free.computed
def _bands(others: int, walk: Walk, traits: CpuTraits) -> tuple[int, float]:
    """Into how many bands an image is cut, and the rows of the first convolution that a thread then does."""
    height, taps, stride = walk.targets[1], walk.window.size[1], walk.window.stride[1]
    lines, plenty = divide_up(height, 2), divide_up(4 * traits.threads, others)

    def rows(bands: int) -> int:
        each = (2 * divide_up(lines, bands) - 1) * stride + taps
        return divide_up(bands * others, traits.threads) * min(each, walk.sources[1])

    if plenty <= max(height // _SHORTEST_BAND, 1):  # stealing then evens the shares out
        return plenty + (plenty * others % traits.threads > 0 and plenty < lines), others * walk.sources[
            1
        ] / traits.threads
    bands = min(range(1, min(plenty, lines) + 1), key=rows)
    return bands, rows(bands)


@free.guessed
def _widths(images: int, channels: int, walk: Walk, traits: CpuTraits) -> list[int]:
    """The widest panel, and before it a narrower one if that gives many threads more even shares."""

    def cost(width: int) -> float:
        return _bands(images * channels // (width * traits.lanes), walk, traits)[1] * (width + 0.25)

    widths = [width for width in range(widest(traits), 1, -1) if channels % (width * traits.lanes) == 0]
    return list(dict.fromkeys([min(widths, key=cost), widths[0]])) if widths else []


def _build(first: Step, second: Step, walk: Walk, width: int, traits: CpuTraits) -> list[Launch]:
    (images, weights), channels = first.inputs, second.shape[1]
    (batch, depth), panel, height = images.shape[:2], width * traits.lanes, tallest(width, traits)
    packing = pack(Operand(grouped(weights, 1)), channels // panel, traits)
    taps, copies = by_tap(second.inputs[1], traits)
    others = batch * channels // panel
    bands, _ = _bands(others, walk, traits)
    span = walk.window.stride[1] + walk.window.size[1]
    ring = (divide_up(span * walk.sources[2], height) + 1) * height
    reads = {
        "source": images.buffer,
        "packed": packing.writes[0],
        "k_offsets": offsets((depth,), (1,)),
        "weights": taps,
    }
    arguments, constants = slide.parameters("WEIGHTED", walk, channels, traits)
    arguments |= (
        Arguments(reads) | given(depth=depth, bands=bands, ring=ring) | _prefixed(epilogue_arguments(first))
    )
    constants |= {"WIDTH": width, "HEIGHT": height, "FETCHES_WEIGHTS": int(weights.size > 8192)}
    header = source("library.h", "slide.h") + vector_epilogue(first, "first_")
    scratch = (ring + 1) * panel
    main = launch(
        "inverted_bottleneck",
        traits,
        arguments,
        bands * others,
        constants,
        epilogue=second,
        scratch=scratch,
        header=header,
    )
    return [packing, *copies, main]


def candidates(step: Step, op: Convolution, traits: CpuTraits) -> list[Candidate]:
    first, second = step.producer, step.alone()
    assert first and isinstance(first.op, Convolution)
    images, channels = first.inputs[0], second.shape[1]
    is_pointwise = first.op.groups == first.op.window.taps == max(first.op.window.stride) == 1
    is_pointwise &= images.shape[2:] == first.shape[2:] and not any(first.op.window.pad)
    is_pointwise &= images.is_dense(channels_last=True) and images.shape[1] <= _DEEPEST
    walk = Walk.of(op.window, first.shape, second.shape)
    is_depthwise = op.groups == first.shape[1] == channels and slide.fits(walk)
    anchor, rest = _as_matrix(first), _as_matrix(second)
    if not (is_pointwise and is_depthwise and anchor and rest):
        return []
    if any(view.strides[0] for view in anchor.operands):
        return []
    is_large = symbols.sample(first.outputs[0].size) > _CACHED * traits.threads
    pays = channels >= 2 * images.shape[1] and is_large
    return [
        Candidate(
            f"inverted_bottleneck_w{width}",
            "direct",
            partial(_build, anchor, rest, walk, width, traits),
            is_doubtful=not pays,
        )
        for width in _widths(images.shape[0], channels, walk, traits)
    ]
