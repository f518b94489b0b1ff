"""Resampling along one axis."""

import math

from demitasse.devices.base import CpuTraits
from demitasse.kernels.cpu.maps import as_matrix
from demitasse.kernels.cpu.product import dense
from demitasse.kernels.cpu.template import given, launch, offsets, task_count
from demitasse.kernels.step import Arguments, Launch, Step
from demitasse.kernels.view import divide_up
from demitasse.ops.resampling import Resample


def build(step: Step, op: Resample, traits: CpuTraits) -> list[Launch]:
    order = sorted(range(len(step.shape)), key=lambda axis: -step.outputs[0].strides[axis])
    (x, places, weights), axis, step = step.inputs, order.index(op.axis), step.transpose(order)
    x, (size, taps), inner = x.transpose(order), weights.shape, math.prod(step.shape[axis + 1 :])
    x, copies = dense(x, (*x.shape[: axis + 1], inner), traits)
    starts = offsets(x.shape[:axis], x.strides[:axis])
    arguments = Arguments(
        {"x": x.buffer, "starts": starts, "places": places.buffer, "weights": weights.buffer}
    )
    arguments |= given(x_offset=x.offset, stride=x.strides[axis], size=size, taps=taps)

    def on(matrix: Step) -> list[Launch]:
        rows, columns = matrix.shape
        tasks = task_count(
            rows, rows * taps * (divide_up(columns, traits.lanes) if inner > 1 else size), traits
        )
        own = arguments | given(rows=rows, columns=columns, tasks=tasks)
        return [launch("resample", traits, own, tasks, {"ACROSS": int(inner > 1)}, epilogue=matrix)]

    return copies + as_matrix(step, inner if inner > 1 else size, traits, on)
