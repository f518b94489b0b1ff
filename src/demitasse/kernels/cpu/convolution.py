"""Convolution in its three directions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from demitasse.devices.base import CpuTraits
from demitasse.kernels import correlation
from demitasse.kernels.correlation import Correlation, Method, Patches
from demitasse.kernels.cpu import (
    bfloat,
    few_weights,
    fold,
    narrow_groups,
    product,
    ring,
    slide,
    sparse,
    textbook,
    winograd,
)
from demitasse.kernels.cpu.gather import gather
from demitasse.kernels.cpu.maps import as_matrix, by_pixel
from demitasse.kernels.cpu.patches import windows
from demitasse.kernels.cpu.product import dense, dots
from demitasse.kernels.cpu.reduction import reduce
from demitasse.kernels.cpu.tiles import PanelTiling, multiply, panel_tilings
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.gemm import Operand
from demitasse.kernels.step import Candidate, Kind, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up, grouped, merged_shape
from demitasse.ops import symbols
from demitasse.ops.convolution import AnyConvolution, ConvolutionDataGradient
from demitasse.ops.product import MatrixProduct
from demitasse.ops.tensor import Op
from demitasse.ops.window import Window

_COL2IM_FLOATS = 1 << 17  # for each thread: the products that wait for col2im should stay in its cache

Build = Callable[[Step], list[Launch]]  # from a step whose result is (pixels, channels)


def _implicit(problem: Correlation, tiling: PanelTiling, traits: CpuTraits) -> list[Launch]:
    patches, padding = windows(problem.patches, traits)
    return padding + multiply(
        Operand(patches, 1 + problem.window.rank), Operand(problem.weights), problem.step, tiling, traits
    )


def _run(problem: Correlation) -> int:
    """How many terms of a window are neighbours in images with their channels last."""
    is_whole = problem.groups == problem.window.dilation[-1] == 1
    return problem.channels * (problem.window.size[-1] if is_whole else 1)


def _sparse(problem: Correlation, tiling: PanelTiling, traits: CpuTraits) -> list[Launch]:
    patches, padding = windows(problem.patches, traits)
    left, right = Operand(patches, 1 + problem.window.rank), Operand(problem.weights)
    return padding + sparse.multiply(left, right, _run(problem), problem.step, tiling, traits)


def _dots(problem: Correlation, traits: CpuTraits) -> list[Launch]:
    patches, padding = windows(problem.patches, traits)
    row_axes = 2 + problem.window.rank
    runs = merged_shape([patches], range(row_axes, len(patches.shape)))
    many = patches.reshape(patches.shape[:row_axes] + runs)
    few = problem.weights.reshape(problem.weights.shape[1:])
    assert many and few
    return padding + dots(many, row_axes, few, problem.step.transpose([1, 0]), traits)


def _channel_by_channel(
    walk: Walk, inputs: tuple[StridedView, ...], traits: CpuTraits, step: Step
) -> list[Launch]:
    source, weights = inputs
    if slide.fits(walk):
        return slide.build("WEIGHTED", walk, source.buffer, weights, step, traits)
    taps, copies = product.by_tap(weights, traits)
    return copies + gather("WEIGHTED", walk, source.buffer, taps, step, traits)


def _by_col2im(
    walk: Walk, source: StridedView, weights: StridedView, traits: CpuTraits, step: Step
) -> list[Launch]:
    """Multiply each pixel by the weights of all taps, and then add up the products that belong together.

    This wastes nothing on the gaps of a stride or on padding, and fills the vectors when filters are few.
    `weights` is (groups, filters, *taps, channels).
    """
    groups, filters, *taps, channels = weights.shape
    by_tap = weights.transpose([0, *range(2, 2 + len(taps)), 1, 2 + len(taps)])
    flat = by_tap.reshape((groups, math.prod(taps) * filters, channels))
    launches: list[Launch] = []
    if flat is None:
        flat, launches = dense(by_tap, (groups, math.prod(taps) * filters, channels), traits)
    constant_buffers = (
        step.constant_buffers | {flat.buffer}
        if weights.buffer in step.constant_buffers
        else step.constant_buffers
    )
    pixels, columns = math.prod(source.shape[2:]), flat.shape[1]
    walk = walk._replace(pixel=columns, tap_pitch=filters)
    batch = divide_up(_COL2IM_FLOATS * traits.threads + 4 * weights.size, symbols.sample(pixels) * columns)
    products = VirtualBuffer(min(batch, source.shape[0]) * pixels * columns)
    packed: list[Launch] = []
    for start in range(0, source.shape[0], batch):
        images = range(source.shape[0])[start : start + batch]
        rows = len(images) * pixels
        left = StridedView(source.buffer, (1, rows, channels), (0, channels, 1), start * pixels * channels)
        anchor = Step(
            step.op,
            (),
            (rows, columns),
            (StridedView.dense((rows, columns), products),),
            constant_buffers=constant_buffers,
        )
        launches += multiply(
            Operand(left),
            Operand(flat),
            anchor,
            panel_tilings(batch * pixels, columns, traits)[0],
            traits,
            packed,
        )
        launches += gather("SUM", walk, products, None, step, traits, images)
    return launches


def _candidate(name: str, kind: Kind, step: Step, traits: CpuTraits, build: Build) -> Candidate:
    return Candidate(name, kind, partial(by_pixel, step, traits, build))


def _on_matrix(
    problem: Correlation, build: Callable[[Correlation], list[Launch]], traits: CpuTraits
) -> list[Launch]:
    """Every method takes a problem whose result is (pixels, channels)."""
    step = problem.step
    return as_matrix(step, step.shape[-1], traits, lambda matrix: build(replace(problem, step=matrix)))


def _backward(step: Step, window: Window, groups: int) -> Correlation:
    """With a stride of one, a data gradient has one phase."""
    (problem,), _ = correlation.phases(step, window, groups)
    return problem


def _with_folded(found: list[Method], problem: Correlation, traits: CpuTraits) -> list[Method]:
    if not fold.suits(problem):
        return found
    plain = fold.folded(problem)
    fast = [
        Method(f"folded_{form}", "winograd", partial(fold.build, form=form, traits=traits))
        for form in winograd.forms(plain, traits)
    ]
    pays = problem.step.precision == "fp32" and winograd.pays(plain, traits)
    return fast + found if pays else found + fast


def _methods(problem: Correlation, traits: CpuTraits) -> list[Method]:
    tilings = panel_tilings(problem.gemm.m, problem.filters, traits)
    implicit = [
        Method(f"implicit_gemm_{tiling}", "implicit_gemm", partial(_implicit, tiling=tiling, traits=traits))
        for tiling in tilings
    ]
    if few_weights.suits(problem, traits):
        implicit.insert(0, Method("few_weights", "implicit_gemm", partial(few_weights.build, traits=traits)))
    if not problem.patches.images.is_dense(channels_last=True):
        return _with_folded(implicit, problem, traits)
    if problem.has_constant_weights and sparse.pays(_run(problem), problem.gemm.k, problem.filters):
        # Timing on random data, which has no zeros, would not show what this kernel saves.
        implicit = [
            Method(
                f"sparse_{tiling}",
                "implicit_gemm",
                partial(_sparse, tiling=tiling, traits=traits),
                skips_zeros=True,
            )
            for tiling in sparse.tilings(problem.gemm.m, problem.filters, traits)
        ] + [method._replace(contends=False) for method in implicit]
    if problem.step.precision == "bf16" and problem.channels > 1:
        implicit[:0] = [
            Method(
                f"bfloat_{tiling}", "implicit_gemm", partial(bfloat.correlate, tiling=tiling, traits=traits)
            )
            for tiling in tilings
        ]
    fast = [
        Method(f"winograd_{form}", "winograd", partial(winograd.build, form=form, traits=traits))
        for form in winograd.forms(problem, traits)
    ]
    found = fast + implicit if winograd.pays(problem, traits) else implicit + fast
    found = _with_folded(found, problem, traits)
    if narrow_groups.suits(problem, traits):
        found.insert(0, Method("narrow_groups", "direct", partial(narrow_groups.build, traits=traits)))
    if problem.groups == 1 and problem.filters <= traits.lanes and problem.channels > 1:
        place = 0 if problem.filters <= 4 and problem.channels >= traits.lanes // 2 else len(found)
        found.insert(place, Method("dots", "direct", partial(_dots, traits=traits)))
    found.append(Method("direct", "direct", partial(textbook.direct, traits=traits), contends=False))
    if textbook.fits_im2col(problem):
        found.append(
            Method("im2col_then_gemm", "gemm", partial(textbook.by_im2col, traits=traits), contends=False)
        )
    return found


def is_picture(op: Op, images: StridedView) -> bool:
    """Whether the images have so few channels that bringing them together would gain nothing."""
    return isinstance(op, AnyConvolution) and op.groups == 1 and images.shape[1] <= 4


def forward_or_data_gradient(step: Step, op: AnyConvolution, traits: CpuTraits) -> list[Candidate]:
    window, groups, backwards = op.window, op.groups, isinstance(op, ConvolutionDataGradient)
    source, weights = step.inputs
    walk = Walk.of(window, source.shape, step.shape, backwards=backwards)
    if groups == source.shape[1] == step.shape[1] > 1:
        build = partial(_channel_by_channel, walk, step.inputs, traits)
        return ring.among([_candidate("depthwise", "direct", step, traits, build)], step, walk, traits)
    if (
        not backwards
        and groups == 1
        and source.size == source.shape[1]
        and weights.size == source.size * math.prod(step.shape)
        and not any(window.pad)
    ):
        # One pixel and one tap: a fully connected layer in all but name.
        factors = (
            StridedView.dense((1, source.size), source.buffer),
            StridedView.dense(weights.shape[:2], weights.buffer).transpose([1, 0]),
        )
        if row := replace(step, op=MatrixProduct(), inputs=factors).reshape((1, step.shape[1])):
            return product.candidates(row, MatrixProduct(), traits)
    is_strided, found = max(window.stride) > 1, []
    if not (backwards and is_strided):
        problem = (_backward if backwards else correlation.forward)(step, window, groups)
        found = [
            Candidate(name, kind, partial(_on_matrix, problem, build, traits), contends, skips_zeros=skips)
            for name, kind, build, contends, skips in _methods(problem, traits)
        ]
    is_wasteful = math.prod(step.shape[2:]) > 1.5 * math.prod(source.shape[2:])
    has_few_filters = step.shape[1] < traits.lanes and window.taps > 1
    if groups == 1 and source.is_dense(channels_last=True) and (is_wasteful or has_few_filters or not found):
        build = partial(_by_col2im, walk, source, grouped(weights, 1, transposed=backwards), traits)
        found.insert(
            0 if is_wasteful else len(found), _candidate("gemm_then_col2im", "gemm", step, traits, build)
        )
    return found or [
        Candidate("zeros_between", "implicit_gemm", partial(_spread_out, step, window, groups, traits))
    ]


def _spread_out(step: Step, window: Window, groups: int, traits: CpuTraits) -> list[Launch]:
    """A strided data gradient as one with a stride of one, from gradients with zeros between them."""
    (gradients, weights), ones, zeros = step.inputs, (1,) * window.rank, (0,) * window.rank
    sizes = tuple((count - 1) * stride + 1 for count, stride in zip(gradients.shape[2:], window.stride))
    spread = StridedView.dense(gradients.shape[:2] + sizes, channels_last=True)
    walk = Walk.of(Window(ones, window.stride, zeros, ones), gradients.shape, spread.shape, backwards=True)
    anchor = Step(step.op, (), spread.shape, (spread,))
    launches = by_pixel(anchor, traits, partial(gather, "SUM", walk, gradients.buffer, None, traits=traits))
    problem = _backward(replace(step, inputs=(spread, weights)), replace(window, stride=ones), groups)
    tiling = panel_tilings(problem.gemm.m, problem.filters, traits)[0]
    return launches + _on_matrix(problem, partial(_implicit, tiling=tiling, traits=traits), traits)


def _weight_gradient(
    step: Step, window: Window, groups: int, tiling: PanelTiling | None, traits: CpuTraits
) -> list[Launch]:
    """Without a tiling, each group has one channel and one filter."""
    (images, gradients), rank = step.inputs, window.rank
    patches, launches = windows(Patches.of(images, window, gradients.shape[2:], groups), traits)
    pixel_axes, tap_axes = range(1, rank + 2), range(rank + 2, 2 * rank + 2)
    filters, pixels = step.shape[0] // groups, gradients.size // step.shape[0]
    by_filter = StridedView.dense((pixels, groups, filters), gradients.buffer).transpose([1, 2, 0])
    left = Operand(patches.transpose([0, 2 * rank + 2, *tap_axes, *pixel_axes]), 1 + rank)
    filters_last = step.transpose([*range(1, rank + 2), 0])
    if tiling is None:
        x = patches.transpose([*tap_axes, *pixel_axes, 0])
        y = gradients.transpose([0, *range(2, rank + 2), 1]).broadcast(x.shape)
        return launches + as_matrix(
            filters_last, groups, traits, partial(reduce, "dot", [x, y], rank, traits=traits)
        )
    if window.taps == 1:
        # With the filters as rows, the result needs no transposition.
        right = Operand(patches.transpose([0, 2 * rank + 2, *pixel_axes]))
        build = partial(multiply, Operand(by_filter), right, tiling=tiling, traits=traits)
        return launches + as_matrix(step, step.shape[1], traits, build)
    build = partial(multiply, left, Operand(by_filter), tiling=tiling, traits=traits)
    return launches + as_matrix(filters_last, step.shape[0], traits, build)


def weight_gradient(step: Step, op: AnyConvolution, traits: CpuTraits) -> list[Candidate]:
    window, groups = op.window, op.groups
    if groups == step.shape[0] > 1 == step.shape[1]:
        return [
            Candidate("depthwise", "direct", partial(_weight_gradient, step, window, groups, None, traits))
        ]
    columns = step.shape[1] if window.taps == 1 else step.shape[0] // groups
    return [
        Candidate(
            f"implicit_gemm_{tiling}",
            "implicit_gemm",
            partial(_weight_gradient, step, window, groups, tiling, traits),
        )
        for tiling in panel_tilings(math.prod(step.shape) // (groups * columns), columns, traits)
    ]
