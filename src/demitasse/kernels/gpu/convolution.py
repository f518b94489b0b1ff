"""The candidates for convolution in its three directions, and for the matrix product."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from demitasse.devices.base import GpuTraits
from demitasse.kernels import correlation
from demitasse.kernels.correlation import Correlation, Method, Patches, by_group
from demitasse.kernels.gemm import GemmShape, matrices
from demitasse.kernels.gpu import direct, hopper, maps, reduction, staged, tensor_cores, windows, winograd
from demitasse.kernels.gpu.maps import with_channels_last
from demitasse.kernels.gpu.patches import im2col
from demitasse.kernels.gpu.product import matrix_reader, multiply, pack, patches_reader
from demitasse.kernels.gpu.tiles import BlockTiling, best_tilings, block_tilings, first_tiling
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, grouped
from demitasse.ops import symbols
from demitasse.ops.convolution import AnyConvolution
from demitasse.ops.product import MatrixProduct
from demitasse.ops.window import Window

_LARGEST_IM2COL = 1 << 28  # floats: what a card with 1 GB for each allocation can hold
_MOST_PHASES = 9  # each is a launch
_SMALL_WORK = 200_000_000  # multiplications; past this, kernels in float have no chance against tensor cores
_TENSORS_BESIDE_HOPPER = 2

Way = TypeVar("Way", Method, Candidate)


def _by_precision(on_tensor_cores: list[Way], in_float: list[Way], sizes: GemmShape) -> list[Way]:
    return on_tensor_cores + (
        in_float[:1] if on_tensor_cores and math.prod(symbols.sample(sizes)) > _SMALL_WORK else in_float
    )


def _with_hopper(on_hopper: list[Way], others: list[Way]) -> list[Way]:
    """The first guess stays, as it serves all sizes. Few other kernels for tensor cores could still win."""
    tensors = [way for way in others if way.name.startswith("tensor")]
    hopeless = tensors[_TENSORS_BESIDE_HOPPER:] if on_hopper else []
    return [way for way in others if way not in hopeless] + on_hopper


def _by_product(
    problem: Correlation, tiling: BlockTiling, traits: GpuTraits, *, explicit: bool = False
) -> list[Launch]:
    # Packed weights are read faster, but packing them in every step of training would cost more than that.
    weights = None if problem.has_constant_weights else problem.weight_matrix()
    launches: list[Launch] = []
    if weights is None:
        weights, launches = pack(problem.weights, traits, across=True)
    left = patches_reader(problem.patches)
    if explicit and left.patches:
        matrix, copying = im2col(problem.patches)
        left, launches = matrix_reader(matrix), [*launches, copying]
    return launches + multiply(left, matrix_reader(weights), problem.step, tiling, traits, side_by_side=True)


def _methods(problem: Correlation, traits: GpuTraits, *, alone: bool) -> list[Method]:
    """If the problem is not `alone`, these must suit the other phases of its data gradient too."""
    sizes = problem.gemm
    implicit = [
        Method(
            f"implicit_gemm_{tiling.name}",
            "implicit_gemm",
            partial(_by_product, tiling=tiling, traits=traits),
        )
        for tiling in block_tilings(sizes, traits)
    ]
    plain = direct.methods(problem, traits)
    methods = plain + implicit[:2] if direct.is_preferred(problem) else implicit + plain
    if alone and math.prod(problem.patches.shape) <= _LARGEST_IM2COL:
        tiling = best_tilings(sizes, traits)[0]
        methods.append(
            Method(
                f"gemm_{tiling.name}",
                "gemm",
                partial(_by_product, tiling=tiling, traits=traits, explicit=True),
            )
        )
    methods += winograd.methods(problem, traits) + staged.methods(problem, traits) if alone else []
    return _by_precision(tensor_cores.methods(problem, traits), methods, sizes)


def _is_depthwise(step: Step, groups: int) -> bool:
    return step.inputs[0].shape[1] == step.shape[1] == groups > 1


def forward_candidates(step: Step, op: AnyConvolution, traits: GpuTraits) -> list[Candidate]:
    window, groups = op.window, op.groups
    if _is_depthwise(step, groups):
        return windows.depthwise_candidates(step, window, traits, backward=False)

    def offer(methods: Callable[[Correlation], list[Method]], step: Step) -> list[Candidate]:
        problem = correlation.forward(step, window, groups)
        return correlation.offered(methods(problem), problem)

    others = with_channels_last(partial(offer, partial(_methods, traits=traits, alone=True)), step, traits)
    return _with_hopper(offer(lambda problem: hopper.methods([problem], traits), step), others)


def _by_phases(
    method: Method, problems: Sequence[Correlation], gaps: Sequence[Step], traits: GpuTraits
) -> list[Launch]:
    launches = [launch for problem in problems for launch in method.build(problem)]
    return launches + [launch for step in gaps for launch in maps.run_map(step, traits)]


def _by_col2im(
    step: Step, window: Window, groups: int, tiling: BlockTiling, traits: GpuTraits, *, fixed: bool = False
) -> list[Launch]:
    """The gradient of every window by a matrix product, and then their sum."""
    gradients, weights = step.inputs
    channels, left = step.shape[1], by_group(gradients, groups)
    by_filter = grouped(weights, groups)
    packed, packing = pack(by_filter, traits, across=False)
    by_window = StridedView.dense((left.shape[1], window.taps, groups, channels // groups))
    result = by_window.transpose([2, 0, 1, 3])
    product = Step(step.op, (), result.shape, (result,))
    shape = (gradients.shape[0], window.taps * channels, *gradients.shape[2:])
    source = StridedView.dense(shape, by_window.buffer, channels_last=True)
    return [
        *packing,
        *multiply(matrix_reader(left), matrix_reader(packed.transpose([0, 2, 1])), product, tiling, traits),
        windows.gather("SUM", source, step, window, backward=True, tap_pitch=channels, fixed=fixed),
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
            largest = max(problems, key=lambda problem: problem.gemm.k)
            found = [
                Candidate(
                    method.name,
                    method.kind,
                    partial(_by_phases, method, problems, gaps, traits),
                    method.contends,
                )
                for method in _with_hopper(
                    hopper.methods(problems, traits), _methods(largest, traits, alone=not strided)
                )
            ]
    _, pixels, filters = by_group(step.inputs[0], groups).shape
    sizes = GemmShape(groups, pixels, window.taps * step.shape[1] // groups, filters)
    if can_gather and pixels * window.taps * step.shape[1] <= _LARGEST_IM2COL:
        tiling = first_tiling(sizes, traits)
        col2im = Candidate(
            f"col2im_{tiling.name}", "gemm", partial(_by_col2im, step, window, groups, tiling, traits)
        )
        # The phases of a wide window need many kernels, which differ with the images' size.
        is_guess = strided and window.taps > 1 and step.precision == "fp32"
        found.insert(0 if is_guess else len(found), col2im)
        for tiling in (
            best_tilings(sizes, traits)[:2]
            if window.taps > 1 and math.prod(symbols.sample(sizes)) <= _SMALL_WORK
            else ()
        ):
            build = partial(_by_col2im, step, window, groups, tiling, traits, fixed=True)
            found.append(Candidate(f"col2im_{tiling.name}_fixed", "gemm", build))
    return found


def _weight_gradient(
    step: Step, patches: Patches, tiling: BlockTiling, traits: GpuTraits, *, explicit: bool
) -> list[Launch]:
    left = matrix_reader(by_group(step.inputs[1], patches.groups).transpose([0, 2, 1]))
    right, launches = patches_reader(patches, mn_are_taps=True), []
    if explicit and right.patches:
        matrix, copying = im2col(patches)
        right, launches = matrix_reader(matrix.transpose([0, 2, 1])), [copying]
    return launches + multiply(left, right, step.channels_last(), tiling, traits)


def weight_gradient_candidates(step: Step, op: AnyConvolution, traits: GpuTraits) -> list[Candidate]:
    patches = Patches.of(step.inputs[0], op.window, step.inputs[1].shape[2:], op.groups)
    others = with_channels_last(partial(_weight_gradients, op=op, traits=traits), step, traits)
    return _with_hopper(hopper.weight_gradient_candidates(step, patches, traits), others)


def _weight_gradients(step: Step, op: AnyConvolution, traits: GpuTraits) -> list[Candidate]:
    window, groups = op.window, op.groups
    images, gradients = step.inputs
    patches = Patches.of(images, window, gradients.shape[2:], groups)
    if images.shape[1] == gradients.shape[1] == groups > 1:
        return [
            Candidate(
                "depthwise", "direct", partial(reduction.depthwise_weight_gradient, step, patches, traits)
            )
        ]
    sizes = GemmShape(groups, step.shape[0] // groups, patches.shape[2], patches.shape[1])
    build = partial(_weight_gradient, step, patches, traits=traits)
    found = [
        Candidate(f"implicit_gemm_{tiling.name}", "implicit_gemm", partial(build, tiling, explicit=False))
        for tiling in block_tilings(sizes, traits)
    ]
    if math.prod(patches.shape) <= _LARGEST_IM2COL:
        tiling = best_tilings(sizes, traits)[0]
        found.append(Candidate(f"gemm_{tiling.name}", "gemm", partial(build, tiling, explicit=True)))
    if groups == 1 and not symbols.current() and (problem := correlation.weight_gradient(step, window)):
        methods = staged.methods(problem, traits) + direct.side_by_side_methods(problem, traits)
        found += correlation.offered(methods, problem)
    return _by_precision(tensor_cores.weight_gradient_candidates(step, patches, traits), found, sizes)


def product_candidates(step: Step, op: MatrixProduct, traits: GpuTraits) -> list[Candidate]:
    left, right = matrices(step)
    sizes = GemmShape.of(left.shape, right.shape)
    found = [
        Candidate(
            f"gemm_{tiling.name}",
            "gemm",
            partial(multiply, matrix_reader(left), matrix_reader(right), step, tiling, traits),
        )
        for tiling in block_tilings(sizes, traits)
    ]
    if sizes.batches == 1 and left.is_dense():
        # The rows are the pixels of one image, under a window of one tap.
        image = StridedView.dense((1, sizes.k, sizes.m), left.buffer, channels_last=True)
        patches = Patches.of(image, Window((1,), (1,), (0,), (1,)), (sizes.m,), 1)
        problem = Correlation(patches, right, step)
        if right.strides[2] == 1:
            found += correlation.offered(direct.methods(problem, traits)[1:], problem)
        else:
            found += correlation.offered(direct.side_by_side_methods(problem, traits), problem)
    found = _by_precision(tensor_cores.product_candidates(step, left, right, traits), found, sizes)
    return _with_hopper(hopper.product_candidates(step, left, right, traits), found)
