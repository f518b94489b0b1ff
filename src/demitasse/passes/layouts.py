"""Give every tensor a place in a buffer, and make each group a step.

Images have their channels last, views cost nothing, and the parts of a concatenation are written in place.
"""

from collections.abc import Hashable
from dataclasses import replace

from demitasse.kernels import registry
from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.ops import symbols
from demitasse.ops.quantization import IntegerConvolution
from demitasse.ops.reduction import Reduce
from demitasse.ops.resampling import Resample
from demitasse.ops.tensor import (
    Broadcast,
    Concatenate,
    Read,
    Reshape,
    Slice,
    Table,
    Tensor,
    Transpose,
    Values,
)
from demitasse.ops.types import FLOAT32, SIXTEEN_BIT
from demitasse.passes import concatenations
from demitasse.passes.fuse import Group, Groups
from demitasse.passes.graph import Graph, Target
from demitasse.passes.step_list import Binding, StepBuilder, StepList

_MOST_OUTPUTS = 4


def _holding(values: Values, size: int) -> VirtualBuffer:
    return VirtualBuffer(size, FLOAT32, values) if symbols.is_free(values) else VirtualBuffer.holding(values)


class _Layouts:
    def __init__(self, graph: Graph, target: Target) -> None:
        self._ports, self._target = graph.ports, target
        self.steps = StepBuilder()
        self.reads: dict[Hashable, Binding] = {}
        self.views: dict[Tensor, StridedView] = {}
        self._sources: dict[VirtualBuffer, int] = {}  # the number of the step that fills each
        self._for_integers = {tensor.inputs[0] for tensor in graph.of_kind(IntegerConvolution)}
        self._hosts = concatenations.hosts(graph)
        self._begun: dict[Tensor, tuple[StridedView, int]] = {}  # and how far each host is filled

    def _read(self, source: Hashable) -> StridedView:
        if source not in self.reads:
            _, size, dtype, layout, _ = self._ports[source]
            self.reads[source] = Binding(VirtualBuffer(size, layout.dtype if layout else dtype), layout)
        return self.reads[source].whole

    def _place(self, part: StridedView, target: StridedView) -> None:
        """Fill a part of a concatenation, if possible by one more store in the step that computes it."""
        index = self._sources.get(part.buffer, -1)
        step = self.steps[index] if index >= 0 else None
        if (
            step is None
            or part not in step.outputs
            or len(step.outputs) >= _MOST_OUTPUTS
            or part.has_channels_last != target.has_channels_last
        ):
            return self.steps.add(Step.copy(part, target))
        values = (*step.epilogue.outputs, step.epilogue.outputs[step.outputs.index(part)])
        epilogue = replace(step.epilogue, outputs=values)
        self.steps[index] = replace(step, outputs=(*step.outputs, target), epilogue=epilogue)

    def _concatenate(self, tensor: Tensor, axis: int, parts: list[StridedView]) -> StridedView:
        host, channels_last = self._hosts.get(tensor, tensor), any(part.has_channels_last for part in parts)
        whole, filled = self._begun.get(host) or (
            StridedView.dense(host.shape, channels_last=channels_last, dtype=host.dtype),
            0,
        )
        start = 0
        for part in parts:
            if start >= filled:
                self._place(part, whole.slice(axis, start, part.shape[axis]))
            start += part.shape[axis]
        self._begun[host] = whole, start
        return whole if host is tensor else whole.slice(axis, 0, start)

    def view(self, tensor: Tensor) -> StridedView:
        inputs = [self.views[item] for item in tensor.inputs]
        match tensor.op:
            case Read(source):
                return self.steps.reshaped(self._read(source), tensor.shape)
            case Reshape():
                return self.steps.reshaped(inputs[0], tensor.shape)
            case Slice(axis, start, step):
                return inputs[0].slice(axis, start, tensor.shape[axis], step)
            case Transpose(order):
                return inputs[0].transpose(order)
            case Broadcast():
                return inputs[0].broadcast(tensor.shape)
            case Table(values):
                return StridedView.dense(tensor.shape, _holding(values, tensor.size))
            case Concatenate(axis):
                return self._concatenate(tensor, axis, inputs)
        raise TypeError(f"{tensor} cannot be planned")

    def add(self, group: Group) -> None:
        anchor, shape = group.anchor, group.members[0].shape
        operands = tuple([self.views[tensor].broadcast(shape) for tensor in group.operands])
        if anchor is None:
            op, inputs, channels_last = None, [], any(view.has_channels_last for view in operands)
            channels_last = channels_last or not self._for_integers.isdisjoint(group.outputs)
        else:
            op, inputs = anchor.op, [self.views[tensor] for tensor in anchor.inputs]
            if wanted := registry.input_layouts(op, inputs, self._target.traits):
                inputs = list(map(self.steps.dense, inputs, wanted))
            channels_last = registry.signature(type(op)).gives_images
            if isinstance(op, Resample):  # features go on to a convolution, and a few scores to the user
                channels_last = inputs[0].has_channels_last and shape[1] % 8 == 0
        channels_last = channels_last or any(tensor.dtype in SIXTEEN_BIT for tensor in group.outputs)
        outputs = [
            StridedView.dense(shape, channels_last=channels_last, dtype=t.dtype) for t in group.outputs
        ]
        self.views.update(zip(group.outputs, outputs))
        if group.members[0].size:
            self._sources.update((view.buffer, len(self.steps)) for view in outputs)
            step = Step(op, (*inputs,), shape, (*outputs,), group.formula(), operands, self._target.precision)
            if isinstance(op, Reduce) and shape != (kept := op.kept_shape(inputs[0].shape)):
                step = step.reshape(kept) or step  # kernels count the axes of their inputs
            self.steps.append(step)


def run(groups: Groups, target: Target) -> StepList:
    graph, layouts = groups.graph, _Layouts(groups.graph, target)
    for work in groups.work:
        if isinstance(work, Group):
            layouts.add(work)
        else:
            layouts.views[work] = layouts.view(work)
    results = {key: layouts.views[tensor] for key, tensor in graph.outputs.items()}
    return StepList(layouts.steps, graph.ports, layouts.reads, results)
