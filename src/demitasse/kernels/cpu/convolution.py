"""Convolution in its three directions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu import bfloat, product, textbook, winograd
from demitasse.kernels.cpu.correlation import Correlation, windows
from demitasse.kernels.cpu.gather import gather
from demitasse.kernels.cpu.maps import as_matrix, by_pixel
from demitasse.kernels.cpu.product import dense, dots
from demitasse.kernels.cpu.reduction import reduce
from demitasse.kernels.cpu.tiles import Cut, Factor, cuts, multiply
from demitasse.kernels.cpu.walk import Walk
from demitasse.kernels.step import Candidate, Kind, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer, divide_up, grouped, merged_shape
from demitasse.ops.convolution import AnyConvolution, ConvolutionDataGradient
from demitasse.ops.product import MatrixProduct
from demitasse.ops.tensor import Op
from demitasse.ops.window import Window

_FOLDED_FLOATS = 1 << 17  # for each thread: the products that wait to be folded should stay in its cache

Build = Callable[[Step], list[Launch]]  # from a step whose result is (pixels, channels)


def _implicit(problem: Correlation, cut: Cut, traits: CpuTraits, step: Step) -> list[Launch]:
    patches, padding = windows(problem.images, problem.window, problem.outputs, problem.groups, traits)
    return padding + multiply(
        Factor(patches, 1 + problem.window.rank), Factor(problem.weights), step, cut, traits
    )


def _dots(problem: Correlation, traits: CpuTraits, step: Step) -> list[Launch]:
    patches, padding = windows(problem.images, problem.window, problem.outputs, 1, traits)
    row_axes = 2 + problem.window.rank
    runs = merged_shape([patches], range(row_axes, len(patches.shape)))
    many = patches.reshape(patches.shape[:row_axes] + runs)
    few = problem.weights.reshape(problem.weights.shape[1:])
    assert many and few
    return padding + dots(many, row_axes, few, step.transpose([1, 0]), traits)


def _channel_by_channel(
    walk: Walk, inputs: tuple[StridedView, ...], traits: CpuTraits, step: Step
) -> list[Launch]:
    source, weights = inputs
    taps, copies = product.by_tap(weights, traits)
    return copies + gather("WEIGHTED", walk, source.buffer, taps, step, traits)


def _folded(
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
    batch = divide_up(_FOLDED_FLOATS * traits.threads + 4 * weights.size, pixels * columns)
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
            Factor(left), Factor(flat), anchor, cuts(batch * pixels, columns, traits)[0], traits, packed
        )
        launches += gather("SUM", walk, products, None, step, traits, images)
    return launches


def _candidate(name: str, kind: Kind, step: Step, traits: CpuTraits, build: Build) -> Candidate:
    return Candidate(name, kind, partial(by_pixel, step, traits, build))


def _correlations(problem: Correlation, step: Step, traits: CpuTraits) -> list[Candidate]:
    offer = partial(_candidate, step=step, traits=traits)
    implicit = [
        offer(f"implicit_gemm_{cut}", "implicit_gemm", build=partial(_implicit, problem, cut, traits))
        for cut in cuts(problem.pixels, problem.filters, traits)
    ]
    if not problem.images.is_dense(channels_last=True):
        return implicit
    if step.precision == "bf16" and problem.channels > 1:
        implicit[:0] = [
            offer(f"bfloat_{cut}", "implicit_gemm", build=partial(bfloat.correlate, problem, cut, traits))
            for cut in cuts(problem.pixels, problem.filters, traits)
        ]
    fast = [
        offer(f"winograd_{form}", "winograd", build=partial(winograd.build, problem, form, traits))
        for form in winograd.forms(problem, traits)
    ]
    found = fast + implicit if winograd.pays(problem, traits) else implicit + fast
    if problem.groups == 1 and problem.filters <= traits.lanes and problem.channels > 1:
        direct = offer("dots", "direct", build=partial(_dots, problem, traits))
        found.insert(
            0 if problem.filters <= 4 and problem.channels >= traits.lanes // 2 else len(found), direct
        )
    others = [offer("direct", "direct", build=partial(textbook.direct, problem, traits))]
    if textbook.can_unfold(problem):
        others.append(offer("unfold_then_gemm", "gemm", build=partial(textbook.unfolded, problem, traits)))
    return found + [candidate._replace(contends=False) for candidate in others]


def is_picture(op: Op, images: StridedView) -> bool:
    """Whether the images have so few channels that bringing them together would gain nothing."""
    return isinstance(op, AnyConvolution) and op.groups == 1 and images.shape[1] <= 4


def forward_or_data_gradient(step: Step, op: AnyConvolution, traits: CpuTraits) -> list[Candidate]:
    window, groups, backwards = op.window, op.groups, isinstance(op, ConvolutionDataGradient)
    source, weights = step.inputs
    walk = Walk.of(window, source.shape, step.shape, backwards=backwards)
    if groups == source.shape[1] == step.shape[1] > 1:
        return [
            _candidate(
                "depthwise", "direct", step, traits, partial(_channel_by_channel, walk, step.inputs, traits)
            )
        ]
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
        problem = (Correlation.backward if backwards else Correlation.forward)(step, window, groups)
        found = _correlations(problem, step, traits)
    is_wasteful = math.prod(step.shape[2:]) > 1.5 * math.prod(source.shape[2:])
    has_few_filters = step.shape[1] < traits.lanes and window.taps > 1
    if groups == 1 and source.is_dense(channels_last=True) and (is_wasteful or has_few_filters or not found):
        build = partial(_folded, walk, source, grouped(weights, 1, transposed=backwards), traits)
        found.insert(
            0 if is_wasteful else len(found), _candidate("gemm_then_fold", "gemm", step, traits, build)
        )
    return found or [
        _candidate(
            "zeros_between", "implicit_gemm", step, traits, partial(_spread_out, step, window, groups, traits)
        )
    ]


def _spread_out(original: Step, window: Window, groups: int, traits: CpuTraits, step: Step) -> list[Launch]:
    """A strided data gradient as one with a stride of one, from gradients with zeros between them."""
    (gradients, weights), ones, zeros = original.inputs, (1,) * window.rank, (0,) * window.rank
    sizes = tuple((count - 1) * stride + 1 for count, stride in zip(gradients.shape[2:], window.stride))
    spread = StridedView.dense(gradients.shape[:2] + sizes, channels_last=True)
    walk = Walk.of(Window(ones, window.stride, zeros, ones), gradients.shape, spread.shape, backwards=True)
    anchor = Step(original.op, (), spread.shape, (spread,))
    launches = by_pixel(anchor, traits, partial(gather, "SUM", walk, gradients.buffer, None, traits=traits))
    problem = Correlation.backward(
        replace(original, inputs=(spread, weights)), replace(window, stride=ones), groups
    )
    return launches + _implicit(problem, cuts(problem.pixels, problem.filters, traits)[0], traits, step)


def _weight_gradient(
    step: Step, window: Window, groups: int, cut: Cut | None, traits: CpuTraits
) -> list[Launch]:
    """Without a cut, each group has one channel and one filter."""
    (images, gradients), rank = step.inputs, window.rank
    patches, launches = windows(images, window, gradients.shape[2:], groups, traits)
    pixel_axes, tap_axes = range(1, rank + 2), range(rank + 2, 2 * rank + 2)
    filters, pixels = step.shape[0] // groups, gradients.size // step.shape[0]
    by_filter = StridedView.dense((pixels, groups, filters), gradients.buffer).transpose([1, 2, 0])
    left = Factor(patches.transpose([0, 2 * rank + 2, *tap_axes, *pixel_axes]), 1 + rank)
    filters_last = step.transpose([*range(1, rank + 2), 0])
    if cut is None:
        x = patches.transpose([*tap_axes, *pixel_axes, 0])
        y = gradients.transpose([0, *range(2, rank + 2), 1]).broadcast(x.shape)
        return launches + as_matrix(
            filters_last, groups, traits, partial(reduce, "dot", [x, y], rank, traits=traits)
        )
    if window.taps == 1:
        # With the filters as rows, the result needs no transposition.
        right = Factor(patches.transpose([0, 2 * rank + 2, *pixel_axes]))
        build = partial(multiply, Factor(by_filter), right, cut=cut, traits=traits)
        return launches + as_matrix(step, step.shape[1], traits, build)
    build = partial(multiply, left, Factor(by_filter), cut=cut, traits=traits)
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
            f"implicit_gemm_{cut}",
            "implicit_gemm",
            partial(_weight_gradient, step, window, groups, cut, traits),
        )
        for cut in cuts(math.prod(step.shape) // (groups * columns), columns, traits)
    ]
