"""From assignments of tensors to steps on regions. This is where layouts are chosen."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demitasse.devices.base import CpuTraits, Traits
from demitasse.devices.precision import FLOAT, STORAGE, Precision
from demitasse.kernels.region import Region, Slot
from demitasse.kernels.step import Step
from demitasse.ops import convolution, pooling
from demitasse.ops.reduction import NeighbourSum
from demitasse.ops.tensor import (
    Broadcast,
    Concatenate,
    Op,
    Read,
    Reshape,
    Shape,
    Slice,
    Table,
    Tensor,
    Transpose,
    apply,
)
from demitasse.plan.fusion import Group, fuse
from demitasse.plan.variable import ChannelsLast, Layout, Variable

# For the ops that want dense inputs: whether each input, and then the result, has its channels last.
_LAYOUTS: dict[type, tuple[bool, ...]] = {
    convolution.Convolution: (True, False, True),
    convolution.ConvolutionDataGradient: (True, False, True),
    convolution.ConvolutionWeightGradient: (True, True, False),
    pooling.MaxPool: (True, True),
    pooling.MaxPoolIndex: (True, True),
    pooling.MaxPoolGradient: (True, True, True),
    pooling.SumPool: (True, True),
    pooling.SumPoolGradient: (True, True),
    NeighbourSum: (True, True),
}
_MOST_OUTPUTS = 4


class Binding(NamedTuple):
    """A slot that is a variable's own memory."""

    slot: Slot
    variable: Variable
    layout: Layout


def image_type(traits: Traits, precision: Precision) -> np.dtype:
    return FLOAT if isinstance(traits, CpuTraits) else STORAGE[precision]


def _layout(region: Region) -> Layout:
    if region.is_dense():
        return None
    return ChannelsLast(region.shape[0], region.shape[1], math.prod(region.shape[2:]), region.slot.dtype)


def _whole(slot: Slot, layout: Layout) -> Region:
    return (
        Region.dense(layout.shape, slot, channels_last=True) if layout else Region.dense((slot.size,), slot)
    )


def _is_planar_picture(op: Op, images: Region) -> bool:
    """Whether a convolution's images have so few channels that bringing them together would gain nothing."""
    takes_images = isinstance(op, convolution.Convolution | convolution.ConvolutionWeightGradient)
    return takes_images and vars(op)["groups"] == 1 and images.shape[1] <= 4 and images.is_dense()


def _gives_images(op: Op | None, sources: Sequence[Region]) -> bool:
    """Whether a result may be stored in 16 bits: that of a convolution, and what follows from it in kind."""
    if isinstance(op, convolution.Convolution | convolution.ConvolutionDataGradient):
        return True
    keeps_kind = op is None or (type(op) in _LAYOUTS and not isinstance(op, pooling.MaxPoolIndex))
    return keeps_kind and any(region.is_narrow for region in sources)


def _with_own_results(assignments: Mapping[Variable, Tensor]) -> dict[Variable, Tensor]:
    """A tensor that goes to two variables is stored twice by the kernel that computes it."""
    results, seen = {}, set()
    for variable, tensor in assignments.items():
        source = tensor.inputs[0] if isinstance(tensor.op, Reshape) else tensor
        if source.op == Read(variable) or not tensor.size:
            continue
        results[variable] = source
        if source in seen:
            results[variable] = apply("copy", source)
            results[variable].serial = source.serial + 0.5
        seen.add(source)
    return results


