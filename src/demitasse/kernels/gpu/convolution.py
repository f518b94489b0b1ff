"""The candidates for convolution in its three directions, and for the matrix product."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu import correlation, direct, maps, reduction, tensor_cores, windows, winograd
from demitasse.kernels.gpu.correlation import Correlation, Method
from demitasse.kernels.gpu.epilogue import channels_last
from demitasse.kernels.gpu.patches import Patches, by_group
from demitasse.kernels.gpu.product import matrix_factor, multiply, pack, patches_factor
from demitasse.kernels.gpu.tiles import Cut, Sizes, best_cuts, cuts, first_cut
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, grouped
from demitasse.ops.convolution import AnyConvolution
from demitasse.ops.product import MatrixProduct
from demitasse.ops.window import Window

_LARGEST_UNFOLDED = 1 << 28  # floats: what a card with 1 GB for each allocation can hold
_MOST_PHASES = 9  # each is a launch
_SMALL_WORK = 200_000_000  # multiplications; past this, kernels in float have no chance against tensor cores

Way = TypeVar("Way", Method, Candidate)


def _by_precision(on_tensor_cores: list[Way], in_float: list[Way], sizes: Sizes) -> list[Way]:
    return on_tensor_cores + (
        in_float[:1] if on_tensor_cores and math.prod(sizes) > _SMALL_WORK else in_float
    )


def _by_product(problem: Correlation, cut: Cut, traits: GpuTraits, *, unfold: bool = False) -> list[Launch]:
    # Packed weights are read faster, but packing them in every step of training would cost more than that.
    weights = None if problem.has_constant_weights else problem.weight_matrix()
    launches: list[Launch] = []
    if weights is None:
        weights, launches = pack(problem.weights, traits, across=True)
    left = patches_factor(problem.patches)
    if unfold and left.patches:
        matrix, unfolding = problem.patches.unfold()
        left, launches = matrix_factor(matrix), [*launches, unfolding]
    return launches + multiply(left, matrix_factor(weights), problem.step, cut, traits, side_by_side=True)


def _methods(problem: Correlation, traits: GpuTraits, *, alone: bool) -> list[Method]:
    """If the problem is not `alone`, these must suit the other phases of its data gradient too."""
    sizes = problem.sizes
    implicit = [
        Method(f"implicit_gemm_{cut.name}", "implicit_gemm", partial(_by_product, cut=cut, traits=traits))
        for cut in cuts(sizes, traits)
    ]
    plain = direct.methods(problem, traits)
    methods = plain + implicit[:2] if direct.is_preferred(problem) else implicit + plain
    if alone and math.prod(problem.patches.shape) <= _LARGEST_UNFOLDED:
        cut = best_cuts(sizes, traits)[0]
        methods.append(
            Method(f"gemm_{cut.name}", "gemm", partial(_by_product, cut=cut, traits=traits, unfold=True))
        )
    methods += winograd.methods(problem, traits) if alone else []
    return _by_precision(tensor_cores.methods(problem, traits), methods, sizes)


def _is_depthwise(step: Step, groups: int) -> bool:
    return step.inputs[0].shape[1] == step.shape[1] == groups > 1


def forward_candidates(step: Step, op: AnyConvolution, traits: GpuTraits) -> list[Candidate]:
    window, groups = op.window, op.groups
    if _is_depthwise(step, groups):
        return windows.depthwise_candidates(step, window, traits, backward=False)
    problem = correlation.forward(step, window, groups)
    methods = _methods(problem, traits, alone=True)
    return [Candidate(name, kind, partial(build, problem)) for name, kind, build in methods]


def _by_phases(
    method: Method, problems: Sequence[Correlation], gaps: Sequence[Step], traits: GpuTraits
) -> list[Launch]:
    launches = [launch for problem in problems for launch in method.build(problem)]
    return launches + [launch for step in gaps for launch in maps.run_map(step, traits)]


def _by_folding(step: Step, window: Window, groups: int, cut: Cut, traits: GpuTraits) -> list[Launch]:
    """The gradient of every window by a matrix product, and then their sum, as Caffe's col2im takes it."""
    gradients, weights = step.inputs
    channels, left = step.shape[1], by_group(gradients, groups)
    by_filter = grouped(weights, groups)
    packed, packing = pack(by_filter, traits, across=False)
    unfolded = StridedView.dense((left.shape[1], window.taps, groups, channels // groups))
    result = unfolded.transpose([2, 0, 1, 3])
    product = Step(step.op, (), result.shape, (result,))
    shape = (gradients.shape[0], window.taps * channels, *gradients.shape[2:])
    source = StridedView.dense(shape, unfolded.buffer, channels_last=True)
    return [
        *packing,
        *multiply(matrix_factor(left), matrix_factor(packed.transpose([0, 2, 1])), product, cut, traits),
        windows.gather("SUM", source, step, window, backward=True, tap_pitch=channels),
    ]


def data_gradient_candidates(step: Step, op: AnyConvolution, traits: GpuTraits) -> list[Candidate]:
    window, groups = op.window, op.groups
    can_gather = windows.can_gather_backward(window)
    if _is_depthwise(step, groups) and can_gather:
        return windows.depthwise_candidates(step, window, traits, backward=True)
    found, strided = [], math.prod(window.stride) > 1
    if math.prod(window.stride) <= _MOST_PHASES:
        problems, gaps = correlation.phases(step, window, groups)
        if problems:
            largest = max(problems, key=lambda problem: problem.sizes.terms)
            found = [
                Candidate(method.name, method.kind, partial(_by_phases, method, problems, gaps, traits))
                for method in _methods(largest, traits, alone=not strided)
            ]
    _, pixels, filters = by_group(step.inputs[0], groups).shape
    sizes = Sizes(groups, pixels, window.taps * step.shape[1] // groups, filters)
    if can_gather and pixels * window.taps * step.shape[1] <= _LARGEST_UNFOLDED:
        cut = first_cut(sizes, traits)
        folding = Candidate(
            f"fold_{cut.name}", "gemm", partial(_by_folding, step, window, groups, cut, traits)
        )
        # The phases of a wide window need many kernels, which differ with the images' size.
        is_guess = strided and window.taps > 1 and step.precision == "fp32"
        found.insert(0 if is_guess else len(found), folding)
    return found


def _weight_gradient(
    step: Step, patches: Patches, cut: Cut, traits: GpuTraits, *, unfold: bool
) -> list[Launch]:
    left = matrix_factor(by_group(step.inputs[1], patches.groups).transpose([0, 2, 1]))
    right, launches = patches_factor(patches, lines_are_taps=True), []
    if unfold and right.patches:
        matrix, unfolding = patches.unfold()
        right, launches = matrix_factor(matrix.transpose([0, 2, 1])), [unfolding]
    return launches + multiply(left, right, channels_last(step), cut, traits)


def weight_gradient_candidates(step: Step, op: AnyConvolution, traits: GpuTraits) -> list[Candidate]:
    window, groups = op.window, op.groups
    images, gradients = step.inputs
    patches = Patches.of(images, window, gradients.shape[2:], groups)
    if images.shape[1] == gradients.shape[1] == groups > 1:
        return [
            Candidate(
                "depthwise", "direct", partial(reduction.depthwise_weight_gradient, step, patches, traits)
            )
        ]
    sizes = Sizes(groups, step.shape[0] // groups, patches.shape[2], patches.shape[1])
    build = partial(_weight_gradient, step, patches, traits=traits)
    found = [
        Candidate(f"implicit_gemm_{cut.name}", "implicit_gemm", partial(build, cut, unfold=False))
        for cut in cuts(sizes, traits)
    ]
    if math.prod(patches.shape) <= _LARGEST_UNFOLDED:
        cut = best_cuts(sizes, traits)[0]
        found.append(Candidate(f"gemm_{cut.name}", "gemm", partial(build, cut, unfold=True)))
    return _by_precision(tensor_cores.weight_gradient_candidates(step, patches, traits), found, sizes)


def product_candidates(step: Step, op: MatrixProduct, traits: GpuTraits) -> list[Candidate]:
    left, right = (
        replace(view, shape=(1, *view.shape)[-3:], strides=(0, *view.strides)[-3:]) for view in step.inputs
    )
    right = right.transpose([0, 2, 1])
    batches, rows, terms = left.shape
    sizes = Sizes(batches, rows, right.shape[1], terms)
    found = [
        Candidate(
            f"gemm_{cut.name}",
            "gemm",
            partial(multiply, matrix_factor(left), matrix_factor(right), step, cut, traits),
        )
        for cut in cuts(sizes, traits)
    ]
    if batches == 1 and left.is_dense() and right.strides[2] == 1:
        # The rows are the pixels of one image, under a window of one tap.
        image = StridedView.dense((1, terms, rows), left.buffer, channels_last=True)
        patches = Patches.of(image, Window((1,), (1,), (0,), (1,)), (rows,), 1)
        problem = Correlation(patches, right, right.buffer in step.constant_buffers, step)
        methods = direct.methods(problem, traits)[1:]
        found += [Candidate(name, kind, partial(build, problem)) for name, kind, build in methods]
    return _by_precision(tensor_cores.product_candidates(step, left, right, traits), found, sizes)
