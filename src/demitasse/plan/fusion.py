"""Grouping tensors into kernels: at most one op that is not elementwise, and the formula that follows it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from demitasse.ops.formula import Formula
from demitasse.ops.reduction import SumAndDot
from demitasse.ops.tensor import Concatenate, Constant, Elementwise, Read, Table, Tensor, View, in_order

_MAX_OPERANDS = 10  # every array costs a register, and kernels' argument lists are bounded
_MAX_MEMBERS = 48


@dataclass(eq=False)
class Group:
    """Tensors of one shape that one kernel computes."""

    head: Tensor | None
    members: list[Tensor]  # in order, the head among them
    operands: dict[Tensor, None] = field(default_factory=dict)  # what the formula reads from outside
    outputs: list[Tensor] = field(default_factory=list)
    # Once something outside has used a member, joining more could need that very user's result.
    closed: bool = False

    def formula(self) -> Formula:
        tail = [member for member in self.members if member is not self.head]
        constants = {
            item: item.op.value for member in tail for item in member.inputs if isinstance(item.op, Constant)
        }
        inputs = [*([self.head] if self.head is not None else []), *self.operands]
        numbers = {tensor: number for number, tensor in enumerate([*inputs, *constants, *tail])}
        instructions = [
            (member.op.function, tuple(numbers[item] for item in member.inputs))
            for member in tail
            if isinstance(member.op, Elementwise)
        ]
        outputs = tuple(numbers[tensor] for tensor in self.outputs)
        return Formula(len(inputs), tuple(constants.values()), tuple(instructions), outputs)


def _join(tensor: Tensor, groups: dict[Tensor, Group]) -> Group:
    """The group of an elementwise tensor: its inputs' groups merged, as far as they can be."""
    joined = Group(None, [])
    for item in sorted(set(tensor.inputs), key=lambda item: -item.serial):
        other = groups.get(item)
        if other is None or other is joined or other.closed or item.shape != tensor.shape:
            continue
        small = len(joined.operands) + len(other.operands) < _MAX_OPERANDS
        if (
            small
            and len(joined.members) + len(other.members) < _MAX_MEMBERS
            and None in (joined.head, other.head)
        ):
            joined.head = other.head if joined.head is None else joined.head
            joined.members += other.members
            joined.operands |= other.operands
            groups.update(dict.fromkeys(other.members, joined))
    joined.members.sort(key=lambda member: member.serial)
    joined.members.append(tensor)
    outside = [i for i in tensor.inputs if groups.get(i) is not joined and not isinstance(i.op, Constant)]
    joined.operands |= dict.fromkeys(outside)
    return joined


def _share_sums(results: Collection[Tensor]) -> None:
    """BatchNorm's gradient takes the very sums that the Scale above it has taken."""
    first: dict[object, Tensor] = {}
    for tensor in in_order(results):
        if tensor.inputs and isinstance((sums := tensor.inputs[0]).op, SumAndDot):
            tensor.inputs = (first.setdefault((sums.op, sums.inputs), sums), *tensor.inputs[1:])


def fuse(results: Collection[Tensor]) -> Sequence[Group | Tensor]:
    """The work that the results need, in order. Reads, tables, views and concatenations stay tensors."""
    _share_sums(results)
    groups: dict[Tensor, Group] = {}
    stored = set(results)
    tensors = [tensor for tensor in in_order(results) if not isinstance(tensor.op, Constant)]
    for tensor in tensors:
        if isinstance(tensor.op, Elementwise):
            groups[tensor] = _join(tensor, groups)
        elif not isinstance(tensor.op, Read | Table | View | Concatenate):
            groups[tensor] = Group(tensor, [tensor])
        for item in tensor.inputs:
            if item in groups and groups[item] is not groups.get(tensor):
                groups[item].closed = True
                stored.add(item)
    work: list[Group | Tensor] = []
    for tensor in tensors:
        group = groups.get(tensor)
        if group is None:
            work.append(tensor)
        elif tensor is group.members[-1]:
            group.outputs = [member for member in group.members if member in stored]
            work.append(group)
    return work