class Lowering:
    """All tensors are computed from the variables' old values, as if the assignments happened at once."""

    def __init__(
        self, assignments: Mapping[Variable, Tensor], traits: Traits, precision: Precision = "fp32"
    ) -> None:
        self._traits, self._precision = traits, precision
        self._image_type = image_type(traits, precision)
        self.steps: list[Step] = []
        self.reads: dict[Variable, Binding] = {}
        self.writes: dict[Variable, Binding] = {}
        self._regions: dict[Tensor, Region] = {}
        self._copies: dict[tuple[Region, bool], Region] = {}
        self._computed: set[Slot] = set()
        self._sources: dict[Region, int] = {}  # the number of the step that has each as an output
        results = _with_own_results(assignments)
        for work in fuse(list(results.values())):
            if isinstance(work, Group):
                self._lower_group(work)
            else:
                self._regions[work] = self._lower_tensor(work)
        self._store({variable: self._regions[tensor] for variable, tensor in results.items()})
        self._mark_outputs()
        self._mark_steady()
        self._mark_pairs()

    def _add(self, step: Step) -> None:
        self._computed.update(region.slot for region in step.outputs)
        if math.prod(step.shape):
            self._sources.update(dict.fromkeys(step.outputs, len(self.steps)))
            self.steps.append(step)

    def _place(self, part: Region, target: Region) -> None:
        """Fill a part of a concatenation, if possible by one more store in the step that computes it."""
        index = self._sources.get(part)
        step = None if index is None else self.steps[index]
        if (
            index is None
            or step is None
            or len(step.outputs) >= _MOST_OUTPUTS
            or part.has_channels_last != target.has_channels_last
        ):
            return self._add(Step.copy(part, target))
        values = (*step.tail.outputs, step.tail.outputs[step.outputs.index(part)])
        self.steps[index] = replace(
            step, outputs=(*step.outputs, target), tail=replace(step.tail, outputs=values)
        )
        self._computed.add(target.slot)

    def _new(self, shape: Shape, *, channels_last: bool, narrow: bool) -> Region:
        """Only images with their channels last are ever narrow."""
        region = Region.dense(shape, channels_last=channels_last)
        dtype = self._image_type if narrow and region.has_channels_last else FLOAT
        return replace(region, slot=Slot(region.size, dtype))

    def _copy(self, region: Region, channels_last: bool) -> Region:
        copy = self._new(region.shape, channels_last=channels_last, narrow=region.is_narrow)
        self._add(Step.copy(region, copy))
        return copy

    def _dense(self, region: Region, channels_last: bool) -> Region:
        is_real = region.slot.dtype == FLOAT or (region.is_narrow and channels_last)
        if region.is_dense(channels_last=channels_last) and is_real:
            return region
        if (region, channels_last) not in self._copies:
            self._copies[region, channels_last] = self._copy(region, channels_last)
        return self._copies[region, channels_last]

    def _reshape(self, region: Region, shape: Shape) -> Region:
        return region.reshape(shape) or Region.dense(shape, self._dense(region, False).slot)

    def _read(self, variable: Variable, shape: Shape) -> Region:
        if variable not in self.reads:
            layout = variable.layout
            if layout and layout.dtype != self._image_type:
                layout = layout._replace(dtype=FLOAT)
            slot = Slot(variable.size, layout.dtype if layout else variable.dtype)
            self.reads[variable] = Binding(slot, variable, layout)
        slot, _, layout = self.reads[variable]
        return self._reshape(_whole(slot, layout), shape)

    def _lower_tensor(self, tensor: Tensor) -> Region:
        inputs = [self._regions[item] for item in tensor.inputs]
        match tensor.op:
            case Read(Variable() as variable):
                return self._read(variable, tensor.shape)
            case Table(values):
                return Region.holding(values)
            case Reshape():
                return self._reshape(inputs[0], tensor.shape)
            case Transpose(order):
                return inputs[0].transpose(order)
            case Slice(axis, start):
                return inputs[0].slice(axis, start, tensor.shape[axis])
            case Broadcast():
                return inputs[0].broadcast(tensor.shape)
            case Concatenate(axis):
                whole = self._new(
                    tensor.shape,
                    channels_last=any(part.has_channels_last for part in inputs),
                    narrow=all(part.is_narrow for part in inputs),
                )
                start = 0
                for part in inputs:
                    self._place(part, whole.slice(axis, start, part.shape[axis]))
                    start += part.shape[axis]
                return whole
        raise TypeError(f"{tensor} cannot be planned")

    def _lower_group(self, group: Group) -> None:
        head, shape = group.head, group.members[0].shape
        operands = tuple(self._regions[tensor].broadcast(shape) for tensor in group.operands)
        inputs = [self._regions[tensor] for tensor in head.inputs] if head is not None else []
        if head is not None and type(head.op) in _LAYOUTS:
            *wanted, channels_last = _LAYOUTS[type(head.op)]
            wanted[0] = not (isinstance(self._traits, CpuTraits) and _is_planar_picture(head.op, inputs[0]))
            inputs = list(map(self._dense, inputs, wanted))
        else:
            inputs = [r if r.slot.dtype == FLOAT or r.is_narrow else self._dense(r, False) for r in inputs]
            channels_last = head is None and any(region.has_channels_last for region in operands)
        op = head.op if head is not None else None
        narrow = _gives_images(op, [*inputs, *operands])
        outputs = tuple(self._new(shape, channels_last=channels_last, narrow=narrow) for _ in group.outputs)
        self._regions.update(zip(group.outputs, outputs))
        self._add(
            Step(op, tuple(inputs), shape, outputs, group.formula(), operands, precision=self._precision)
        )

    def _store(self, results: dict[Variable, Region]) -> None:
        """Let steps write straight into the variables, unless a later step needs the old value."""
        claimed: set[Slot] = set()
        for variable, region in results.items():
            packed = not region.is_narrow if region.is_dense() else region.is_dense(channels_last=True)
            if (
                not packed
                or region.size != region.slot.size
                or region.slot not in self._computed
                or region.slot in claimed
            ):
                region = results[variable] = self._copy(region, region.has_channels_last)
            claimed.add(region.slot)
        first_write: dict[Slot, int] = {}
        last_read: dict[Slot, int] = {}
        for index, step in enumerate(self.steps):
            last_read.update((region.slot, index) for region in step.inputs + step.operands)
            for region in step.outputs:
                first_write.setdefault(region.slot, index)
        for variable, region in results.items():
            layout = _layout(region)
            old = self.reads.get(variable)
            wanted = old.layout if old else None if variable.steady else layout
            written = first_write[region.slot]
            safe = old is None or last_read.get(old.slot, -1) < written
            if old and last_read.get(old.slot) == written:
                safe = _updates_in_place(self.steps[written], old.slot, region.slot)
            if safe and layout == wanted:
                self.writes[variable] = Binding(region.slot, variable, layout)
                continue
            slot = Slot(region.size, wanted.dtype if wanted else FLOAT)
            target = _whole(slot, wanted)
            if wanted and layout and wanted.shape != layout.shape:
                region = self._dense(region, False)
            shape = target.shape if wanted else region.shape
            self._add(Step.copy(self._reshape(region, shape), self._reshape(target, shape)))
            self.writes[variable] = Binding(slot, variable, wanted)

    def _mark_outputs(self) -> None:
        """Also drop those that only a concatenation wanted."""
        read = {region.slot for step in self.steps for region in step.inputs + step.operands}
        bound = {binding.slot for binding in self.writes.values()}
        for index, step in enumerate(self.steps):
            pairs = list(zip(step.outputs, step.tail.outputs))
            wanted = [pair for pair in pairs if pair[0].slot in read or pair[0].slot in bound]
            outputs, values = zip(*(wanted or pairs))
            slots = {region.slot for region in outputs}
            # A step with nothing but unread outputs gives the results that the user is waiting for.
            unread = frozenset(slots - read if slots & read else ())
            tail = replace(step.tail, outputs=values)
            self.steps[index] = replace(step, outputs=outputs, tail=tail, unread=unread)

    def _mark_pairs(self) -> None:
        uses = Counter(region.slot for step in self.steps for region in step.inputs + step.operands)
        uses.update(binding.slot for binding in self.writes.values())
        updated = {binding.slot for variable, binding in self.writes.items() if variable in self.reads}
        heads = [index for index, step in enumerate(self.steps) if step.op]
        for index, following in itertools.pairwise(heads):
            step = self.steps[index]
            # The step may then run later, so those between must not change what it reads.
            written = {
                region.slot for other in self.steps[index + 1 : following + 1] for region in other.outputs
            }
            is_movable = written.isdisjoint(updated)
            if (
                step.outputs == self.steps[following].inputs[:1]
                and uses[step.outputs[0].slot] == 1
                and is_movable
            ):
                self.steps[index] = replace(step, feeds_next=True)

    def _mark_steady(self) -> None:
        self.steady = {
            binding.slot
            for variable, binding in self.reads.items()
            if variable.steady and variable not in self.writes
        }
        steady, bound = set(self.steady), {binding.slot for binding in self.writes.values()}
        for index, step in enumerate(self.steps):
            slots = {region.slot for region in step.inputs + step.operands}
            known = frozenset(slot for slot in slots if slot in steady or slot.contents is not None)
            self.steps[index] = replace(step, steady=known)
            if known == slots:
                whole = [region.slot for region in step.outputs if region.size == region.slot.size]
                steady.update(slot for slot in whole if slot not in bound)


def _updates_in_place(step: Step, old: Slot, new: Slot) -> bool:
    """Whether each element of `old` is read only by the evaluation of the tail that overwrites it."""
    target = next(region for region in step.outputs if region.slot is new)
    aligned = all(replace(region, slot=new) == target for region in step.operands if region.slot is old)
    return aligned and all(region.slot is not old for region in step.inputs)
