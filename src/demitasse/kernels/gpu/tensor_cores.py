"""Products and convolutions on tensor cores. Operands that do not suit them are repacked first."""

from dataclasses import replace
from functools import partial

from demitasse.devices.base import GpuTraits
from demitasse.devices.precision import Precision
from demitasse.kernels.correlation import Correlation, Method, Patches, by_group
from demitasse.kernels.gemm import GemmShape
from demitasse.kernels.gpu.maps import repack
from demitasse.kernels.gpu.product import Reader, matrix_reader, multiply, patches_reader
from demitasse.kernels.gpu.tensor_tiles import tensor_tilings
from demitasse.kernels.gpu.tiles import BlockTiling
from demitasse.kernels.portable.elements import run_map
from demitasse.kernels.step import Candidate, Launch, Step, storage
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops.tensor import MAX_ELEMENTS

_FEWEST_FILTERS = 8


class _Packer:
    """Gives operands the precision's type and whole chunks of 16 bytes, and collects those launches."""

    def __init__(self, precision: Precision) -> None:
        self._dtype = storage(precision)
        self._chunk = 16 // self._dtype.itemsize
        self.launches: list[Launch] = []

    def padded(self, size: int) -> int:
        return divide_up(size, self._chunk) * self._chunk

    def _repack(self, source: StridedView, *shape: int) -> StridedView:
        target, launch = repack(source, shape, self._dtype)
        self.launches.append(launch)
        return target

    def _suits(self, matrix: StridedView, axis: int) -> bool:
        others = [stride for number, stride in enumerate(matrix.strides) if number != axis]
        is_aligned = all(n % self._chunk == 0 for n in (matrix.offset, matrix.shape[axis], *others))
        return matrix.buffer.dtype == self._dtype and matrix.strides[axis] == 1 and is_aligned

    def matrix(self, source: StridedView, innermost: int | None = None) -> Reader:
        """From (batches, MN, *K). The last axis of K can be given another size."""
        batches, mn, *k_axes = source.shape
        k_axes[-1] = innermost or k_axes[-1]
        k = source.size // (batches * mn * source.shape[-1]) * k_axes[-1]
        across = is_across(source)
        matrix = source.reshape((batches, mn, k)) if k_axes[-1] == source.shape[-1] else None
        if not (matrix and self._suits(matrix, 1 if across else 2)):
            if across:
                order = [0, *range(2, len(source.shape)), 1]
                buffer = self._repack(source.transpose(order), batches, *k_axes, self.padded(mn)).buffer
                whole = StridedView.dense((batches, k, self.padded(mn)), buffer).transpose([0, 2, 1])
            else:
                buffer = self._repack(source, batches, mn, *k_axes[:-1], self.padded(k_axes[-1])).buffer
                whole = StridedView.dense((batches, mn, buffer.size // (batches * mn)), buffer)
            matrix = replace(whole, shape=(batches, mn, k))
        return matrix_reader(matrix, chunk=self._chunk)

    def patches(self, patches: Patches) -> Patches:
        images, groups = patches.images, patches.groups
        if images.buffer.dtype == self._dtype and patches.channels % self._chunk == 0:
            return patches
        source, channels = by_group(images, groups).transpose([1, 0, 2]), self.padded(patches.channels)
        buffer = self._repack(source, source.shape[0], groups, channels).buffer
        shape = (images.shape[0], groups * channels, *images.shape[2:])
        return replace(patches, images=StridedView.dense(shape, buffer, channels_last=True))

    def reader(self, patches: Patches, *, mn_are_taps: bool = False) -> Reader:
        return patches_reader(patches, mn_are_taps=mn_are_taps, chunk=self._chunk)


def is_across(source: StridedView) -> bool:
    """Whether MN has a shorter stride than K. A copy keeps that order, so as to read in order."""
    mn_stride, k_stride = abs(source.strides[1]), abs(source.strides[-1])
    return 0 < mn_stride < k_stride or (mn_stride == 1 and source.shape[2:] == (1,))


def is_usable(step: Step, filters: int, channels: int) -> bool:
    """Padding must not take an operand past what an int can count."""
    has_room = channels >= 8 or all(view.size <= MAX_ELEMENTS // 16 for view in step.inputs)
    return step.precision != "fp32" and filters >= _FEWEST_FILTERS and has_room


def _correlate(problem: Correlation, tiling: BlockTiling, traits: GpuTraits) -> list[Launch]:
    packer = _Packer(problem.step.precision)
    patches = packer.patches(problem.patches)
    left, right = packer.reader(patches), packer.matrix(problem.weights, patches.channels)
    return packer.launches + multiply(left, right, problem.step, tiling, traits, side_by_side=True)


def methods(problem: Correlation, traits: GpuTraits) -> list[Method]:
    if not is_usable(problem.step, problem.filters, problem.channels):
        return []
    precision, patches = problem.step.precision, problem.patches
    sizes = problem.gemm._replace(k=patches.window.taps * _Packer(precision).padded(patches.channels))
    return [
        Method(f"tensor_{tiling.name}", "implicit_gemm", partial(_correlate, tiling=tiling, traits=traits))
        for tiling in tensor_tilings(sizes, precision, (False, is_across(problem.weights)), traits)
    ]


def _weight_gradient(step: Step, given: Patches, tiling: BlockTiling, traits: GpuTraits) -> list[Launch]:
    packer, step = _Packer(step.precision), step.channels_last()
    patches = packer.patches(given)
    left = packer.matrix(by_group(step.inputs[1], patches.groups).transpose([0, 2, 1]))
    right, after = packer.reader(patches, mn_are_taps=True), []
    if patches.channels != given.channels:
        padded = StridedView.dense((*step.shape[:-1], patches.channels))
        after = run_map(step.split(replace(padded, shape=step.shape))[1], traits)
        step = replace(step, shape=padded.shape).split(padded)[0]
    return packer.launches + multiply(left, right, step, tiling, traits) + after


def weight_gradient_candidates(step: Step, patches: Patches, traits: GpuTraits) -> list[Candidate]:
    groups, pixels, _ = patches.shape
    if not is_usable(step, step.shape[0] // groups, patches.channels):
        return []
    columns = patches.window.taps * _Packer(step.precision).padded(patches.channels)
    sizes = GemmShape(groups, step.shape[0] // groups, columns, pixels)
    return [
        Candidate(
            f"tensor_{tiling.name}", "implicit_gemm", partial(_weight_gradient, step, patches, tiling, traits)
        )
        for tiling in tensor_tilings(sizes, step.precision, (True, True), traits)
    ]


def _product(
    step: Step, left: StridedView, right: StridedView, tiling: BlockTiling, traits: GpuTraits
) -> list[Launch]:
    packer = _Packer(step.precision)
    readers = packer.matrix(left), packer.matrix(right)
    return packer.launches + multiply(*readers, step, tiling, traits)


def product_candidates(
    step: Step, left: StridedView, right: StridedView, traits: GpuTraits
) -> list[Candidate]:
    """Both operands are (batches, MN, K)."""
    sizes, across = GemmShape.of(left.shape, right.shape), (is_across(left), is_across(right))
    if not is_usable(step, sizes.n, sizes.k):
        return []
    return [
        Candidate(f"tensor_{tiling.name}", "gemm", partial(_product, step, left, right, tiling, traits))
        for tiling in tensor_tilings(sizes, step.precision, across, traits)
    ]
