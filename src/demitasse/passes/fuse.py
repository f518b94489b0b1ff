"""Group tensors into kernels: at most one op that is not elementwise, and the formula that follows it."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from demitasse.ops.formula import Formula
from demitasse.ops.tensor import Cast, Concatenate, Constant, Elementwise, Read, Table, Tensor, View
from demitasse.ops.types import UINT8
from demitasse.passes.graph import Graph, Target

_MAX_OPERANDS = 10  # every array costs a register, and kernels' argument lists are bounded
_MAX_MEMBERS = 48
_NO_WORK = (Read, Table, View, Concatenate)


@dataclass(eq=False, slots=True)
class Group:
    """Tensors of one shape that one kernel computes."""

    anchor: Tensor | None
    members: list[Tensor]  # the anchor among them
    operands: dict[Tensor, None] = field(default_factory=dict)  # what the formula reads from outside
    outputs: list[Tensor] = field(default_factory=list)
    # Once something outside has used a member, joining more could need that very user's result.
    closed: bool = False

    def formula(self) -> Formula:
        """Each use of a number is a constant of its own, so that a kernel's source depends on no value."""
        inputs = [*self.operands] if self.anchor is None else [self.anchor, *self.operands]
        numbers = {tensor: number for number, tensor in enumerate(inputs)}
        constants = [
            item.op.value for member in self.members for item in member.inputs if type(item.op) is Constant
        ]
        places = itertools.count(len(inputs))
        instructions: list[tuple[str, tuple[int, ...]]] = []
        for member in self.members:
            if isinstance(op := member.op, Cast):  # it takes effect when the value is stored
                numbers[member] = numbers[member.inputs[0]]
            elif isinstance(op, Elementwise):
                operands = [numbers[item] if item in numbers else next(places) for item in member.inputs]
                numbers[member] = len(inputs) + len(constants) + len(instructions)
                instructions.append((op.function, tuple(operands)))
        outputs = tuple([numbers[tensor] for tensor in self.outputs])
        return Formula(len(inputs), tuple(constants), tuple(instructions), outputs)


class Groups(NamedTuple):
    work: list[Group | Tensor]  # in order. Reads, tables, views and concatenations stay tensors
    graph: Graph


def _join(tensor: Tensor, groups: dict[Tensor, Group], places: dict[Tensor, int]) -> Group:
    """The group of an elementwise tensor: its inputs' groups merged, as far as they can be."""
    joined = None
    open_inputs = [
        item
        for item in tensor.inputs
        if item in groups and item.shape == tensor.shape and not groups[item].closed
        if item.dtype != UINT8  # bytes are the cheapest thing to store
    ]
    if len(open_inputs) > 1:
        open_inputs.sort(key=places.__getitem__, reverse=True)
    for item in open_inputs:
        if (other := groups[item]) is joined:
            continue
        if joined is None:
            is_small = len(other.operands) < _MAX_OPERANDS and len(other.members) < _MAX_MEMBERS
            joined = other if is_small else None
        elif (
            len(joined.operands) + len(other.operands) < _MAX_OPERANDS
            and len(joined.members) + len(other.members) < _MAX_MEMBERS
            and (joined.anchor is None or other.anchor is None)
        ):
            joined.anchor = other.anchor if joined.anchor is None else joined.anchor
            joined.members = sorted(joined.members + other.members, key=places.__getitem__)
            joined.operands |= other.operands
            groups.update(dict.fromkeys(other.members, joined))
    joined = joined or Group(None, [])
    joined.members.append(tensor)
    for item in tensor.inputs:
        if type(item.op) is not Constant and groups.get(item) is not joined:
            joined.operands[item] = None
    return joined


def run(graph: Graph, target: Target) -> Groups:
    places = {tensor: place for place, tensor in enumerate(graph.tensors)}
    groups: dict[Tensor, Group] = {}
    stored = set(graph.outputs.values())
    tensors = [tensor for tensor in graph.tensors if not isinstance(tensor.op, Constant)]
    for tensor in tensors:
        own = None
        if isinstance(tensor.op, Elementwise):
            own = groups[tensor] = _join(tensor, groups, places)
        elif not isinstance(tensor.op, _NO_WORK):
            own = groups[tensor] = Group(tensor, [tensor])
        for item in tensor.inputs:
            if (other := groups.get(item)) and other is not own:
                other.closed = True
                stored.add(item)
    work: list[Group | Tensor] = []
    for tensor in tensors:
        group = groups.get(tensor)
        if group is None:
            work.append(tensor)
        elif tensor is group.members[-1]:
            group.outputs = [member for member in group.members if member in stored]
            work.append(group)
    return Groups(work, graph)
