"""A graph as text, after any pass. Tensors are %0, %1, ..., and buffers b0, b1, ..."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import count

from demitasse.devices.kernel import Buffer
from demitasse.kernels.step import Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.ops.tensor import Cast, Constant, Elementwise, Op, Read, Shape, Tensor
from demitasse.passes.fuse import Group, Groups
from demitasse.passes.graph import Graph, Port
from demitasse.passes.step_list import StepList


def _sizes(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _setting(value: object) -> str:
    if hasattr(value, "__name__"):
        return value.__name__
    if dataclasses.is_dataclass(value):
        return " ".join(
            f"{field.name}={_setting(getattr(value, field.name))}" for field in dataclasses.fields(value)
        )
    return ",".join(map(_setting, value)) if isinstance(value, tuple) else str(value)


def _op(op: Op) -> str:
    if isinstance(op, Elementwise):
        return "cast" if isinstance(op, Cast) else op.function
    settings = [
        _setting(value) for name, value in vars(op).items() if name not in ("values", "results", "starts")
    ]
    return type(op).__name__ + f"[{'; '.join(settings)}]" * bool(settings)


class _Tensors:
    def __init__(self, ports: Mapping[Hashable, Port]) -> None:
        self._ports, self._numbers = ports, defaultdict[Tensor, int](count().__next__)

    def name(self, tensor: Tensor) -> str:
        return f"{tensor.op.value:g}" if isinstance(tensor.op, Constant) else f"%{self._numbers[tensor]}"

    def line(self, tensor: Tensor) -> str:
        op, inputs = tensor.op, ", ".join(map(self.name, tensor.inputs))
        value = f"input {self._ports[op.source].name}" if isinstance(op, Read) else f"{_op(op)}({inputs})"
        return f"{self.name(tensor)}: {tensor.dtype}[{_sizes(tensor.shape)}] = {value}"


def _graph(graph: Graph, work: list[Group | Tensor]) -> Iterator[str]:
    tensors = _Tensors(graph.ports)
    for item in work:
        if isinstance(item, Group):
            lines = [f"    {tensors.line(member)}" for member in item.members]
            yield from (f"kernel -> {', '.join(map(tensors.name, item.outputs))}", *lines)
        elif not isinstance(item.op, Constant):
            yield tensors.line(item)
    for key, tensor in graph.outputs.items():
        yield f"output {graph.ports[key].name} = {tensors.name(tensor)}"


class _Buffers:
    def __init__(self) -> None:
        self._numbers = defaultdict[VirtualBuffer, int](count().__next__)

    def name(self, buffer: VirtualBuffer) -> str:
        return f"b{self._numbers[buffer]}"

    def view(self, view: StridedView) -> str:
        place = f" strides {','.join(map(str, view.strides))}" + f" from {view.offset}" * bool(view.offset)
        place = "" if view.is_dense() else " channels last" if view.is_dense(channels_last=True) else place
        return f"{self.name(view.buffer)}: {view.buffer.dtype}[{_sizes(view.shape)}{place}]"

    def lines(self, step: Step) -> Iterator[str]:
        if step.producer:
            yield from self.lines(step.producer)
        work = [_op(step.op)] if step.op else []
        work += [function for function, _ in step.epilogue.instructions]
        yield "and, if that is faster in the same kernel, " * bool(step.producer) + (
            " + ".join(work) or "copy"
        )
        for view in step.inputs + step.operands:
            yield f"    reads  {self.view(view)}" + ", constant" * (view.buffer in step.constant_buffers)
        yield from (f"    writes {self.view(view)}" for view in step.outputs)
        for inner in step.body.steps if step.body else ():
            yield from (f"    {line}" for line in self.lines(inner))


def _step_list(step_list: StepList) -> Iterator[str]:
    buffers, ports = _Buffers(), step_list.ports
    yield from (f"input {ports[key].name} = {buffers.name(b.buffer)}" for key, b in step_list.reads.items())
    for step in step_list.steps:
        yield from buffers.lines(step)
    for key, result in (step_list.writes or step_list.results).items():
        yield f"output {ports[key].name} = {buffers.name(result.buffer)}"


def describe(graph: Graph | Groups | StepList) -> str:
    if isinstance(graph, StepList):
        lines = _step_list(graph)
    else:
        lines = (
            _graph(graph.graph, graph.work) if isinstance(graph, Groups) else _graph(graph, [*graph.tensors])
        )
    return "".join(f"{line}\n" for line in lines)


def describe_launches(
    once: list[Launch], always: list[Launch], memory: Mapping[VirtualBuffer, Buffer]
) -> str:
    """Buffers with one number share their memory. Those of the inputs and outputs are not the plan's."""
    numbers = defaultdict[Buffer, int](count().__next__)

    def names(buffers: list[VirtualBuffer]) -> str:
        return ", ".join(f"m{numbers[memory[buffer]]}" if buffer in memory else "port" for buffer in buffers)

    lines = [
        f"{when}: {launch.kernel.name}({names(launch.reads)}) -> {names(launch.writes)}"
        for when, launches in (("when weights change", once), ("each run", always))
        for launch in launches
        if launch.tasks
    ]
    lines += [f"m{number}: {block.size:,} bytes" for block, number in numbers.items()]
    return "".join(f"{line}\n" for line in lines)
