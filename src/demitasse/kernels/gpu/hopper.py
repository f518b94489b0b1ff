"""The candidates for compute capability 9.0: products, and convolutions over one or two axes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from demitasse.devices.base import GpuTraits, HopperTraits
from demitasse.kernels import correlation, registry
from demitasse.kernels.correlation import Correlation, Method, Patches, by_group
from demitasse.kernels.gpu.hopper_epilogue import ZeroPoint
from demitasse.kernels.gpu.hopper_maps import can_slide
from demitasse.kernels.gpu.hopper_operands import Fold, Packer, folds, has_room_for_copy
from demitasse.kernels.gpu.hopper_product import Product, offered
from demitasse.kernels.gpu.hopper_tiles import HopperTiling
from demitasse.kernels.gpu.limits import has_room
from demitasse.kernels.gpu.maps import repack
from demitasse.kernels.gpu.sums import Terms
from demitasse.kernels.gpu.tensor_cores import is_across, is_usable
from demitasse.kernels.step import Candidate, Launch, Step, storage
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import free
from demitasse.ops.convolution import AnyConvolution
from demitasse.ops.quantization import IntegerConvolution
from demitasse.ops.reduction import Moments, Reduce, SumAndDot
from demitasse.ops.tensor import Op
from demitasse.ops.types import FLOAT32, UINT8
from demitasse.ops.window import Window

_SMALLEST_PICTURES = 1 << 20  # elements
_MOST_GROUPS = 4  # each is a launch


def _takes(patches: Patches) -> bool:
    return can_slide(patches.images.shape[2:], patches.window, patches.outputs) and has_room_for_copy(patches)


def is_picture(op: Op, images: StridedView) -> bool:
    """Whether the images may stay row-major, as they are copied in any case. The other kernels need a copy of
    their own then, which for small images would cost more than this saves."""
    return (
        isinstance(op, AnyConvolution)
        and op.groups == 1
        and folds(op.window, images.shape[1])
        and images.size >= _SMALLEST_PICTURES
    )


def _over_two_axes(problem: Correlation) -> Correlation:
    """A convolution over one axis is one over images of one row."""
    patches, window, step = problem.patches, problem.window, problem.step
    if window.rank != 1:
        return problem

    def lifted(view: StridedView) -> StridedView:
        shape, strides = view.shape, view.strides
        return replace(view, shape=(*shape[:2], 1, *shape[2:]), strides=(*strides[:2], 0, *strides[2:]))

    window = Window((1, *window.size), (1, *window.stride), (0, *window.pad), (1, *window.dilation))
    patches = replace(patches, images=lifted(patches.images), window=window, outputs=(1, *patches.outputs))
    return Correlation(
        patches, lifted(problem.weights), step.reshape((step.shape[0], 1, *step.shape[1:])) or step
    )


def _spread(problem: Correlation, packer: Packer, traits: GpuTraits) -> tuple[Fold, Step]:
    """The widest fold that fits a strip and a tile, and the step with its windows side by side as columns."""
    patches, filters = problem.patches, problem.filters
    for spread in (4, 2):
        fold, width = Fold.of(patches, packer.dtype, spread), patches.outputs[1]
        fits = spread * filters <= 128 and fold.span(patches.window) * packer.dtype.itemsize <= 128
        if not fits or not free.is_multiple(width, spread):
            continue
        shape = math.prod(problem.step.shape) // (spread * filters), spread * filters
        step = problem.step.reshape((shape[0], spread, filters))
        if not step:
            break
        operands, copies = [], []
        for view in step.operands:
            if not view.strides[0]:
                row = view.slice(0, 0, 1)
                view = StridedView.dense(row.shape).broadcast(step.shape)
                copies.append(Step.copy(row, view.slice(0, 0, 1)))
            operands.append(view)
        if wide := replace(step, operands=(*operands,)).reshape(shape):
            packer.launches += registry.by_guess(*copies, traits=traits)
            return fold, wide
    return Fold.of(patches, packer.dtype), problem.step


def _correlation(problem: Correlation, traits: GpuTraits) -> Product:
    step, patches, weights, spread = problem.step, problem.patches, _only(problem.weights), 1
    zero_point = step.op.zero_point if isinstance(step.op, IntegerConvolution) else 0
    packer = Packer(UINT8 if isinstance(step.op, IntegerConvolution) else storage(step.precision))
    if folds(patches.window, patches.channels):
        fold, step = _spread(problem, packer, traits)
        left, spread = packer.folded(patches, fold, zero_point), fold.spread
        right = packer.folded_weights(weights, patches.window, fold)
    else:
        pixels = patches.images.transpose([0, 2, 3, 1])
        matrix = patches.as_matrix() and pixels.reshape(patches.shape[1:])
        left = packer.matrix(matrix) if matrix else packer.windows(patches, zero_point)
        may_cross = packer.dtype.itemsize == 2 and not problem.has_constant_weights
        right = packer.matrix(weights, across=may_cross and is_across(problem.weights))
    product = Product(left, right, step, spread * problem.filters, packer.launches)
    if not zero_point:
        return product
    totals = StridedView.dense((spread, problem.filters, 1, 1, 1))
    adding = Step(
        Reduce("sum", (2, 3, 4)), (weights.broadcast((spread, *weights.shape)),), totals.shape, (totals,)
    )
    before = packer.launches + registry.by_guess(adding, traits=traits)
    return product._replace(before=before, zero_point=ZeroPoint(zero_point, totals.buffer))


def _only(matrices: StridedView) -> StridedView:
    """The matrix of a batch of one."""
    return replace(matrices, shape=matrices.shape[1:], strides=matrices.strides[1:])


def _parts(problem: Correlation) -> list[Correlation]:
    """One for each group, over two axes. Their images are slices."""
    problem = _over_two_axes(problem)
    patches, step, channels, filters = problem.patches, problem.step, problem.channels, problem.filters
    parts = []
    for group in range(problem.groups):
        outputs, operands = (
            tuple(view.slice(len(step.shape) - 1, group * filters, filters) for view in views)
            for views in (step.outputs, step.operands)
        )
        own = replace(step, shape=outputs[0].shape, outputs=outputs, operands=operands)
        images = patches.images.slice(1, group * channels, channels)
        parts.append(
            Correlation(replace(patches, images=images, groups=1), problem.weights.slice(0, group, 1), own)
        )
    return parts


def _correlate(problem: Correlation, tiling: HopperTiling, traits: GpuTraits) -> list[Launch]:
    return [
        launch for part in _parts(problem) for launch in _correlation(part, traits).launches(tiling, traits)
    ]


def methods(problems: Sequence[Correlation], traits: GpuTraits) -> list[Method]:
    """Those that suit all of the problems, which are the phases of one step."""
    first = problems[0]
    if not isinstance(traits, HopperTraits) or first.groups > _MOST_GROUPS:
        return []
    if not (
        isinstance(first.step.op, IntegerConvolution) or is_usable(first.step, first.filters, first.channels)
    ):
        return []
    parts = [part for problem in problems for part in _parts(problem)]
    if not all(_takes(part.patches) for part in parts):
        return []
    anchors = [replace(part, step=part.step.split(part.step.outputs[0])[0]) for part in parts]
    works = [_correlation(anchor, traits).work for anchor in anchors]
    longest = max(works, key=lambda work: work.turns)
    longest = longest._replace(is_across=any(work.is_across for work in works))
    item = 1 if longest.is_exact else storage(first.step.precision).itemsize
    return [
        Method(tiling.name, "implicit_gemm", partial(_correlate, tiling=tiling, traits=traits), contends)
        for tiling, contends in offered(longest, first.step, item, traits).items()
    ]


def integer_candidates(step: Step, op: IntegerConvolution, traits: GpuTraits) -> list[Candidate]:
    problem = correlation.forward(step, op.window, op.groups)
    return correlation.offered(methods([problem], traits), problem) if has_room(step) else []


def _has_partner(step: Step) -> bool:
    """Whether a SumAndDot's other inputs are images like the first, and a value for each channel."""
    if not isinstance(step.op, SumAndDot) or step.op.centred or len(step.inputs) != 3:
        return False
    x, partner, centre = step.inputs
    is_alike = partner.buffer.dtype == x.buffer.dtype and partner.has_channels_last
    return is_alike and not any(centre.strides[:1] + centre.strides[2:])


