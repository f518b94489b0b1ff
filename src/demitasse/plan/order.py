"""The order of a plan's steps, on a device that runs them side by side."""

from collections.abc import Hashable, Mapping, Sequence

from demitasse.devices.overlap import Access, dependencies
from demitasse.kernels.region import Slot
from demitasse.plan.tuning import Choice


def _accesses(choice: Choice, homes: Mapping[Slot, Hashable]) -> list[Access]:
    return [
        Access(homes.get(slot, slot), array.writable, slot)
        for launch in choice.launches
        for slot, array in zip(launch.slots, launch.kernel.arrays)
    ]


def earliest_first(choices: Sequence[Choice], homes: Mapping[Slot, Hashable]) -> list[Choice]:
    """Sorted by how many must run in a row before each. Slots with one home are the same memory.

    A weight gradient is traced with the update, at the very end. This brings it beside the data gradients.
    """
    depths: list[int] = []
    for earlier in dependencies(_accesses(choice, homes) for choice in choices):
        depths.append(max((depths[number] + 1 for number in earlier), default=0))
    return [choices[number] for number in sorted(range(len(choices)), key=depths.__getitem__)]
