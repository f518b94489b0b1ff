"""Which launches need to run only once, and where the values between launches live."""

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from demitasse.devices.base import CpuTraits, Device
from demitasse.devices.kernel import Buffer, Call
from demitasse.kernels.region import Slot
from demitasse.kernels.step import Launch

# Two slots in one buffer put their launches in order. So where launches could overlap, slots share only with
# those of their class, and a buffer rests for some launches. A launch on large ones fills the device anyway.
_CLASS_BYTES, _RESTS = (1 << 18, 1 << 25), (64, 12, 0)
# A CPU thread writes the same fraction of every slot. In a buffer that held one of another size, it would
# have to take that memory from the caches of other cores. Larger slots than this have left the caches.
_CACHED_BYTES, _CLASSES_IN_AN_OCTAVE = 1 << 23, 3


def steady_launches(
    launches: Sequence[Launch], steady: Collection[Slot], bound: Collection[Slot]
) -> set[int]:
    """The numbers of the launches whose results change only when the steady slots do."""
    changing = {slot for slot in bound if slot not in steady}
    numbers = set(range(len(launches)))
    while True:  # a slot with several writers can be found to change after its first writer was passed
        before = len(numbers)
        for number in sorted(numbers):
            if not changing.isdisjoint(launches[number].slots):
                changing.update(launches[number].writes)
                numbers.remove(number)
        if len(numbers) == before:
            return numbers


def _class_and_rest(slot: Slot, device: Device) -> tuple[int, int]:
    """Which slots this one may share a buffer with, and for how many launches the buffer then rests."""
    if device.overlaps_calls:
        kind = bisect.bisect_left(_CLASS_BYTES, slot.bytes)
        return kind, _RESTS[kind]
    if isinstance(device.traits, CpuTraits) and device.traits.threads > 1 and 0 < slot.bytes < _CACHED_BYTES:
        return round(_CLASSES_IN_AN_OCTAVE * math.log2(slot.bytes)), 0
    return 0, 0


def buffers(device: Device, launches: Sequence[Launch], placed: Collection[Slot]) -> dict[Slot, Buffer]:
    """Buffers for the slots that are not placed yet. Slots that are never needed together share one."""
    last_use = {slot: number for number, launch in enumerate(launches) for slot in launch.slots}
    own_buffers: dict[Slot, Buffer] = {}
    sizes: list[int] = []  # of the shared buffers, which grow until all slots are dealt with
    shares: dict[Slot, int] = {}
    free: dict[int, list[tuple[int, int]]] = defaultdict(list)
    released = defaultdict(list)
    for number, launch in enumerate(launches):
        for slot in launch.slots:
            if slot in placed or slot in own_buffers or slot in shares:
                continue
            if slot.contents is not None:
                own_buffers[slot] = own_buffer(device, slot)
                continue
            kind, rest = _class_and_rest(slot, device)
            if not (own := free[kind]):
                own.append((0, len(sizes)))
                sizes.append(0)
            _, share = own.pop(min(bisect.bisect_left(own, (slot.bytes, 0)), len(own) - 1))
            shares[slot], sizes[share] = share, max(sizes[share], slot.bytes)
            released[last_use[slot] + rest].append((own, share))
        for own, share in released.pop(number, ()):
            bisect.insort(own, (sizes[share], share))
    shared = [device.allocate(max(size, 1)) for size in sizes]
    return own_buffers | {slot: shared[share] for slot, share in shares.items()}


def own_buffer(device: Device, slot: Slot) -> Buffer:
    buffer = device.allocate(max(slot.bytes, 1))
    if slot.contents is not None and slot.size:
        device.upload(buffer, slot.contents)
    return buffer


def bind(launches: Sequence[Launch], buffers: dict[Slot, Buffer]) -> list[Call]:
    return [
        Call(
            launch.kernel,
            tuple(buffers[slot] for slot in launch.slots),
            launch.scalars,
            launch.tasks,
            launch.scratch,
            launch.slots,
        )
        for launch in launches
        if launch.tasks
    ]