def sums_candidates(step: Step, op: Moments | SumAndDot, traits: GpuTraits) -> list[Candidate]:
    """A convolution, or a data gradient in one piece, that also takes BatchNorm's sums of its result."""
    anchor, terms = step.producer, Terms.of(step.alone())
    assert anchor and isinstance(anchor.op, AnyConvolution)
    window = anchor.op.window
    if anchor.op.groups > 1 or not (terms and step.kept and step.inputs[0].is_16_bit and has_room(anchor)):
        return []
    if isinstance(op, Moments):
        problem = correlation.forward(anchor, window, 1)
    elif _has_partner(step) and math.prod(window.stride) == 1:
        (problem,), _ = correlation.phases(
            replace(anchor, operands=anchor.operands + step.inputs[1:]), window, 1
        )
    else:
        return []
    (problem,) = _parts(problem)
    if not (is_usable(anchor, problem.filters, problem.channels) and _takes(problem.patches)):
        return []
    return _correlation(problem, traits).with_sums(terms, traits)


def weight_gradient_candidates(step: Step, patches: Patches, traits: GpuTraits) -> list[Candidate]:
    filters, packer = step.shape[0], Packer(storage(step.precision))
    if not isinstance(traits, HopperTraits) or packer.dtype.itemsize != 2 or patches.groups > 1:
        return []
    if not (_takes(patches) and is_usable(step, filters, patches.channels)):
        return []
    left = packer.matrix(_only(by_group(step.inputs[1], 1)).transpose([1, 0]), across=True)
    fold = Fold.of(patches, packer.dtype) if folds(patches.window, patches.channels) else None
    if matrix := patches.as_matrix():
        right = packer.matrix(_only(matrix).transpose([1, 0]), across=True)
    else:
        right = packer.folded(patches, fold) if fold else packer.windows(patches)
    if patches.window.taps == 1:
        product = Product(left, right, step.channels_last(), patches.channels, packer.launches)
        return product.candidates("implicit_gemm", traits)
    # Each tap has whole boxes of columns. The epilogue runs apart, in the order of the weights.
    sums = StridedView.dense((filters, *right.window.size, divide_up(right.view.shape[-1], 64) * 64))
    result, (height, width), after = sums, patches.window.size, []
    if fold:
        taps, stacked, pixel = sums.shape[1], patches.window.stride[0], fold.pixel
        shape, strides = (filters, taps, stacked, width), (*sums.strides[:2], patches.channels, pixel, 1)
        unfolded, launch = repack(
            StridedView(sums.buffer, (*shape, patches.channels), strides), (*shape, 4), FLOAT32
        )
        result, after = StridedView.dense((filters, taps * stacked, width, 4), unfolded.buffer), [launch]
    result = result.slice(1, 0, height).slice(3, 0, patches.channels).transpose([0, 3, 1, 2])
    after += registry.by_guess(step.split(result)[1], traits=traits)
    anchor = Step(step.op, (), sums.shape, (sums,))
    return Product(left, right, anchor, sums.size // filters, packer.launches, after).candidates(
        "implicit_gemm", traits
    )


def product_candidates(
    step: Step, left: StridedView, right: StridedView, traits: GpuTraits
) -> list[Candidate]:
    """Both operands are (batches, MN, K)."""
    (batches, columns, k), packer = right.shape, Packer(storage(step.precision))
    if not (isinstance(traits, HopperTraits) and batches == 1 and is_usable(step, columns, k)):
        return []
    factors = [
        packer.matrix(_only(view), across=packer.dtype.itemsize == 2 and is_across(view))
        for view in (left, right)
    ]
    return Product(factors[0], factors[1], step, columns, packer.launches).candidates("gemm", traits)
