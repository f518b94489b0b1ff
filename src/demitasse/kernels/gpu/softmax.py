"""Launching the softmax of a small matrix."""

import math

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu.epilogue import matrix_epilogue
from demitasse.kernels.gpu.template import THREADS, Template, arrays, given, power_of_two
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import divide_up
from demitasse.ops.reduction import Softmax

_SOFTMAX = Template("softmax")


def build(step: Step, op: Softmax, traits: GpuTraits) -> list[Launch]:
    classes = step.shape[op.axis]
    rows, shares = math.prod(step.shape) // classes, min(power_of_two(classes), THREADS)
    prelude = arrays({"scores": step.inputs[0].buffer}) | given(rows=rows, classes=classes)
    prelude |= matrix_epilogue(step, classes, wide=False).prelude
    return [_SOFTMAX.launch(prelude, divide_up(rows, THREADS // shares), PLANNED_SHARES=shares)]
