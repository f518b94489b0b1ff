"""conv and deconv."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Operand, Shape, Tensor
from demitasse.passes.graph import unshaped
from demitasse.workloads.benchdnn import attributes, options, post_ops, tags
from demitasse.workloads.benchdnn.case import EXACT, Case, Memory, Stage, Tolerance
from demitasse.workloads.benchdnn.descriptors import Axis, Sizes, parse_sizes
from demitasse.workloads.benchdnn.drivers import factors
from demitasse.workloads.benchdnn.drivers.factors import Factor, Memories
from demitasse.workloads.benchdnn.drivers.geometry import Geometry
from demitasse.workloads.benchdnn.fills import factor_fills
from demitasse.workloads.benchdnn.outcome import invalid


class _Filters:
    """A deconvolution is a convolution whose source and destination have changed places.

    benchdnn's weights are ([groups,] oc, ic, *taps) for both.
    """

    def __init__(
        self, axes: Sequence[Axis], groups: int | None, inputs: int, outputs: int, transposed: bool
    ) -> None:
        self.groups, self.transposed = groups or 1, transposed
        if inputs % self.groups or outputs % self.groups:
            raise ModelError(f"{groups} groups do not divide {inputs} and {outputs} channels")
        swapped = [axis._replace(input=axis.output, output=axis.input) for axis in axes]
        self.geometry = Geometry(swapped if transposed else axes)
        self._grouped = (
            self.groups,
            outputs // self.groups,
            inputs // self.groups,
            *self.geometry.window.size,
        )
        self.shape: Shape = self._grouped if groups else self._grouped[1:]
        self.summed = range(2 if groups else 1, len(self.shape))
        self.terms = math.prod(self._grouped[2:])
        self._order = (0, *((2, 1) if transposed else (1, 2)), *range(3, len(self._grouped)))
        self._swapped = tuple(self._grouped[axis] for axis in self._order)

    def _for_ops(self, weights: Tensor) -> Tensor:
        swapped = weights.reshape(*self._grouped).transpose(*self._order)
        return swapped.reshape(swapped.count(0, 2), *swapped.shape[2:])

    def by_channel(self, scale: Operand) -> Operand:
        """From a value for each filter, to one for each channel of the destination."""
        if not isinstance(scale, Tensor):
            return scale
        filters = self.shape[: self.summed.start]
        each = scale.reshape(*scale.shape[: len(filters)]).broadcast(*filters)
        return each.reshape(each.size).along(1, len(self._grouped) - 1)

    def convolve(self, x: Tensor, weights: Tensor, *, backward: bool = False) -> Tensor:
        geometry, window, weights = self.geometry, self.geometry.window, self._for_ops(weights)
        if backward == self.transposed:
            return ops.convolve(geometry.met(x), weights, window, geometry.outputs, self.groups)
        return geometry.widened(ops.convolve_transposed(x, weights, window, geometry.inputs, self.groups))

    def forward(self, source: Factor, weights: Factor) -> tuple[Tensor, Tolerance, list[Stage]]:
        stages = attributes.times(source.late_scale) + attributes.times(self.by_channel(weights.late_scale))
        if not self.transposed and (integers := factors.as_bytes(source, weights, self.terms)):
            geometry, (images, zero_point) = self.geometry, integers
            given = geometry.met(images), self._for_ops(weights.values), zero_point
            return (
                ops.convolve_integers(*given, geometry.window, geometry.outputs, self.groups),
                EXACT,
                stages,
            )
        return self.convolve(source.real(), weights.real()), Tolerance(0, self.terms), stages

    def gradient(self, source: Tensor, target: Tensor) -> Tensor:
        images, gradients = (target, source) if self.transposed else (source, target)
        own = ops.weight_gradient(self.geometry.met(images), gradients, self.geometry.window, self.groups)
        return own.reshape(*self._swapped).transpose(*self._order).reshape(*self.shape)


def _bias(case: Case, memory: Memory | None, rank: int) -> list[Stage]:
    return attributes.plus(case.input(memory, factors.BIAS).along(1, rank)) if memory else []


def _depthwise(case: Case, source: Tensor, first: Memories, chain: Sequence[post_ops.PostOp]) -> None:
    """The post-op dw, and those after it."""
    text, type = chain[0].given("", "f32")
    window, (batch, channels, *sizes) = post_ops.WINDOW.fullmatch(text), source.shape
    assert window
    kernel, stride, pad = map(int, window.groups())
    axes = [Axis(size, -(-size // stride), kernel, stride, pad) for size in sizes]
    filters = _Filters(axes, channels, channels, channels, transposed=False)
    case.operations += 2 * batch * channels * filters.geometry.taps_inside()
    post_ops.note(case, "dw", text, type)
    shape = (batch, channels, *filters.geometry.outputs)
    target = case.memory("dst", shape, type, case.options["dtag"], tags.CHANNELS_LAST)
    memory = case.memory("wei_fused", filters.shape, first.weights.type.name, tags.ANY)
    given = factors.weights(case, memory, factor_fills(filters.terms, first.target.type)[1])
    weights = Factor.of(case, "attr_post_op_dw_wei", given, filters.summed, {"per_oc": 3})
    scale, zero_point = (own(case, "dst", source.shape) for own in (attributes.scale, attributes.zero_point))
    if isinstance(scale, Tensor) or isinstance(zero_point, Tensor):
        raise invalid("before a depthwise post-op, the destination has one scale and one zero point")
    sums, tolerance, stages = filters.forward(Factor(source, zero_point, None, scale), weights)
    stages += _bias(case, first.bias, sums.rank) + post_ops.stages(case, target, chain[1:], {})
    stages += attributes.over(attributes.scale(case, "attr_post_op_dw_dst", shape))
    case.result("DST", target, sums, tolerance._replace(factor=unshaped(source)), stages)


def _forward(case: Case, filters: _Filters, memories: Memories) -> None:
    chain, target = post_ops.parse(case.options[post_ops.OPTION]), memories.target
    first, second = factors.fills(case, filters.terms, target)
    images, given = case.input(memories.source, first), factors.weights(case, memories.weights, second)
    source = Factor.of(case, "src", images, range(images.rank), {})
    weights = Factor.of(case, "wei", given, filters.summed, {"per_oc": (1 << filters.summed.start) - 1})
    if source.is_bare and weights.is_bare:
        factors.choose_precision(case, memories.source, memories.weights)
    sums, tolerance, stages = filters.forward(source, weights)
    end = next((place for place, item in enumerate(chain) if item.name == "dw"), len(chain))
    stages += _bias(case, memories.bias, sums.rank) + post_ops.finishing(case, target, {}, chain[:end])
    result = case.result("DST", target, sums, tolerance, stages)
    if chain[end:]:
        case.memories[-1], case.precision = target._replace(role="src_fused"), "fp32"
        _depthwise(case, case.read(result), memories, chain[end:])


def _convolution(case: Case, problem: Sizes, *, transposed: bool) -> None:
    batch, inputs, outputs = problem["mb"], problem["ic"], problem["oc"]
    filters = _Filters(
        problem.axes, problem["g"] if "g" in problem.given else None, inputs, outputs, transposed
    )
    shapes = (batch, inputs, *problem.inputs), filters.shape, (outputs,), (batch, outputs, *problem.outputs)
    source, weights, bias, target = memories = Memories.of(case, *shapes, tags.CHANNELS_LAST)
    case.operations = 2 * batch * outputs * inputs // filters.groups * filters.geometry.taps_inside()
    if case.is_forward:
        _forward(case, filters, memories)
    elif case.direction == "BWD_D":
        terms = outputs // filters.groups * filters.geometry.window.taps
        first, second = factor_fills(terms, source.type)
        factors.choose_precision(case, target, weights)
        gradient = filters.convolve(
            case.input(target, first), factors.weights(case, weights, second), backward=True
        )
        case.result("SRC", source, gradient, Tolerance(0, terms))
    else:
        terms = batch * math.prod(problem.outputs)
        first, second = factor_fills(terms, weights.type)
        factors.choose_precision(case, source, target)
        images, given = case.input(source, first), case.input(target, second)
        case.result("WEI", weights, filters.gradient(images, given), Tolerance(0, terms))
        if bias:
            case.result("BIA", bias, ops.total(given, ops.other_axes(given, 1)), Tolerance(0, terms))


def _driver(primitive: str) -> options.Driver:
    transposed = primitive == "deconvolution"

    def auxiliary(chosen: Mapping[str, str]) -> str:
        return f"alg:{primitive}_{chosen['alg'].replace('wino', 'winograd') or 'direct'}"

    algorithm = options.one_of("", "direct", "wino", "auto", prefix=f"{primitive}_", winograd="wino")
    keys = {"g": 1, "mb": 2, "ic": None, "oc": None}
    return options.Driver(
        primitive,
        {"dir": options.WEIGHTED_DIRECTIONS, **options.WEIGHTED, "alg": algorithm, **options.BATCH},
        partial(parse_sizes, keys=keys, fields=Axis._fields, transposed=transposed),
        partial(_convolution, transposed=transposed),
        auxiliary,
    )


CONVOLUTION, DECONVOLUTION = _driver("convolution"), _driver("deconvolution")
