"""Plan the body of each loop, once, and point its steps at the rows of one turn."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from demitasse.kernels.step import LoopBody, Step
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.ops.loop import Loop
from demitasse.ops.tensor import Read, Tensor, in_order
from demitasse.passes.graph import Graph, Port, Target
from demitasse.passes.step_list import StepList


def _body(loop: Loop) -> Graph:
    """Outputs that rarely change stay row-major. Inputs that do are those that all turns share."""
    tensors, varying = in_order(loop.results), range(loop.states + loop.sequences)
    outputs: dict[Hashable, Tensor] = {
        ("result", number): tensor for number, tensor in enumerate(loop.results)
    }
    ports: dict[Hashable, Port] = {
        key: Port("a result of a turn", tensor.size, rarely_changes=True) for key, tensor in outputs.items()
    }
    for tensor in tensors:
        if isinstance(tensor.op, Read):
            index = tensor.op.source
            ports[index] = Port("an input of a turn", tensor.size, rarely_changes=index not in varying)
    return Graph(tensors, outputs, ports)


def _turn(step: Step, loop: Loop, body: StepList, turn: int) -> list[Step]:
    whole = step.outputs[0].buffer
    places: dict[VirtualBuffer, tuple[VirtualBuffer, int]] = {}
    for index, source in enumerate(step.inputs):
        if binding := body.reads.get(index):
            row = loop.row_of(turn) if index < loop.states + loop.sequences else 0
            is_state, size = index < loop.states, binding.buffer.size
            places[binding.buffer] = (
                (whole, loop.read_at(index, turn)) if is_state else (source.buffer, row * size)
            )
    for number in range(len(loop.results)):
        if binding := body.writes.get(("result", number)):
            places[binding.buffer] = whole, loop.written_at(number, turn)

    def moved(views: tuple[StridedView, ...]) -> tuple[StridedView, ...]:
        found = [places.get(view.buffer, (view.buffer, 0)) for view in views]
        return tuple(
            [StridedView(buffer, v.shape, v.strides, v.offset + at) for v, (buffer, at) in zip(views, found)]
        )

    return [
        replace(
            inner,
            inputs=moved(inner.inputs),
            outputs=moved(inner.outputs),
            operands=moved(inner.operands),
            constant_buffers=frozenset(places.get(item, (item,))[0] for item in inner.constant_buffers),
            unread=frozenset(),
        )
        for inner in body.steps
    ]


def run(step_list: StepList, target: Target, lower: Callable[[Graph, Target], StepList]) -> StepList:
    def planned(step: Step) -> Step:
        if not isinstance(step.op, Loop):
            return step
        body = lower(_body(step.op), target)
        return replace(step, body=LoopBody(body.steps, partial(_turn, step, step.op, body)))

    return replace(step_list, steps=list(map(planned, step_list.steps)))
