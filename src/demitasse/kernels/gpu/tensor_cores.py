"""Products and convolutions on tensor cores. Factors that do not suit them are repacked first."""

from dataclasses import replace
from functools import partial

from demitasse.devices.base import GpuTraits
from demitasse.devices.precision import Precision
from demitasse.kernels.gpu.correlation import Correlation, Method
from demitasse.kernels.gpu.epilogue import channels_last
from demitasse.kernels.gpu.maps import repack
from demitasse.kernels.gpu.patches import Patches, by_group
from demitasse.kernels.gpu.product import Factor, matrix_factor, multiply, patches_factor
from demitasse.kernels.gpu.tensor_tiles import tensor_cuts
from demitasse.kernels.gpu.tiles import Cut, Sizes
from demitasse.kernels.portable.elements import run_map
from demitasse.kernels.step import STORAGE, Candidate, Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops.tensor import MAX_ELEMENTS

_FEWEST_FILTERS = 8


class _Packer:
    """Gives factors the precision's type and whole chunks of 16 bytes, and collects the launches for that."""

    def __init__(self, precision: Precision) -> None:
        self._dtype = STORAGE[precision]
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

    def matrix(self, source: StridedView, innermost: int | None = None) -> Factor:
        """From (batches, lines, *terms). The last axis of terms can be given another size."""
        batches, lines, *terms = source.shape
        terms[-1] = innermost or terms[-1]
        count = source.size // (batches * lines * source.shape[-1]) * terms[-1]
        across = _is_across(source)
        matrix = source.reshape((batches, lines, count)) if terms[-1] == source.shape[-1] else None
        if not (matrix and self._suits(matrix, 1 if across else 2)):
            if across:
                order = [0, *range(2, len(source.shape)), 1]
                buffer = self._repack(source.transpose(order), batches, *terms, self.padded(lines)).buffer
                whole = StridedView.dense((batches, count, self.padded(lines)), buffer).transpose([0, 2, 1])
            else:
                buffer = self._repack(source, batches, lines, *terms[:-1], self.padded(terms[-1])).buffer
                whole = StridedView.dense((batches, lines, buffer.size // (batches * lines)), buffer)
            matrix = replace(whole, shape=(batches, lines, count))
        return matrix_factor(matrix, chunk=self._chunk)

    def patches(self, patches: Patches) -> Patches:
        images, groups = patches.images, patches.groups
        if images.buffer.dtype == self._dtype and patches.channels % self._chunk == 0:
            return patches
        source, channels = by_group(images, groups).transpose([1, 0, 2]), self.padded(patches.channels)
        buffer = self._repack(source, source.shape[0], groups, channels).buffer
        shape = (images.shape[0], groups * channels, *images.shape[2:])
        return replace(patches, images=StridedView.dense(shape, buffer, channels_last=True))

    def factor(self, patches: Patches, *, lines_are_taps: bool = False) -> Factor:
        return patches_factor(patches, lines_are_taps=lines_are_taps, chunk=self._chunk)


def _is_across(source: StridedView) -> bool:
    """Whether lines are closer in memory than terms. A copy keeps that order, so as to read in order."""
    line, term = abs(source.strides[1]), abs(source.strides[-1])
    return 0 < line < term or (line == 1 and source.shape[2:] == (1,))


def _is_usable(step: Step, filters: int, channels: int) -> bool:
    """Padding must not take a factor past what an int can count."""
    has_room = channels >= 8 or all(view.size <= MAX_ELEMENTS // 16 for view in step.inputs)
    return step.precision != "fp32" and filters >= _FEWEST_FILTERS and has_room


def _correlate(problem: Correlation, cut: Cut, traits: GpuTraits) -> list[Launch]:
    packer = _Packer(problem.step.precision)
    patches = packer.patches(problem.patches)
    left, right = packer.factor(patches), packer.matrix(problem.weights, patches.channels)
    return packer.launches + multiply(left, right, problem.step, cut, traits, side_by_side=True)


def methods(problem: Correlation, traits: GpuTraits) -> list[Method]:
    if not _is_usable(problem.step, problem.filters, problem.patches.channels):
        return []
    precision, patches = problem.step.precision, problem.patches
    sizes = problem.sizes._replace(terms=patches.window.taps * _Packer(precision).padded(patches.channels))
    return [
        Method(f"tensor_{cut.name}", "implicit_gemm", partial(_correlate, cut=cut, traits=traits))
        for cut in tensor_cuts(sizes, precision, (False, _is_across(problem.weights)), traits)
    ]


def _weight_gradient(step: Step, given: Patches, cut: Cut, traits: GpuTraits) -> list[Launch]:
    packer, step = _Packer(step.precision), channels_last(step)
    patches = packer.patches(given)
    left = packer.matrix(by_group(step.inputs[1], patches.groups).transpose([0, 2, 1]))
    right, after = packer.factor(patches, lines_are_taps=True), []
    if patches.channels != given.channels:
        padded = StridedView.dense((*step.shape[:-1], patches.channels))
        after = run_map(step.split(replace(padded, shape=step.shape))[1], traits)
        step = replace(step, shape=padded.shape).split(padded)[0]
    return packer.launches + multiply(left, right, step, cut, traits) + after


def weight_gradient_candidates(step: Step, patches: Patches, traits: GpuTraits) -> list[Candidate]:
    groups, pixels, _ = patches.shape
    if not _is_usable(step, step.shape[0] // groups, patches.channels):
        return []
    columns = patches.window.taps * _Packer(step.precision).padded(patches.channels)
    sizes = Sizes(groups, step.shape[0] // groups, columns, pixels)
    return [
        Candidate(
            f"tensor_{cut.name}", "implicit_gemm", partial(_weight_gradient, step, patches, cut, traits)
        )
        for cut in tensor_cuts(sizes, step.precision, (True, True), traits)
    ]


def _product(step: Step, left: StridedView, right: StridedView, cut: Cut, traits: GpuTraits) -> list[Launch]:
    packer = _Packer(step.precision)
    factors = packer.matrix(left), packer.matrix(right)
    return packer.launches + multiply(*factors, step, cut, traits)


def product_candidates(
    step: Step, left: StridedView, right: StridedView, traits: GpuTraits
) -> list[Candidate]:
    """Both factors are (batches, lines, terms)."""
    batches, rows, terms = left.shape
    if not _is_usable(step, right.shape[1], terms):
        return []
    sizes, across = Sizes(batches, rows, right.shape[1], terms), (_is_across(left), _is_across(right))
    return [
        Candidate(f"tensor_{cut.name}", "gemm", partial(_product, step, left, right, cut, traits))
        for cut in tensor_cuts(sizes, step.precision, across, traits)
    ]
