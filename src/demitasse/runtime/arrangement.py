"""The launches of a plan's chosen kernels, and the memory that they have between them."""

from collections.abc import Sequence
from functools import partial

from demitasse import passes
from demitasse.devices.base import Device
from demitasse.devices.kernel import Buffer
from demitasse.kernels.view import VirtualBuffer
from demitasse.passes import allocate, printing
from demitasse.passes.step_list import StepList
from demitasse.runtime.inspection import WatchedReplay
from demitasse.runtime.pacing import Work, before_filling
from demitasse.runtime.tuning import Chosen

_MOST_WASTE = 1.25  # a block that is taken over may be this many times too large

Replays = tuple[WatchedReplay, WatchedReplay]  # the preparation, and the rest


def _taken_or_new(device: Device, blocks: list[Buffer], size: int) -> Buffer:
    return allocate.take_block(blocks, size, _MOST_WASTE * size) or device.allocate(size)


class Arrangement:
    def __init__(self, step_list: StepList, chosen: Chosen, device: Device) -> None:
        (self.choices, self.is_final), self._device = chosen, device
        launches = [launch for choice in self.choices for launch in choice.launches]
        self._bound = {binding.buffer for binding in (*step_list.reads.values(), *step_list.writes.values())}
        self._preparation, self._launches = allocate.split_launches(
            launches, step_list.constants, self._bound
        )
        self.release()

    def release(self) -> None:
        self.memory: dict[VirtualBuffer, Buffer] | None = None
        self.spare: list[Buffer] = []  # the blocks that hold nothing between two runs

    def allocate(self, spare: Sequence[Buffer] = ()) -> dict[VirtualBuffer, Buffer]:
        """It shares those of another arrangement's spare blocks that suit it."""
        device, preparation, launches = self._device, self._preparation, self._launches
        prepared = {buffer for launch in preparation for buffer in launch.buffers} - self._bound
        kept = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers if buffer in prepared)
        memory = {buffer: allocate.own_memory(device, buffer) for buffer in kept}
        blocks = partial(_taken_or_new, device, list(spare))
        passing = allocate.assign_memory(device, preparation + launches, self._bound | set(kept), blocks)
        memory |= passing
        passes.show("allocate", lambda: printing.describe_launches(preparation, launches, memory))
        self.spare = list(dict.fromkeys(own for buffer, own in passing.items() if buffer.contents is None))
        self.memory = memory
        return memory

    def preparing(self, bound: dict[VirtualBuffer, Buffer]) -> Work[None]:
        """Run the preparation in pieces, none of which leaves a value for the next in a spare block."""
        assert self.memory is not None
        launches, memory, spare = self._preparation, self.memory | bound, set(self.spare)
        last_use = {buffer: number for number, launch in enumerate(launches) for buffer in launch.buffers}
        first = reach = 0
        for number, launch in enumerate(launches):
            reach = max([reach, *(last_use[buffer] for buffer in launch.buffers if memory[buffer] in spare)])
            if reach <= number:
                piece, first = launches[first : number + 1], number + 1
                yield before_filling(self._device, sum(item.bytes for own in piece for item in own.writes))
                WatchedReplay(self._device, self.choices, piece, memory, "prepare")()

    def record(self, bound: dict[VirtualBuffer, Buffer]) -> Replays:
        memory = (self.allocate() if self.memory is None else self.memory) | bound
        return (
            WatchedReplay(self._device, self.choices, self._preparation, memory, "prepare"),
            WatchedReplay(self._device, self.choices, self._launches, memory),
        )
