"""A plan whose sizes are free. For each size, only its kernels' arguments and its memory are worked out."""

import math
import weakref
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from demitasse import interrupts, passes
from demitasse.devices.base import Device
from demitasse.devices.kernel import Buffer, Call
from demitasse.devices.precision import Precision
from demitasse.kernels import registry
from demitasse.kernels.step import Launch
from demitasse.kernels.view import VirtualBuffer
from demitasse.ops import free, symbols
from demitasse.ops.tensor import Read, Tensor, Values, in_order
from demitasse.passes import allocate
from demitasse.passes.graph import Graph, Layout, Port, Target
from demitasse.runtime.variable import Variable

_HEADROOM = 1.25  # of a block that has been outgrown


class Arena:
    """The memory that the free plans of one piece of work share. Only one of them runs at a time."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.prepared = weakref.WeakValueDictionary[Hashable, Buffer]()  # such as packed weights
        self._blocks: dict[int, Buffer] = {}

    def blocks(self, sizes: Sequence[int]) -> list[Buffer]:
        """Like blobs, they only grow."""
        blocks = self._blocks
        for number, size in enumerate(sizes):
            if number not in blocks or blocks[number].size < size:
                wanted = math.ceil(size * _HEADROOM) if blocks.pop(number, None) else size
                blocks[number] = self.device.allocate(max(wanted, 1))
        return [blocks[number] for number in range(len(sizes))]

    def release(self) -> None:
        self._blocks.clear()


class Sizes(NamedTuple):
    """All of a free plan that changes with the sizes."""

    variables: tuple[int, ...]  # the sizes of those that are read, and then of those that are written
    layouts: tuple[Layout, ...]  # likewise
    blocks: tuple[int, ...]  # in bytes
    tables: tuple[Values, ...]  # what the last blocks hold
    calls: tuple[tuple[tuple[float, ...], int, int], ...]  # the scalars, the tasks and the scratch


def _layout(variable: Variable, image_type: np.dtype) -> Layout:
    return variable.layout and variable.port(image_type).layout


def _layouts(variables: Sequence[Variable], image_type: np.dtype, expected: list[Layout]) -> bool:
    return [_layout(variable, image_type) for variable in variables] == expected


def _graph(assignments: Mapping[Variable, Tensor], target: Target, recording: symbols.Recording) -> Graph:
    tensors, image_type = in_order(assignments.values()), target.image_type
    reads: dict[Any, Tensor] = {item.op.source: item for item in tensors if isinstance(item.op, Read)}
    ports: dict[Any, Port] = {}
    for variable, tensor in (dict(assignments) | reads).items():
        port = variable.port(image_type)._replace(size=tensor.size)
        if variable in reads and symbols.is_free(tensor.size):
            if layout := recording.read(_layout, variable, image_type):
                if math.prod(layout.shape) != tensor.size:
                    raise ValueError(f"{variable.name} has not been reshaped")
                layout = layout._replace(channels=symbols.pinned(layout.channels))
            port = port._replace(layout=layout)
        ports[variable] = port
    fixed = [variable for variable in reads if not symbols.is_free(ports[variable].size)]
    recording.read(_layouts, fixed, image_type, [ports[variable].layout for variable in fixed])
    outputs: Mapping[Any, Tensor] = assignments
    return Graph(tensors, outputs, ports)


def _recipes(preparation: Sequence[Launch], given: Mapping[VirtualBuffer, Hashable]) -> dict[Any, Hashable]:
    """For each prepared buffer, all that its contents follow from."""
    recipes = dict(given)
    for kernel, buffers, scalars, tasks, _ in preparation:
        for buffer in buffers:
            contents = None if buffer.contents is None else buffer.contents.tobytes()
            recipes.setdefault(buffer, (buffer.bytes, contents))
        work = kernel, repr(scalars), tasks, *(recipes[buffer] for buffer in buffers)
        for place, (buffer, array) in enumerate(zip(buffers, kernel.arrays)):
            if array.writable:
                recipes[buffer] = place, work
    return recipes


class FreePlan:
    """It is made within a recording, whose function gives `sizes` for each run. Its kernels are not tuned."""

    def __init__(self, arena: Arena) -> None:
        self._arena, self._device = arena, arena.device
        self._versions: list[int] | None = None  # of the constant variables, at the last preparation

    def record(
        self, assignments: Mapping[Variable, Tensor], precision: Precision, recording: symbols.Recording
    ) -> Sizes:
        device = self._device
        target = Target(replace(device.traits, libraries=()), precision, device.overlaps_calls)
        step_list = passes.lower(_graph(assignments, target, recording), target)
        launches = registry.by_guess(*step_list.steps, traits=target.traits)
        self._kernels = list(dict.fromkeys(launch.kernel for launch in launches))
        self._reads: list[Any] = [*step_list.reads]
        self._writes: list[Any] = [*step_list.writes]
        self._were_read = [variable in step_list.reads for variable in self._writes]
        bindings = [*step_list.reads.values(), *step_list.writes.values()]
        self._bound = [binding.buffer for binding in bindings]
        used = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
        varying = {buffer for buffer in used if symbols.is_free((buffer.size, buffer.contents))}
        constants = step_list.constants - varying
        self._constants = [item for item, buffer in zip(self._reads, self._bound) if buffer in constants]
        preparation, launches = allocate.split_launches(launches, constants, varying.union(self._bound))
        self._preparation = list(map(symbols.pinned, preparation))
        self._kept = self._keep(launches, varying)
        blocks, tables = self._share(launches)
        order = [*self._kept, *self._bound]
        places = {buffer: place for place, buffer in enumerate(order)}
        for place, block in enumerate(blocks + [[table] for table in tables], len(order)):
            places |= dict.fromkeys(block, place)
        self._launches = [(item.kernel, item.buffers, [places[b] for b in item.buffers]) for item in launches]
        return Sizes(
            tuple(buffer.size for buffer in self._bound),
            tuple(binding.layout for binding in bindings),
            (
                *(free.largest(*(buffer.bytes for buffer in block)) for block in blocks),
                *(table.bytes for table in tables),
            ),
            tuple(table.contents for table in tables if table.contents is not None),
            tuple((launch.scalars, launch.tasks, launch.scratch) for launch in launches),
        )

    def _keep(self, launches: Sequence[Launch], varying: set[VirtualBuffer]) -> dict[VirtualBuffer, Buffer]:
        """The tables and prepared buffers that serve all sizes. Plans that pack alike share the memory."""
        bound = dict(zip(self._bound, self._reads + self._writes))
        recipes, kept = _recipes(self._preparation, bound), {}
        taken: set[Hashable] = set()
        for buffer in dict.fromkeys(buffer for launch in launches for buffer in launch.buffers):
            if buffer in recipes and buffer not in bound:
                recipe = recipes[buffer]
                while recipe in taken:
                    recipe = (recipe,)
                taken.add(recipe)
                memory = self._arena.prepared.get(recipe) or allocate.own_memory(self._device, buffer)
                kept[buffer] = self._arena.prepared[recipe] = memory
            elif buffer.contents is not None and buffer not in varying:
                kept[buffer] = allocate.own_memory(self._device, buffer)
        return kept

    def _share(self, launches: Sequence[Launch]) -> tuple[list[list[VirtualBuffer]], list[VirtualBuffer]]:
        """The buffers of each block, the largest block first, and the tables that change with the sizes."""
        used = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
        tables = [buffer for buffer in used if buffer.contents is not None and buffer not in self._kept]
        placed, blocks = {*self._kept, *self._bound, *tables}, defaultdict(list)
        with symbols.suspended():
            shares = allocate.assign_memory(self._device, launches, placed, lambda size: Buffer(size, None))
        for buffer, block in shares.items():
            blocks[block].append(buffer)
        return [blocks[block] for block in sorted(blocks, key=lambda block: -block.size)], tables

    @cached_property
    def compiles(self) -> bool:
        return not self._device.compile(self._kernels)

    @property
    def writes(self) -> list[Variable]:
        return self._writes

    def fits(self, sizes: Sizes) -> bool:
        """Whether the variables have these sizes."""
        return sizes.variables == tuple([variable.size for variable in self._reads + self._writes])

    def _prepare(self, bound: Sequence[Buffer]) -> None:
        memory = self._kept | dict(zip(self._bound, bound))
        memory |= allocate.assign_memory(self._device, self._preparation, memory)
        self._device.record(allocate.bind(self._preparation, memory))()

    def run(self, sizes: Sizes) -> None:
        device, layouts = self._device, sizes.layouts[len(self._reads) :]
        interrupts.begun()
        read = [item.before_reading(device, layout) for item, layout in zip(self._reads, sizes.layouts)]
        written = [variable.buffer(device, layout) for variable, layout in zip(self._writes, layouts)]
        if (versions := [variable.version for variable in self._constants]) != self._versions:
            self._prepare(read)
            self._versions = versions
        blocks = self._arena.blocks(sizes.blocks)
        for block, table in zip(reversed(blocks), reversed(sizes.tables)):
            if table.size:
                device.upload(block, table)
        memory = [*self._kept.values(), *read, *written, *blocks].__getitem__
        calls = [
            Call(kernel, tuple(map(memory, places)), scalars, tasks, scratch, buffers)
            for (kernel, buffers, places), (scalars, tasks, scratch) in zip(self._launches, sizes.calls)
            if tasks
        ]
        device.record(calls)()
        for variable, layout, buffer, was_read in zip(self._writes, layouts, written, self._were_read):
            variable.after_writing(device, layout, buffer, was_read=was_read)
