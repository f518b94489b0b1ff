"""conv, deconv and pool."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Tensor
from demitasse.workloads.benchdnn import options, post_ops, tags
from demitasse.workloads.benchdnn.case import EPSILON, Case, Fill, Tolerance, factor_fills
from demitasse.workloads.benchdnn.descriptors import Axis, Sizes, parse_sizes

MAX_TAPS = 2**20
MAX_SPAN = 2**30  # of all the windows along one axis, so that positions fit 32 bits


class Geometry:
    """Windows over `images`. A negative leading pad means that the first positions are never met."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self._axes = axes
        _, self.outputs, sizes, strides, pads, dilations = zip(*axes)
        self._unmet = [max(-pad, 0) for pad in pads]
        self.inputs = tuple(axis.input - unmet for axis, unmet in zip(axes, self._unmet))
        self.window = ops.Window(
            sizes, strides, tuple(max(p, 0) for p in pads), tuple(d + 1 for d in dilations)
        )
        if self.window.taps > MAX_TAPS:
            raise ModelError(f"a kernel is limited to {MAX_TAPS:,} taps")
        if max(axis.output * axis.stride for axis in axes) > MAX_SPAN:
            raise ModelError(f"an output size times its stride is limited to {MAX_SPAN:,}")

    def met(self, images: Tensor) -> Tensor:
        for axis, unmet in enumerate(self._unmet, 2):
            images = images.slice(axis, unmet, images.shape[axis])
        return images

    def widened(self, gradients: Tensor) -> Tensor:
        for axis, unmet in enumerate(self._unmet, 2):
            gradients = ops.pad(gradients, axis, unmet, 0)
        return gradients

    def taps_inside(self) -> int:
        """Summed over all the windows. Taps on the padding do not count."""
        counts = []
        for axis in self._axes:
            shifts = np.arange(axis.kernel) * (axis.dilation + 1) - axis.pad
            first = np.maximum(-(shifts // axis.stride), 0)
            last = np.minimum((axis.input - 1 - shifts) // axis.stride, axis.output - 1)
            counts.append(int(np.maximum(last - first + 1, 0).sum()))
        return math.prod(counts)


class _Filters:
    """Between benchdnn's weights, ([groups,] oc, ic, *taps), and the ops' own."""

    def __init__(self, problem: Sizes, transposed: bool) -> None:
        groups, taps = problem["g"], tuple(axis.kernel for axis in problem.axes)
        if problem["ic"] % groups or problem["oc"] % groups:
            raise ModelError(f"{groups} groups do not divide {problem['ic']} and {problem['oc']} channels")
        grouped = (groups, problem["oc"] // groups, problem["ic"] // groups, *taps)
        self.shape = grouped if "g" in problem.given else grouped[1:]
        self._order = (0, *((2, 1) if transposed else (1, 2)), *range(3, len(grouped)))
        self._grouped, self._swapped = grouped, tuple(grouped[axis] for axis in self._order)
        self.own_shape = (groups * self._swapped[1], *self._swapped[2:])

    def input(self, case: Case, fill: Fill) -> Tensor:
        if case.options["wtag"] == tags.ANY:  # as in oneDNN, packing such weights is not timed
            return case.input(self.own_shape, fill, constant=True)
        weights = case.input(self.shape, fill, case.options["wtag"])
        return weights.reshape(*self._grouped).transpose(*self._order).reshape(*self.own_shape)

    def result(self, case: Case, gradient: Tensor, terms: int) -> None:
        if case.options["wtag"] != tags.ANY:
            gradient = gradient.reshape(*self._swapped).transpose(*self._order).reshape(*self.shape)
        case.result("WEI", gradient, Tolerance(0, terms), case.options["wtag"])


def _convolution(case: Case, problem: Sizes, *, transposed: bool) -> None:
    """A deconvolution is a convolution whose source and destination have changed places."""
    swapped = [axis._replace(input=axis.output, output=axis.input) for axis in problem.axes]
    geometry, filters = Geometry(swapped if transposed else problem.axes), _Filters(problem, transposed)
    window, groups, batch = geometry.window, problem["g"], problem["mb"]
    source_shape = (batch, problem["ic"], *problem.inputs)
    target_shape = (batch, problem["oc"], *problem.outputs)
    source_tag, target_tag = (case.tag(option, tags.CHANNELS_LAST) for option in ("stag", "dtag"))
    case.operations = 2 * batch * problem["oc"] * problem["ic"] // groups * geometry.taps_inside()

    def convolve(x: Tensor, fill: Fill, backward: bool) -> Tensor:
        weights = filters.input(case, fill)
        if backward == transposed:
            return ops.convolve(geometry.met(x), weights, window, geometry.outputs, groups)
        return geometry.widened(ops.convolve_transposed(x, weights, window, geometry.inputs, groups))

    if case.is_forward:
        terms = problem["ic"] // groups * window.taps
        first, second = factor_fills(terms)
        target = convolve(case.input(source_shape, first, source_tag), second, backward=False)
        if options.has_bias(case):
            target += case.input((problem["oc"],), Fill(gain=1 / 8)).along(1, target.rank)
        stages = post_ops.stages(case, target_shape, target_tag)
        case.result("DST", target, Tolerance(0, terms), case.options["dtag"], stages)
    elif case.direction == "BWD_D":
        terms = problem["oc"] // groups * window.taps
        first, second = factor_fills(terms)
        gradient = convolve(case.input(target_shape, first, target_tag), second, backward=True)
        case.result("SRC", gradient, Tolerance(0, terms), case.options["stag"])
    else:
        terms = batch * math.prod(problem.outputs)
        first, second = factor_fills(terms)
        source, target = (
            case.input(source_shape, first, source_tag),
            case.input(target_shape, second, target_tag),
        )
        images, gradients = (target, source) if transposed else (source, target)
        filters.result(case, ops.weight_gradient(geometry.met(images), gradients, window, groups), terms)
        if options.has_bias(case):
            case.result("BIA", ops.total(target, ops.other_axes(target, 1)), Tolerance(0, terms), tags.ANY)


def _pooling(case: Case, problem: Sizes) -> None:
    geometry, algorithm = Geometry(problem.axes), case.options["alg"]
    window, tag = geometry.window, case.tag("tag", tags.CHANNELS_LAST)
    source_shape = (problem["mb"], problem["ic"], *problem.inputs)
    target_shape = (problem["mb"], problem["ic"], *problem.outputs)
    tolerance = Tolerance(0 if algorithm == "max" else 10 * EPSILON, window.taps)

    def source() -> Tensor:
        return geometry.met(case.input(source_shape, Fill(-32, 32), tag))

    def averaged(sums: Tensor) -> Tensor:
        case.check_memory(sums)  # before the table of shares is made
        if algorithm == "avg_p":
            return sums * (1 / window.taps)
        return sums * ops.window_shares(window, geometry.inputs, geometry.outputs, None)

    if case.is_forward:
        if algorithm == "max":
            target, tolerance = ops.max_pool(source(), window, geometry.outputs), Tolerance(0, 0)
        else:
            target = averaged(ops.sum_pool(source(), window, geometry.outputs))
        case.result("DST", target, tolerance, case.options["tag"], post_ops.stages(case, target_shape, tag))
        return
    given = case.input(target_shape, Fill(1, 32), tag)  # positive, so that no sum cancels
    if algorithm == "max":
        gradient = ops.max_pool_gradient(source(), given, window)
    else:
        gradient = ops.sum_pool_gradient(averaged(given), window, geometry.inputs)
    case.result("SRC", geometry.widened(gradient), tolerance, case.options["tag"])


def _convolution_driver(transposed: bool) -> options.Driver:
    algorithm = options.one_of("", "direct", "wino", "auto", prefix="de" * transposed + "convolution_")
    return options.Driver(
        {"dir": options.WEIGHTED_DIRECTIONS, **options.WEIGHTED, "alg": algorithm, **options.BATCH},
        partial(
            parse_sizes, keys={"g": 1, "mb": 2, "ic": None, "oc": None}, window=True, transposed=transposed
        ),
        partial(_convolution, transposed=transposed),
    )


CONVOLUTION, DECONVOLUTION = _convolution_driver(transposed=False), _convolution_driver(transposed=True)
POOLING = options.Driver(
    {
        "dir": options.DATA_DIRECTIONS,
        "dt": options.data_type(),
        "tag": options.tag(tags.PLAIN),
        "alg": options.one_of(
            "max",
            "avg_np",
            "avg_p",
            prefix="pooling_",
            avg_exclude_padding="avg_np",
            avg_include_padding="avg_p",
        ),
        **options.BATCH,
    },
    partial(parse_sizes, keys={"mb": 2, "ic": None}, window=True),
    _pooling,
)
