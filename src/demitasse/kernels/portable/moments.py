"""The moments in two passes, by other kernels: the mean, and then the squares around it."""

import math
from functools import partial

from demitasse.devices.base import Traits
from demitasse.kernels import registry
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView
from demitasse.ops import free
from demitasse.ops.formula import Formula
from demitasse.ops.reduction import Moments, Reduce

_DIFFERENCE = Formula(2, (), (("subtract", (0, 1)),), (2,))
_SPREAD = ("divide", (0, 1)), ("add", (4, 2)), ("sqrt", (5,)), ("divide", (3, 6))


def _build(step: Step, op: Moments, traits: Traits) -> list[Launch]:
    (x,), stack = step.inputs, StridedView.dense(step.shape)
    mean, variance, scale = (stack.slice(0, row, 1) for row in range(3))
    count = free.as_float(math.prod(x.shape[axis] for axis in op.axes))
    average = Formula(1, (count,), (("divide", (0, 1)),), (2,))
    spread = Formula(1, (count, op.eps, 1.0), _SPREAD, (4, 7))
    centred = StridedView.dense(x.shape, channels_last=x.has_channels_last)
    return registry.by_guess(
        Step(Reduce("sum", op.axes), (x,), mean.shape, (mean,), average),
        Step(None, (), x.shape, (centred,), _DIFFERENCE, (x, mean.broadcast(x.shape))),
        Step(Reduce("dot", op.axes), (centred, centred), mean.shape, (variance, scale), spread),
        step.split(stack)[1],
        traits=traits,
    )


def candidates(step: Step, op: Moments, traits: Traits) -> list[Candidate]:
    return [Candidate("two_passes", "direct", partial(_build, step, op, traits), contends=False)]
